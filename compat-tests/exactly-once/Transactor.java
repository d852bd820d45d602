import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * A transactional producer that makes one call for each line of its input.
 *
 * <p>Usage: {@code Transactor BOOTSTRAP TRANSACTIONAL_ID [TIMEOUT_MS]}
 *
 * <p>The calls are {@code init}, {@code begin}, {@code send TOPIC VALUE}, {@code offset GROUP TOPIC
 * OFFSET} and {@code commit}. Each is answered with {@code ok}, or with the name of its error.
 */
public final class Transactor {
  private Transactor() {}

  public static void main(String[] args) throws InterruptedException {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[0],
            "transactional.id", args[1],
            "transaction.timeout.ms", args.length > 2 ? args[2] : "60000");
    try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        var input = new Scanner(System.in)) {
      while (input.hasNextLine()) {
        try {
          call(producer, input.nextLine().split(" "));
          System.out.println("ok");
        } catch (KafkaException | ExecutionException error) {
          error.printStackTrace();
          System.out.println(rootCause(error).getClass().getSimpleName());
        }
      }
    }
  }

  // Client 4.4 deprecates the ConsumerGroupMetadata constructor, but this program has no consumer
  // to get the metadata from.
  @SuppressWarnings("removal")
  private static void call(KafkaProducer<String, String> producer, String[] words)
      throws ExecutionException, InterruptedException {
    switch (words[0]) {
      case "init" -> producer.initTransactions();
      case "begin" -> producer.beginTransaction();
      case "send" -> producer.send(new ProducerRecord<>(words[1], 0, "key", words[2])).get();
      case "offset" ->
          producer.sendOffsetsToTransaction(
              Map.of(new TopicPartition(words[2], 0), new OffsetAndMetadata(Long.parseLong(words[3]))),
              new ConsumerGroupMetadata(words[1]));
      case "commit" -> producer.commitTransaction();
      default -> throw new IllegalArgumentException("unknown call " + words[0]);
    }
  }

  private static Throwable rootCause(Throwable error) {
    return error.getCause() == null ? error : rootCause(error.getCause());
  }
}
