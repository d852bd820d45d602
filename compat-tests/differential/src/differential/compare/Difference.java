package differential.compare;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import differential.script.Transcript.Step;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/** One field on which the brokers disagree. The messages are the error texts beside it, if any. */
public record Difference(Step step, String path, String kafka, String ottla, String messages) {
    private static final int LONGEST_SHOWN_VALUE = 400;

    static List<Difference> between(Step kafka, Step ottla) {
        List<Difference> found = new ArrayList<>();
        if (kafka.answer().has("connection") || ottla.answer().has("connection")) {
            if (!kafka.answer().equals(ottla.answer())) {
                found.add(new Difference(kafka, "connection", show(kafka.answer()), show(ottla.answer()), ""));
            }
        } else {
            compare(kafka, "", kafka.answer(), ottla.answer(), "", found);
        }
        return found;
    }

    private static void compare(
            Step step, String path, JsonNode kafka, JsonNode ottla, String messages, List<Difference> found) {
        if (hasFields(kafka) && hasFields(ottla) && (kafka.isObject() || ottla.isObject())) {
            compareFields(step, path, kafka, ottla, found);
        } else if (kafka.isArray() && ottla.isArray() && (kafka.path(0).isObject() || ottla.path(0).isObject())) {
            for (int i = 0; i < Math.max(kafka.size(), ottla.size()); i++) {
                compare(step, path + "[" + i + "]", kafka.path(i), ottla.path(i), "", found);
            }
        } else if (!kafka.equals(ottla)) {
            found.add(new Difference(step, path, show(kafka), show(ottla), messages));
        }
    }

    /** Masking turns an unordered array into an object, unless it is empty. */
    private static boolean hasFields(JsonNode node) {
        return node.isObject() || node.isArray() && node.isEmpty();
    }

    private static void compareFields(Step step, String path, JsonNode kafka, JsonNode ottla, List<Difference> found) {
        Set<String> fields = new LinkedHashSet<>();
        kafka.fieldNames().forEachRemaining(fields::add);
        ottla.fieldNames().forEachRemaining(fields::add);
        // Wording is each broker's own.
        fields.removeAll(Set.of("errorMessage", "acknowledgeErrorMessage", "batchIndexErrorMessage", "statusDetail"));
        for (String field : fields) {
            String child = path.isEmpty() || field.startsWith("[") ? path + field : path + "." + field;
            String messages = field.equals("errorCode") ? message("Kafka", kafka) + message("ottla", ottla) : "";
            compare(step, child, kafka.path(field), ottla.path(field), messages, found);
        }
    }

    private static String message(String broker, JsonNode struct) {
        String text = struct.path("errorMessage").asText("");
        return text.isEmpty() ? "" : "    " + broker + " says: " + text + "\n";
    }

    private static String show(JsonNode value) {
        String text = value instanceof MissingNode ? "(absent)" : value.toString();
        return text.length() <= LONGEST_SHOWN_VALUE ? text : text.substring(0, LONGEST_SHOWN_VALUE) + "...";
    }
}
