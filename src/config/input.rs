//! Gathers the static settings that a node starts with from files, variables and flags. A later source overrides
//! an earlier one, and each value remembers where it was set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::properties::{self, Property};
use super::security::{ImageVariables, names};
use super::setting::RawSetting;
use super::{ConfigError, environment, image_files, parse_properties};

/// Kafka's older names, each with its current name. An older name counts only if the same source does not
/// also set the current one.
pub(super) const ALIASES: [(&str, &str); 2] = [("broker.id", "node.id"), ("log.dir", "log.dirs")];

/// The settings as they were given, before validation.
#[derive(Debug, Default, Clone)]
pub struct ConfigInput {
    pub(super) given: BTreeMap<String, GivenValue>,
    /// The value of `--advertise`.
    pub(super) advertise: Option<String>,
    pub(super) images: ImageVariables,
    /// Every environment variable, for resolving `${env:NAME}` references.
    pub(super) environment: BTreeMap<String, String>,
    /// Why a variable could not be read, for the first such variable.
    pub(super) bad_variable: Option<String>,
    /// The real paths of the files that have been read.
    files: Vec<PathBuf>,
}

/// One setting's value as it was given.
#[derive(Debug, Clone)]
pub(super) struct GivenValue {
    pub(super) value: String,
    /// Where the value was set, such as a file and line or a variable, for error messages.
    pub(super) origin: String,
    /// Whether an unknown setting name is an error. Otherwise it is a warning.
    pub(super) strict: bool,
}

impl ConfigInput {
    /// Reads what `ottla serve` starts with: `file`, the variables, and in a container the lines that a wrapper has
    /// appended. The `OTTLA_` variables override those lines too.
    pub fn with_file_first(file: Option<&Path>, variables: &[(String, String)]) -> Result<Self, ConfigError> {
        let mut input = Self::default();
        file.into_iter().try_for_each(|path| input.read_file(path))?;
        input.read_environment(variables.iter().cloned());
        if input.in_container() {
            image_files::appended().try_for_each(|path| input.read_file(&path))?;
        }
        input.read_own_variables(variables);
        Ok(input)
    }

    /// Reads what Kafka's own scripts start with. They read only `file`, but their images have written the
    /// variables into it. So the file overrides the variables, except for what it has kept from the image's sample.
    pub fn with_variables_first(file: &Path, variables: &[(String, String)]) -> Result<Self, ConfigError> {
        let mut input = Self::default();
        let mut properties = input.open(file)?;
        let sample = image_files::sample_behind(file);
        let name = file.display().to_string();
        if image_files::has_settings(file) {
            input.add_properties(properties.clone(), &name);
        }
        input.read_environment(variables.iter().cloned());
        properties.retain(|own| !own.is_among(&sample));
        input.add_properties(properties, &name);
        input.read_own_variables(variables);
        Ok(input)
    }

    fn read_own_variables(&mut self, variables: &[(String, String)]) {
        self.read_environment(variables.iter().filter(|(name, _)| name.starts_with("OTTLA_")).cloned());
    }

    /// Returns a warning for each of a container's settings files that has not been read.
    pub(super) fn unread_files(&self) -> Vec<String> {
        let is_unread = |path: &PathBuf| path.canonicalize().is_ok_and(|path| !self.files.contains(&path));
        let unread = self.in_container().then(image_files::all).into_iter().flatten().filter(is_unread);
        let warning = |path: PathBuf| {
            format!(
                "{} has settings, and is not read; name it with --config, or move its lines",
                path.display()
            )
        };
        unread.map(warning).collect()
    }

    fn open(&mut self, path: &Path) -> Result<Vec<Property>, ConfigError> {
        let name = path.display().to_string();
        self.files.extend(path.canonicalize());
        let bytes = std::fs::read(path).map_err(|error| unreadable(&name, &error))?;
        let mut properties = parse_properties(&bytes).map_err(|error| unreadable(&name, &error))?;
        // The sample names a data directory only for the scripts that replace it. An edit to another line must not
        // move the data off its volume.
        let sample = image_files::sample_behind(path);
        properties.retain(|own| own.key != "log.dirs" || !own.is_among(&sample));
        Ok(properties)
    }

    pub fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        self.open(path).map(|properties| self.add_properties(properties, &path.display().to_string()))
    }

    /// Adds the settings in the content of a properties file. `file` names that file in error messages.
    #[cfg(any(test, fuzzing))]
    pub fn read_text(&mut self, bytes: &[u8], file: &str) -> Result<(), ConfigError> {
        let properties = parse_properties(bytes).map_err(|error| unreadable(file, &error))?;
        self.add_properties(properties, file);
        Ok(())
    }

    fn add_properties(&mut self, properties: Vec<Property>, file: &str) {
        let settings = properties.into_iter().map(|property| RawSetting {
            name: property.key,
            value: property.value,
            origin: format!("{file}, line {}", property.line),
        });
        self.add(false, settings);
    }

    /// Adds the settings in environment variables. For example, each of `KAFKA_LOG_RETENTION_MS`,
    /// `KAFKA_CFG_LOG_RETENTION_MS` and `OTTLA_LOG_RETENTION_MS` sets `log.retention.ms`.
    pub fn read_environment(&mut self, variables: impl Iterator<Item = (String, String)>) {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in variables {
            self.environment.insert(name.clone(), value.clone());
            if !self.images.take(&name, &value)
                && let Some(variable) = environment::interpret(&name, &value)
            {
                let origin = format!("the variable {}", name.escape_debug());
                let value = if variable.has_escapes { properties::parse_value(&value) } else { Some(value) };
                let Some(value) = value else {
                    self.bad_variable.get_or_insert(format!(
                        "{origin} has a \\u escape that is not four hexadecimal digits; write a backslash as \\\\"
                    ));
                    continue;
                };
                let setting = RawSetting { name: variable.setting, value, origin };
                ranks.entry(variable.rank).or_default().push(setting);
            }
        }
        ranks.into_values().for_each(|settings| self.add(false, settings.into_iter()));
    }

    /// Returns the settings file to read when `--config` is not given. Only a container has such a default.
    pub fn default_file(&self) -> Option<PathBuf> {
        self.in_container().then(image_files::mounted)?
    }

    pub(super) fn in_container(&self) -> bool {
        self.value("in.container").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn value(&self, name: &str) -> Option<&str> {
        Some(self.given.get(name)?.value.trim()).filter(|value| !value.is_empty())
    }

    /// Sets one setting. An unknown name will fail validation. `origin` names the source in error messages.
    pub fn set(&mut self, name: &str, value: &str, origin: &str) {
        let setting = RawSetting { name: name.trim().into(), value: value.into(), origin: origin.into() };
        self.add(true, std::iter::once(setting));
    }

    /// As [`Self::set`], but an unknown name is treated as it is in a file.
    pub fn set_leniently(&mut self, name: &str, value: &str, origin: &str) {
        let setting = RawSetting { name: name.trim().into(), value: value.into(), origin: origin.into() };
        self.add(false, std::iter::once(setting));
    }

    /// Sets the address to advertise for the first listener, whatever its name.
    pub fn advertise(&mut self, address: &str) {
        self.advertise = Some(address.into());
    }

    /// Adds the settings of one source. They override those of earlier
    /// sources.
    fn add(&mut self, strict: bool, settings: impl Iterator<Item = RawSetting>) {
        let mut layer: BTreeMap<_, _> = settings
            .map(|RawSetting { name, value, origin }| (name, GivenValue { value, origin, strict }))
            .collect();
        // `broker.id=-1` tells Kafka to get an id from ZooKeeper, so it counts as unset.
        layer.retain(|name, given| name != "broker.id" || given.value.trim() != "-1");
        for (alias, name) in ALIASES {
            if let Some(given) = layer.remove(alias) {
                layer.entry(name.into()).or_insert(given);
            }
        }
        // A per-listener setting can be spelled in several ways, so remove any earlier spelling that this
        // source overrides.
        self.given.retain(|name, _| !layer.keys().any(|later| names::is_same_prefixed(name, later)));
        self.given.extend(layer);
    }
}

fn unreadable(file: &str, why: &dyn std::fmt::Display) -> ConfigError {
    ConfigError(format!("cannot read {file}: {why}; check the file given to --config"))
}
