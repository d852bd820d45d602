//! The client's error type. Every message gives the cause and a remedy, because the user reads it as it is.

use std::io::{self, ErrorKind};
use std::time::Duration;

use kafka_protocol::protocol::StrBytes;

use crate::config::Address;
use crate::network::CertificateRefused;
use crate::protocol::ErrorCode;

/// The most bootstrap servers whose errors are shown.
const MAX_ERRORS_SHOWN: usize = 5;

/// A failed request or connection.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub struct ClientError {
    text: String,
    /// The Kafka error code, if the failure has one.
    pub code: Option<ErrorCode>,
    /// Whether a retry may succeed.
    pub is_retriable: bool,
    /// Whether no response came in time.
    is_timeout: bool,
    /// Whether the connection could not be made, or was closed without a reason.
    is_unreachable: bool,
    /// The broker's own words, without their full stop.
    pub broker_message: Option<String>,
}

pub type ClientResult<T> = Result<T, ClientError>;

impl ClientError {
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            code: None,
            is_retriable: false,
            is_timeout: false,
            is_unreachable: false,
            broker_message: None,
        }
    }

    pub fn retriable(text: impl Into<String>) -> Self {
        Self { is_retriable: true, ..Self::new(text) }
    }

    pub(super) fn with_code(self, code: ErrorCode) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn is_timeout(&self) -> bool {
        self.is_timeout
    }

    /// Whether a server that is still starting would cause this error. A refused login is not such an error.
    pub(super) fn may_be_starting(&self) -> bool {
        self.is_retriable || self.is_timeout || self.is_unreachable
    }

    /// Says only that `request` got no response, because a timeout alone does not show why.
    pub(super) fn timed_out(address: &Address, request: &str, timeout: Duration, is_bootstrap: bool) -> Self {
        let timeout = humantime::format_duration(Duration::from_millis(timeout.as_millis() as u64));
        let text = format!("{request} to {address} timed out after {timeout}");
        Self { is_retriable: !is_bootstrap, is_timeout: true, ..Self::new(text) }
    }

    pub(super) fn explained_by(self, explanation: &str) -> Self {
        Self { text: format!("{}: {explanation}", self.text), ..self }
    }

    /// Adds that the attempt after this error was given up, so that its outcome is unknown.
    pub(super) fn with_unanswered_retry(self) -> Self {
        Self { text: format!("{}. One more attempt got no response within --timeout", self.text), ..self }
    }

    /// The errors of all bootstrap servers, with a line for each.
    pub(super) fn of_all(errors: Vec<Self>) -> Self {
        match &errors[..] {
            [only] => only.clone(),
            all => {
                let lines: Vec<&str> = all.iter().take(MAX_ERRORS_SHOWN).map(|it| it.text.as_str()).collect();
                Self::new(format!(
                    "none of the {} bootstrap servers can be used:\n{}",
                    all.len(),
                    lines.join("\n")
                ))
            }
        }
    }

    /// Describes why `request` cannot be encoded in the version that `address` has. `cause` is the encoder's
    /// message.
    pub(super) fn from_encoding_error(address: &Address, request: &str, cause: &str) -> Self {
        if cause.contains("protocol version") {
            let text = format!("{address} has too old a version of {request} for this; use a newer broker");
            Self::new(text).with_code(ErrorCode::UnsupportedVersion)
        } else {
            Self::new(format!("a name or a value is too long for {request}; shorten it"))
        }
    }

    /// Describes a failure to connect to `address` or to exchange a request with it.
    ///
    /// `is_bootstrap` means that no broker has responded yet. Such a failure is not retriable, because the
    /// address or the security settings are probably wrong.
    pub(super) fn from_connection_error(address: &Address, error: &io::Error, is_bootstrap: bool) -> Self {
        let is_closed = matches!(
            error.kind(),
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
        );
        let text = match error.kind() {
            // With an operating system's error code, it is a firewall that forbids the connection.
            ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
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
            _ if is_closed && is_bootstrap => format!(
                "{address} closed the connection; if it uses TLS or SASL, give --command-config with its \
                 security.protocol, and otherwise see its log"
            ),
            // Another broker, or this one earlier, has accepted the same security settings.
            _ if is_closed => format!(
                "{address} closed the connection, because it has stopped or has refused the request; see \
                 its log and `ottla cluster status`"
            ),
            ErrorKind::ConnectionRefused if is_bootstrap => format!(
                "cannot reach {address}: the connection is refused, so nothing listens there; start a \
                 broker, or name one with --bootstrap-server"
            ),
            ErrorKind::ConnectionRefused => format!(
                "cannot reach {address}: the connection is refused, so that broker is down, or its \
                 advertised.listeners is wrong for this machine"
            ),
            _ if is_bootstrap => {
                format!(
                    "cannot reach {address}: {error}; check the network, and the host in --bootstrap-server"
                )
            }
            _ => format!(
                "cannot reach {address}: {error}; check that the broker's machine is up, and that its \
                 advertised.listeners can be reached from here"
            ),
        };
        Self { is_retriable: !is_bootstrap, is_unreachable: true, ..Self::new(text) }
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
    let mentions = |word: &str| broker_message.as_ref().is_some_and(|message| message.contains(word));
    let see_check = "`ottla cluster check` says why";
    let (cause, remedy) = match code {
        UnknownTopicOrPartition => {
            ("does not exist", "`ottla topic list` shows those that do, and `ottla topic create` makes one")
        }
        TopicAlreadyExists => ("exists already", "choose another name, or add --if-not-exists"),
        InvalidTopicException if mentions("collides") || mentions("differs from") => {
            ("cannot have that name", "choose another")
        }
        InvalidTopicException if subject.to_string().starts_with("topic \"__") => {
            ("is internal, or has a name that cannot be used", "choose another")
        }
        InvalidTopicException => {
            ("is not a name that can be used", "use up to 249 letters, digits, `.`, `_` and `-`")
        }
        GroupIdNotFound => ("does not exist", "see `ottla group list`"),
        InvalidRecordState => (
            "came after the locks had expired",
            "read faster, or raise the group's share.record.lock.duration.ms",
        ),
        NonEmptyGroup => ("has members", "stop its consumers first"),
        ClusterAuthorizationFailed
            if broker_message.as_ref().is_some_and(|it| it.contains("super.users")) =>
        {
            ("was refused", "give --command-config the credentials of such a user")
        }
        TopicAuthorizationFailed
        | GroupAuthorizationFailed
        | ClusterAuthorizationFailed
        | TransactionalIdAuthorizationFailed => {
            ("is not authorized for this user", "have an administrator allow it with `ottla acl add`")
        }
        SecurityDisabled => ("needs an authorizer", "set authorizer.class.name on the brokers"),
        RecordListTooLarge => (
            "refuses a batch that is larger than a segment",
            "raise its segment.bytes with `ottla topic alter`",
        ),
        MessageTooLarge => {
            ("refuses a record that large", "raise its max.message.bytes with `ottla topic alter`")
        }
        InvalidReplicationFactor => {
            ("cannot have that many replicas", "see `ottla cluster status` for the brokers")
        }
        InvalidRecord => ("was refused", "if it is compacted, give --key or --key-separator"),
        InvalidTimestamp => {
            ("was refused", "check this machine's clock, and the topic's limits on timestamps")
        }
        InvalidConfig | InvalidPartitions | InvalidRequest | InvalidReplicaAssignment | PolicyViolation => {
            ("was refused", "mend that, and try again")
        }
        InconsistentGroupProtocol => (
            "is a group of another type, or has members without the range assignor",
            "use another group, or --share if it is a share group",
        ),
        RequestTimedOut if mentions("No active controller") => {
            ("needs the controller, and no controller is active within the broker's reach", see_check)
        }
        RequestTimedOut => ("cannot be served in time, though a change may still take effect", see_check),
        NotController => ("needs the controller, and the broker has found no active one", see_check),
        LeaderNotAvailable | NotLeaderOrFollower => ("has no leader that serves it", see_check),
        NotEnoughReplicas | NotEnoughReplicasAfterAppend => {
            ("has fewer replicas in sync than min.insync.replicas", see_check)
        }
        KafkaStorageError => ("cannot use its log, for a full disk, a disk error or damage", see_check),
        CoordinatorNotAvailable | NotCoordinator => {
            ("cannot find its coordinator", "see `ottla cluster check` and the broker's log")
        }
        CoordinatorLoadInProgress => ("has a coordinator that is not ready yet", "try again"),
        _ => ("was refused", "see `ottla cluster check` and the broker's log"),
    };
    let text = match &broker_message {
        Some(broker_message) if cause == "was refused" || cause.starts_with("cannot") => {
            format!("{subject} {cause}: {broker_message}; {remedy}")
        }
        None if cause == "was refused" => format!("{subject} {cause} with {code}; {remedy}"),
        _ => format!("{subject} {cause}; {remedy}"),
    };
    let is_retriable = code.is_retriable() && code != CorruptMessage;
    Err(ClientError { is_retriable, broker_message, ..ClientError::new(text).with_code(code) })
}
