import java.time.Duration;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * A Kafka Streams application, which runs until its input closes.
 *
 * <p>Usage: {@code SectionCounts BOOTSTRAP STATE_DIRECTORY}
 *
 * <p>It joins {@code clicks} (user, page) with the table {@code pages} (page, section), and counts
 * the clicks of each section in each minute into {@code counts} (SECTION@START_MS, count). It prints
 * {@code restored STORE RECORDS} for each partition of a store that it restores.
 */
public final class SectionCounts implements StateRestoreListener {
  private static final Duration WORK_PER_CLICK = Duration.ofNanos(300_000);

  private SectionCounts() {}

  public static void main(String[] args) {
    try (var streams = new KafkaStreams(topology(), settings(args[0], args[1]))) {
      streams.setGlobalStateRestoreListener(new SectionCounts());
      streams.setStateListener(
          (state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
              Runtime.getRuntime().halt(1);
            }
          });
      streams.start();
      new Scanner(System.in).hasNext();
    }
  }

  private static Topology topology() {
    var builder = new StreamsBuilder();
    var pages = builder.<String, String>table("pages", Materialized.as("sections"));
    builder
        .<String, String>stream("clicks")
        // The pause stands for real work, so that even on a fast broker the application is killed
        // inside an open transaction.
        .peek((user, page) -> LockSupport.parkNanos(WORK_PER_CLICK.toNanos()))
        .selectKey((user, page) -> page)
        .repartition(Repartitioned.numberOfPartitions(1))
        .join(pages, (page, section) -> section)
        .selectKey((page, section) -> section)
        .repartition(Repartitioned.numberOfPartitions(3))
        .groupByKey()
        // The grace period is long because clicks arrive out of order, and none may be dropped.
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofDays(1)))
        .count(Materialized.as("windows"))
        .toStream()
        .map((key, count) -> KeyValue.pair(key.key() + "@" + key.window().start(), count.toString()))
        .to("counts");
    return builder.build();
  }

  private static Properties settings(String bootstrap, String stateDirectory) {
    var settings = new Properties();
    settings.put("application.id", "section-counts");
    settings.put("bootstrap.servers", bootstrap);
    settings.put("state.dir", stateDirectory);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    // Without a cache every click yields a count, so that each loss or repeat shows.
    settings.put("statestore.cache.max.bytes", "0");
    // These three settings only make the test faster.
    settings.put("repartition.purge.interval.ms", "1000");
    settings.put("session.timeout.ms", "6000");
    settings.put("heartbeat.interval.ms", "1000");
    return settings;
  }

  @Override
  public void onRestoreStart(TopicPartition changelog, String store, long start, long end) {}

  @Override
  public void onBatchRestored(TopicPartition changelog, String store, long end, long records) {}

  @Override
  public void onRestoreEnd(TopicPartition changelog, String store, long records) {
    System.out.println("restored " + store + " " + records);
  }
}
