//! What an audit line is made of: who acted, what they did to which object, and how it ended.
//!
//! All text is escaped and cut as it comes in, because nearly all of it is a client's. So no line can be
//! forged, break a terminal or grow beyond a few kilobytes.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::IpAddr;

/// The most that is kept of a name, or of one item of the details. The longest legal topic name fits, with
/// room for a prefix or a partition's offset.
const MAX_TEXT_BYTES: usize = 300;
/// The most details on one line.
const MAX_DETAIL_BYTES: usize = 1000;

/// Who has acted, and from where.
#[derive(Debug, Clone)]
pub struct Actor {
    principal: String,
    address: IpAddr,
    client_id: String,
}

impl Actor {
    /// `user` is `None` if a login has failed before the client named a user.
    pub fn new(user: Option<&str>, address: IpAddr, client_id: &[u8]) -> Self {
        let client_id = String::from_utf8_lossy(&client_id[..client_id.len().min(2 * MAX_TEXT_BYTES)]);
        Self {
            principal: user
                .map_or_else(|| "unknown".to_owned(), |user| safe_text(format_args!("User:{user}"))),
            address: address.to_canonical(),
            client_id: safe_text(client_id),
        }
    }
}

/// An action on an object, such as `DeleteTopic` on `Topic:orders`, with any details.
#[derive(Debug, Clone)]
pub struct AuditEvent {
    action: Cow<'static, str>,
    object: String,
    /// The items, separated by commas. A line feed marks where the next audit line begins.
    detail: String,
}

impl AuditEvent {
    /// `kind` is the type of the object, in Kafka's word for it, such as `Topic`, `Group` or `User`.
    pub fn new(
        action: impl Into<Cow<'static, str>>,
        kind: impl fmt::Display,
        name: impl fmt::Display,
    ) -> Self {
        Self {
            action: action.into(),
            object: safe_text(format_args!("{kind}:{name}")),
            detail: String::new(),
        }
    }

    /// Adds one item to the details, such as `retention.ms=1000`. It must hold no secret.
    pub fn with(mut self, item: impl fmt::Display) -> Self {
        self.add(item);
        self
    }

    /// As [`Self::with`], in place.
    pub fn add(&mut self, item: impl fmt::Display) {
        let item = safe_text(item);
        if !self.detail.is_empty() {
            let last_line = self.detail.rsplit('\n').next().unwrap_or_default();
            let has_room = last_line.len() + ", ".len() + item.len() <= MAX_DETAIL_BYTES;
            self.detail.push_str(if has_room { ", " } else { "\n" });
        }
        self.detail.push_str(&item);
    }

    /// Puts an item before all others, so that it is shown even if the details are abridged.
    pub fn with_first(mut self, item: impl fmt::Display) -> Self {
        let separator = if self.detail.is_empty() { "" } else { ", " };
        self.detail = format!("{}{separator}{}", safe_text(item), self.detail);
        self
    }

    /// The details of each line. There is always at least one.
    pub(super) fn detail_lines(&self) -> impl Iterator<Item = &str> {
        self.detail.split('\n')
    }

    /// As much of the details as fits on one line.
    pub(super) fn abridged_detail(&self) -> Cow<'_, str> {
        match self.detail.split_once('\n') {
            Some((first, _)) => Cow::Owned(format!("{first}, ...")),
            None => Cow::Borrowed(self.detail.as_str()),
        }
    }
}

/// How an action has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AuditOutcome {
    /// The change has been made.
    Ok,
    /// The principal is not allowed to do it.
    Denied,
    /// The client has not proved who it is.
    Unauthenticated,
    /// The principal was allowed to, but the change was refused.
    Failed,
    /// The change may or may not have been made, because of a failover or a timeout.
    Unknown,
}

impl AuditOutcome {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Denied => "denied",
            Self::Unauthenticated => "unauthenticated",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

/// One line of the audit log.
#[derive(Debug)]
pub(super) struct Line {
    pub outcome: AuditOutcome,
    pub subject: Subject,
    pub particulars: Particulars,
    /// How many events the line stands for.
    pub count: u64,
}

/// The fields that make an event a repetition of another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subject {
    /// `None` stands for several addresses.
    pub address: Option<IpAddr>,
    pub action: Cow<'static, str>,
    pub principal: String,
    pub object: String,
}

impl Subject {
    /// Stands for several principals, addresses or objects. No client can choose it, because the name of a
    /// principal or an object follows its type.
    pub const ANY: &str = "*";
}

/// The fields in which repetitions may differ.
#[derive(Debug, Default)]
pub(super) struct Particulars {
    pub client_id: String,
    pub detail: String,
}

impl Line {
    pub fn new(actor: &Actor, event: &AuditEvent, outcome: AuditOutcome, detail: &str) -> Self {
        let subject = Subject {
            address: Some(actor.address),
            action: event.action.clone(),
            principal: actor.principal.clone(),
            object: event.object.clone(),
        };
        let particulars = Particulars { client_id: actor.client_id.clone(), detail: detail.to_owned() };
        Self { outcome, subject, particulars, count: 1 }
    }
}

/// Formats `value` with each unprintable character escaped, and cuts it if it is too long. Formatting stops
/// at the cut, so a huge name costs no more than a long one.
fn safe_text(value: impl fmt::Display) -> String {
    let mut text = SafeText(String::new());
    if write!(text, "{value}").is_err() {
        text.0.push_str("...");
    }
    text.0
}

/// Escapes what is written to it, and fails once it is full.
struct SafeText(String);

impl Write for SafeText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.0.len() >= MAX_TEXT_BYTES {
                return Err(fmt::Error);
            }
            match character {
                // Both log formats escape quotes and backslashes themselves.
                ' '..='~' => self.0.push(character),
                _ => self.0.extend(character.escape_debug()),
            }
        }
        Ok(())
    }
}
