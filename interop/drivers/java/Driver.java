import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** The Java client behind the driver contract of interop/README.md. */
public final class Driver {
    static final ObjectMapper JSON = new ObjectMapper();

    private Driver() {}

    public static void main(String[] args) throws Exception {
        JsonNode options = JSON.readTree(args[1]);
        switch (args[0]) {
            case "produce" -> Produce.run(options);
            case "consume" -> Consume.run(options);
            default -> throw new IllegalArgumentException("no role is called " + args[0]);
        }
    }

    /** The driver's own settings, under those of the option `settings`. */
    static Map<String, Object> withGiven(Map<String, Object> own, JsonNode options) {
        var settings = new HashMap<>(own);
        options.path("settings").properties().forEach(given -> settings.put(given.getKey(), given.getValue().asText()));
        return settings;
    }

    static void report(Map<String, ?> fields) {
        System.out.println(JSON.valueToTree(fields).toString());
    }

    static byte[] bytes(String text) {
        return text == null ? null : text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
    }
}
