import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java client under the load of rust/src/load.rs, with the same arguments and output. */
public final class Load {
    private Load() {}

    private record Clocks(long cpu, long wall) {
        static Clocks now() {
            var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
            return new Clocks(system.getProcessCpuTime(), System.nanoTime());
        }

        void report(long records) {
            Clocks end = now();
            System.out.println(records + " " + (end.cpu - cpu) / 1e9 + " " + (end.wall - wall) / 1e9);
        }
    }

    public static void main(String[] args) throws Exception {
        List<String> lines = Files.readAllLines(Path.of(args[5]));
        int count = Integer.parseInt(args[4]);
        if (args[1].equals("produce")) {
            produce(args[2], args[3], count, column(lines, 0), column(lines, 1), args[6], args[7]);
        } else {
            consume(args[2], args[3], count, column(lines, 1)[0].length);
        }
    }

    private static byte[][] column(List<String> lines, int index) {
        return lines.stream().map(line -> line.split("\t")[index].getBytes(StandardCharsets.UTF_8)).toArray(byte[][]::new);
    }

    private static void produce(String broker, String topic, int count, byte[][] keys, byte[][] values, String codec, String batch) {
        Map<String, Object> settings = Map.of("bootstrap.servers", broker, "acks", "all", "enable.idempotence", "true",
                "linger.ms", "5", "batch.size", batch, "compression.type", codec);
        Callback checked = (metadata, error) -> {
            if (error != null) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        };
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            Clocks start = null;
            for (int half = 0; half < 2; half++) {
                start = Clocks.now();
                for (int sent = 0; sent < count; sent++) {
                    producer.send(new ProducerRecord<>(topic, keys[sent % keys.length], values[sent % keys.length]), checked);
                }
                producer.flush();
            }
            start.report(count);
        }
    }

    private static void consume(String broker, String topic, int count, long valueBytes) {
        Map<String, Object> settings = Map.of("bootstrap.servers", broker, "auto.offset.reset", "earliest",
                "isolation.level", "read_committed", "fetch.max.bytes", "8388608", "max.partition.fetch.bytes", "1048576");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(IntStream.range(0, 12).mapToObj(index -> new TopicPartition(topic, index)).toList());
            long records = 0;
            long bytes = 0;
            long before = 0;
            Clocks start = null;
            while (records < 2L * count) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    records++;
                    bytes += record.value().length;
                }
                if (start == null && records >= count) {
                    start = Clocks.now();
                    before = records;
                }
            }
            if (bytes != records * valueBytes) {
                throw new IllegalStateException("the values differ from those written");
            }
            start.report(records - before);
        }
    }
}
