import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's Java client, through the calls that 2.8 and 4.4 have in common. */
public final class Driver {
  private static final Duration POLL = Duration.ofMillis(100);
  private static final Duration LOAD_INTERVAL = Duration.ofMillis(10);
  private static final Map<String, Map<String, String>> MODES =
      Map.of(
          "default", Map.of(),
          "read-committed", Map.of("isolation.level", "read_committed"),
          "consumer-protocol", Map.of("group.protocol", "consumer"));

  private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
  private final String bootstrap;

  private Driver(String bootstrap) {
    this.bootstrap = bootstrap;
  }

  public static void main(String[] args) throws Exception {
    var driver = new Driver(args[0]);
    switch (args[1]) {
      case "create" -> driver.create(args[2], Integer.parseInt(args[3]));
      case "produce" -> driver.produce(args[2], args[3]);
      case "load" -> driver.load(args[2], Integer.parseInt(args[3]), args[4]);
      case "consume" -> driver.consume(args[2], args[3], args[4]);
      case "seek" -> driver.seek(args[2], Integer.parseInt(args[3]), Long.parseLong(args[4]));
      case "list" -> driver.list(args[2], args[3]);
      case "copy" -> driver.copy(args[2], args[3], args[4], List.of(args).subList(5, args.length));
      default -> throw new IllegalArgumentException("unknown verb " + args[1]);
    }
  }

  private void create(String topic, int partitions) throws Exception {
    try (var admin = Admin.create(settings(Map.of()))) {
      var request = new NewTopic(topic, Optional.of(partitions), Optional.empty());
      admin.createTopics(List.of(request)).all().get();
    }
  }

  private void produce(String topic, String codec) throws Exception {
    try (var producer = producer(Map.of("compression.type", codec))) {
      var sends = new ArrayList<Future<?>>();
      for (var line : input.lines().toList()) {
        var words = line.split(" ");
        var record =
            new ProducerRecord<>(
                topic, Integer.valueOf(words[0]), Long.valueOf(words[1]), words[2], words[3]);
        record.headers().add("codec", codec.getBytes(UTF_8));
        sends.add(producer.send(record));
      }
      for (var send : sends) {
        send.get();
      }
    }
  }

  private void load(String topic, int partitions, String key) throws InterruptedException {
    var inputClosed = CompletableFuture.runAsync(() -> input.lines().forEach(line -> {}));
    try (var producer = producer(Map.of())) {
      for (int number = 0; !inputClosed.isDone(); number++) {
        var value = String.valueOf(number);
        // Set the timestamp here, so that it can be reported. The one in the Produce response is no
        // use: for a retried batch, Kafka returns the batch's largest timestamp.
        var timestamp = System.currentTimeMillis();
        var record = new ProducerRecord<>(topic, number % partitions, timestamp, key, value);
        record.headers().add("codec", "none".getBytes(UTF_8));
        producer.send(
            record,
            (stored, error) -> {
              if (error != null) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
              }
              System.out.printf(
                  "record %d %d %d %s %s codec=none%n",
                  stored.partition(), stored.offset(), timestamp, key, value);
            });
        Thread.sleep(LOAD_INTERVAL.toMillis());
      }
    }
  }

  private void consume(String topic, String group, String mode) {
    var inputClosed = CompletableFuture.runAsync(() -> input.lines().forEach(line -> {}));
    var settings = new HashMap<>(MODES.get(mode));
    settings.put("group.id", group);
    try (var consumer = consumer(settings)) {
      consumer.subscribe(List.of(topic));
      Set<TopicPartition> reported = Set.of();
      while (!inputClosed.isDone()) {
        var records = consumer.poll(POLL);
        if (!consumer.assignment().equals(reported)) {
          reported = Set.copyOf(consumer.assignment());
          var line = new StringJoiner(" ").add("assignment");
          reported.forEach(each -> line.add(String.valueOf(each.partition())));
          System.out.println(line);
        }
        if (!records.isEmpty()) {
          consumer.commitSync();
        }
        records.forEach(Driver::report);
      }
    }
  }

  private void seek(String topic, int partition, long timestamp) {
    var wanted = new TopicPartition(topic, partition);
    try (var consumer = consumer(Map.of())) {
      consumer.assign(List.of(wanted));
      var found = consumer.offsetsForTimes(Map.of(wanted, timestamp)).get(wanted);
      consumer.seek(wanted, found.offset());
      report(next(consumer));
    }
  }

  // Client 2.8 can list groups only with listConsumerGroups, which client 4.4 deprecates.
  @SuppressWarnings({"deprecation", "removal"})
  private void list(String topic, String group) throws Exception {
    try (var admin = Admin.create(settings(Map.of()));
        var consumer = consumer(Map.of())) {
      for (var name : admin.listTopics().names().get()) {
        System.out.println("topic " + name + " " + consumer.partitionsFor(name).size());
      }
      for (var listing : admin.listConsumerGroups().all().get()) {
        System.out.println("group " + listing.groupId());
      }
      var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
      offsets.forEach(
          (place, committed) -> {
            if (place.topic().equals(topic)) {
              System.out.println("committed " + place.partition() + " " + committed.offset());
            }
          });
    }
  }

  private void copy(String source, String target, String group, List<String> outcomes)
      throws Exception {
    var oneByOne = Map.of("group.id", group, "enable.auto.commit", "false", "max.poll.records", "1");
    try (var producer = producer(Map.of("transactional.id", group));
        var consumer = consumer(oneByOne)) {
      producer.initTransactions();
      consumer.subscribe(List.of(source));
      ConsumerRecord<String, String> record = null;
      for (var outcome : outcomes) {
        record = record == null ? next(consumer) : record;
        producer.beginTransaction();
        producer.send(new ProducerRecord<>(target, 0, record.key(), outcome, record.headers())).get();
        producer.sendOffsetsToTransaction(
            Map.of(new TopicPartition(source, 0), new OffsetAndMetadata(record.offset() + 1)),
            consumer.groupMetadata());
        if (outcome.equals("commit")) {
          producer.commitTransaction();
          record = null;
        } else {
          producer.abortTransaction();
        }
      }
    }
  }

  private Map<String, Object> settings(Map<String, String> extra) {
    var settings = new HashMap<String, Object>(extra);
    settings.put("bootstrap.servers", bootstrap);
    var mechanism = System.getenv("DRIVER_MECHANISM");
    if (mechanism != null) {
      var module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
      settings.put("security.protocol", "SASL_SSL");
      settings.put("ssl.truststore.type", "PEM");
      settings.put("ssl.truststore.location", System.getenv("DRIVER_CA_FILE"));
      settings.put("sasl.mechanism", mechanism);
      settings.put(
          "sasl.jaas.config",
          "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";"
              .formatted(module, System.getenv("DRIVER_USER"), System.getenv("DRIVER_PASSWORD")));
    }
    return settings;
  }

  private KafkaProducer<String, String> producer(Map<String, String> extra) {
    return new KafkaProducer<>(settings(extra), new StringSerializer(), new StringSerializer());
  }

  private KafkaConsumer<String, String> consumer(Map<String, String> extra) {
    var settings = settings(extra);
    settings.put("auto.offset.reset", "earliest");
    settings.put("client.rack", System.getenv().getOrDefault("DRIVER_RACK", ""));
    return new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
  }

  private static ConsumerRecord<String, String> next(KafkaConsumer<String, String> consumer) {
    while (true) {
      var records = consumer.poll(POLL).iterator();
      if (records.hasNext()) {
        return records.next();
      }
    }
  }

  private static void report(ConsumerRecord<String, String> record) {
    var headers = new StringJoiner(",");
    record.headers().forEach(each -> headers.add(each.key() + "=" + new String(each.value(), UTF_8)));
    System.out.printf(
        "record %d %d %d %s %s %s%n",
        record.partition(), record.offset(), record.timestamp(), record.key(), record.value(), headers);
  }
}
