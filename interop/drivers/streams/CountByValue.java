import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/**
 * Counts records by their value, exactly once, until its input ends.
 * The arguments are the brokers, the application's id, the source and target topics, and a folder for its state.
 */
public final class CountByValue {
    private CountByValue() {}

    public static void main(String[] args) throws IOException {
        var settings = new Properties();
        settings.putAll(Map.of("bootstrap.servers", args[0], "application.id", args[1], "state.dir", args[4],
            "processing.guarantee", "exactly_once_v2",
            "default.key.serde", Serdes.StringSerde.class, "default.value.serde", Serdes.StringSerde.class,
            // Without a cache every count is written, so a repeated or missing step shows.
            "statestore.cache.max.bytes", 0,
            "session.timeout.ms", 6000, "heartbeat.interval.ms", 500));

        var builder = new StreamsBuilder();
        // Grouping by value adds a repartition topic to the changelog.
        builder.<String, String>stream(args[2]).groupBy((key, value) -> value).count()
            .toStream().mapValues(count -> count.toString()).to(args[3]);
        try (var streams = new KafkaStreams(builder.build(), settings)) {
            streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
            streams.start();
            System.in.transferTo(OutputStream.nullOutputStream());
        }
    }
}
