//! What a setting is, and how its text is checked and typed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::types::NodeId;

/// Settings by name.
pub type Values = BTreeMap<String, String>;

#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    help: &'static str,
    /// For a topic's or group's setting, the broker's setting that it falls back on.
    pub fallback: Option<&'static str>,
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Bool,
    Short(i64),
    Int(i64, i64),
    Long(i64),
    Ratio,
    Choice(&'static [&'static str]),
    /// Any of the choices, or anything if there are none.
    List(&'static [&'static str]),
    Text,
    /// Text that is never shown.
    Password,
}

/// A 32-bit integer of at least `min`.
pub(super) const fn int(min: i64) -> Kind {
    Kind::Int(min, i32::MAX as i64)
}

impl Setting {
    pub(super) const fn new(
        name: &'static str,
        kind: Kind,
        default: &'static str,
        help: &'static str,
    ) -> Self {
        let has_default = !default.is_empty() || matches!(kind, Kind::List(_));
        Self { name, kind, default: if has_default { Some(default) } else { None }, help, fallback: None }
    }

    pub(super) const fn or(self, fallback: &'static str) -> Self {
        Self { fallback: Some(fallback), ..self }
    }

    /// The value's usual spelling, or what is wrong with it.
    pub(super) fn check(&self, value: &str) -> Result<String, String> {
        let checked = self.kind.check(value).or_else(|| self.kind.check(&self.recased(value)?));
        checked.ok_or_else(|| match self.kind {
            Kind::Password => format!("{} is too long", self.name),
            kind => format!("{} must be {kind}, not {value:?}", self.name),
        })
    }

    /// Kafka reads the choices for security in either case.
    fn recased(&self, value: &str) -> Option<String> {
        let (Kind::Choice(choices) | Kind::List(choices)) = self.kind else { return None };
        let find = |item: &str| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(item));
        let items: Vec<_> = split_list(value).map(find).collect::<Option<_>>()?;
        (!items.is_empty() && super::security::names::is_about_security(self.name)).then(|| items.join(","))
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.kind, Kind::Password)
    }

    pub fn help(&self) -> &'static str {
        self.help.trim()
    }
}

pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Kind {
    /// The value's usual spelling, or `None` if it is not allowed.
    pub fn check(self, text: &str) -> Option<String> {
        // A longer one could not be described on the wire.
        let text = Some(text.trim()).filter(|text| text.len() <= i16::MAX as usize)?;
        let integer =
            |min, max| text.parse::<i64>().ok().filter(|n| (min..=max).contains(n)).map(|n| n.to_string());
        match self {
            Self::Bool => {
                ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(text)).map(Into::into)
            }
            Self::Short(min) => integer(min, i16::MAX.into()),
            Self::Int(min, max) => integer(min, max),
            Self::Long(min) => integer(min, i64::MAX),
            Self::Ratio => {
                text.parse::<f64>().ok().filter(|n| (0.0..=1.0).contains(n)).map(|n| format!("{n:?}"))
            }
            Self::Choice(choices) => choices.contains(&text).then(|| text.into()),
            Self::List(choices) => {
                let mut seen = BTreeSet::new();
                let items: Vec<_> = split_list(text).filter(|item| seen.insert(*item)).collect();
                (choices.is_empty() || items.iter().all(|item| choices.contains(item)))
                    .then(|| items.join(","))
            }
            Self::Text | Self::Password => Some(text.into()),
        }
    }

    /// The type's number in DescribeConfigs.
    pub fn wire_type(self) -> i8 {
        match self {
            Self::Bool => 1,
            Self::Choice(_) | Self::Text => 2,
            Self::Int(..) => 3,
            Self::Short(_) => 4,
            Self::Long(_) => 5,
            Self::Ratio => 6,
            Self::List(_) => 7,
            Self::Password => 9,
        }
    }
}

/// What is allowed, to follow "must be".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => write!(f, "true or false"),
            Self::Short(min) => write!(f, "an integer from {min} to {}", i16::MAX),
            Self::Int(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Long(i64::MIN) => write!(f, "an integer"),
            Self::Long(min) => write!(f, "an integer of at least {min}"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::Choice([only, ""]) => write!(f, "{only} or empty"),
            Self::Choice(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::List([]) => write!(f, "a list"),
            Self::List(choices) => write!(f, "a list of {}", choices.join(", ")),
            Self::Text => write!(f, "text"),
            Self::Password => write!(f, "secret text"),
        }
    }
}

/// A field's type, made from text that its setting's [`Kind`] has accepted.
pub(super) trait Typed: Sized {
    fn parse(text: &str) -> Option<Self>;

    fn unset() -> Option<Self> {
        None
    }
}

macro_rules! typed_by_from_str {
    ($($type:ty)*) => {$(
        impl Typed for $type {
            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

typed_by_from_str!(bool i16 i32 i64 u32 u64 usize f64 String);

/// Milliseconds. Capped at a century, so that adding one to an `Instant` cannot overflow.
impl Typed for Duration {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(|ms: u64| Self::from_millis(ms.min(100 * 365 * 86_400_000)))
    }
}

impl Typed for NodeId {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl Typed for Vec<String> {
    fn parse(text: &str) -> Option<Self> {
        Some(split_list(text).map(Into::into).collect())
    }
}

impl<T: Typed> Typed for Option<T> {
    fn parse(text: &str) -> Option<Self> {
        T::parse(text).map(Some)
    }

    fn unset() -> Option<Self> {
        Some(None)
    }
}

/// Declares a struct of typed settings and its table, `SETTINGS`. Each entry is a line of help, then
/// `field: Type = name, kind, default`, and perhaps `or` the broker's setting that it falls back on.
/// An empty default means none. Entries under `others` are in the table and have no field.
macro_rules! settings {
    (
        $(#[$doc:meta])*
        $struct:ident {$(
            $(#[doc = $help:literal])+
            $field:ident: $type:ty = $name:literal, $kind:expr, $default:literal $(, or $fallback:literal)?;
        )*}
        others {$(
            $(#[doc = $other_help:literal])+
            $other:literal, $other_kind:expr, $other_default:literal $(, or $other_fallback:literal)?;
        )*}
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub struct $struct {$(
            $(#[doc = $help])+
            pub $field: $type,
        )*}

        impl $struct {
            pub const SETTINGS: &[Setting] = &[
                $(Setting::new($name, $kind, $default, concat!($($help),+))$(.or($fallback))?,)*
                $(Setting::new($other, $other_kind, $other_default, concat!($($other_help),+))$(.or($other_fallback))?,)*
            ];

            /// `value` gives the checked text of each setting that is not at its default.
            pub(in crate::config) fn build(value: impl Fn(&Setting) -> Option<String>) -> Self {
                fn typed<T: Typed>(setting: &Setting, value: Option<String>) -> T {
                    let typed = value.as_deref().or(setting.default).map_or_else(T::unset, T::parse);
                    typed.unwrap_or_else(|| panic!("the kind of {} allows what its type does not", setting.name))
                }
                let mut settings = Self::SETTINGS.iter();
                Self {$(
                    $field: settings.next().map(|setting| typed(setting, value(setting))).expect("fields come first"),
                )*}
            }
        }
    };
}
pub(super) use settings;
