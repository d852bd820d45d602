//! Reads gauges and sums out of OpenTelemetry's `MetricsData`, which is what clients push.
//!
//! Only the fields that a series needs are declared. Each list is kept as bytes until its turn, so the memory that
//! decoding takes stays a small multiple of the input.

use bytes::Bytes;
use prost::{DecodeError, Message};

/// The labels that the broker gives to every series.
pub const OWN_LABELS: [&str; 4] = ["name", "client_id", "client_instance_id", "user"];
/// OpenTelemetry's number for a sum whose points each give the change since the one before.
const DELTA_TEMPORALITY: i32 = 1;
/// A point with more attributes than this is dropped.
const MAX_ATTRIBUTES: usize = 8;
/// A point is also dropped if its name and attributes together are longer than this.
const MAX_SERIES_BYTES: usize = 1024;

/// What tells one of a client's series from the others.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeriesKey {
    pub name: String,
    /// The attributes as labels, in the order of their names. Each name is legal in Prometheus, and occurs once.
    pub labels: Vec<(String, String)>,
}

/// One value of one series.
#[derive(Debug, PartialEq)]
pub struct Point {
    pub key: SeriesKey,
    pub value: f64,
    /// Whether `value` is to be added to the series.
    pub is_delta: bool,
}

#[derive(Message)]
struct MetricsData {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    resources: Vec<Bytes>,
}

/// Stands for `ResourceMetrics` and for `ScopeMetrics`, which both list their parts in field 2.
#[derive(Message)]
struct Container {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    parts: Vec<Bytes>,
}

#[derive(Message)]
struct Metric {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "5")]
    gauge: Option<Points>,
    #[prost(message, optional, tag = "7")]
    sum: Option<Points>,
}

/// Stands for `Gauge` and for `Sum`.
#[derive(Message)]
struct Points {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    points: Vec<Bytes>,
    #[prost(int32, tag = "2")]
    temporality: i32,
}

#[derive(Message)]
struct NumberDataPoint {
    #[prost(double, optional, tag = "4")]
    as_double: Option<f64>,
    #[prost(sfixed64, optional, tag = "6")]
    as_int: Option<i64>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    attributes: Vec<Bytes>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<AnyValue>,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
}

/// The points of the metrics whose names are wanted. It stops after one more than `max_points`.
pub fn decode_points(
    bytes: Bytes,
    is_wanted: impl Fn(&str) -> bool,
    max_points: usize,
) -> Result<Vec<Point>, DecodeError> {
    let mut points = Vec::new();
    for resource in MetricsData::decode(bytes)?.resources {
        for scope in Container::decode(resource)?.parts {
            for metric in Container::decode(scope)?.parts {
                let Metric { name, gauge, sum } = Metric::decode(metric)?;
                let is_delta = sum.as_ref().is_some_and(|sum| sum.temporality == DELTA_TEMPORALITY);
                let Some(data) = sum.or(gauge).filter(|_| is_wanted(&name)) else { continue };
                for point in data.points {
                    points.extend(decode_point(&name, point, is_delta)?);
                    if points.len() > max_points {
                        return Ok(points);
                    }
                }
            }
        }
    }
    Ok(points)
}

fn decode_point(name: &str, bytes: Bytes, is_delta: bool) -> Result<Option<Point>, DecodeError> {
    let point = NumberDataPoint::decode(bytes)?;
    let value = point.as_double.or(point.as_int.map(|value| value as f64));
    let Some(value) = value.filter(|value| value.is_finite() && point.attributes.len() <= MAX_ATTRIBUTES)
    else {
        return Ok(None);
    };
    let mut labels = Vec::new();
    for attribute in point.attributes {
        let Attribute { key, value } = Attribute::decode(attribute)?;
        let text = value.and_then(|value| value.text.or(value.integer.map(|integer| integer.to_string())));
        // Prometheus takes a label with an empty value for no label.
        labels.extend(label_name(&key).zip(text.filter(|text| !text.is_empty())));
    }
    labels.sort();
    labels.dedup_by(|a, b| a.0 == b.0);
    let bytes = name.len() + labels.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
    Ok((bytes <= MAX_SERIES_BYTES).then(|| Point {
        key: SeriesKey { name: name.into(), labels },
        value,
        is_delta,
    }))
}

/// An attribute's key as a label's name. It is `None` if the broker sets that label itself, so that a client
/// cannot pass for another.
fn label_name(key: &str) -> Option<String> {
    let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    (name.starts_with(|c: char| c.is_ascii_alphabetic()) && !OWN_LABELS.contains(&&*name)).then_some(name)
}
