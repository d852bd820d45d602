import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs numbered transactions until its input closes, and prints {@code committed N} or {@code
 * aborted N} for each. Any error ends it, since an orderly restart gives no cause for one.
 *
 * <p>Usage: {@code Transact BOOTSTRAP NAME PARTITIONS}
 *
 * <p>NAME is the topic, the transactional id and the group. Transaction N writes the value N to
 * every partition, and sends N + 1 as the group's offset.
 */
public final class Transact {
  private static final int ABORT_ONE_IN = 4;
  private static final int INTERVAL_MS = 50;

  private Transact() {}

  public static void main(String[] args) throws InterruptedException {
    var name = args[1];
    var partitions = Integer.parseInt(args[2]);
    var inputClosed = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNextLine());
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "transactional.id", name);
    try (var producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      producer.initTransactions();
      for (var number = 0; !inputClosed.isDone(); number++) {
        begin(producer, name, partitions, number);
        if (number % ABORT_ONE_IN == ABORT_ONE_IN - 1) {
          producer.abortTransaction();
          System.out.println("aborted " + number);
        } else {
          producer.commitTransaction();
          System.out.println("committed " + number);
        }
        Thread.sleep(INTERVAL_MS);
      }
    }
  }

  // Client 4.4 deprecates the ConsumerGroupMetadata constructor, but this program has no consumer
  // to get the metadata from.
  @SuppressWarnings("removal")
  private static void begin(
      KafkaProducer<String, String> producer, String name, int partitions, int number) {
    producer.beginTransaction();
    for (var partition = 0; partition < partitions; partition++) {
      producer.send(new ProducerRecord<>(name, partition, null, Integer.toString(number)));
    }
    // Flush first, or an abort would drop the records before any broker had received them.
    producer.flush();
    producer.sendOffsetsToTransaction(
        Map.of(new TopicPartition(name, 0), new OffsetAndMetadata(number + 1)),
        new ConsumerGroupMetadata(name));
  }
}
