import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A member of a share group that prints a line for each delivery, until its input is closed.
 *
 * <p>Usage: {@code JournalingWorker BOOTSTRAP GROUP TOPIC}
 *
 * <p>A line is {@code PARTITION OFFSET VERDICT CONFIRMED ASKED RECEIVED SENT ANSWERED}. The last
 * four are times of {@link System#nanoTime}, which all processes of a machine share. The class
 * {@code Delivery} in harness/suites/queues/history.py says what they mean.
 */
public final class JournalingWorker {
  /** How long the work on one poll's records takes, during which no other worker may get them. */
  private static final long WORK_MS = 100;

  private JournalingWorker() {}

  public static void main(String[] args) throws InterruptedException {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[0],
            "group.id", args[1],
            "share.acknowledgement.mode", "explicit",
            "fetch.max.wait.ms", "100");
    var inputClosed = CompletableFuture.runAsync(JournalingWorker::readInput);
    try (var consumer =
        new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
      consumer.subscribe(List.of(args[2]));
      // A fetch outlives the poll that sent it, so a poll can return what an earlier one asked for.
      long previousPoll = System.nanoTime();
      while (!inputClosed.isDone()) {
        long thisPoll = System.nanoTime();
        var records = consumer.poll(Duration.ofMillis(200));
        if (!records.isEmpty()) {
          work(consumer, records, previousPoll);
        }
        previousPoll = thisPoll;
      }
    }
  }

  private static void work(
      KafkaShareConsumer<String, String> consumer,
      ConsumerRecords<String, String> records,
      long asked)
      throws InterruptedException {
    long received = System.nanoTime();
    Thread.sleep(WORK_MS);
    long sent = System.nanoTime();
    records.forEach(record -> consumer.acknowledge(record, verdict(record)));
    Set<Integer> confirmed = commit(consumer);
    String times = asked + " " + received + " " + sent + " " + System.nanoTime();
    var lines = new StringBuilder();
    for (var record : records) {
      lines.append(record.partition() + " " + record.offset() + " " + verdict(record).name());
      lines.append(" " + confirmed.contains(record.partition()) + " " + times + "\n");
    }
    System.out.print(lines);
  }

  /** Returns the partitions whose acknowledgements the broker confirmed. */
  private static Set<Integer> commit(KafkaShareConsumer<String, String> consumer) {
    Set<Integer> confirmed = new HashSet<>();
    try {
      for (var outcome : consumer.commitSync(Duration.ofSeconds(10)).entrySet()) {
        if (outcome.getValue().isEmpty()) {
          confirmed.add(outcome.getKey().partition());
        }
      }
    } catch (RetriableException error) {
      error.printStackTrace();
    }
    return confirmed;
  }

  /**
   * Rejects some records, releases some until they run out of deliveries, and releases a third of
   * the others once. So every failure finds records that are lost unless they are delivered again.
   */
  private static AcknowledgeType verdict(ConsumerRecord<String, String> record) {
    if (record.offset() % 50 == 7) {
      return AcknowledgeType.REJECT;
    }
    boolean isFirstDelivery = record.deliveryCount().orElseThrow() == 1;
    if (record.offset() % 200 == 13 || (record.offset() % 3 == 0 && isFirstDelivery)) {
      return AcknowledgeType.RELEASE;
    }
    return AcknowledgeType.ACCEPT;
  }

  private static void readInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
