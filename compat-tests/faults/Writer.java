import java.time.Duration;
import java.util.function.Consumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/** A producer that journals all it does, and is replaced when an error leaves it unusable. */
final class Writer {
  private static final long REPLACE_BACKOFF_MS = 100;

  private final String bootstrap;
  private final String name;
  private final boolean transactional;
  private final Journal journal;
  private KafkaProducer<String, String> producer;
  private int incarnation;
  private long sequence;
  private volatile boolean sendFailed;

  Writer(String bootstrap, String name, boolean transactional, Journal journal)
      throws InterruptedException {
    this.bootstrap = bootstrap;
    this.name = name;
    this.transactional = transactional;
    this.journal = journal;
    replace();
  }

  /** Sends the next value. `origin` is the value that it is a copy of, or "-". */
  void send(TopicPartition partition, String origin) {
    var value = name + "." + incarnation + ":" + ++sequence;
    var caller = Thread.currentThread();
    // The client measures delivery.timeout.ms by the wall clock, starting just after a batch's
    // first record is passed to send. An error after this deadline is journalled as expired.
    var deadline = System.currentTimeMillis() + Clients.DELIVERY_TIMEOUT_MS;
    journal.record("send", value, partition, origin);
    producer.send(
        new ProducerRecord<>(partition.topic(), partition.partition(), null, value),
        (metadata, error) -> {
          if (error == null) {
            journal.record("acknowledged", value, metadata.offset());
            return;
          }
          sendFailed = true;
          var uncertain = System.currentTimeMillis() >= deadline ? "expired" : "unknown";
          // The callback runs on the caller's thread only for a record that will never be sent.
          var outcome = Thread.currentThread() == caller ? "failed" : uncertain;
          journal.record(outcome, value, error.getClass().getSimpleName());
        });
  }

  /** Runs `body` in a transaction. Returns true if that is known to have committed. */
  boolean transact(Consumer<KafkaProducer<String, String>> body, boolean commit)
      throws InterruptedException {
    journal.record("begin");
    sendFailed = false;
    try {
      producer.beginTransaction();
      body.accept(producer);
      // Flush first, or an abort would drop the records before any broker had received them.
      producer.flush();
    } catch (KafkaException | IllegalStateException error) {
      System.err.println("aborting after " + error);
      commit = false;
    }
    if (!commit || sendFailed) {
      // No commit was requested, so the records must stay hidden even if the abort fails.
      journal.record("end", "aborted");
      abort();
      return false;
    }
    try {
      producer.commitTransaction();
    } catch (KafkaException | IllegalStateException error) {
      System.err.println("the commit ended in " + error);
      journal.record("end", "unknown");
      replace();
      return false;
    }
    journal.record("end", "committed");
    return true;
  }

  /**
   * Replaces the producer with a new one. Once this returns, the old producer's transaction has
   * been committed or aborted.
   */
  void replace() throws InterruptedException {
    while (true) {
      if (producer != null) {
        producer.close(Duration.ZERO);
        Thread.sleep(REPLACE_BACKOFF_MS);
      }
      incarnation++;
      producer = Clients.producer(bootstrap, transactional ? name : null);
      try {
        if (transactional) {
          producer.initTransactions();
        }
        return;
      } catch (KafkaException error) {
        System.err.println("starting over after " + error);
      }
    }
  }

  void close() {
    producer.close(Duration.ofSeconds(20));
  }

  private void abort() throws InterruptedException {
    try {
      producer.abortTransaction();
    } catch (KafkaException | IllegalStateException error) {
      System.err.println("the abort ended in " + error);
      replace();
    }
  }
}
