//! Tests of how security settings are resolved, and of the mistakes that stop the start.

use super::*;
use crate::config::Config;
use crate::config::tests::{from_file, from_variables};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

fn check(text: &str) -> Result<Config, String> {
    from_file(text.replace("$PLAIN", PLAIN).as_bytes()).check().map_err(|error| error.to_string())
}

fn users(config: &Config, listener: &str) -> Vec<(String, String)> {
    let mechanism = &config.security.listeners[listener].mechanisms[0];
    mechanism.users().into_iter().map(|(user, Secret(password))| (user, password)).collect()
}

const SOUND: &str = "listeners=SASL_PLAINTEXT://127.0.0.1:9092\nsasl.enabled.mechanisms=plain\n\
                     sasl.jaas.config=$PLAIN user_a=\"hunter2\";\n";
const WITH_TLS: &str = "listeners=SSL://:9092\nssl.keystore.location=a\n";

#[test]
fn a_setting_without_effect_stops_the_start_only_if_it_would_have_restricted_a_listener() {
    for line in [
        "ssl.client.authentication=required",
        "SSL.client.auth=required",
        "ssl_client_auth=required",
        "ssl.need.client.auth=true",
        "listener.name.sls.ssl.client.auth=required",
        "listener.name.ssl.plain.ssl.client.auth=required",
    ] {
        assert!(check(&format!("{WITH_TLS}{line}")).expect_err(line).contains("no certificate"));
        for unaffected in [SOUND, &format!("{WITH_TLS}ssl.client.auth=required\n")] {
            assert_eq!(check(&format!("{unaffected}{line}")).expect(line).warnings.len(), 1, "{line}");
        }
    }
    let misspelt = "ssl.client.auth=required\nlistener.name.sl.ssl.truststore.location=narrow";
    assert!(check(&format!("{WITH_TLS}{misspelt}")).unwrap_err().contains("general trust store"));
    for line in [
        "security.protocol=SASL_PLAINTEXT",
        "sasl.username=hunter2",
        "ssl.enabled.mechanisms=PLAIN",
        "super.users=admin",
        "listener.name.controller.plain.sasl.jaas.config=$PLAIN user_a=hunter2;",
        "sasl.jaas.config=$PLAIN user_a=\"x\" hunter2=\"y\";",
        "ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1",
        "sasl.enabled.mechanisms=GSSAPI,PLAIN",
        "sasl.enabled.mechanisms=OAUTHBEARER,PLAIN",
    ] {
        let config = check(&format!("{SOUND}{line}")).expect(line);
        assert!(matches!(&config.warnings[..], [only] if !only.contains("hunter2")), "{:?}", config.warnings);
        assert_eq!(config.security.listeners["SASL_PLAINTEXT"].mechanisms.len(), 1);
    }
}

#[test]
fn a_variable_of_kafkas_images_has_the_escapes_of_a_properties_file() {
    let password = |variable: &str, options: &str| {
        let config = from_variables(&[
            ("KAFKA_LISTENERS", "SASL_PLAINTEXT://:1"),
            ("KAFKA_SASL_ENABLED_MECHANISMS", "PLAIN"),
            (variable, &format!("{PLAIN} {options}")),
        ]);
        config.map(|config| users(&config, "SASL_PLAINTEXT").remove(0).1)
    };
    for options in ["\\\n  user_a=\"b\\\r\n  c\";\n", "\n  user_a=bc;", "user_a=b\\u0063;"] {
        assert_eq!(password("KAFKA_SASL_JAAS_CONFIG", options).as_deref(), Ok("bc"), "{options}");
    }
    assert_eq!(password("OTTLA_SASL_JAAS_CONFIG", r"user_a=b\c;").as_deref(), Ok(r"b\c"));
    assert!(
        password("KAFKA_SASL_JAAS_CONFIG", r"user_a=\user;").unwrap_err().contains("KAFKA_SASL_JAAS_CONFIG")
    );
}

#[test]
fn kafkas_way_to_name_a_proxy_wins_over_the_usual_variables() {
    let proxy = |variables: &[(&str, &str)]| {
        let mut images = ImageVariables::default();
        variables.iter().for_each(|(name, value)| _ = images.take(name, value));
        let web = WebAccess::new("https://issuer/keys", &BTreeMap::new(), &images);
        web.proxy.map(|Secret(url)| (url, web.direct_hosts.join(" ")))
    };
    let usual = [("HTTPS_PROXY", "http://usual:1"), ("no_proxy", ".a.b")];
    assert_eq!(proxy(&[("HTTP_PROXY", "http://other:1")]), None);
    assert_eq!(proxy(&usual), Some(("http://usual:1".into(), "a.b *.a.b".into())));
    let options = ("KAFKA_OPTS", "-Dhttps.proxyHost=java -Dhttps.proxyPort=2 -Dhttp.nonProxyHosts=\"c|*.d\"");
    assert_eq!(proxy(&[usual[0], options]), Some(("http://java:2".into(), "c *.d".into())));
}

#[test]
fn a_security_setting_that_cannot_be_honoured_stops_the_start() {
    assert_eq!(users(&check(SOUND).unwrap(), "SASL_PLAINTEXT"), [("a".into(), "hunter2".into())]);
    for line in [
        "authoriser.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "connection.max.reauth.ms=1000",
        "super.users=admin\nauthorizer.class.name=kafka.security.authorizer.AclAuthorizer",
        "security.protocol=SASL_SSL",
        "listener.name.sasl_plaintext.security.protocol=SASL_SSL",
        "acl.class=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "listener=SASL_SSL://:9092",
        "protocol.map=SASL_PLAINTEXT:SASL_SSL",
        "listener.security.protocols.map=SASL_PLAINTEXT:SASL_SSL",
        "ssl.enabled.protocols=TLSv1.1",
        "sasl.enabled.mechanisms=GSSAPI",
        "sasl.enabled.mechanisms=",
        "sasl.enabled.mechanisms=OAUTHBEARER",
        "principal.builder.class=com.example.Builder",
        "listener.name.sasl_plaintext.plain.sasl.server.callback.handler.class=com.example.Ldap",
        "listener.security.protocol.map=SASL_PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SSL",
        "listeners=SASL_PLAINTEXT://:9092,CONTROLLER://:9093\ncontroller.listener.names=CONTROLLER",
        "sasl.jaas.config=$PLAIN username=\"a\" password=\"hunter2\";",
        "sasl.jaas.config=$PLAIN user_a=\"hunter2\"",
        "sasl.jaas.config=$PLAIN user_a=\"hunter2;",
        "sasl.jaas.config=$PLAIN user_a=\"\" user_b=\"hunter2\";",
        "sasl.jaas.config=com.example.LdapLoginModule required user_a=\"hunter2\";",
        "sasl.jaas.config=$PLAIN user_a=1 username=a password=\"\";",
        "sasl.jaas.config=$PLAIN user_a=1 previous_password=hunter2;",
        "sasl.jaas.config=$PLAIN user_a=1 username=a password=hunter2 previous_password=\"\";",
        "sasl.oauthbearer.jwks.endpoint.url=https://a:hunter2@issuer/keys",
        "config.providers=file\nsasl.jaas.config=$PLAIN user_a=\"${file:/hunter2}\";",
    ] {
        let why = check(&format!("{SOUND}{line}")).expect_err(line);
        assert!(!why.contains("hunter2"), "{why}");
    }
}

#[test]
fn oauth_without_an_expected_issuer_or_audience_warns_unless_a_setting_decides() {
    let oauth = "listeners=SASL_PLAINTEXT://127.0.0.1:9092\nsasl.enabled.mechanisms=OAUTHBEARER\n\
                 sasl.oauthbearer.jwks.endpoint.url=file:/keys.json\nsasl.oauthbearer.expected.audience=a\n";
    let warnings = |line: &str| {
        let config = check(&format!("{oauth}sasl.oauthbearer.{line}")).ok()?;
        Some(config.warnings.iter().filter(|warning| warning.contains("expects no issuer")).count())
    };
    let lines = [
        "allow.unverified.audience=false",
        "expected.issuer=i",
        "allow.unverified.issuer=true",
        "allow.unverified.issuer=false",
    ];
    assert_eq!(lines.map(warnings), [Some(1), Some(0), Some(0), None]);
}

#[test]
fn a_listeners_own_setting_wins_however_its_variable_spells_the_name() {
    let config = from_variables(&[
        ("KAFKA_LISTENERS", "IN_SIDE://:1,OUT://:2"),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "IN_SIDE:SASL_PLAINTEXT,OUT:SASL_SSL"),
        ("KAFKA_SSL_KEYSTORE_LOCATION", "key.pem"),
        ("KAFKA_SSL_CLIENT_AUTH", "required"),
        ("KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM", ""),
        ("KAFKA_SASL_ENABLED_MECHANISMS", "PLAIN"),
        ("KAFKA_SASL_JAAS_CONFIG", &format!("{PLAIN} user_all=1;")),
        ("KAFKA_LISTENER_NAME_IN_SIDE_SASL_ENABLED_MECHANISMS", "SCRAM-SHA-256"),
        (
            "KAFKA_LISTENER_NAME_IN__SIDE_SCRAM___SHA___256_SASL_JAAS_CONFIG",
            "org.apache.kafka.common.security.scram.ScramLoginModule required username=node password='a \\\\' b';",
        ),
    ])
    .unwrap();
    assert_eq!(users(&config, "IN_SIDE"), [("node".into(), "a ' b".into())]);
    assert_eq!(users(&config, "OUT"), [("all".into(), "1".into())]);
    let tls = config.security.listeners["OUT"].tls.as_ref().unwrap();
    assert_eq!((&*tls.client_auth, &*tls.identification), ("none", ""));
    assert!(matches!(&config.warnings[..], [only] if only.contains("listener.name.out.ssl.client.auth")));
    assert!(!format!("{:?}", config.security).contains("a ' b"));
}

#[test]
fn users_come_from_a_jaas_file_or_from_bitnamis_variables() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "\u{feff}/* x */ KafkaServer {{\r\n // y\r\n {PLAIN} user_a=\"1\";\r\n}};\r\nb.KafkaServer {{ {PLAIN} user_b=\"2\"; }};"
    );
    std::fs::write(&file, text).unwrap();
    let with = |more: &[(&str, &str)]| {
        let listeners = [
            ("KAFKA_LISTENERS", "A://:1,B://:2"),
            ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "A:SASL_PLAINTEXT,B:SASL_PLAINTEXT"),
        ];
        from_variables(&[&listeners, more].concat())
    };
    let option = format!("-Xmx1G -Djava.security.auth.login.config={}", file.path().display());
    let config = with(&[("KAFKA_OPTS", &option), ("KAFKA_SASL_ENABLED_MECHANISMS", "PLAIN")]).unwrap();
    assert_eq!(
        [users(&config, "A"), users(&config, "B")],
        [[("a".into(), "1".into())], [("b".into(), "2".into())]]
    );

    let config = with(&[("KAFKA_CLIENT_USERS", "a,b"), ("KAFKA_CLIENT_PASSWORDS", "1,2")]).unwrap();
    assert_eq!(users(&config, "B"), [("a".into(), "1".into()), ("b".into(), "2".into())]);
    assert!(
        with(&[("KAFKA_CLIENT_USERS", "a,b"), ("KAFKA_CLIENT_PASSWORDS", "1")])
            .unwrap_err()
            .contains("same length")
    );
}

#[test]
fn only_an_open_listener_beyond_loopback_is_warned_of() {
    let warnings = |text| check(text).unwrap().warnings.len();
    assert_eq!(warnings("listeners=PLAINTEXT://localhost:1"), 0);
    assert_eq!(warnings("listeners=PLAINTEXT://:1"), 1);
    assert_eq!(warnings("listeners=SSL://:1\nssl.keystore.location=a\nssl.client.auth=requested"), 1);
    assert_eq!(warnings("listeners=SSL://:1\nssl.keystore.location=a\nssl.client.auth=REQUIRED"), 0);
}

#[test]
fn a_line_of_a_key_that_lost_its_backslash_is_not_repeated() {
    let config =
        check("ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC").unwrap();
    assert!(matches!(&config.warnings[..], [only] if only.ends_with("line 2 is not a setting")));
}

#[test]
fn a_later_demand_for_certificates_is_never_lost() {
    let client_auth = |file: &str, variable: (&str, &str)| {
        let usual = "listeners=A_B://:1\nlistener.security.protocol.map=A_B:SSL\nssl.keystore.location=a\n";
        let mut input = from_file(format!("{usual}{file}").as_bytes());
        input.read_environment([(variable.0.into(), variable.1.into())].into_iter());
        input.check().unwrap().security.listeners["A_B"].tls.clone().unwrap().client_auth
    };
    assert_eq!(
        client_auth(
            "listener.name.a_b.ssl.client.auth=none",
            ("KAFKA_LISTENER_NAME_A_B_SSL_CLIENT_AUTH", "required")
        ),
        "required"
    );
    assert_eq!(client_auth("ssl.client.auth=required", ("KAFKA_TLS_CLIENT_AUTH", "none")), "required");
    assert!(jaas::parse_sections(&format!("KafkaServer {{ {PLAIN} user_a=\"${{secret}}\"; }};")).is_err());
}
