import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.LongDeserializer;

/** Confluent's Parallel Consumer with an empty handler, in key order: Peer HANDLERS BATCH. */
public final class Peer {
    private static final long WARM_UP_MS = 12_000;
    private static final long WINDOW_MS = 4_000;

    public static void main(String[] arguments) throws InterruptedException {
        int handlers = Integer.parseInt(arguments[0]);
        int batch = Integer.parseInt(arguments[1]);
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", System.getenv("KAFKA_BROKERS"),
                "group.id", UUID.randomUUID().toString(),
                "enable.auto.commit", "false",
                "auto.offset.reset", "earliest");
        var processor = ParallelStreamProcessor.createEosStreamProcessor(ParallelConsumerOptions.<Long, byte[]>builder()
                .consumer(new KafkaConsumer<>(settings, new LongDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(handlers)
                .batchSize(batch)
                .build());
        var handled = new LongAdder();
        processor.subscribe(List.of("processor-bench"));
        processor.poll(records -> handled.add(records.size()));
        Thread.sleep(WARM_UP_MS);
        long before = handled.sum();
        long start = System.nanoTime();
        Thread.sleep(WINDOW_MS);
        double rate = (handled.sum() - before) * 1e9 / (System.nanoTime() - start);
        System.out.printf("%-24s%10.0f records/s, %d in all%n", "peer-" + handlers + "x" + batch, rate, handled.sum());
        System.exit(0);
    }
}
