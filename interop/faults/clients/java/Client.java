import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The Java client in the roles of interop/faults/README.md. */
public final class Client {
    static final ObjectMapper JSON = new ObjectMapper();

    private Client() {}

    public static void main(String[] args) throws Exception {
        JsonNode options = JSON.readTree(args[1]);
        switch (args[0]) {
            case "produce" -> Produce.run(options);
            case "consume" -> Consume.run(options);
            case "copy" -> new Copy(options).run();
            default -> throw new IllegalArgumentException("no role is called " + args[0]);
        }
    }

    static Map<String, Object> commonSettings(JsonNode options) {
        Map<String, Object> settings = new HashMap<>();
        settings.put("bootstrap.servers", strings(options.get("brokers")));
        if (options.get("impatient").asBoolean()) {
            settings.putAll(Map.of("request.timeout.ms", 2000, "retry.backoff.max.ms", 200,
                "reconnect.backoff.max.ms", 200, "session.timeout.ms", 6000, "heartbeat.interval.ms", 500));
        }
        return settings;
    }

    static List<String> strings(JsonNode array) {
        List<String> found = new ArrayList<>();
        array.forEach(each -> found.add(each.asText()));
        return found;
    }

    /** The thread ends when the run asks this client to finish. */
    static Thread watchInput() {
        Thread watcher = new Thread(() -> {
            try {
                System.in.transferTo(OutputStream.nullOutputStream());
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
        watcher.setDaemon(true);
        watcher.start();
        return watcher;
    }

    /** On Linux, nanoTime is the monotonic clock that all processes share. */
    static synchronized void report(String kind, Object fields) {
        ObjectNode event = JSON.valueToTree(fields);
        System.out.println(event.put("kind", kind).put("at", System.nanoTime()));
    }
}
