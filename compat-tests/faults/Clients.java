import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The settings and input that the Java programs share. Timeouts are shorter than the long faults,
 * so that a run meets retries, expired batches and unknown outcomes.
 */
final class Clients {
  private static final String OVERRIDE_PREFIX = "producer.";
  static final int DELIVERY_TIMEOUT_MS =
      Integer.getInteger(OVERRIDE_PREFIX + "delivery.timeout.ms", 8000);

  private Clients() {}

  /**
   * With a null `transactionalId` the producer is only idempotent. The system property
   * `producer.NAME` overrides the setting NAME.
   */
  static KafkaProducer<String, String> producer(String bootstrap, String transactionalId) {
    var settings = common(bootstrap);
    settings.put("acks", "all");
    settings.put("enable.idempotence", "true");
    settings.put("delivery.timeout.ms", DELIVERY_TIMEOUT_MS);
    settings.put("max.block.ms", "8000");
    if (transactionalId != null) {
      settings.put("transactional.id", transactionalId);
      settings.put("transaction.timeout.ms", "10000");
    }
    for (var property : System.getProperties().stringPropertyNames()) {
      if (property.startsWith(OVERRIDE_PREFIX)) {
        settings.put(property.substring(OVERRIDE_PREFIX.length()), System.getProperty(property));
      }
    }
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  /**
   * Returns a read_committed consumer that throws if the log is truncated below its position. A
   * default consumer would reset its offset and hide the loss.
   */
  static KafkaConsumer<String, String> consumer(String bootstrap, String group) {
    var settings = common(bootstrap);
    settings.put("group.id", group);
    settings.put("isolation.level", "read_committed");
    settings.put("enable.auto.commit", "false");
    settings.put("auto.offset.reset", "none");
    settings.put("default.api.timeout.ms", "5000");
    return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }

  /** Parses a list such as {@code events-0,events-1}. */
  static List<TopicPartition> partitions(String list) {
    return Stream.of(list.split(",")).map(Clients::partition).toList();
  }

  /** Completes when the input closes, with its lines of {@code PARTITION END_OFFSET}. */
  static CompletableFuture<Map<TopicPartition, Long>> input() {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    return CompletableFuture.supplyAsync(
        () ->
            input
                .lines()
                .map(line -> line.split(" "))
                .collect(
                    Collectors.toMap(pair -> partition(pair[0]), pair -> Long.valueOf(pair[1]))));
  }

  /** Whether the input has closed, and the consumer has reached every end offset given there. */
  static boolean reached(
      KafkaConsumer<String, String> consumer, CompletableFuture<Map<TopicPartition, Long>> input) {
    try {
      return input.isDone()
          && consumer.assignment().stream()
              .allMatch(partition -> consumer.position(partition) >= input.join().get(partition));
    } catch (TimeoutException error) {
      return false;
    }
  }

  private static TopicPartition partition(String name) {
    var dash = name.lastIndexOf('-');
    return new TopicPartition(name.substring(0, dash), Integer.parseInt(name.substring(dash + 1)));
  }

  private static Map<String, Object> common(String bootstrap) {
    var settings = new HashMap<String, Object>();
    settings.put("bootstrap.servers", bootstrap);
    settings.put("request.timeout.ms", "2000");
    settings.put("socket.connection.setup.timeout.ms", "1000");
    settings.put("socket.connection.setup.timeout.max.ms", "1000");
    settings.put("reconnect.backoff.max.ms", "500");
    settings.put("retry.backoff.max.ms", "500");
    settings.put("metadata.max.age.ms", "2000");
    return settings;
  }
}
