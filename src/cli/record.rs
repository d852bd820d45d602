//! Converts between a record and one line of JSON, for `--json`.
//!
//! A key or a value is a string if it is valid UTF-8, and otherwise `{"base64": ...}`, so the output of
//! `ottla consume --json` can be produced again without loss.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value, json};

use super::output::{CliResult, CommandOutput};
use crate::client::PartitionKey;
use crate::client::ProducerRecord;
use crate::records::Record;

fn bytes_to_json(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| {
        str::from_utf8(bytes).map_or_else(|_| json!({ "base64": BASE64.encode(bytes) }), Into::into)
    })
}

fn bytes_from_json(value: &Value) -> Result<Option<Vec<u8>>, &'static str> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone().into())),
        Value::Object(fields)
            if fields.len() == 1
                && let Some(Value::String(text)) = fields.get("base64") =>
        {
            BASE64.decode(text).map(Some).map_err(|_| "its base64 is not valid")
        }
        _ => Err("a key or a value must be a string, null or {\"base64\": \"...\"}"),
    }
}

pub fn to_json(record: &Record<'_>) -> Value {
    let headers: Vec<_> = record
        .each_header()
        .map(|(key, value)| json!({ "key": bytes_to_json(Some(key)), "value": bytes_to_json(value) }))
        .collect();
    json!({
        "offset": record.offset.0,
        "timestamp": record.timestamp,
        "key": bytes_to_json(record.key),
        "value": bytes_to_json(record.value),
        "headers": headers,
    })
}

/// Parses one line. A key, timestamp or partition that the line omits is taken from `defaults`, and the
/// line's headers follow those of `defaults`. The line's partition is used only with `keeps_partition`.
pub fn from_json(
    line: &[u8],
    defaults: ProducerRecord,
    keeps_partition: bool,
) -> Result<ProducerRecord, String> {
    let fields: Map<String, Value> =
        serde_json::from_slice(line).map_err(|error| match error.is_syntax() {
            true => format!("it is not a JSON object, because of a mistake at column {}", error.column()),
            false => "it is not a JSON object; write each record as one object on one line".to_owned(),
        })?;
    let mut record = defaults;
    for (name, value) in &fields {
        let not_a_number = || format!("its {name} must be an integer");
        match (&**name, value) {
            ("key", _) => record.key = bytes_from_json(value)?,
            ("value", _) => record.value = bytes_from_json(value)?,
            ("topic" | "offset" | "delivery_count", _)
            | ("timestamp" | "headers" | "partition", Value::Null) => {}
            ("timestamp", _) => record.timestamp = value.as_i64().ok_or_else(not_a_number)?,
            ("partition", _) if keeps_partition => {
                record.partition =
                    Some(value.as_i64().and_then(|it| it.try_into().ok()).ok_or_else(not_a_number)?)
            }
            ("partition", _) => {}
            ("headers", Value::Array(headers)) => {
                for header in headers {
                    record.headers.push((
                        bytes_from_json(&header["key"])?.ok_or("a header needs a key")?,
                        bytes_from_json(&header["value"])?,
                    ));
                }
            }
            _ => {
                return Err(format!(
                    "{name:?} is not a record's key, value, timestamp or list of headers \
                     (without --json, a line is a value)"
                ));
            }
        }
    }
    // Require an explicit value, even if it is null. Otherwise a line that lacks one by mistake would become
    // a tombstone, and delete its key from a compacted topic.
    if fields.contains_key("value") { Ok(record) } else { Err("it has no value, not even null".into()) }
}

/// Prints one record as `ottla consume` does. Only a share group's records have a delivery count.
pub(super) fn print(
    output: &mut CommandOutput,
    (topic, index): &PartitionKey,
    record: &Record<'_>,
    key_separator: Option<&str>,
    delivery_count: Option<i16>,
) -> CliResult {
    if output.is_json {
        let mut line = to_json(record);
        line["topic"] = topic.clone().into();
        line["partition"] = (*index).into();
        if let Some(count) = delivery_count {
            line["delivery_count"] = count.into();
        }
        return output.json(&line);
    }
    if let Some(separator) = key_separator {
        output.write_record_data(record.key.unwrap_or_default())?;
        output.write_raw(separator.as_bytes())?;
    }
    output.write_record_data(record.value.unwrap_or_default())?;
    output.write_raw(b"\n")
}
