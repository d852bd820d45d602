//! Tests what a group's description says of its last rebalance.

use super::*;

impl GroupFixture {
    fn last_rebalance(&self) -> Option<LastRebalance> {
        match self.shard.describe_classic(GROUP) {
            Some(classic) => classic.last_rebalance,
            None => self.shard.describe_consumer(GROUP).unwrap().last_rebalance,
        }
    }

    fn last_cause(&self) -> String {
        self.last_rebalance().unwrap().to_string()
    }
}

#[test]
fn a_classic_group_names_the_member_that_began_its_rebalance_and_the_reason() {
    let mut fixture = GroupFixture::new(&[]);
    let members = fixture.stable_classic_group(&[join(""), join("")]);
    assert_eq!(fixture.last_cause(), format!("{:?} joined", members[1].member_id));

    fixture.advance_seconds(1);
    let reason = client_reason(Some("poll\ntimeout"));
    fixture.run(|shard, step| shard.leave_group(step, GROUP, &members[1..], reason));
    let left = format!("{:?} left, saying \"poll\\ntimeout\"", members[1].member_id);
    assert_eq!(fixture.last_cause(), left);
    assert_eq!(fixture.last_rebalance().unwrap().started_ms, fixture.now.wall_ms);

    // A member that joins the rebalance in progress is not its cause.
    let rejoin = JoinGroupParams { reason: client_reason(Some("told to")), ..join(&members[0].member_id) };
    fixture.join(rejoin).try_recv().unwrap();
    assert_eq!(fixture.last_cause(), left);
}

#[test]
fn a_classic_group_tells_a_new_subscription_from_a_timeout() {
    let mut fixture = GroupFixture::new(&[]);
    let member_id = fixture.stable_classic_group(&[join("")]).remove(0).member_id;
    let protocols = vec![("range".into(), subscription(&["a", "b"], &Vec::new()))];
    fixture.join(JoinGroupParams { protocols, ..join(&member_id) }).try_recv().unwrap();
    assert_eq!(fixture.last_cause(), format!("{member_id:?} changed its subscription"));
    fixture.advance_clock(SESSION);
    assert_eq!(fixture.last_cause(), format!("{member_id:?} timed out"));
}

#[test]
fn a_consumer_group_names_each_cause_and_forgets_it_in_a_load() {
    let mut fixture = GroupFixture::new(&[]);
    let nothing = PartitionSet::new();
    let epoch = fixture.consumer_heartbeat(full_heartbeat("m", 0, &["a"], &nothing)).unwrap().member_epoch;
    assert_eq!(fixture.last_cause(), "\"m\" joined");
    let both = |epoch| full_heartbeat("m", epoch, &["a", "b"], &nothing);
    let epoch = fixture.consumer_heartbeat(both(epoch)).unwrap().member_epoch;
    assert_eq!(fixture.last_cause(), "\"m\" changed its subscription");
    fixture.grow_topic("b", 3);
    fixture.consumer_heartbeat(both(epoch)).unwrap();
    assert_eq!(fixture.last_cause(), "a topic that it reads has appeared, grown or gone");
    fixture.advance_seconds(46);
    assert_eq!(fixture.last_cause(), "\"m\" timed out");
    fixture.restart(false);
    assert_eq!(fixture.last_rebalance(), None);
}

#[test]
fn a_long_reason_is_cut_between_characters() {
    assert_eq!(client_reason(Some(&"€".repeat(1000))), Some("€".repeat(66)));
    assert_eq!(client_reason(Some("")), None);
}
