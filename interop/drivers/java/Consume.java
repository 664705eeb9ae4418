import com.fasterxml.jackson.databind.JsonNode;
import java.io.FileOutputStream;
import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.clients.consumer.RoundRobinAssignor;
import org.apache.kafka.clients.consumer.StickyAssignor;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.FencedInstanceIdException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** One member of a group, until standard input ends. */
final class Consume implements ConsumerRebalanceListener {
    static void run(JsonNode options) throws IOException, InterruptedException {
        var endOfInput = new FutureTask<>(System.in::readAllBytes);
        var watcher = new Thread(endOfInput);
        watcher.setDaemon(true);
        watcher.start();
        try (var journal = new FileOutputStream(options.get("journal").asText(), true);
                var consumer = new KafkaConsumer<>(settings(options), new StringDeserializer(), new StringDeserializer())) {
            if (options.has("pattern")) {
                consumer.subscribe(new SubscriptionPattern(options.get("pattern").asText()), new Consume());
            } else {
                consumer.subscribe(List.of(options.get("topic").asText()), new Consume());
            }
            while (!endOfInput.isDone()) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    Thread.sleep(options.get("delay_ms").asLong());
                    journal.write(Driver.bytes(describe(record) + "\n"));
                }
            }
        } catch (FencedInstanceIdException fenced) {
            Driver.report(Map.of("fenced", true));
        }
    }

    private static Map<String, Object> settings(JsonNode options) {
        Class<?> assignor = switch (options.get("style").asText()) {
            case "eager" -> RangeAssignor.class;
            case "roundrobin" -> RoundRobinAssignor.class;
            case "sticky" -> StickyAssignor.class;
            default -> CooperativeStickyAssignor.class;
        };
        Map<String, Object> settings = new HashMap<>(Map.of(
            "bootstrap.servers", options.get("broker").asText(),
            "group.id", options.get("group").asText(),
            "partition.assignment.strategy", assignor.getName(),
            "session.timeout.ms", options.get("session_ms").asInt(),
            "max.poll.interval.ms", options.get("max_poll_ms").asInt(),
            "auto.offset.reset", "earliest",
            "auto.commit.interval.ms", 200,
            "heartbeat.interval.ms", 300,
            "metadata.max.age.ms", 1000,
            "max.poll.records", 50));
        boolean isClassic = !options.get("style").asText().equals("consumer");
        settings.put("group.protocol", isClassic ? "classic" : "consumer");
        if (!isClassic) {
            // The broker decides these, and tells of new partitions.
            List.of("partition.assignment.strategy", "session.timeout.ms", "heartbeat.interval.ms", "metadata.max.age.ms")
                .forEach(settings::remove);
        }
        if (options.has("assignor")) {
            settings.put("group.remote.assignor", options.get("assignor").asText());
        }
        settings.put("metadata.recovery.strategy", options.get("rebootstrap").asBoolean() ? "rebootstrap" : "none");
        String instance = options.get("instance_id").asText();
        if (!instance.isEmpty()) {
            settings.put("group.instance.id", instance);
        }
        return Driver.withGiven(settings, options);
    }

    private static JsonNode describe(ConsumerRecord<String, String> record) {
        var fields = Driver.JSON.createObjectNode()
            .put("key", record.key())
            .put("value", record.value())
            .put("partition", record.partition())
            .put("offset", record.offset())
            .put("timestamp", record.timestamp());
        var headers = fields.putArray("headers");
        record.headers().forEach(header -> headers.addArray().add(header.key()).add(Driver.text(header.value())));
        return fields;
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        Driver.report(Map.of("assigned", partitions.stream().map(TopicPartition::partition).toList()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        Driver.report(Map.of("revoked", partitions.stream().map(TopicPartition::partition).toList()));
    }
}
