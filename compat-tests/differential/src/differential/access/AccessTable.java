package differential.access;

import differential.script.Case;
import java.util.List;
import java.util.stream.Stream;
import org.apache.kafka.common.protocol.ApiKeys;

/** Who may send what: one {@link Row} for each advertised API. */
public final class AccessTable {
    public static final List<Case> ALL =
            Stream.of(LogRows.ALL, TopicRows.ALL, ConfigRows.ALL, GroupRows.ALL, ShareRows.ALL, StreamsRows.ALL,
                            TransactionRows.ALL, ClusterRows.ALL, TokenRows.ALL, TelemetryRows.ALL)
                    .flatMap(List::stream)
                    .toList();

    private AccessTable() {}

    public static boolean hasRow(ApiKeys api) {
        return ALL.stream().anyMatch(row -> row.api() == api);
    }
}
