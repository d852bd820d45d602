import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The calls of {@link Remote} that write records, and that read them without a group. */
final class Topics {
  private final String bootstrap;
  private final KafkaProducer<String, String> plain;
  private final KafkaConsumer<String, String> reader;
  /** The producer of the open transaction, which takes every write meanwhile, or null. */
  private KafkaProducer<String, String> transactional;

  Topics(String bootstrap) {
    this.bootstrap = bootstrap;
    plain = producer(Map.of());
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", bootstrap,
            "allow.auto.create.topics", "false",
            "auto.offset.reset", "earliest",
            "fetch.max.wait.ms", "50");
    reader = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }

  Object call(String call, JsonNode request) throws ExecutionException, InterruptedException {
    switch (call) {
      case "write" -> {
        return write(request);
      }
      case "read" -> {
        return read(request.get("topic").asText());
      }
      case "begin" -> {
        transactional = producer(Map.of("transactional.id", request.get("id").asText()));
        transactional.initTransactions();
        transactional.beginTransaction();
      }
      case "commit", "abort" -> {
        if (call.equals("commit")) {
          transactional.commitTransaction();
        } else {
          transactional.abortTransaction();
        }
        transactional.close();
        transactional = null;
      }
      default -> throw new IllegalArgumentException(call);
    }
    return null;
  }

  /** Returns a producer that sends only when it is flushed, so that a write is one batch. */
  private KafkaProducer<String, String> producer(Map<String, Object> more) {
    Map<String, Object> settings = new HashMap<>(more);
    settings.put("bootstrap.servers", bootstrap);
    settings.put("linger.ms", "60000");
    return new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
  }

  /** Writes one batch with a record for each key, and returns the records' offsets. */
  private List<Long> write(JsonNode request) throws ExecutionException, InterruptedException {
    var producer = transactional == null ? plain : transactional;
    String topic = request.get("topic").asText();
    int partition = request.get("partition").asInt();
    List<Future<RecordMetadata>> sends = new ArrayList<>();
    for (JsonNode key : request.get("keys")) {
      var record = new ProducerRecord<>(topic, partition, key.asText(), "job " + key.asText());
      record.headers().add("origin", key.asText().getBytes(StandardCharsets.UTF_8));
      sends.add(producer.send(record));
    }
    producer.flush();
    List<Long> offsets = new ArrayList<>();
    for (var send : sends) {
      offsets.add(send.get().offset());
    }
    return offsets;
  }

  /** Reads every partition from its start to its high watermark. */
  private List<Map<String, Object>> read(String topic) {
    List<TopicPartition> partitions =
        reader.partitionsFor(topic).stream()
            .map(each -> new TopicPartition(topic, each.partition()))
            .toList();
    reader.assign(partitions);
    reader.seekToBeginning(partitions);
    Map<TopicPartition, Long> ends = reader.endOffsets(partitions);
    List<Map<String, Object>> records = new ArrayList<>();
    while (partitions.stream().anyMatch(each -> reader.position(each) < ends.get(each))) {
      reader.poll(Duration.ofMillis(100)).forEach(record -> records.add(fields(record)));
    }
    reader.unsubscribe();
    return records;
  }

  static Map<String, Object> fields(ConsumerRecord<String, String> record) {
    Map<String, String> headers = new HashMap<>();
    for (var header : record.headers()) {
      headers.put(header.key(), new String(header.value(), StandardCharsets.UTF_8));
    }
    Map<String, Object> fields = new HashMap<>();
    fields.put("partition", record.partition());
    fields.put("offset", record.offset());
    fields.put("key", record.key());
    fields.put("value", record.value());
    fields.put("headers", headers);
    fields.put("leader_epoch", record.leaderEpoch().orElse(-1));
    fields.put("delivery_count", record.deliveryCount().orElse((short) 0));
    return fields;
  }
}
