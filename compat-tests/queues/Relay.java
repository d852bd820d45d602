import java.io.IOException;
import java.io.OutputStream;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * A Kafka Streams application in a streams group, which copies one topic to another until its input
 * is closed.
 *
 * <p>Usage: {@code Relay BOOTSTRAP GROUP SOURCE SINK STATE_DIRECTORY}
 */
public final class Relay {
  private Relay() {}

  public static void main(String[] args) throws IOException {
    var settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", args[1]);
    settings.put("state.dir", args[4]);
    settings.put("group.protocol", "streams");
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    var builder = new StreamsBuilder();
    builder.stream(args[2]).to(args[3]);
    var streams = new KafkaStreams(builder.build(), settings);
    streams.start();
    System.in.transferTo(OutputStream.nullOutputStream());
    streams.close();
  }
}
