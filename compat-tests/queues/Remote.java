import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.common.KafkaException;

/**
 * Kafka's Java clients under remote control: one call for each line of input.
 *
 * <p>Usage: {@code Remote BOOTSTRAP}
 *
 * <p>A line is a JSON object. Its {@code "to"} names the class that makes the call, and its {@code
 * "call"} one of that class's cases. The response is a line with {@code {"result": ...}}, or with
 * {@code {"error": "Name: message"}} if the client threw.
 */
public final class Remote {
  private Remote() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    var json = new ObjectMapper();
    var administrator = new Administrator(args[0]);
    var topics = new Topics(args[0]);
    var consumers = new ShareConsumers(args[0]);
    var input = new Scanner(System.in);
    while (input.hasNextLine()) {
      JsonNode request = json.readTree(input.nextLine());
      String call = request.get("call").asText();
      Map<String, Object> response = new HashMap<>();
      try {
        Object result =
            switch (request.get("to").asText()) {
              case "administrator" -> administrator.call(call, request);
              case "topics" -> topics.call(call, request);
              case "consumers" -> consumers.call(call, request);
              default -> throw new IllegalArgumentException(request.toString());
            };
        response.put("result", result);
      } catch (KafkaException | ExecutionException error) {
        error.printStackTrace();
        Throwable cause = error instanceof ExecutionException ? error.getCause() : error;
        response.put("error", cause.getClass().getSimpleName() + ": " + cause.getMessage());
      }
      System.out.println(json.writeValueAsString(response));
    }
    // The clients' own threads would keep the JVM alive.
    System.exit(0);
  }

  /** Returns the fields of a JSON object whose values are text. */
  static Map<String, String> textFields(JsonNode object) {
    Map<String, String> fields = new HashMap<>();
    object.properties().forEach(field -> fields.put(field.getKey(), field.getValue().asText()));
    return fields;
  }
}
