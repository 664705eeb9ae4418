import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.InvalidOffsetException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Reports what it reads, and commits after each poll. */
final class Consume {
    static final Duration POLL_PAUSE = Duration.ofMillis(100);

    private Consume() {}

    static KafkaConsumer<String, String> member(JsonNode options) {
        Map<String, Object> settings = Client.commonSettings(options);
        settings.putAll(Map.of("group.id", options.get("group").asText(), "enable.auto.commit", false,
            "auto.offset.reset", "none", "isolation.level", "read_committed"));
        return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    }

    static void run(JsonNode options) throws InterruptedException {
        String group = options.get("group").asText();
        // Never committing less than before makes every step back the broker's.
        Map<TopicPartition, OffsetAndMetadata> furthest = new HashMap<>();
        try (var consumer = member(options)) {
            consumer.subscribe(Client.strings(options.get("topics")));
            for (Thread input = Client.watchInput(); input.isAlive(); Thread.sleep(POLL_PAUSE.toMillis())) {
                try {
                    Map<TopicPartition, OffsetAndMetadata> polled = new HashMap<>();
                    for (var record : consumer.poll(POLL_PAUSE)) {
                        Client.report("read", Map.of("group", group, "topic", record.topic(),
                            "partition", record.partition(), "offset", record.offset(), "value", record.value()));
                        polled.put(partitionOf(record), furthest.merge(partitionOf(record), after(record),
                            (known, next) -> known.offset() > next.offset() ? known : next));
                    }
                    if (!polled.isEmpty()) {
                        consumer.commitSync(polled);
                        reportCommit(group, polled);
                    }
                } catch (KafkaException error) {
                    reportFailure(error);
                }
            }
        }
    }

    static TopicPartition partitionOf(ConsumerRecord<?, ?> record) {
        return new TopicPartition(record.topic(), record.partition());
    }

    /** With the record's epoch, the client checks for truncation when it resumes there. */
    static OffsetAndMetadata after(ConsumerRecord<?, ?> record) {
        return new OffsetAndMetadata(record.offset() + 1, record.leaderEpoch(), "");
    }

    static void reportCommit(String group, Map<TopicPartition, OffsetAndMetadata> commits) {
        Map<String, Long> offsets = new HashMap<>();
        commits.forEach((partition, commit) -> offsets.put(partition.toString(), commit.offset()));
        Client.report("committed", Map.of("group", group, "offsets", offsets));
    }

    static void reportFailure(RuntimeException error) {
        Client.report(error instanceof InvalidOffsetException ? "reset" : "error", Map.of("error", error.toString()));
    }
}
