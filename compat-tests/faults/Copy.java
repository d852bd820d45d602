import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/**
 * Writes a record for each one it reads, and commits its offsets in the same transaction. It ends
 * at the offsets that its input gives.
 *
 * <p>Usage: {@code Copy BOOTSTRAP NAME JOURNAL SOURCE_PARTITIONS TARGET_PARTITIONS SEED}
 */
public final class Copy {
  private static final int INTERVAL_MS = 100;
  private static final int ABORT_ONE_IN = 8;

  private final KafkaConsumer<String, String> consumer;
  private final Writer writer;
  private final List<TopicPartition> sources;
  private final List<TopicPartition> targets;
  private final Random random;

  private Copy(String[] args) throws IOException, InterruptedException {
    consumer = Clients.consumer(args[0], args[1]);
    writer = new Writer(args[0], args[1], true, new Journal(args[2]));
    sources = Clients.partitions(args[3]);
    targets = Clients.partitions(args[4]);
    random = new Random(Long.parseLong(args[5]));
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    new Copy(args).run();
  }

  private void run() throws InterruptedException {
    var input = Clients.input();
    consumer.assign(sources);
    rewind();
    while (!Clients.reached(consumer, input)) {
      var records = consumer.poll(Duration.ofMillis(200));
      if (!records.isEmpty() && !copy(records)) {
        rewind();
      }
      Thread.sleep(INTERVAL_MS);
    }
    writer.close();
    consumer.close();
  }

  private boolean copy(ConsumerRecords<String, String> records) throws InterruptedException {
    return writer.transact(
        producer -> {
          for (var record : records) {
            writer.send(targets.get(record.partition() % targets.size()), record.value());
          }
          producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
        },
        random.nextInt(ABORT_ONE_IN) != 0);
  }

  /**
   * Seeks to the group's committed offsets. If the cluster returns a wrong offset, a record is
   * therefore skipped or copied twice, and the checker reports it.
   */
  private void rewind() throws InterruptedException {
    while (true) {
      try {
        // A former group coordinator that is cut off still serves OffsetFetch, with stale offsets,
        // but cannot complete a commit. So commit first, for a partition that this program does not
        // read, to make the consumer find the current coordinator.
        consumer.commitSync(Map.of(targets.get(0), new OffsetAndMetadata(0)));
        var committed = consumer.committed(Set.copyOf(sources));
        for (var source : sources) {
          var offset = committed.get(source);
          consumer.seek(source, offset == null ? 0 : offset.offset());
        }
        return;
      } catch (KafkaException error) {
        System.err.println("asking for the offsets again after " + error);
        Thread.sleep(INTERVAL_MS);
      }
    }
  }
}
