//! Prints a record as Kafka's `DefaultMessageFormatter` does.

use std::collections::BTreeMap;

use super::user_configs::java_double;
use crate::cli::output::{CliResult, CommandOutput, note};
use crate::records::{BatchHeader, Record};

/// The formatter's properties, with their defaults.
const PROPERTIES: [(&str, &str); 12] = [
    ("print.timestamp", "false"),
    ("print.partition", "false"),
    ("print.offset", "false"),
    ("print.headers", "false"),
    ("print.key", "false"),
    ("print.value", "true"),
    ("key.separator", "\t"),
    ("line.separator", "\n"),
    ("headers.separator", ","),
    ("null.literal", "null"),
    ("key.deserializer", ""),
    ("value.deserializer", ""),
];
/// The properties that only Kafka's formatter has.
const LACKING: [&str; 3] = ["print.epoch", "print.delivery", "headers.deserializer"];

/// Turns a key or a value into text. Returns `None` if its length does not fit.
type Deserializer = fn(&[u8]) -> Option<Vec<u8>>;

pub(super) struct MessageFormat {
    properties: BTreeMap<String, String>,
    key_deserializer: Deserializer,
    value_deserializer: Deserializer,
}

fn deserializer(class: &str) -> Result<Deserializer, String> {
    Ok(match class.trim_start_matches("org.apache.kafka.common.serialization.") {
        "" | "StringDeserializer" | "ByteArrayDeserializer" => |bytes| Some(bytes.into()),
        "IntegerDeserializer" => |bytes| Some(i32::from_be_bytes(bytes.try_into().ok()?).to_string().into()),
        "LongDeserializer" => |bytes| Some(i64::from_be_bytes(bytes.try_into().ok()?).to_string().into()),
        "DoubleDeserializer" => |bytes| Some(java_double(f64::from_be_bytes(bytes.try_into().ok()?)).into()),
        _ => {
            return Err(format!(
                "{class:?} cannot be run; the deserializers are Kafka's for strings and numbers"
            ));
        }
    })
}

impl MessageFormat {
    pub fn new(given: impl Iterator<Item = (String, String)>) -> Result<Self, String> {
        let mut properties =
            BTreeMap::from(PROPERTIES.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for (name, value) in given {
            match properties.get_mut(&name) {
                Some(known) => *known = value,
                None if LACKING.contains(&&*name) => {
                    return Err(format!("the property {name} is not supported"));
                }
                None => note(format_args!("Warning: as in Kafka, the property {name:?} has no effect.")),
            }
        }
        Ok(Self {
            key_deserializer: deserializer(&properties["key.deserializer"])?,
            value_deserializer: deserializer(&properties["value.deserializer"])?,
            properties,
        })
    }

    fn prints(&self, property: &str) -> bool {
        self.properties[property].trim().eq_ignore_ascii_case("true")
    }

    pub fn print(
        &self,
        output: &mut CommandOutput,
        partition: i32,
        batch: &BatchHeader,
        record: &Record<'_>,
    ) -> CliResult {
        let null = self.properties["null.literal"].as_bytes();
        let text = |bytes: Option<&[u8]>, deserializer: Deserializer| {
            let wrong_size =
                || format!("the record at offset {} does not fit its deserializer", record.offset);
            bytes.map_or(Some(null.into()), deserializer).ok_or_else(wrong_size)
        };
        let mut fields: Vec<Vec<u8>> = Vec::new();
        if self.prints("print.timestamp") {
            let kind = if batch.log_append_time().is_some() { "LogAppendTime" } else { "CreateTime" };
            fields.push(format!("{kind}:{}", record.timestamp).into());
        }
        if self.prints("print.partition") {
            fields.push(format!("Partition:{partition}").into());
        }
        if self.prints("print.offset") {
            fields.push(format!("Offset:{}", record.offset).into());
        }
        if self.prints("print.headers") {
            let headers: Vec<_> = record
                .each_header()
                .map(|(key, value)| [key, b":", value.unwrap_or(null)].concat())
                .collect();
            let separator = self.properties["headers.separator"].as_bytes();
            fields.push(if headers.is_empty() { b"NO_HEADERS".into() } else { headers.join(separator) });
        }
        if self.prints("print.key") {
            fields.push(text(record.key, self.key_deserializer)?);
        }
        if self.prints("print.value") {
            fields.push(text(record.value, self.value_deserializer)?);
        }
        for (index, field) in fields.iter().enumerate() {
            let separator = if index + 1 < fields.len() { "key.separator" } else { "line.separator" };
            output.write_record_data(field)?;
            output.write_raw(self.properties[separator].as_bytes())?;
        }
        Ok(())
    }
}
