package differential.cases;

import static differential.fixtures.LogDirs.place;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_REPLICA_LOG_DIRS;

import differential.fixtures.LogDirs;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import java.util.List;

/** AlterReplicaLogDirs, on brokers that have one log directory each. */
final class LogDirCases {
    static final List<Case> ONE_NODE =
            List.of(Case.of("alter-replica-log-dirs/one-directory", ALTER_REPLICA_LOG_DIRS, LogDirCases::oneDirectory));
    static final List<Case> THREE_NODES =
            List.of(Case.of("alter-replica-log-dirs/replicas", ALTER_REPLICA_LOG_DIRS, LogDirCases::replicas));

    private LogDirCases() {}

    private static void oneDirectory(Session s) {
        String t = Topics.create(s, "t", 2).name();
        String own = LogDirs.of(s, 1);
        s.check("its own directory", place(own, t, 0, 1));
        s.check("another directory", place("/no/such/directory", t, 0));
        s.check("its own directory with a slash", place(own + "/", t, 0));
        s.check("a relative path", place("any", t, 0));
        s.check("unknown partitions", place(own, t, 0, 7, -1));
        s.check("unknown topic", place(own, Topics.missing(s).name(), 0));
        s.check("unknown topic, another directory", place("/no/such/directory", Topics.missing(s).name(), 0));
        s.check("the longest name", place(own, "x".repeat(213), 0, 10));
        s.check("a partition twice", place(own, t, 0, 0));
        s.check("the last directory counts", place("/no/such/directory", t, 0, 1).and(place(own, t, 0)));
        s.check("no partitions", place(own, t));
        s.check("no directories", request(ALTER_REPLICA_LOG_DIRS, "dirs: []"));
    }

    /** The tool also asks a broker that a reassignment has yet to give its replica, and retries on that error. */
    private static void replicas(Session s) {
        String t = Topics.createOn(s, "t", List.of(1, 2)).name();
        s.check("the leader", place(LogDirs.of(s, 1), t, 0).to(1));
        s.check("a follower", place(LogDirs.of(s, 2), t, 0).to(2));
        s.check("no replica", place(LogDirs.of(s, 3), t, 0).to(3));
        s.check("another broker's directory", place(LogDirs.of(s, 1), t, 0).to(2));
    }
}
