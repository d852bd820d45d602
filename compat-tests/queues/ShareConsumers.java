import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The calls of {@link Remote} to share consumers, each of which is known by its client id. */
final class ShareConsumers {
  private final String bootstrap;
  private final Map<String, KafkaShareConsumer<String, String>> consumers = new HashMap<>();
  /** The records that each consumer got, under keys such as {@code name[partition,offset]}. */
  private final Map<String, ConsumerRecord<String, String>> polled = new HashMap<>();

  ShareConsumers(String bootstrap) {
    this.bootstrap = bootstrap;
  }

  Object call(String call, JsonNode request) {
    String name = request.get("name").asText();
    String topic = request.get("topic").asText();
    var consumer = consumers.get(name);
    List<Object> results = new ArrayList<>();
    switch (call) {
      case "open" -> open(name, topic, Remote.textFields(request.get("settings")));
      case "poll" -> {
        for (var record : consumer.poll(Duration.ofMillis(request.get("ms").asLong()))) {
          polled.put(name + "[" + record.partition() + "," + record.offset() + "]", record);
          results.add(Topics.fields(record));
        }
      }
      case "acknowledge" -> {
        var type = AcknowledgeType.valueOf(request.get("type").asText());
        for (JsonNode place : request.get("places")) {
          consumer.acknowledge(polled.get(name + place), type);
        }
      }
      case "commit" -> {
        for (var outcome : consumer.commitSync().values()) {
          results.add(outcome.map(error -> error.getClass().getSimpleName()).orElse("ok"));
        }
      }
      case "lock-ms" -> {
        return consumer.acquisitionLockTimeoutMs().orElse(null);
      }
      case "close" -> consumers.remove(name).close();
      default -> throw new IllegalArgumentException(call);
    }
    return results;
  }

  private void open(String name, String topic, Map<String, String> more) {
    Map<String, Object> settings = new HashMap<>(more);
    settings.put("bootstrap.servers", bootstrap);
    settings.put("client.id", name);
    var consumer =
        new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    consumer.subscribe(List.of(topic));
    consumers.put(name, consumer);
  }
}
