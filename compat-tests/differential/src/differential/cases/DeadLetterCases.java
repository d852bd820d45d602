package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.EARLIEST;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.GAP;
import static differential.fixtures.ShareSession.REJECT;
import static differential.fixtures.ShareSession.RELEASE;
import static differential.fixtures.ShareSession.range;
import static differential.script.Masks.T0;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_ACKNOWLEDGE;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Batch;
import differential.fixtures.Records;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareMember;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.kafka.common.header.internals.RecordHeader;

/** The records that a share group writes to its dead-letter topic (KIP-1191). */
final class DeadLetterCases {
    static final List<Case> ALL = List.of(
            Case.of("dead-letters/headers-only", SHARE_ACKNOWLEDGE, s -> rejectAndExhaust(s, false)),
            Case.of("dead-letters/copied", SHARE_ACKNOWLEDGE, s -> rejectAndExhaust(s, true)),
            Case.of("dead-letters/partition", SHARE_ACKNOWLEDGE, DeadLetterCases::partition).since(2));

    private DeadLetterCases() {}

    private static Topic deadLetterTopic(Session s, int partitions) {
        String name = "dlq." + s.name("letters");
        s.setUp(Topics.createTopics(List.of(Topics.replicatedTopic(s, name, partitions, "errors.deadletterqueue.group.enable=true"))));
        return Topics.awaitReady(s, name, partitions);
    }

    private static void rejectAndExhaust(Session s, boolean copy) {
        Topic letters = deadLetterTopic(s, 1);
        Topic t = Topics.create(s, "t", 1);
        ShareSession a = ShareSession.first(s, t, "share.delivery.count.limit=2",
                "errors.deadletterqueue.topic.name=" + letters, "errors.deadletterqueue.copy.record.enable=" + copy);
        RecordHeader own = new RecordHeader("own", "header".getBytes(StandardCharsets.UTF_8));
        append(s, t, 0, Batch.of(2).add(T0, "rejected", "value", own).add(T0, null, "exhausted").codec("gzip"));
        a.awaitDelivery();
        a.check("reject one", a.acknowledge(range(0, 3, ACCEPT, GAP, REJECT, RELEASE)));
        checkLetter(s, "rejected", letters, 0, 0);
        a.checkDelivery("the released one comes back");
        a.check("release it at the limit", a.acknowledge(range(3, 3, RELEASE)));
        checkLetter(s, "exhausted", letters, 0, 1);
        s.checkOnce(response -> response.findPath("lag").asLong() == 0, "all are finished", ShareGroups.describeLag(a.member.group, t));
    }

    private static void partition(Session s) {
        Topic letters = deadLetterTopic(s, 2);
        Topic t = Topics.create(s, "t", 4);
        String g = ShareGroups.group(s, "g", EARLIEST, "errors.deadletterqueue.topic.name=" + letters);
        ShareSession a = new ShareSession(s, ShareMember.joined(s, g, "a", 4, t), t);
        append(s, t, 3, Batch.of(2));
        a.checkDelivery("from partition 3", a.fetch().with(ShareSession.on(t, 3)));
        a.check("reject a range", a.acknowledge().with(ShareSession.on(t, 3, range(0, 1, REJECT))));
        Records.awaitEnd(s, letters, 1, 2);
        s.check("a letter for each, in partition 1 of 2", Records.fetch(letters, 1, 0).comparing(DeadLetterCases::keepLetters));
    }

    private static void checkLetter(Session s, String label, Topic letters, int partition, long offset) {
        Records.awaitEnd(s, letters, partition, offset + 1);
        s.check(label, Records.fetch(letters, partition, offset).comparing(DeadLetterCases::keepLetters));
    }

    /** A view that lists the records with their headers by name. How a broker puts letters into batches is its own choice. */
    private static void keepLetters(JsonNode response) {
        JsonNode batches = response.at("/responses/0/partitions/0/records");
        ArrayNode letters = ((ObjectNode) response).removeAll().putArray("letters");
        for (JsonNode batch : batches) {
            for (JsonNode letter : batch.get("records")) {
                JsonNode headers = letter.get("headers");
                ObjectNode byName = ((ObjectNode) letter).putObject("headers");
                headers.forEach(header -> byName.set(header.get("key").asText(), header.get("value")));
                letters.add(letter);
            }
        }
    }
}
