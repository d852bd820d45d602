package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.deleteGroups;
import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.group;
import static differential.fixtures.Producer.IMPLICIT_OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.TXN_OFFSET_COMMIT;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Offsets committed inside a transaction (KIP-447). */
final class TransactionalOffsetCases {
    static final List<Case> ALL = List.of(
            Case.of("txn-offset-commit/visibility", TXN_OFFSET_COMMIT, TransactionalOffsetCases::visibility),
            Case.of("txn-offset-commit/errors", TXN_OFFSET_COMMIT, TransactionalOffsetCases::errors),
            Case.of("txn-offset-commit/classic-member", TXN_OFFSET_COMMIT, TransactionalOffsetCases::classicMember),
            Case.of("txn-offset-commit/consumer-member", TXN_OFFSET_COMMIT, TransactionalOffsetCases::consumerMember).since(2),
            Case.of("txn-offset-commit/overtaken", TXN_OFFSET_COMMIT, TransactionalOffsetCases::overtaken).since(4),
            Case.of("offset-fetch/require-stable", OFFSET_FETCH, TransactionalOffsetCases::requireStable).since(6));

    private TransactionalOffsetCases() {}

    private static void begin(Session s, Producer producer, String group) {
        if (s.version(TXN_OFFSET_COMMIT) < IMPLICIT_OFFSET_COMMIT) {
            s.setUp(producer.addOffsets(group));
        }
    }

    private static void end(Session s, Producer producer, boolean commit) {
        if (s.version(TXN_OFFSET_COMMIT) < IMPLICIT_OFFSET_COMMIT) {
            producer.finish(commit);
        } else {
            producer.checkEnd(commit ? "commit" : "abort", commit);
        }
    }

    private static Request stable(Request fetchOffsets) {
        return fetchOffsets.with("requireStable: true");
    }

    private static void visibility(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        Producer p = new Producer(s, "x");
        begin(s, p, g);
        s.check("first", p.commitOffset(g, t, 0, 4));
        s.check("second", p.commitOffset(g, t, 0, 5));
        s.check("pending", fetchOffsets(g, t, 0));
        s.check("the group exists", Groups.describe(g));
        end(s, p, true);
        s.check("committed", stable(fetchOffsets(g, t, 0)));
        begin(s, p, g);
        s.check("third", p.commitOffset(g, t, 0, 9));
        end(s, p, false);
        s.check("aborted", stable(fetchOffsets(g, t, 0)));
    }

    private static void errors(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        new Producer(s, "x");
        Producer p = new Producer(s, "x");
        s.check("without AddOffsetsToTxn", p.commitOffset(g, t, 0, 1));
        s.setUp(p.addOffsets(g));
        s.check("old epoch", p.commitOffset(g, t, 0, 2).with("producerEpoch: 0"));
        s.check("another producer id", p.commitOffset(g, t, 0, 3).with("producerId: ?", Producer.idempotentId(s)));
        s.check("unknown transactional id",
                p.commitOffset(g, t, 0, 4).with("transactionalId: ?", Producer.transactionalId(s, "y")));
        s.check("unknown partition", p.commitOffset(g, t, 9, 5));
        s.check("unknown topic", p.commitOffset(g, Topics.missing(s), 0, 6));
        s.check("empty group id", p.commitOffset("", t, 0, 7));
        s.check("metadata too large", p.commitOffset(g, t, 0, 8).with(
                "topics: [{name: ?, partitions: [{partitionIndex: 0, committedMetadata: ?}]}]", t, "x".repeat(4097)));
        end(s, p, true);
        s.check("result", fetchAllOffsets(g));
    }

    private static Request by(Request commit, String memberId, int generation) {
        return commit.with("memberId: ?, generationIdOrMemberEpoch: ?", memberId, generation);
    }

    private static void classicMember(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        Producer p = new Producer(s, "x");
        begin(s, p, g);
        Request commit = p.commitOffset(g, t, 0, 1);
        if (s.version() >= 3) {
            s.check("a generation for an unknown group", by(commit, "nobody", 1));
        }
        ClassicMember a = new ClassicMember(s, g, "a").asInstance("one");
        ClassicMember b = new ClassicMember(s, g, "b");
        form(a, b);
        s.check("no member named", commit);
        if (s.version() >= 3) {
            s.check("a member", by(commit, b.id, b.generation));
            s.check("old generation", by(commit, b.id, 1));
            s.check("a member without a generation", by(commit, b.id, -1));
            s.check("unknown member", by(commit, "nobody", b.generation));
            s.check("another member's instance", by(commit, b.id, b.generation).with("groupInstanceId: 'one'"));
            ClassicMember.rejoin(a, b);
            s.check("before the assignment", by(commit, b.id, b.generation));
        }
        end(s, p, false);
    }

    private static void consumerMember(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        Producer p = new Producer(s, "x");
        begin(s, p, a.group);
        Request commit = p.commitOffset(a.group, t, 0, 1);
        s.check("no member named", commit);
        if (s.version() >= 3) {
            s.check("a member", by(commit, a.id, a.epoch));
            s.check("old epoch", by(commit, a.id, a.epoch - 1));
            s.check("future epoch", by(commit, a.id, a.epoch + 1));
            s.check("unknown member", by(commit, "nobody", a.epoch));
        }
        end(s, p, true);
        s.check("result", fetchAllOffsets(a.group));
    }

    private static void overtaken(Session s) {
        Topic t = Topics.create(s, "t", 3);
        String g = group(s, "g");
        Producer p = new Producer(s, "x");
        s.setUp(commit(g, t, 1, 1));
        begin(s, p, g);
        for (int partition = 0; partition < 3; partition++) {
            s.check("partition " + partition, p.commitOffset(g, t, partition, 5));
        }
        s.check("a later plain commit", commit(g, t, 0, 2));
        s.check("a later deletion", deleteOffset(g, t, 2));
        end(s, p, true);
        s.check("the later write wins", fetchAllOffsets(g));
        begin(s, p, g);
        s.check("pending again", p.commitOffset(g, t, 0, 7));
        s.check("delete the group", deleteGroups(g));
        end(s, p, true);
        s.check("nothing comes back", fetchAllOffsets(g));
    }

    private static void requireStable(Session s) {
        Topic t = Topics.create(s, "t", 3);
        String g = group(s, "g");
        s.setUp(commit(g, t, 0, 1));
        s.setUp(commit(g, t, 1, 1));
        Producer p = new Producer(s, "x");
        begin(s, p, g);
        s.setUp(p.commitOffset(g, t, 0, 5));
        s.setUp(p.commitOffset(g, t, 2, 5));
        s.check("not required", fetchOffsets(g, t, 0, 1, 2));
        s.check("named partitions", stable(fetchOffsets(g, t, 0, 1, 2)));
        s.check("all partitions", stable(fetchAllOffsets(g)));
        end(s, p, true);
        s.check("after the commit", stable(fetchAllOffsets(g)));
    }
}
