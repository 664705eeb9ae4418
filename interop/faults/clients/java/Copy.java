import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/** Copies one topic to another in transactions, and aborts some on purpose. */
final class Copy {
    private static final int ABORT_EVERY = 4;

    private final JsonNode options;
    private final String group;
    private int number;

    Copy(JsonNode options) {
        this.options = options;
        group = options.get("group").asText();
    }

    void run() throws InterruptedException {
        Map<String, Object> settings = Client.commonSettings(options);
        settings.putAll(Map.of("transactional.id", group, "transaction.timeout.ms", 20_000, "max.block.ms", 20_000));
        for (Thread input = Client.watchInput(); input.isAlive(); ) {
            var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
            try (var consumer = Consume.member(options)) {
                // This fences the previous producer, which settles its last transaction.
                producer.initTransactions();
                consumer.subscribe(List.of(options.get("source").asText()));
                while (input.isAlive()) {
                    var records = consumer.poll(Consume.POLL_PAUSE);
                    if (!records.isEmpty()) {
                        transact(producer, consumer, records);
                    }
                    Thread.sleep(Consume.POLL_PAUSE.toMillis());
                }
            } catch (KafkaException | IllegalStateException error) {
                Consume.reportFailure(error);
            } finally {
                producer.close(Duration.ZERO);
            }
        }
    }

    private void transact(KafkaProducer<String, String> producer, KafkaConsumer<String, String> consumer,
            ConsumerRecords<String, String> records) {
        number++;
        String outcome = "aborted";
        try {
            producer.beginTransaction();
            var offsets = sendCopies(producer, records);
            producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
            if (number % ABORT_EVERY == 0) {
                // An abort drops unsent records, and then there would be nothing to hide.
                producer.flush();
                producer.abortTransaction();
                records.partitions().forEach(each -> consumer.seek(each, records.records(each).get(0).offset()));
            } else {
                outcome = "unknown";
                producer.commitTransaction();
                outcome = "committed";
                Consume.reportCommit(group, offsets);
            }
        } finally {
            Client.report("transaction",
                Map.of("group", group, "number", number, "records", records.count(), "outcome", outcome));
        }
    }

    private Map<TopicPartition, OffsetAndMetadata> sendCopies(KafkaProducer<String, String> producer,
            ConsumerRecords<String, String> records) {
        Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
        int index = 0;
        for (var record : records) {
            var origin = Consume.partitionOf(record);
            offsets.put(origin, Consume.after(record));
            producer.send(new ProducerRecord<>(options.get("target").asText(), index++ % options.get("partitions").asInt(),
                record.key(), group + " " + number + " " + origin + " " + record.offset()));
        }
        return offsets;
    }
}
