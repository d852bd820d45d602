import java.net.InetAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Loads the classes that Kafka's clients need, so that the harness can put them in a class-data
 * archive. The clients connect to a socket of this program that never answers.
 */
public final class Warmup {
  private Warmup() {}

  public static void main(String[] args) throws Exception {
    try (var silent = new ServerSocket(0, 50, InetAddress.getByName("127.0.0.1"))) {
      var settings = new HashMap<String, Object>();
      settings.put("bootstrap.servers", "127.0.0.1:" + silent.getLocalPort());
      settings.put("security.protocol", "SASL_SSL");
      settings.put("sasl.mechanism", "SCRAM-SHA-256");
      settings.put(
          "sasl.jaas.config",
          "org.apache.kafka.common.security.scram.ScramLoginModule required username=a password=b;");
      useClients(settings);
    }
  }

  private static void useClients(Map<String, Object> settings) {
    var admin = Admin.create(settings);
    admin.listTopics();
    var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
    settings.put("group.id", "warmup");
    var consumer =
        new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of("warmup"));
    consumer.poll(Duration.ofMillis(300));
    producer.close(Duration.ZERO);
    admin.close(Duration.ZERO);
  }
}
