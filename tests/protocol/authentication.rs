//! Tests SASL authentication: its framing, its stages, and which principals may act as a node.

use std::io::Write;

use super::*;

const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
    username=node password=hunter2 user_node=hunter2 user_ann=hunter2;";

fn start_with_sasl(settings: &[(&str, &str)]) -> (Broker, Connection) {
    let defaults = [
        ("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.jaas.config", JAAS),
    ];
    start(&[&defaults, settings].concat())
}

fn handshake() -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text("PLAIN"))
}

impl Connection {
    /// Authenticates with PLAIN. Returns the error code and the session lifetime in milliseconds.
    fn authenticate(&mut self, user: &str, password: &str) -> (i16, i64) {
        assert_eq!(self.call(1, &handshake()).error_code, 0);
        let response = self.call(
            2,
            &SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into()),
        );
        (response.error_code, response.session_lifetime_ms)
    }

    pub fn is_closed_after(&mut self, bytes: &[u8]) -> bool {
        self.stream.write_all(bytes).is_err() || self.next_frame().is_none()
    }

    pub fn is_served(&mut self) -> bool {
        !self.is_closed_after(&frame(1, 0, &MetadataRequest::default()))
    }
}

#[test]
fn nothing_is_served_before_authentication_or_after_it_fails() {
    let (broker, mut connection) = start_with_sasl(&[]);
    let fresh = || Connection::open(broker.address()).unwrap();
    assert_eq!(connection.call(0, &ApiVersionsRequest::default()).error_code, 0);
    assert!(!connection.is_served());
    assert!(fresh().is_closed_after(&(600_000u32).to_be_bytes()));
    for (user, password) in [("ann", "hunter"), ("ann", ""), ("bob", "hunter2")] {
        let mut connection = fresh();
        assert_eq!((connection.authenticate(user, password).0, connection.is_served()), (58, false));
    }
    let mut connection = fresh();
    let refusal = connection.call(1, &handshake().with_mechanism(text("GSSAPI")));
    assert_eq!(
        (refusal.error_code, refusal.mechanisms, connection.is_served()),
        (33, vec![text("PLAIN")], false)
    );
    let mut connection = fresh();
    connection.call(1, &handshake());
    assert_eq!(
        (connection.call(0, &ListGroupsRequest::default()).error_code, connection.is_served()),
        (34, false)
    );
}

#[test]
fn after_the_first_handshake_version_a_message_is_a_bare_frame() {
    let (_broker, mut connection) = start_with_sasl(&[]);
    connection.call(0, &handshake());
    connection.stream.write_all(b"\0\0\0\x0c\0ann\0hunter2").unwrap();
    assert_eq!((connection.next_frame().unwrap().len(), connection.is_served()), (0, true));
}

#[test]
fn authentication_must_come_in_time_and_be_repeated_by_the_same_principal() {
    let (_broker, mut silent) = start_with_sasl(&[("connection.login.timeout.ms", "50")]);
    assert!(silent.next_frame().is_none());

    let (broker, mut connection) = start_with_sasl(&[("connections.max.reauth.ms", "60000")]);
    assert_eq!([(); 2].map(|()| connection.authenticate("ann", "hunter2")), [(0, 60_000); 2]);
    assert_eq!((connection.authenticate("node", "hunter2").0, connection.is_served()), (58, false));
    drop(broker);

    let (_broker, mut connection) = start_with_sasl(&[("connections.max.reauth.ms", "50")]);
    connection.authenticate("ann", "hunter2");
    eventually(|| !connection.is_served());
}

#[test]
fn a_client_cannot_pose_as_a_node_even_without_acls() {
    let authorizer = ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    for settings in [&[][..], &[authorizer, ("allow.everyone.if.no.acl.found", "true")]] {
        let (broker, _) = start_with_sasl(settings);
        let pose = |user| {
            let mut connection = Connection::open(broker.address()).unwrap();
            connection.authenticate(user, "hunter2");
            let code = connection.fetch(&fetch_request(&[(0, 0)]).with_replica_id(2.into()))[0].error_code;
            // A request between nodes: a header with ottla's own API key, the request kind that writes
            // transaction markers, and a cluster id.
            let request =
                [&[0, 0, 0, 28, 0x75, 0x30, 0, 1, 0, 0, 0, 0, 0xff, 0xff, 0, 21][..], &[7; 16]].concat();
            (code, connection.is_closed_after(&request))
        };
        assert_eq!([pose("ann"), pose("node")], [(29, true), (3, false)]);
    }
}

#[test]
fn secrets_are_described_as_sensitive_and_null() {
    let (_broker, mut connection) = start_with_sasl(&[("ssl.key.password", "hunter2")]);
    connection.authenticate("ann", "hunter2");
    let broker = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![broker.with_configuration_keys(None)]);
    let configs = connection.call(4, &request.with_include_synonyms(true)).results.remove(0).configs;
    assert!(!format!("{configs:?}").contains("hunter2"));
    assert!(
        configs.iter().any(|it| &*it.name == "sasl.jaas.config" && it.is_sensitive && it.config_source == 4)
    );
}

#[test]
fn without_an_authorizer_the_acl_requests_say_so() {
    let (_broker, mut connection) = start(&[]);
    let any =
        DescribeAclsRequest::default().with_resource_type_filter(1).with_operation(1).with_permission_type(1);
    let acl = create_acls_request::AclCreation::default()
        .with_resource_type(2)
        .with_operation(2)
        .with_permission_type(2);
    let filter = delete_acls_request::DeleteAclsFilter::default()
        .with_resource_type_filter(1)
        .with_operation(1)
        .with_permission_type(1);
    assert_eq!(connection.call(3, &any).error_code, 54);
    assert_eq!(
        connection.call(3, &CreateAclsRequest::default().with_creations(vec![acl])).results[0].error_code,
        54
    );
    assert_eq!(
        connection.call(3, &DeleteAclsRequest::default().with_filters(vec![filter])).filter_results[0]
            .error_code,
        54
    );
}
