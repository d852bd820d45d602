import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.StringJoiner;

/** One client's part of the history, a line for each event. README.md lists the events. */
final class Journal {
  private final OutputStream file;

  Journal(String path) throws IOException {
    file = new FileOutputStream(path);
  }

  synchronized void record(Object... words) {
    var line = new StringJoiner(" ", "", "\n");
    for (var word : words) {
      line.add(String.valueOf(word));
    }
    try {
      file.write(line.toString().getBytes(StandardCharsets.UTF_8));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
