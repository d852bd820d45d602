import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Prints a topic from its beginning, as lines of {@code PARTITION KEY VALUE}.
 *
 * <p>Usage: {@code Reader BOOTSTRAP TOPIC ISOLATION_LEVEL}
 *
 * <p>Once its input closes, it reads up to the high watermark and exits. Under read_committed, a
 * hanging transaction therefore keeps it from exiting.
 */
public final class Reader {
  private Reader() {}

  public static void main(String[] args) {
    var inputClosed = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNext());
    try (var consumer = consumer(args[0], args[2])) {
      var partitions =
          consumer.partitionsFor(args[1]).stream()
              .map(each -> new TopicPartition(each.topic(), each.partition()))
              .toList();
      consumer.assign(partitions);
      // With auto.offset.reset=none, the consumer fails if a crash truncates the log below its
      // position, instead of hiding the loss.
      partitions.forEach(partition -> consumer.seek(partition, 0));
      while (!inputClosed.isDone()) {
        printNext(consumer);
      }
      for (var end : highWatermarks(args[0], partitions).entrySet()) {
        while (consumer.position(end.getKey()) < end.getValue()) {
          printNext(consumer);
        }
      }
    }
  }

  private static void printNext(KafkaConsumer<String, String> consumer) {
    var lines = new StringBuilder();
    for (var record : consumer.poll(Duration.ofMillis(100))) {
      lines.append(record.partition() + " " + record.key() + " " + record.value() + "\n");
    }
    System.out.print(lines);
  }

  private static Map<TopicPartition, Long> highWatermarks(
      String bootstrap, List<TopicPartition> partitions) {
    try (var consumer = consumer(bootstrap, "read_uncommitted")) {
      return consumer.endOffsets(partitions);
    }
  }

  private static KafkaConsumer<String, String> consumer(String bootstrap, String isolation) {
    return new KafkaConsumer<>(
        Map.of(
            "bootstrap.servers", bootstrap,
            "isolation.level", isolation,
            "auto.offset.reset", "none"),
        new StringDeserializer(),
        new StringDeserializer());
  }
}
