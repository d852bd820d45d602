//! Holds each declared message to its schema in Kafka's jars: the names, order, types, tags and defaults of the
//! fields in every version. `compat-tests/schemas/run` unpacks the schemas and runs the test.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde_json::Value;

use super::{group_records, newest, share, streams};

/// Parses versions such as `3`, `1-2`, `4+` and `none`. A missing value is none.
fn versions(value: &Value) -> Option<RangeInclusive<i16>> {
    let text = value.as_str()?.replace('+', "-32767");
    let (min, max) = text.split_once('-').unwrap_or((&text, &text));
    Some(min.parse().ok()?..=max.parse().ok()?)
}

fn includes(value: &Value, version: i16) -> bool {
    versions(value).is_some_and(|range| range.contains(&version))
}

fn snake_case(name: &str) -> String {
    let words =
        name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
    words.collect::<String>().trim_start_matches('_').into()
}

/// Describes a schema's structure as [`super::Declared::layout`] describes ours.
fn structure_layout(schema: &Value, structure: &Value, version: i16) -> String {
    let mut fields: Vec<_> = structure["fields"].as_array().unwrap().iter().collect();
    fields.retain(|field| includes(&field["versions"], version));
    fields.sort_by_key(|field| field["tag"].as_i64());
    let describe = |field: &&Value| {
        let tag = field.get("tag").map(|tag| format!(" tag {tag}")).unwrap_or_default();
        let nullable = if includes(&field["nullableVersions"], version) { "nullable " } else { "" };
        let name = snake_case(field["name"].as_str().unwrap());
        format!("{name}{tag}: {nullable}{}", type_layout(schema, field, version))
    };
    format!("{{{}}}", fields.iter().map(describe).collect::<Vec<_>>().join(", "))
}

fn type_layout(schema: &Value, field: &Value, version: i16) -> String {
    let type_name = field["type"].as_str().unwrap();
    let element = type_name.trim_start_matches("[]");
    let mut common = schema["commonStructs"].as_array().into_iter().flatten();
    let structure = field.get("fields").map(|_| field).or_else(|| common.find(|it| it["name"] == element));
    if let Some(structure) = structure {
        return type_name.replace(element, &structure_layout(schema, structure, version));
    }
    let default = field["default"].to_string().replace('"', "");
    match default.strip_prefix("0x") {
        Some(digits) => format!("{type_name} = {}", i64::from_str_radix(digits, 16).unwrap()),
        None if ["null", "", "0", "false"].contains(&&*default) => type_name.into(),
        None => format!("{type_name} = {default}"),
    }
}

#[test]
#[ignore = "it needs Kafka's jars: run compat-tests/schemas/run"]
fn declarations_match_kafkas_schemas() {
    let directory =
        PathBuf::from(std::env::var_os("KAFKA_SCHEMAS").expect("KAFKA_SCHEMAS names a directory"));
    let mut differences = Vec::new();
    for (name, declared, layout) in
        [newest::LAYOUTS, share::LAYOUTS, streams::LAYOUTS, group_records::LAYOUTS].concat()
    {
        let kafka_name = name.strip_suffix(&format!("V{}", declared.end())).unwrap_or(name);
        let text = std::fs::read_to_string(directory.join(format!("{kafka_name}.json"))).unwrap();
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let schema: Value = serde_json::from_str(&lines.collect::<String>()).unwrap();
        assert_eq!(versions(&schema["validVersions"]).unwrap().end(), declared.end(), "the newest {name}");
        for version in declared {
            assert!(includes(&schema["flexibleVersions"], version), "{name} v{version} must be flexible");
            let [ours, kafkas] = [layout(version), structure_layout(&schema, &schema, version)];
            if ours != kafkas {
                differences.push(format!("{name} v{version}\n  ottla: {ours}\n  Kafka: {kafkas}"));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
