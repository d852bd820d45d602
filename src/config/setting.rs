//! Defines what a setting is, how its text is validated and parsed, and the macro that declares a table of
//! settings.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::types::NodeId;

/// The values of settings as text, by the setting's name.
pub type ConfigValues = BTreeMap<String, String>;

/// A value that some source gives to a setting, before validation.
pub(super) struct RawSetting {
    pub name: String,
    pub value: String,
    /// Where the value was set, such as a file and line or a variable, for error messages.
    pub origin: String,
}

/// The definition of one setting, like an entry of Kafka's `ConfigDef`.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub kind: ConfigType,
    pub default: Option<&'static str>,
    help: &'static str,
    /// For a topic or group setting, the name of the broker setting that gives its default.
    pub fallback: Option<&'static str>,
}

/// A setting's type, with the values that it allows.
#[derive(Debug, Clone, Copy)]
pub enum ConfigType {
    Bool,
    /// A 16-bit integer with this minimum.
    Short(i64),
    /// A 32-bit integer with this minimum and maximum.
    Int(i64, i64),
    /// A 64-bit integer with this minimum.
    Long(i64),
    /// A number from 0 to 1.
    Ratio,
    /// Any finite number.
    Double,
    /// Exactly one of these words.
    Choice(&'static [&'static str]),
    /// A comma-separated list of these words, or of any items if no words are given.
    List(&'static [&'static str]),
    Text,
    /// Text that is never shown.
    Password,
    /// The text of a setting that ottla does not know. It may be a secret, so it is never shown.
    Unknown,
}

/// A 32-bit integer of at least `min`.
pub(super) const fn int(min: i64) -> ConfigType {
    ConfigType::Int(min, i32::MAX as i64)
}

impl Setting {
    pub(super) const fn new(
        name: &'static str,
        kind: ConfigType,
        default: &'static str,
        help: &'static str,
    ) -> Self {
        let has_default = !default.is_empty() || matches!(kind, ConfigType::List(_));
        Self { name, kind, default: if has_default { Some(default) } else { None }, help, fallback: None }
    }

    /// Names the broker setting that gives this setting's default.
    pub(super) const fn or(self, fallback: &'static str) -> Self {
        Self { fallback: Some(fallback), ..self }
    }

    /// Validates a value and returns its normalised form. The error is a message for the user, and never
    /// quotes a password.
    pub(super) fn check(&self, value: &str) -> Result<String, String> {
        let checked = self.kind.check(value).or_else(|| self.kind.check(&self.recased(value)?));
        let checked = checked.or_else(|| self.kind.check(&super::values::translate(self, value)?.value));
        checked.ok_or_else(|| match self.kind {
            ConfigType::Password | ConfigType::Unknown => format!("{} is too long", self.name),
            kind => format!("{} must be {kind}, not {value:?}", self.name),
        })
    }

    /// Corrects the case of a security setting's value, because Kafka accepts those choices in upper or lower
    /// case. Returns `None` for any other setting.
    fn recased(&self, value: &str) -> Option<String> {
        let (ConfigType::Choice(choices) | ConfigType::List(choices)) = self.kind else { return None };
        let find = |item: &str| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(item));
        let items: Vec<_> = split_list(value).map(find).collect::<Option<_>>()?;
        (!items.is_empty() && super::security::names::is_about_security(self.name)).then(|| items.join(","))
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.kind, ConfigType::Password | ConfigType::Unknown)
    }

    /// Returns the description that DescribeConfigs and `docs/settings.md` show.
    pub fn help(&self) -> &'static str {
        self.help.trim()
    }
}

/// Splits a comma-separated list. Items are trimmed, and empty items are dropped.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl ConfigType {
    /// Returns the normalised form of a value, or `None` if this type does not allow the value.
    pub fn check(self, text: &str) -> Option<String> {
        // A longer value would not fit a string in a DescribeConfigs response.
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
            Self::Double => text.parse::<f64>().ok().filter(|n| n.is_finite()).map(|n| format!("{n:?}")),
            Self::Choice(choices) => choices.contains(&text).then(|| text.into()),
            Self::List(choices) => {
                let mut seen = BTreeSet::new();
                let items: Vec<_> = split_list(text).filter(|item| seen.insert(*item)).collect();
                (choices.is_empty() || items.iter().all(|item| choices.contains(item)))
                    .then(|| items.join(","))
            }
            Self::Text | Self::Password | Self::Unknown => Some(text.into()),
        }
    }

    /// Returns the `config_type` code of a DescribeConfigs response.
    pub fn wire_type(self) -> i8 {
        match self {
            Self::Unknown => 0,
            Self::Bool => 1,
            Self::Choice(_) | Self::Text => 2,
            Self::Int(..) => 3,
            Self::Short(_) => 4,
            Self::Long(_) => 5,
            Self::Ratio | Self::Double => 6,
            Self::List(_) => 7,
            Self::Password => 9,
        }
    }
}

/// Describes the allowed values, in words that follow "must be" in an error message.
impl fmt::Display for ConfigType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => write!(f, "true or false"),
            Self::Short(min) => write!(f, "an integer from {min} to {}", i16::MAX),
            Self::Int(min, max) => write!(f, "an integer from {min} to {max}"),
            Self::Long(i64::MIN) => write!(f, "an integer"),
            Self::Long(min) => write!(f, "an integer of at least {min}"),
            Self::Ratio => write!(f, "a number from 0 to 1"),
            Self::Double => write!(f, "a number"),
            Self::Choice([only, ""]) => write!(f, "{only} or empty"),
            Self::Choice(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::List([]) => write!(f, "a list"),
            Self::List(choices) => write!(f, "a list of {}", choices.join(", ")),
            Self::Text | Self::Unknown => write!(f, "text"),
            Self::Password => write!(f, "secret text"),
        }
    }
}

/// The Rust type of a setting's field. It is parsed from text that the setting's [`ConfigType`] has already
/// accepted.
pub(super) trait Typed: Sized {
    fn parse(text: &str) -> Option<Self>;

    /// Returns the value for a setting that is unset and has no default. Only `Option` has such a value.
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

/// Parses milliseconds. The value is capped at a century, so that adding it to an `Instant` cannot overflow.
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

/// Declares a struct of typed settings and its table, `SETTINGS`.
///
/// Each entry is a doc comment, then `field: Type = name, config type, default`, and optionally `or` with the
/// broker setting that gives its default. An empty default means that there is none. Entries under `others`
/// are in the table but have no field. The doc comment is what users read in DescribeConfigs and
/// `docs/settings.md`.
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
                $(Setting::new($other, $other_kind, $other_default, concat!($($other_help),+))
                    $(.or($other_fallback))?,)*
            ];

            /// Builds the struct. `value` returns a setting's validated text, or `None` to use the default.
            pub(in crate::config) fn build(value: impl Fn(&Setting) -> Option<String>) -> Self {
                fn typed<T: Typed>(setting: &Setting, value: Option<String>) -> T {
                    let typed = value.as_deref().or(setting.default).map_or_else(T::unset, T::parse);
                    typed.unwrap_or_else(|| {
                        panic!("the kind of {} allows what its type does not", setting.name)
                    })
                }
                let mut settings = Self::SETTINGS.iter();
                Self {$(
                    $field: settings
                        .next()
                        .map(|setting| typed(setting, value(setting)))
                        .expect("fields come first"),
                )*}
            }
        }
    };
}
pub(super) use settings;
