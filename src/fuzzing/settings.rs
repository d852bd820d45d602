//! The fuzz target for settings. It parses and validates a `server.properties`, without reading the files
//! that the settings name, and asserts that no secret's value is described.

use crate::config::{BrokerConfig, ConfigInput};

const WORDS: [&str; 12] = [
    "SASL_SSL://127.0.0.1:1",
    "PLAINTEXT://:2",
    "CONTROLLER://[::1]:3",
    "CONTROLLER:SASL_PLAINTEXT",
    "listener.name.sasl_ssl.",
    "org.apache.kafka.common.security.plain.PlainLoginModule required ",
    "user_a=\"hunter2\"",
    "SCRAM-SHA-256",
    "1@a:3,2@b:3",
    "zookeeper.connect=",
    "9223372036854775807",
    "broker,controller",
];

/// The input is the file's text, with two escapes that help the fuzzer: 0xfe and the next byte stand for a
/// setting's name, and 0xfd and the next byte for one of `WORDS`.
pub fn settings(bytes: &[u8]) {
    let all = BrokerConfig::all_settings();
    let mut text = Vec::new();
    let mut bytes = bytes.iter().copied();
    while let Some(byte) = bytes.next() {
        let mut index = |len| usize::from(bytes.next().unwrap_or(0)) % len;
        match byte {
            0xfe => text.extend(format!("{}=", all[index(all.len())].name).bytes()),
            0xfd => text.extend(WORDS[index(WORDS.len())].bytes()),
            byte => text.push(byte),
        }
    }
    let mut input = ConfigInput::default();
    if let Ok(config) = input.read_text(&text, "a file").and_then(|()| input.check()) {
        let described =
            config.layers().describe_broker(crate::metadata::MetadataImage::default().replication_defaults());
        assert!(described.iter().all(|it| !it.setting.is_secret() || it.value.is_none()));
    }
}
