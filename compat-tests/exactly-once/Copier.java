import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * One worker of a consume-transform-produce job, which runs until its input closes.
 *
 * <p>Usage: {@code Copier BOOTSTRAP SOURCE TARGET GROUP TRANSACTIONAL_ID SEED CONSUMER_SETTING...}
 *
 * <p>It copies each record to the same partition of the target, in upper case, and prints {@code
 * committed PARTITION OFFSET} as it goes. Some transactions write {@code aborted} instead, and
 * abort. An error that an abort cannot cure ends the worker: a crash must not cause one.
 */
public final class Copier implements ConsumerRebalanceListener {
  private static final int ABORT_ONE_IN = 20;
  private static final int MAX_WORK_MS = 10;

  private final KafkaConsumer<String, String> consumer;
  private final KafkaProducer<String, String> producer;
  private final String target;
  private final Random random;

  private Copier(String[] args) {
    var settings = new HashMap<String, Object>();
    settings.put("bootstrap.servers", args[0]);
    settings.put("group.id", args[3]);
    settings.put("isolation.level", "read_committed");
    settings.put("enable.auto.commit", "false");
    settings.put("auto.offset.reset", "earliest");
    settings.put("max.poll.records", "100");
    for (var setting : List.of(args).subList(6, args.length)) {
      var pair = setting.split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
    producer =
        new KafkaProducer<>(
            Map.of("bootstrap.servers", args[0], "transactional.id", args[4]),
            new StringSerializer(),
            new StringSerializer());
    target = args[2];
    random = new Random(Long.parseLong(args[5]));
  }

  public static void main(String[] args) throws InterruptedException {
    new Copier(args).run(args[1]);
  }

  private void run(String source) throws InterruptedException {
    var inputClosed = CompletableFuture.runAsync(() -> new Scanner(System.in).hasNext());
    try (consumer;
        producer) {
      retry(producer::initTransactions);
      consumer.subscribe(List.of(source), this);
      while (!inputClosed.isDone()) {
        var records = consumer.poll(Duration.ofMillis(200));
        if (records.isEmpty()) {
          // Report the committed offsets while idle: an earlier worker may have died after its last
          // commit and before reporting it.
          retry(() -> report(consumer.committed(consumer.assignment())));
        } else if (!copy(records)) {
          retry(producer::abortTransaction);
          // Rewind to the aborted records. Their offsets were never committed, so a new owner of
          // the partitions would start from them too.
          for (var partition : records.partitions()) {
            consumer.seek(partition, records.records(partition).get(0).offset());
          }
        }
      }
    }
  }

  /** Returns false if the transaction must be aborted. */
  private boolean copy(ConsumerRecords<String, String> records) throws InterruptedException {
    var group = consumer.groupMetadata();
    var doomed = random.nextInt(ABORT_ONE_IN) == 0;
    var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
    producer.beginTransaction();
    try {
      for (var record : records) {
        var value = doomed ? "aborted" : record.value().toUpperCase(Locale.ROOT);
        producer.send(new ProducerRecord<>(target, record.partition(), record.key(), value));
        var partition = new TopicPartition(record.topic(), record.partition());
        offsets.put(partition, new OffsetAndMetadata(record.offset() + 1));
      }
      producer.flush();
      retry(() -> producer.sendOffsetsToTransaction(offsets, group));
      // The pause stands for real work, so that even on a fast broker the worker is often killed
      // inside an open transaction.
      Thread.sleep(random.nextInt(MAX_WORK_MS));
      if (doomed) {
        return false;
      }
      retry(producer::commitTransaction);
    } catch (KafkaException error) {
      System.err.println("aborting after " + error);
      return false;
    }
    report(offsets);
    return true;
  }

  /**
   * Registering a listener ensures that partitions are revoked only inside poll, and so between two
   * transactions.
   */
  @Override
  public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
    System.err.println("revoked " + partitions);
  }

  @Override
  public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
    System.err.println("assigned " + partitions);
  }

  /**
   * Repeats a call until it does not time out. After a timeout the outcome is unknown, and the
   * producer allows only the same call again.
   */
  private static void retry(Runnable call) {
    while (true) {
      try {
        call.run();
        return;
      } catch (TimeoutException error) {
        System.err.println("retrying after " + error);
      }
    }
  }

  private static void report(Map<TopicPartition, OffsetAndMetadata> offsets) {
    offsets.forEach(
        (partition, committed) -> {
          if (committed != null) {
            System.out.println("committed " + partition.partition() + " " + committed.offset());
          }
        });
  }
}
