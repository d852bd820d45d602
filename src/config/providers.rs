//! Resolves references such as `${env:NAME}` in a setting's value, as Kafka's three built-in config providers
//! do (KIP-297).
//!
//! Kafka leaves a reference that it cannot resolve as it is, and then uses that text as a path or a password.
//! In ottla such a reference stops the start. Only a node's static settings are resolved, and never values
//! that a client sends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::{parse_properties, split_list};

const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

const UNKNOWN_PROVIDER: &str = "cannot be run; there are env, file and dir, which are Kafka's \
    EnvVarConfigProvider, FileConfigProvider and DirectoryConfigProvider";

#[derive(Debug, Clone, Copy)]
enum ProviderType {
    Environment,
    File,
    Directory,
}

/// The config providers, as `config.providers` and its options set them up.
pub(super) struct Providers<'a> {
    /// Returns a setting's value as it was given, with any references unresolved.
    pub setting: &'a dyn Fn(&str) -> Option<&'a str>,
    pub environment: &'a BTreeMap<String, String>,
}

impl Providers<'_> {
    /// Fails if a provider is declared with a class other than Kafka's three built-in ones.
    pub fn check_declared(&self) -> Result<(), String> {
        let aliases = split_list((self.setting)("config.providers").unwrap_or_default());
        aliases.filter(|alias| self.option(alias, "class").is_some()).try_for_each(|alias| {
            self.kind(alias).map(drop).map_err(|why| format!("config.providers.{alias}.class: {why}"))
        })
    }

    /// Returns the value with its references replaced, or `None` if it has no reference. An error never
    /// quotes a resolved value.
    pub fn resolve(&self, value: &str) -> Result<Option<String>, String> {
        let mut resolved = String::new();
        let mut rest = value;
        let mut has_reference = false;
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            resolved += before;
            match inside.split_once(':') {
                // Text that only looks like a reference may be part of a password, so the error does not show
                // the alias.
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

    /// Returns the provider that an alias stands for. `env`, `file`, `dir` and `directory` work without being
    /// declared.
    fn kind(&self, alias: &str) -> Result<ProviderType, String> {
        match (self.option(alias, "class").map(|class| class.strip_prefix(PACKAGE)), alias) {
            (Some(Some("EnvVarConfigProvider")), _) | (None, "env") => Ok(ProviderType::Environment),
            (Some(Some("FileConfigProvider")), _) | (None, "file") => Ok(ProviderType::File),
            (Some(Some("DirectoryConfigProvider")), _) | (None, "dir" | "directory") => {
                Ok(ProviderType::Directory)
            }
            _ => Err(format!("the provider {alias:?} {UNKNOWN_PROVIDER}")),
        }
    }

    fn look_up(&self, alias: &str, path: &str, key: &str) -> Result<String, String> {
        match self.kind(alias)? {
            ProviderType::Environment if !path.is_empty() => {
                Err(format!("a variable is named as ${{{alias}:NAME}}, with no default"))
            }
            ProviderType::Environment => {
                let pattern = self.option(alias, "param.allowlist.pattern").unwrap_or(".*");
                let setting = format!("config.providers.{alias}.param.allowlist.pattern");
                let allowed =
                    Regex::new(&format!("^(?:{pattern})$")).map_err(|why| format!("{setting:?}: {why}"))?;
                if !allowed.is_match(key) {
                    return Err(format!("{setting:?} does not allow the variable {key:?}"));
                }
                self.environment.get(key).cloned().ok_or(format!("the variable {key:?} is not set"))
            }
            ProviderType::File | ProviderType::Directory if path.is_empty() => {
                Err(format!("a file is named as ${{{alias}:PATH:KEY}}"))
            }
            ProviderType::File => {
                let unreadable = |why: &dyn std::fmt::Display| format!("cannot read {path:?}: {why}");
                let bytes = std::fs::read(self.allowed_path(alias, path)?).map_err(|why| unreadable(&why))?;
                let properties = parse_properties(&bytes).map_err(|why| unreadable(&why))?;
                let last = properties.into_iter().rfind(|property| property.key == key);
                last.map(|property| property.value).ok_or(format!("{path:?} has no key {key:?}"))
            }
            ProviderType::Directory if Path::new(key).file_name() != Some(key.as_ref()) => {
                Err(format!("{key:?} must name a file directly in {path:?}"))
            }
            ProviderType::Directory => {
                let text = std::fs::read_to_string(self.allowed_path(alias, path)?.join(key));
                // Editors end a file with a line break, which is not part of the password.
                text.map(|text| text.trim_end_matches(['\r', '\n']).into())
                    .map_err(|why| format!("cannot read {key:?} in {path:?}: {why}"))
            }
        }
    }

    /// Returns `path` with its symbolic links resolved. Fails if the provider's `allowed.paths` does not
    /// include the result.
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

/// The settings whose values came from a config provider, by name. Their resolved values must not be shown.
#[derive(Clone, Default)]
pub struct References(pub(super) BTreeMap<String, Reference>);

#[derive(Clone)]
pub(super) struct Reference {
    pub given: String,
    pub resolved: String,
}

impl References {
    /// A shorter value is not hidden: it would match unrelated text, and is too short to be a secret.
    const SHORTEST_HIDDEN: usize = 4;

    /// Returns a setting's value as it was given, or `None` if that value has no reference.
    pub fn given(&self, setting: &str) -> Option<&str> {
        self.0.get(setting).map(|reference| &*reference.given)
    }

    /// Returns the references whose values must be hidden in the log. Numbers and booleans are left out
    /// unless they are passwords, because they would match unrelated log lines.
    pub fn for_log(&self) -> Self {
        let is_text = |value: &str| value.parse::<f64>().is_err() && value.parse::<bool>().is_err();
        let mut references = self.clone();
        references.0.retain(|name, it| is_text(it.resolved.trim()) || name.contains("password"));
        references
    }

    /// Returns `text` with each resolved value replaced by the reference that it came from.
    pub fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (setting, Reference { given, resolved })| {
            let resolved = resolved.trim();
            if resolved.len() < Self::SHORTEST_HIDDEN {
                return text;
            }
            // A value with spaces may be a JAAS line that also holds a literal password, so only the
            // setting's name is shown.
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
