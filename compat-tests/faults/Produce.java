import java.io.IOException;
import java.util.List;
import java.util.Random;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/**
 * Writes to random partitions at a bounded rate, until its input closes.
 *
 * <p>Usage: {@code Produce BOOTSTRAP NAME JOURNAL PARTITIONS idempotent|transactional SEED}
 */
public final class Produce {
  private static final int RECORD_INTERVAL_MS = 20;
  private static final int TRANSACTION_INTERVAL_MS = 50;
  private static final int ABORT_ONE_IN = 4;

  private final Writer writer;
  private final List<TopicPartition> partitions;
  private final Random random;

  private Produce(Writer writer, List<TopicPartition> partitions, Random random) {
    this.writer = writer;
    this.partitions = partitions;
    this.random = random;
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    var input = Clients.input();
    var transactional = args[4].equals("transactional");
    var writer = new Writer(args[0], args[1], transactional, new Journal(args[2]));
    var produce =
        new Produce(writer, Clients.partitions(args[3]), new Random(Long.parseLong(args[5])));
    while (!input.isDone()) {
      if (transactional) {
        produce.transaction();
      } else {
        produce.single();
      }
    }
    writer.close();
  }

  private void single() throws InterruptedException {
    try {
      send(1);
    } catch (KafkaException | IllegalStateException error) {
      System.err.println("replacing the producer after " + error);
      writer.replace();
    }
    Thread.sleep(RECORD_INTERVAL_MS);
  }

  private void transaction() throws InterruptedException {
    writer.transact(producer -> send(random.nextInt(2, 7)), random.nextInt(ABORT_ONE_IN) != 0);
    Thread.sleep(TRANSACTION_INTERVAL_MS);
  }

  private void send(int count) {
    for (var sent = 0; sent < count; sent++) {
      writer.send(partitions.get(random.nextInt(partitions.size())), "-");
    }
  }
}
