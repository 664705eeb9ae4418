import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Sends the records of standard input, and reports the outcome of each. */
final class Produce {
    private Produce() {}

    static void run(JsonNode options) throws IOException {
        // The client is idempotent by default when acks is -1.
        Map<String, Object> settings = Driver.withGiven(Map.of(
            "bootstrap.servers", options.get("broker").asText(),
            "compression.type", options.get("codec").asText(),
            "acks", options.get("acks").asText()), options);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            int index = 0;
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                producer.send(parse(options.get("topic").asText(), Driver.JSON.readTree(line)), reporter(index++));
            }
        }
    }

    private static ProducerRecord<String, String> parse(String topic, JsonNode fields) {
        int partition = fields.get("partition").asInt();
        long timestamp = fields.get("timestamp").asLong();
        var record = new ProducerRecord<>(topic, partition < 0 ? null : partition, timestamp < 0 ? null : timestamp,
            fields.get("key").textValue(), fields.get("value").textValue());
        for (JsonNode header : fields.get("headers")) {
            record.headers().add(header.get(0).textValue(), Driver.bytes(header.get(1).textValue()));
        }
        return record;
    }

    private static Callback reporter(int index) {
        return (at, error) -> Driver.report(error == null
            ? Map.of("index", index, "partition", at.partition(), "offset", at.offset())
            : Map.of("index", index, "error", error.toString()));
    }
}
