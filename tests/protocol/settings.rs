//! Tests the settings that determine what clients find at startup: `create.topics` and `cluster.id`.

use super::*;

#[test]
fn declared_topics_exist_once_the_broker_is_ready_and_keep_their_shape() {
    let (broker, mut connection) =
        start(&[("create.topics", "topic:3:1:compact, plain"), ("num.partitions", "2")]);
    assert!(http::get(broker.http_address(), "/readyz").starts_with("HTTP/1.0 200"));
    let shapes = |connection: &mut Connection, topics| {
        let topics = connection.call(9, &MetadataRequest::default().with_topics(topics)).topics;
        topics
            .iter()
            .map(|it| format!("{}:{}", it.name.as_ref().unwrap().0, it.partitions.len()))
            .collect::<Vec<_>>()
    };
    assert_eq!(shapes(&mut connection, None), ["plain:2", "topic:3"]);
    assert_eq!(connection.produce(0, batch(0, NO_PRODUCER, &[(1, None, None)])), Err(87));

    assert_eq!(connection.delete_topic(), 0);
    let requested = metadata_request::MetadataRequestTopic::default().with_name(Some(text(TOPIC)));
    assert_eq!(shapes(&mut connection, Some(vec![requested.clone()])), ["topic:0"]);
    assert_eq!(shapes(&mut connection, Some(vec![requested])), ["topic:3"]);
}

#[test]
fn a_cluster_keeps_the_id_that_it_was_given_and_refuses_another() {
    let dir = tempfile::tempdir().unwrap();
    let reported = |id: &str| {
        let builder = Broker::builder().data_dir(&dir);
        let broker = if id.is_empty() { builder } else { builder.set("cluster.id", id) }.start();
        let broker = broker.map_err(|error| error.to_string())?;
        let response = Connection::open(broker.address()).unwrap().call(9, &MetadataRequest::default());
        Ok::<_, String>(response.cluster_id.unwrap().to_string())
    };
    // This id is not canonical base64, like many of the ids in public compose files.
    let id = "MkU3OEVBNTcwNTJENDM2Qk";
    assert_eq!(reported(id).unwrap(), id);
    assert!(reported("other").unwrap_err().contains(&format!("set cluster.id={id}")));
    assert_eq!([reported("").unwrap(), reported(id).unwrap()], [id; 2]);
}
