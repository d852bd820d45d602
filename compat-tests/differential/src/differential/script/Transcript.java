package differential.script;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * What one broker answered in one run of a case.
 *
 * @param failure why the script stopped early, or null
 */
public record Transcript(List<Step> steps, String failure) {
    /** One compared answer, already masked. The request is kept only for the logs. */
    public record Step(String label, ApiKeys api, int version, String request, JsonNode answer, boolean succeeded) {}
}
