import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * Sends one record, idempotently, for each line of its input. The line names the partition.
 *
 * <p>Usage: {@code Send BOOTSTRAP NAME JOURNAL}
 */
public final class Send {
  private Send() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    var writer = new Writer(args[0], args[1], false, new Journal(args[2]));
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    input.lines().forEach(line -> writer.send(Clients.partitions(line).get(0), "-"));
    writer.close();
  }
}
