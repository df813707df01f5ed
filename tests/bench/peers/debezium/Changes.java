import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedOutputStream;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;

/** Prints a slot's changes as JSON lines. The arguments are PORT DATABASE PASSWORD SLOT PUBLICATION COUNT. */
public class Changes {
    public static void main(String[] arguments) throws Exception {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        var settings = new Properties();
        settings.put("name", "changes");
        settings.put("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
        settings.put("offset.storage", "org.apache.kafka.connect.storage.FileOffsetBackingStore");
        settings.put("offset.storage.file.filename", arguments[3] + ".offsets");
        settings.put("topic.prefix", "changes");
        settings.put("database.hostname", "127.0.0.1");
        settings.put("database.port", arguments[0]);
        settings.put("database.dbname", arguments[1]);
        settings.put("database.user", "weir");
        settings.put("database.password", arguments[2]);
        settings.put("database.sslmode", "disable");
        settings.put("plugin.name", "pgoutput");
        settings.put("slot.name", arguments[3]);
        settings.put("publication.name", arguments[4]);
        settings.put("publication.autocreate.mode", "disabled");
        settings.put("snapshot.mode", "no_data");
        settings.put("skipped.operations", "none");
        settings.put("tombstones.on.delete", "false");
        settings.put("decimal.handling.mode", "string");
        // No schema in each event, large batches and short waits, for its best throughput.
        settings.put("converter.schemas.enable", "false");
        settings.put("max.batch.size", "8192");
        settings.put("max.queue.size", "32768");
        settings.put("poll.interval.ms", "5");

        var file = new BufferedOutputStream(new FileOutputStream(FileDescriptor.out), 1 << 16);
        var out = new PrintStream(file, false, StandardCharsets.UTF_8);
        long count = Long.parseLong(arguments[5]);
        var seen = new AtomicLong();
        DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> print = (events, committer) -> {
            for (var event : events) {
                if (seen.incrementAndGet() == 1) {
                    System.err.println("first change");
                }
                out.append("{\"key\":").append(event.key()).append(",\"value\":").append(event.value()).append("}\n");
                committer.markProcessed(event);
            }
            out.flush();
            committer.markBatchFinished();
            if (seen.get() >= count) {
                // An orderly shutdown takes seconds, which are no part of its rate.
                Runtime.getRuntime().halt(0);
            }
        };
        DebeziumEngine.create(Json.class).using(settings).notifying(print).build().run();
        System.exit(1);
    }
}
