//! Tests a cluster halfway through a rolling change of its security: its nodes connect on different
//! listeners, and have different passwords.

use std::net::TcpListener;

use super::*;

/// One node's ports: for brokers and for controllers, each without and with SASL.
struct Ports {
    open: u16,
    secured: u16,
    old_controller: u16,
    new_controller: u16,
}

fn free_ports() -> [Ports; 2] {
    let sockets = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut ports = sockets.iter().map(|socket| socket.local_addr().unwrap().port());
    let mut next = || ports.next().unwrap();
    [(); 2].map(|()| Ports { open: next(), secured: next(), old_controller: next(), new_controller: next() })
}

/// Starts node 1 or 2. With `is_switched` it connects to the other node with SASL, and otherwise without.
fn start_node(node: usize, all_ports: &[Ports; 2], is_switched: bool, passwords: &str) -> Broker {
    let Ports { open, secured, old_controller, new_controller } = &all_ports[node - 1];
    let listeners = format!(
        "PLAINTEXT://127.0.0.1:{open},SASL_PLAINTEXT://127.0.0.1:{secured},\
         OLD://127.0.0.1:{old_controller},NEW://127.0.0.1:{new_controller}"
    );
    let [first, second] =
        all_ports.each_ref().map(|it| if is_switched { it.new_controller } else { it.old_controller });
    let jaas = format!(
        "org.apache.kafka.common.security.scram.ScramLoginModule required username=node {passwords};"
    );
    Broker::builder()
        .set("node.id", &node.to_string())
        .set("listeners", &listeners)
        .set("listener.security.protocol.map", "OLD:PLAINTEXT,NEW:SASL_PLAINTEXT")
        .set("controller.listener.names", if is_switched { "NEW,OLD" } else { "OLD,NEW" })
        .set("controller.quorum.voters", &format!("1@127.0.0.1:{first},2@127.0.0.1:{second}"))
        .set("security.inter.broker.protocol", if is_switched { "SASL_PLAINTEXT" } else { "PLAINTEXT" })
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-256")
        .set("sasl.jaas.config", &jaas)
        // A follower that cannot fetch must stay in the ISR, so that the write fails.
        .set("replica.lag.time.max.ms", "600000")
        .start()
        .unwrap()
}

/// Starts two nodes, each given as whether it has switched and as its passwords. Each must then be able to
/// follow a partition that the other leads.
fn assert_replicates_both_ways(first: (bool, &str), second: (bool, &str)) {
    let ports = free_ports();
    let brokers = std::thread::scope(|scope| {
        let starting = scope.spawn(|| start_node(1, &ports, first.0, first.1));
        let other = start_node(2, &ports, second.0, second.1);
        [starting.join().unwrap(), other]
    });
    let mut connections = brokers.each_ref().map(|broker| Connection::open(broker.address()).unwrap());
    let assignments = [[1, 2], [2, 1]].into_iter().zip(0..).map(|(replicas, index)| {
        create_topics_request::CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(replicas.map(BrokerId).into())
    });
    let replicated =
        topic(TOPIC, -1, &[("min.insync.replicas", "2")]).with_assignments(assignments.collect());
    assert_eq!(connections[0].create_topic(replicated).error_code, 0);
    for (connection, partition) in connections.iter_mut().zip(0..) {
        eventually(|| connection.produce(partition, at(&[now_ms()])).is_ok());
    }

    let quorum_topic = describe_quorum_request::TopicData::default()
        .with_topic_name(text("__cluster_metadata"))
        .with_partitions(vec![Default::default()]);
    let quorum = connections[0].call(2, &DescribeQuorumRequest::default().with_topics(vec![quorum_topic]));
    assert_eq!(quorum.nodes.len(), 2);
    for (node, ports) in quorum.nodes.iter().zip(&ports) {
        let mut endpoints: Vec<_> = node.listeners.iter().map(|it| (it.name.as_str(), it.port)).collect();
        endpoints.sort();
        assert_eq!(endpoints, [("NEW", ports.new_controller), ("OLD", ports.old_controller)]);
    }
}

#[test]
fn nodes_work_together_while_only_some_have_switched_listeners() {
    assert_replicates_both_ways((false, "password=same"), (true, "password=same"));
}

#[test]
fn nodes_work_together_while_only_some_have_the_new_password() {
    assert_replicates_both_ways((true, "password=old"), (true, "password=new previous_password=old"));
}

#[test]
fn without_an_authorizer_a_client_still_cannot_make_itself_a_node() {
    let ports = free_ports();
    let brokers = std::thread::scope(|scope| {
        let starting = scope.spawn(|| start_node(1, &ports, true, "password=secret"));
        let other = start_node(2, &ports, true, "password=secret");
        [starting.join().unwrap(), other]
    });
    let mut anonymous = Connection::open(brokers[0].address()).unwrap();
    let jaas =
        "org.apache.kafka.common.security.scram.ScramLoginModule required username=node password=mine;";
    let setting = "listener.name.new.scram-sha-256.sasl.jaas.config";
    let cluster_authorization_failed = 31;
    assert_eq!(anonymous.set_config(4, "1", setting, jaas), cluster_authorization_failed);
    assert_eq!(anonymous.set_config(4, "1", "log.cleaner.backoff.ms", "1000"), 0);
}
