package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.JOIN_GROUP;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** A group that moves between the classic and the consumer protocol. */
final class MigrationCases {
    static final List<Case> ALL = List.of(
            Case.of("migration/empty-groups", CONSUMER_GROUP_HEARTBEAT, MigrationCases::emptyGroups).since(1),
            Case.of("migration/refused", CONSUMER_GROUP_HEARTBEAT, MigrationCases::refused).since(1),
            Case.of("migration/upgrade", JOIN_GROUP, MigrationCases::upgrade).since(5),
            Case.of("migration/classic-newcomer", JOIN_GROUP, MigrationCases::classicNewcomer),
            Case.of("migration/downgrade", CONSUMER_GROUP_HEARTBEAT, MigrationCases::downgrade).since(1),
            Case.of("migration/static", CONSUMER_GROUP_HEARTBEAT, MigrationCases::staticMember).since(1));

    private MigrationCases() {}

    private static void emptyGroups(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        ClassicMember old = new ClassicMember(s, g, "a");
        form(old);
        s.setUp(old.commit(t, 0, 5));
        s.setUp(old.leave());
        ConsumerMember modern = new ConsumerMember(s, g, "b");
        modern.check("takes over an empty classic group", modern.join(t));
        s.check("a consumer group", Groups.list(s));
        modern.setUp(modern.leave());
        s.check("takes over an empty consumer group", new ClassicMember(s, g, "c").obtainId().join());
        Groups.awaitFirstJoin(s, g);
        s.check("a classic group", Groups.describe(g));
        s.check("the offsets survive", fetchAllOffsets(g));
    }

    private static void refused(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ClassicMember other = new ClassicMember(s, group(s, "others"), "a");
        form(other);
        s.check("not a group of consumers", new ConsumerMember(s, other.group, "b").join(t));
        s.check("undisturbed", other.heartbeat());

        ClassicMember garbled = new ClassicMember(s, group(s, "garbled"), "a").obtainId();
        garbled.joined(s.setUp(garbled.join().with("protocolType: 'consumer'")));
        s.setUp(garbled.assign(garbled).with("protocolType: 'consumer'"));
        s.check("unreadable subscriptions", new ConsumerMember(s, garbled.group, "b").join(t));

        ConsumerMember modern = new ConsumerMember(s, group(s, "modern"), "a");
        modern.setUp(modern.join(t));
        ClassicMember stranger = new ClassicMember(s, modern.group, "b");
        s.check("another protocol type joins", stranger.join());
        stranger.id = modern.id;
        stranger.generation = modern.epoch;
        s.check("a classic heartbeat for a consumer member", stranger.heartbeat());
        s.check("a classic sync for a consumer member", stranger.sync());
        s.check("an operator removes a consumer member", stranger.leave());
        s.check("result", modern.describe());
    }

    private static void upgrade(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").consuming(t, 0, 1);
        form(a);
        ConsumerMember b = new ConsumerMember(s, g, "b");
        b.check("converts the group", b.join(t));
        s.check("converted", b.describe());
        s.check("no longer classic", Groups.describe(g));
        s.check("the classic member must rejoin", a.heartbeat());
        s.check("it may still commit", a.commit(t, 0, 1).at(8));
        s.check("its commit with another generation", a.commit(t, 0, 1).with("generationIdOrMemberEpoch: 9"));
        a.joined(s.check("it rejoins, owning all", a.join()));
        s.check("it is told to revoke", a.sync());
        s.check("it must rejoin once more", a.heartbeat());
        a.joined(s.check("it rejoins, having revoked", a.consuming(t, 0).join()));
        s.check("old generation", a.sync().with("generationId: 0"));
        s.check("another protocol", a.sync().with("protocolName: 'other'"));
        s.check("its share", a.sync());
        s.check("it is settled", a.heartbeat());
        b.check("the newcomer's share", b.heartbeat());
        s.check("mixed and stable", b.describe());
        s.check("the classic member leaves", a.leave());
        b.check("the newcomer gets all", b.acknowledge());
    }

    private static void classicNewcomer(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        // The range assignor goes by member id, and this one sorts before any that a broker makes up.
        ConsumerMember a = new ConsumerMember(s, g, "!a");
        a.setUp(a.join(t));
        ClassicMember b = new ClassicMember(s, g, "b").consuming(t);
        b.joined(s.check("without an id", b.join()));
        if (s.version() >= 4) {
            b.joined(s.check("with the id given", b.join()));
        }
        s.check("nothing is free yet", b.sync());
        s.check("nothing to rejoin for", b.heartbeat());
        a.check("the owner is told to revoke", a.heartbeat());
        a.check("it releases", a.acknowledge());
        s.check("a partition is free", b.heartbeat());
        b.joined(s.check("rejoin", b.join()));
        s.check("its share", b.sync());
        s.check("result", a.describe());
    }

    private static void downgrade(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a").consuming(t, 0);
        form(a);
        ConsumerMember b = new ConsumerMember(s, g, "b");
        b.check("converts the group", b.join(t));
        a.joined(s.setUp(a.join()));
        s.setUp(a.sync());
        b.check("the last consumer member leaves", b.leave());
        s.check("classic again", Groups.describe(g));
        s.check("no longer a consumer group", b.describe());
        s.check("the classic member must rejoin", a.heartbeat());
        a.joined(s.check("it leads", a.consuming(t, 0, 1).join()));
        s.check("it assigns", a.assign(a));
    }

    private static void staticMember(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        ClassicMember old = new ClassicMember(s, g, "a").consuming(t, 0, 1).asInstance("one");
        form(old);
        ConsumerMember modern = new ConsumerMember(s, g, "b");
        modern.check("the instance restarts with the consumer protocol", modern.join(t).with("instanceId: 'one'"));
        s.check("upgraded", modern.describe());
        s.check("its predecessor", old.heartbeat());
        s.check("pause", modern.heartbeat().with("instanceId: 'one', memberEpoch: -2"));
        ClassicMember back = new ClassicMember(s, g, "c").consuming(t).asInstance("one");
        back.joined(s.check("the instance restarts with the classic protocol", back.join()));
        s.check("its share", back.sync());
        s.check("downgraded", Groups.describe(g));
    }
}
