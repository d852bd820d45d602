package differential.compare;

import differential.access.AccessTable;
import differential.script.Transcript.Step;
import differential.script.Versions;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.kafka.common.protocol.ApiKeys;

/**
 * Checks that each advertised API has a row in the access table, and that each of its versions was
 * compared in success and in error, judging by Kafka's answers.
 */
public final class Coverage {
    private record Outcome(ApiKeys api, int version, boolean success) {}

    private Coverage() {}

    public static List<String> gaps(Versions versions, List<Trial> trials) {
        Set<Outcome> seen = new HashSet<>();
        for (Trial trial : trials) {
            for (Step step : trial.kafka().steps()) {
                seen.add(new Outcome(step.api(), step.version(), step.succeeded()));
            }
        }
        List<String> gaps = new ArrayList<>();
        for (ApiKeys api : versions.apis()) {
            if (!AccessTable.hasRow(api)) {
                gaps.add(api.name + " has no row in the access table");
            }
            for (int version : versions.of(api)) {
                if (canSucceed(api, version) && !seen.contains(new Outcome(api, version, true))) {
                    gaps.add(api.name + " v" + version + " has no success case");
                }
                if (canFail(api, version) && !seen.contains(new Outcome(api, version, false))) {
                    gaps.add(api.name + " v" + version + " has no error case");
                }
            }
        }
        return gaps;
    }

    private static boolean canSucceed(ApiKeys api, int version) {
        return switch (api) {
            // Advertised for old librdkafka's sake, and refused.
            case PRODUCE -> version >= 3;
            // Refused by a broker that has no plug-in to store descriptions.
            case STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE -> false;
            // Success takes a second node, so these are tested on a cluster instead.
            case ADD_RAFT_VOTER, REMOVE_RAFT_VOTER, UNREGISTER_BROKER, UNREGISTER_CONTROLLER -> false;
            default -> true;
        };
    }

    private static boolean canFail(ApiKeys api, int version) {
        return switch (api) {
            // What a user may not see is left out in silence.
            case LIST_GROUPS -> false;
            // Earlier versions refuse with an empty answer.
            case DESCRIBE_LOG_DIRS -> version >= 3;
            // Earlier versions have no field that can be wrong.
            case LIST_TRANSACTIONS -> version >= 2;
            case API_VERSIONS -> version >= 3;
            case DESCRIBE_CLUSTER -> version >= 1;
            default -> true;
        };
    }
}
