//! References such as `${env:NAME}` in a setting's value, as Kafka's three built-in providers resolve them (KIP-297).
//!
//! Kafka leaves a reference that it cannot resolve as it is, and then uses that text as a path or a password. Here it
//! stops the start. Only the settings that a node starts with are resolved, and never those that a client sends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::{parse_properties, split_list};

const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

const UNKNOWN_PROVIDER: &str = "cannot be run; there are env, file and dir, which are Kafka's EnvVarConfigProvider, FileConfigProvider and DirectoryConfigProvider";

#[derive(Debug, Clone, Copy)]
enum Kind {
    Environment,
    File,
    Directory,
}

pub(super) struct Providers<'a> {
    /// Looks up a setting as it was given.
    pub setting: &'a dyn Fn(&str) -> Option<&'a str>,
    pub environment: &'a BTreeMap<String, String>,
}

impl Providers<'_> {
    /// Fails if a provider is declared with a class that is not one of the three.
    pub fn check_declared(&self) -> Result<(), String> {
        let aliases = split_list((self.setting)("config.providers").unwrap_or_default());
        aliases.filter(|alias| self.option(alias, "class").is_some()).try_for_each(|alias| {
            self.kind(alias).map(drop).map_err(|why| format!("config.providers.{alias}.class: {why}"))
        })
    }

    /// The value with its references replaced, or `None` if it has none. An error never quotes a value.
    pub fn resolve(&self, value: &str) -> Result<Option<String>, String> {
        let (mut resolved, mut rest, mut has_reference) = (String::new(), value, false);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            resolved += before;
            match inside.split_once(':') {
                // This may be part of a password, so the error does not show it.
                Some((alias, _)) if self.kind(alias).is_err() => {
                    return Err(format!("a reference's provider {UNKNOWN_PROVIDER}"));
                }
                Some((alias, target)) => {
                    let (path, key) = target.split_once(':').unwrap_or(("", target));
                    resolved += &self.look_up(alias, path, key)?;
                    has_reference = true;
                }
                None => resolved += &format!("${{{inside}}}"),
            }
            rest = after;
        }
        Ok(has_reference.then(|| resolved + rest))
    }

    fn option(&self, alias: &str, name: &str) -> Option<&str> {
        (self.setting)(&format!("config.providers.{alias}.{name}"))
    }

    /// The usual aliases work without being declared.
    fn kind(&self, alias: &str) -> Result<Kind, String> {
        match (self.option(alias, "class").map(|class| class.strip_prefix(PACKAGE)), alias) {
            (Some(Some("EnvVarConfigProvider")), _) | (None, "env") => Ok(Kind::Environment),
            (Some(Some("FileConfigProvider")), _) | (None, "file") => Ok(Kind::File),
            (Some(Some("DirectoryConfigProvider")), _) | (None, "dir" | "directory") => Ok(Kind::Directory),
            _ => Err(format!("the provider {alias:?} {UNKNOWN_PROVIDER}")),
        }
    }

    fn look_up(&self, alias: &str, path: &str, key: &str) -> Result<String, String> {
        match self.kind(alias)? {
            Kind::Environment if !path.is_empty() => {
                Err(format!("a variable is named as ${{{alias}:NAME}}, with no default"))
            }
            Kind::Environment => {
                let pattern = self.option(alias, "param.allowlist.pattern").unwrap_or(".*");
                let setting = format!("config.providers.{alias}.param.allowlist.pattern");
                let allowed =
                    Regex::new(&format!("^(?:{pattern})$")).map_err(|why| format!("{setting:?}: {why}"))?;
                if !allowed.is_match(key) {
                    return Err(format!("{setting:?} does not allow the variable {key:?}"));
                }
                self.environment.get(key).cloned().ok_or(format!("the variable {key:?} is not set"))
            }
            Kind::File | Kind::Directory if path.is_empty() => {
                Err(format!("a file is named as ${{{alias}:PATH:KEY}}"))
            }
            Kind::File => {
                let unreadable = |why: &dyn std::fmt::Display| format!("cannot read {path:?}: {why}");
                let bytes = std::fs::read(self.allowed_path(alias, path)?).map_err(|why| unreadable(&why))?;
                let properties = parse_properties(&bytes).map_err(|why| unreadable(&why))?;
                let last = properties.into_iter().rfind(|property| property.key == key);
                last.map(|property| property.value).ok_or(format!("{path:?} has no key {key:?}"))
            }
            Kind::Directory if Path::new(key).file_name() != Some(key.as_ref()) => {
                Err(format!("{key:?} must name a file directly in {path:?}"))
            }
            Kind::Directory => {
                let text = std::fs::read_to_string(self.allowed_path(alias, path)?.join(key));
                // An editor ends a file with a line break, which is no part of a password.
                text.map(|text| text.trim_end_matches(['\r', '\n']).into())
                    .map_err(|why| format!("cannot read {key:?} in {path:?}: {why}"))
            }
        }
    }

    /// Where `path` leads, if the provider may read there.
    fn allowed_path(&self, alias: &str, path: &str) -> Result<PathBuf, String> {
        let real = std::fs::canonicalize(path).map_err(|why| format!("cannot read {path:?}: {why}"))?;
        let is_within =
            |allowed: &str| std::fs::canonicalize(allowed).is_ok_and(|allowed| real.starts_with(allowed));
        match self.option(alias, "param.allowed.paths") {
            Some(allowed) if !split_list(allowed).any(is_within) => Err(format!(
                "\"config.providers.{}.param.allowed.paths\" does not allow {path:?}",
                alias.escape_debug()
            )),
            _ => Ok(real),
        }
    }
}

/// The settings whose values were resolved, and are not to be shown.
#[derive(Clone, Default)]
pub struct References(pub(super) BTreeMap<String, Reference>);

#[derive(Clone)]
pub(super) struct Reference {
    pub given: String,
    pub resolved: String,
}

impl References {
    /// A shorter value is found in any text, and is no secret.
    const SHORTEST_HIDDEN: usize = 4;

    /// The value of a setting as it was given, if that has a reference.
    pub fn given(&self, setting: &str) -> Option<&str> {
        self.0.get(setting).map(|reference| &*reference.given)
    }

    /// Those to hide in the log, where a number or a truth value would be found in lines that have nothing to do with it.
    pub fn for_log(&self) -> Self {
        let is_text = |value: &str| value.parse::<f64>().is_err() && value.parse::<bool>().is_err();
        let mut references = self.clone();
        references.0.retain(|name, it| is_text(it.resolved.trim()) || name.contains("password"));
        references
    }

    /// Puts the references back, wherever `text` shows what they were resolved to.
    pub fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (setting, Reference { given, resolved })| {
            let resolved = resolved.trim();
            if resolved.len() < Self::SHORTEST_HIDDEN {
                return text;
            }
            // The rest of a JAAS line may be a password that was written out.
            let shown = if given.contains(char::is_whitespace) {
                format!("[the value of {setting}]")
            } else {
                given.clone()
            };
            text.replace(resolved, &shown).replace(&resolved.escape_debug().to_string(), &shown)
        })
    }
}

impl std::fmt::Debug for References {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
