import java.io.IOException;
import java.time.Duration;

/**
 * Reads committed records from offset 0, and ends at the offsets that its input gives.
 *
 * <p>Usage: {@code Read BOOTSTRAP NAME JOURNAL PARTITIONS}
 */
public final class Read {
  private Read() {}

  public static void main(String[] args) throws IOException {
    var input = Clients.input();
    var journal = new Journal(args[2]);
    try (var consumer = Clients.consumer(args[0], args[1])) {
      consumer.assign(Clients.partitions(args[3]));
      consumer.assignment().forEach(partition -> consumer.seek(partition, 0));
      while (!Clients.reached(consumer, input)) {
        for (var record : consumer.poll(Duration.ofMillis(200))) {
          var partition = record.topic() + "-" + record.partition();
          journal.record("read", record.value(), partition, record.offset());
        }
      }
    }
  }
}
