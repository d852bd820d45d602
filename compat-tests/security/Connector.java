import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.utils.Utils;

/**
 * Tries many client configurations in one JVM. Each line of the input names a properties file, which
 * is read as Kafka's tools read it. An admin client then lists the topics, and prints "FILE accepted"
 * or "FILE refused" with the causes. The next line of the input ends the attempt.
 */
public final class Connector {
    private Connector() {}

    public static void main(String[] args) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        String next = input.readLine();
        while (next != null) {
            String file = next;
            Admin admin = null;
            try {
                admin = Admin.create(Utils.loadProps(file));
                admin.listTopics().names().whenComplete((names, error) -> report(file, error));
            } catch (KafkaException error) {
                report(file, error);
            }
            next = input.readLine();
            if (admin != null) {
                admin.close(Duration.ZERO);
            }
        }
    }

    private static void report(String file, Throwable error) {
        var line = new StringBuilder(file).append(error == null ? " accepted" : " refused");
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            line.append(": ").append(cause);
        }
        System.out.println(line.toString().replace('\n', ' '));
    }
}
