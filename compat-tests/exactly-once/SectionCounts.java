import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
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
 * <p>Usage: {@code SectionCounts BOOTSTRAP STATE_DIRECTORY [SETTING=VALUE]...}
 *
 * <p>It joins {@code clicks} (user, page) with the table {@code pages} (page, section), and counts
 * the clicks of each section in each minute into {@code counts} (SECTION@START_MS, count). It prints
 * {@code restored STORE RECORDS} for each partition of a store that it restores.
 *
 * <p>For each line of input it prints {@code routes} and then {@code HOST/ACTIVE/STANDBY} for each
 * instance that it knows to have an {@code application.server}. ACTIVE and STANDBY are lists of
 * input partitions, separated by commas.
 */
public final class SectionCounts implements StateRestoreListener {
  private static final Duration WORK_PER_CLICK = Duration.ofNanos(300_000);

  private SectionCounts() {}

  public static void main(String[] args) {
    try (var streams = new KafkaStreams(topology(), settings(args))) {
      streams.setGlobalStateRestoreListener(new SectionCounts());
      streams.setStateListener(
          (state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
              Runtime.getRuntime().halt(1);
            }
          });
      streams.start();
      for (var input = new Scanner(System.in); input.hasNextLine(); input.nextLine()) {
        System.out.println(routes(streams));
      }
    }
  }

  private static String routes(KafkaStreams streams) {
    var line = new StringJoiner(" ").add("routes");
    for (var instance : streams.metadataForAllStreamsClients()) {
      var active = names(instance.topicPartitions());
      line.add(instance.host() + "/" + active + "/" + names(instance.standbyTopicPartitions()));
    }
    return line.toString();
  }

  private static String names(Set<TopicPartition> partitions) {
    return partitions.stream().map(TopicPartition::toString).collect(Collectors.joining(","));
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

  private static Properties settings(String[] args) {
    var settings = new Properties();
    settings.put("application.id", "section-counts");
    settings.put("bootstrap.servers", args[0]);
    settings.put("state.dir", args[1]);
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    // Without a cache every click yields a count, so that each loss or repeat shows.
    settings.put("statestore.cache.max.bytes", "0");
    // This setting only makes the test faster.
    settings.put("repartition.purge.interval.ms", "1000");
    for (var setting : List.of(args).subList(2, args.length)) {
      var parts = setting.split("=", 2);
      settings.put(parts[0], parts[1]);
    }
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
