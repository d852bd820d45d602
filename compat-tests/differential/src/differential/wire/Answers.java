package differential.wire;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.apache.kafka.common.protocol.Errors;

/** Questions that apply to the decoded answer of any API. */
public final class Answers {
    private Answers() {}

    public static boolean succeeded(JsonNode answer) {
        return !answer.has("connection") && errorCodes(answer).isEmpty();
    }

    /** Whether the error appears at any depth. */
    public static boolean has(JsonNode answer, Errors error) {
        return errorCodes(answer).contains((int) error.code());
    }

    public static boolean isErrorCode(String field) {
        return field.equals("errorCode") || field.endsWith("ErrorCode");
    }

    /** A view of an answer that leaves these fields out, at any depth. */
    public static Consumer<JsonNode> without(String... fields) {
        return answer -> Stream.of(fields)
                .forEach(field -> answer.findParents(field).forEach(parent -> ((ObjectNode) parent).remove(field)));
    }

    /** The error codes other than zero, at any depth. */
    public static List<Integer> errorCodes(JsonNode node) {
        List<Integer> codes = new ArrayList<>();
        for (var field : node.properties()) {
            if (isErrorCode(field.getKey()) && field.getValue().asInt() != 0) {
                codes.add(field.getValue().asInt());
            }
        }
        node.forEach(child -> codes.addAll(errorCodes(child)));
        return codes;
    }
}
