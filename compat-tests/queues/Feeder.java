import java.io.IOException;
import java.io.OutputStream;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes a record to each partition of a topic 25 times a second, until its input is closed.
 *
 * <p>Usage: {@code Feeder BOOTSTRAP TOPIC PARTITIONS}
 *
 * <p>It prints {@code PARTITION OFFSET SENT ACKNOWLEDGED} for each record. The times are those of
 * {@link System#nanoTime}, which all processes of a machine share. A failed write ends the program.
 */
public final class Feeder {
  private Feeder() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    Map<String, Object> settings =
        Map.of("bootstrap.servers", args[0], "linger.ms", "100", "delivery.timeout.ms", "600000");
    var timer = Executors.newSingleThreadScheduledExecutor();
    var rounds = new AtomicLong();
    try (var producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      Runnable round =
          () -> {
            String value = "job " + rounds.getAndIncrement();
            for (int partition = 0; partition < Integer.parseInt(args[2]); partition++) {
              send(producer, new ProducerRecord<>(args[1], partition, null, value));
            }
          };
      timer.scheduleWithFixedDelay(round, 0, 40, TimeUnit.MILLISECONDS);
      System.in.transferTo(OutputStream.nullOutputStream());
      timer.shutdown();
      timer.awaitTermination(1, TimeUnit.MINUTES);
    }
  }

  private static void send(
      KafkaProducer<String, String> producer, ProducerRecord<String, String> record) {
    long sent = System.nanoTime();
    producer.send(
        record,
        (stored, error) -> {
          if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
          }
          System.out.println(
              stored.partition() + " " + stored.offset() + " " + sent + " " + System.nanoTime());
        });
  }
}
