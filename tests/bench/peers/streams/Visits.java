import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.module.blackbird.BlackbirdModule;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.Options;

/**
 * Counts each user's clicks in Kafka Streams: {@code java Visits memory|rocksdb suppress|close
 * windows|sessions BROKERS IN OUT GROUP}. With {@code -DrecordTime=true}, a click's time is its record's.
 */
public class Visits {
    public record Click(String user, long at) {}

    public record Total(String user, long start, long end, long clicks) {}

    /** A window's size, and a session's gap. */
    static final Duration MINUTE = Duration.ofMinutes(1);

    static final Duration LATENESS = Duration.ofSeconds(5);

    static final JsonMapper JSON = JsonMapper.builder().addModule(new BlackbirdModule()).build();
    static final ObjectReader READER = JSON.readerFor(Click.class);
    static final ObjectWriter WRITER = JSON.writerFor(Total.class);

    public static class LargeWriteBuffers implements RocksDBConfigSetter {
        @Override
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            options.setWriteBufferSize(64 << 20);
        }

        @Override
        public void close(String store, Options options) {}
    }

    static long timeOf(byte[] json) {
        try {
            return READER.<Click>readValue(json).at();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static KeyValue<byte[], byte[]> result(Windowed<String> key, long clicks, long extraMillis) {
        var total = new Total(key.key(), key.window().start(), key.window().end() + extraMillis, clicks);
        try {
            return KeyValue.pair(null, WRITER.writeValueAsBytes(total));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static <S extends StateStore> Materialized<String, Long, S> store(boolean isInMemory) {
        var type = isInMemory ? BuiltInDslStoreSuppliers.IN_MEMORY : BuiltInDslStoreSuppliers.ROCKS_DB;
        // A window must outlast the jump in time that closes it. RocksDB opens a new database every
        // half of the retention, which a backlog would reach many times a second.
        var retention = isInMemory ? Duration.ofMinutes(10) : Duration.ofDays(30);
        return Materialized.<String, Long, S>as(type)
                .withKeySerde(Serdes.String())
                .withValueSerde(Serdes.Long())
                .withRetention(retention);
    }

    static Properties settings(String brokers, String group) {
        var settings = Streams.settings(brokers, group);
        settings.put("state.dir", "state");
        settings.put("consumer.isolation.level", "read_committed");
        // The longest that Weir leaves its state uncommitted.
        settings.put("commit.interval.ms", 1000);
        settings.put("statestore.cache.max.bytes", Runtime.getRuntime().maxMemory() / 8);
        settings.put("rocksdb.config.setter", LargeWriteBuffers.class);
        // By default, windows that close within a second of the last emission wait for a further record.
        settings.put(StreamsConfig.InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
        return settings;
    }

    public static void main(String[] arguments) {
        boolean isInMemory = arguments[0].equals("memory");
        boolean suppresses = arguments[1].equals("suppress");
        boolean isSessions = arguments[2].equals("sessions");
        String brokers = arguments[3], source = arguments[4], sink = arguments[5], group = arguments[6];

        var builder = new StreamsBuilder();
        var consumed = Consumed.with(Serdes.String(), Serdes.ByteArray());
        if (!Boolean.getBoolean("recordTime")) {
            consumed = consumed.withTimestampExtractor((record, partitionTime) -> timeOf((byte[]) record.value()));
        }
        var clicks = builder.stream(source, consumed).groupByKey();
        var emit = suppresses ? EmitStrategy.onWindowUpdate() : EmitStrategy.onWindowClose();
        // Here a click exactly one gap after the last still joins its session, and in Weir it does not.
        var sessions = SessionWindows.ofInactivityGapAndGrace(MINUTE.minusMillis(1), LATENESS);
        var windows = TimeWindows.ofSizeAndGrace(MINUTE, LATENESS);
        KTable<Windowed<String>, Long> counts = isSessions
                ? clicks.windowedBy(sessions).emitStrategy(emit).count(store(isInMemory))
                : clicks.windowedBy(windows).emitStrategy(emit).count(store(isInMemory));
        if (suppresses) {
            counts = counts.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()));
        }
        // Here a session ends at its last click, and in Weir one gap later.
        long extraMillis = isSessions ? MINUTE.toMillis() : 0;
        counts.toStream().map((key, count) -> result(key, count, extraMillis)).to(sink);

        var streams = new KafkaStreams(builder.build(), settings(brokers, group));
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }
}
