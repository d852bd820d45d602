//! The client's error type. Every message gives the cause and a remedy, because the user reads it as it is.

use std::io::{self, ErrorKind};

use kafka_protocol::protocol::StrBytes;

use crate::config::Address;
use crate::network::CertificateRefused;
use crate::protocol::ErrorCode;

/// A failed request or connection.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub struct ClientError {
    text: String,
    /// The Kafka error code, if the failure has one.
    pub code: Option<ErrorCode>,
    /// Whether a retry may succeed.
    pub is_retriable: bool,
}

pub type ClientResult<T> = Result<T, ClientError>;

impl ClientError {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), code: None, is_retriable: false }
    }

    pub fn retriable(text: impl Into<String>) -> Self {
        Self { is_retriable: true, ..Self::new(text) }
    }

    pub(super) fn with_code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Describes a failure to connect to `address` or to exchange a request with it.
    ///
    /// `is_bootstrap` means that no broker has responded yet. Such a failure is not retriable, because the
    /// address or the security settings are probably wrong.
    pub(super) fn from_connection_error(address: &Address, error: &io::Error, is_bootstrap: bool) -> Self {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => {
                return Self::new(format!(
                    "cannot log in to {address}: {error}; check the SASL settings in --command-config"
                ));
            }
            ErrorKind::InvalidData => {
                return Self::new(format!(
                    "cannot talk to {address}: {error}; {} in --command-config",
                    tls_remedy(error)
                ));
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                let text = format!(
                    "{address} closed the connection; if it uses TLS or SASL, \
                     give --command-config with its security.protocol"
                );
                return Self { is_retriable: !is_bootstrap, ..Self::new(text) };
            }
            _ if is_bootstrap => "start a broker, or name one with --bootstrap-server",
            _ => "check that the broker runs, and that its advertised.listeners can be reached from here",
        };
        Self {
            is_retriable: !is_bootstrap,
            ..Self::new(format!("cannot reach {address}: {error}; {remedy}"))
        }
    }
}

fn tls_remedy(error: &io::Error) -> &'static str {
    use rustls::{CertificateError as Certificate, Error};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        )) => "use a name that its certificate has, or see ssl.endpoint.identification.algorithm",
        Some(Error::InvalidCertificate(_)) => {
            "its certificate must be valid, and from an authority that ssl.truststore.location names"
        }
        _ if error.get_ref().is_some_and(|inner| inner.is::<CertificateRefused>()) => {
            "name such a certificate with ssl.keystore.location"
        }
        _ => "check security.protocol and the ssl settings",
    }
}

/// Returns `Ok` for error code 0, and otherwise an error about `subject`, such as `topic "orders"`. `message`
/// is the broker's own error message, which is quoted where the code alone does not explain the failure.
pub fn check_error_code(
    code: i16,
    message: Option<&StrBytes>,
    subject: impl std::fmt::Display,
) -> ClientResult<()> {
    use ErrorCode::*;
    let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
    let broker_message = message
        .map(|it| it.trim_end_matches('.').to_owned())
        .filter(|it| !it.is_empty() && *it != code.to_string());
    let (cause, remedy) = match code {
        UnknownTopicOrPartition => {
            ("does not exist", "`ottla topic list` shows those that do, and `ottla topic create` makes one")
        }
        TopicAlreadyExists => ("exists already", "choose another name, or add --if-not-exists"),
        InvalidTopicException if subject.to_string().starts_with("topic \"__") => {
            ("is internal, or has a name that cannot be used", "choose another")
        }
        InvalidTopicException => {
            ("is not a name that can be used", "use up to 249 letters, digits, `.`, `_` and `-`")
        }
        GroupIdNotFound => ("does not exist", "see `ottla group list`"),
        NonEmptyGroup => ("has members", "stop its consumers first"),
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            ("is not authorized for this user", "have an administrator allow it with `ottla acl add`")
        }
        SecurityDisabled => ("needs an authorizer", "set authorizer.class.name on the brokers"),
        MessageTooLarge | RecordListTooLarge => {
            ("refuses a record that large", "raise its max.message.bytes with `ottla topic alter`")
        }
        InvalidReplicationFactor => {
            ("cannot have that many replicas", "see `ottla cluster status` for the brokers")
        }
        InvalidRecord => ("was refused", "a compacted topic needs --key or --key-separator"),
        InvalidConfig | InvalidPartitions | InvalidRequest => ("was refused", "mend that, and try again"),
        InconsistentGroupProtocol => ("has members with no range assignor", "use another group"),
        _ => ("was refused", "see `ottla cluster status` and the broker's log"),
    };
    let text = match broker_message {
        Some(broker_message) if cause == "was refused" || cause.starts_with("cannot") => {
            format!("{subject} {cause}: {broker_message}; {remedy}")
        }
        None if cause == "was refused" => format!("{subject} {cause} with {code}; {remedy}"),
        _ => format!("{subject} {cause}; {remedy}"),
    };
    Err(ClientError { text, code: Some(code), is_retriable: code.is_retriable() && code != CorruptMessage })
}
