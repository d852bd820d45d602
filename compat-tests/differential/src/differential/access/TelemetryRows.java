package differential.access;

import static differential.access.Row.row;
import static org.apache.kafka.common.protocol.ApiKeys.GET_TELEMETRY_SUBSCRIPTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.PUSH_TELEMETRY;

import differential.fixtures.Telemetry;
import differential.script.Case;
import java.util.List;

/** The client telemetry APIs, which need no rights. */
final class TelemetryRows {
    static final List<Case> ALL = List.of(
            row(GET_TELEMETRY_SUBSCRIPTIONS, s -> new Row(Telemetry.getSubscriptions())),
            // The first user's push is accepted and the others come too early, unless a subscription changes meanwhile.
            row(PUSH_TELEMETRY, s -> new Row(Telemetry.push(s.setUp(Telemetry.getSubscriptions())))).as(Case.Kind.EXCLUSIVE));

    private TelemetryRows() {}
}
