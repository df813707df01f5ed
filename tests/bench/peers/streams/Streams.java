import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Locale;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;

/** The benchmark's work in Kafka Streams: {@code java Streams kafka BROKERS IN OUT GROUP}. */
public class Streams {
    public record Reading(long id, String sensor, double celsius, String site, long ts) {}

    public record Converted(long id, String sensor, double fahrenheit, String site, long ts) {}

    static final JsonMapper JSON = JsonMapper.builder()
            .addModule(new BlackbirdModule())
            .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .build();
    static final ObjectReader READER = JSON.readerFor(Reading.class);
    static final ObjectWriter WRITER = JSON.writerFor(Converted.class);

    /** One processor does all the work, because each node of a topology has a cost for each record. */
    static class Convert extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
        @Override
        public void process(Record<byte[], byte[]> record) {
            try {
                Reading reading = READER.readValue(record.value());
                if (reading.celsius() < 10) {
                    return;
                }
                double fahrenheit = reading.celsius() * 1.8 + 32.0;
                String site = reading.site().toUpperCase(Locale.ROOT);
                var converted = new Converted(reading.id(), reading.sensor(), fahrenheit, site, reading.ts());
                context().forward(record.withValue(WRITER.writeValueAsBytes(converted)));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }
    }

    static Properties settings(String brokers, String group) {
        var settings = new Properties();
        settings.put("bootstrap.servers", brokers);
        settings.put("application.id", group);
        settings.put("state.dir", "streams-state");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);

        // The same durability as Weir's.
        settings.put("producer.acks", "all");
        settings.put("producer.enable.idempotence", true);
        String guarantee = System.getProperty("guarantee", "at_least_once");
        settings.put("processing.guarantee", guarantee);
        // Readers see a transaction's records only once it commits, which Weir's do every 100 ms.
        settings.put("commit.interval.ms", guarantee.equals("at_least_once") ? 500 : 100);

        settings.put("num.stream.threads", 2);
        settings.put("producer.batch.size", 512 << 10);
        settings.put("producer.linger.ms", 100);
        settings.put("consumer.max.poll.records", 5000);
        // Above one poll's records, or Streams would keep pausing its partitions.
        settings.put("buffered.records.per.partition", 20_000);
        // The kernel sizes the sockets' buffers, as it does for librdkafka.
        settings.put("receive.buffer.bytes", -1);
        settings.put("send.buffer.bytes", -1);
        // The second thread gets its partitions only after a heartbeat of the first.
        settings.put("consumer.heartbeat.interval.ms", 200);
        return settings;
    }

    public static void main(String[] arguments) {
        String brokers = arguments[1], source = arguments[2], sink = arguments[3], group = arguments[4];
        var topology = new Topology()
                .addSource("in", source)
                .addProcessor("convert", Convert::new, "in")
                .addSink("out", sink, "convert");
        new KafkaStreams(topology, settings(brokers, group)).start();
    }
}
