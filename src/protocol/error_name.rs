//! Spells an error code as Kafka's documentation and tools do.

use super::ErrorCode;

/// An error's name as Kafka writes it, such as `UNKNOWN_TOPIC_OR_PARTITION`.
pub fn kafka_name(code: ErrorCode) -> String {
    if code == super::CONTROLLER_ID_NOT_REGISTERED {
        return "CONTROLLER_ID_NOT_REGISTERED".into();
    }
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}
