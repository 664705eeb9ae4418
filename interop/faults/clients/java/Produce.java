import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends the records of standard input, and repeats each with its outcome. */
final class Produce {
    private Produce() {}

    static void run(JsonNode options) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(Client.commonSettings(options), text, text)) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                var event = (ObjectNode) Client.JSON.readTree(line);
                var record = new ProducerRecord<>(event.get("topic").asText(), event.get("partition").asInt(),
                    event.get("key").asText(), event.get("value").textValue());
                producer.send(record, (stored, error) -> {
                    if (error == null) {
                        Client.report("acknowledged", event.put("offset", stored.offset()));
                    } else {
                        Client.report("unacknowledged", event.put("error", error.toString()));
                    }
                });
            }
        }
    }
}
