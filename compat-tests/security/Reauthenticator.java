import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends records until the client has logged in again twice on connections that stayed open.
 *
 * <p>Usage: {@code Reauthenticator PROPERTIES_FILE TOPIC}
 *
 * <p>It then prints {@code sent RECORDS failed REAUTHENTICATIONS}.
 */
public final class Reauthenticator {
  private static final int PAUSE_MS = 20;

  private Reauthenticator() {}

  public static void main(String[] args) throws Exception {
    var settings = new Properties();
    try (var file = Files.newInputStream(Path.of(args[0]))) {
      settings.load(file);
    }
    var strings = new StringSerializer();
    try (var producer = new KafkaProducer<>(settings, strings, strings)) {
      int sent = 0;
      while (count(producer, "successful") < 2 && count(producer, "failed") == 0) {
        producer.send(new ProducerRecord<>(args[1], 0, null, String.valueOf(sent++))).get();
        Thread.sleep(PAUSE_MS);
      }
      System.out.println("sent " + sent + " failed " + count(producer, "failed"));
    }
  }

  private static long count(Producer<?, ?> producer, String outcome) {
    return producer.metrics().values().stream()
        .filter(metric -> metric.metricName().name().equals(outcome + "-reauthentication-total"))
        .map(metric -> ((Number) metric.metricValue()).longValue())
        .findFirst()
        .orElseThrow();
  }
}
