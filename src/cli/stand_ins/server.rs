//! The tools that act on a node's own files: `kafka-storage` and `kafka-server-start`.
//!
//! Kafka's images write their variables into the file that these tools get. ottla's image does not, so the tools
//! read the `KAFKA_` variables themselves, and the file overrides them.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use clap::{Args, Subcommand};

use super::configs::parse_list;
use super::user_configs::{iterations, scram_mechanism};
use crate::cli::connect::parse_key_value;
use crate::cli::output::{CliResult, CommandOutput, note};
use crate::cli::serve;
use crate::config::{Config, ConfigInput};
use crate::metadata::MetadataRecord;
use crate::platform::{Disk, IdGenerator, OsDisk};
use crate::quorum::ImportSeed;
use crate::security::sasl::scram;
use crate::storage::{DataDir, NodeIdentity};

#[derive(Debug, Args)]
pub struct ServerStart {
    /// The broker's server.properties
    file: PathBuf,
    /// One setting, in place of the file's; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    overrides: Vec<(String, String)>,
    /// Run in the background. The log still goes to standard error
    #[arg(long)]
    daemon: bool,
}

impl ServerStart {
    pub fn run(self) -> CliResult {
        let config = read_config(&self.file, &self.overrides)?;
        if !self.daemon {
            return serve::run(config, false);
        }
        let overrides = self.overrides.iter().map(|(name, value)| format!("--override={name}={value}"));
        let started = std::env::current_exe().and_then(|program| {
            let mut broker = Command::new(program);
            broker.arg0("kafka-server-start").arg(&self.file).args(overrides);
            broker.stdin(Stdio::null()).process_group(0).spawn()
        });
        Ok(started
            .map(drop)
            .map_err(|error| format!("cannot start the broker in the background: {error}"))?)
    }
}

fn read_config(file: &Path, overrides: &[(String, String)]) -> Result<Config, String> {
    let mut input =
        ConfigInput::with_variables_first(file, &serve::environment()).map_err(|error| error.to_string())?;
    overrides.iter().for_each(|(name, value)| input.set_leniently(name, value, "--override"));
    input.check().map_err(|error| error.to_string())
}

#[derive(Debug, Subcommand)]
pub enum Storage {
    /// Print a new cluster id
    RandomUuid,
    /// Prepare a new data directory. ottla needs this only for --add-scram, or for a cluster id that no setting
    /// gives
    Format(Format),
}

#[derive(Debug, Args)]
pub struct Format {
    /// The node's server.properties
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// The id of the cluster, unless the setting cluster.id gives one
    #[arg(short = 't', long, value_name = "ID", allow_hyphen_values = true)]
    cluster_id: String,
    /// A user that the cluster begins with, as in SCRAM-SHA-512=[name=ann,password=secret]; may be repeated
    #[arg(short = 'S', long, value_name = "CREDENTIAL")]
    add_scram: Vec<String>,
    /// Succeed if the directory is in use already
    #[arg(short = 'g', long)]
    ignore_formatted: bool,
    /// Has no effect: the controllers that the settings name form the quorum
    #[arg(short, long)]
    standalone: bool,
    /// Has no effect, for the same reason
    #[arg(short = 'N', long)]
    no_initial_controllers: bool,
    /// Has no effect, for the same reason
    #[arg(short = 'I', long, value_name = "LIST")]
    initial_controllers: Option<String>,
    /// Has no effect: a new cluster begins with every feature that ottla has
    #[arg(short, long, value_name = "VERSION")]
    release_version: Option<String>,
    /// Has no effect, for the same reason
    #[arg(short, long, value_name = "NAME=LEVEL")]
    feature: Vec<String>,
}

impl Storage {
    pub fn run(self) -> CliResult {
        let mut output = CommandOutput::new(false);
        match self {
            Self::Format(format) => output.line(format.run()?)?,
            Self::RandomUuid => {
                // An id that begins with a dash would be taken for an option.
                let mut ids = std::iter::repeat_with(|| IdGenerator::from_os().next_id().to_string());
                output.line(ids.find(|id| !id.starts_with('-')).expect("the ids never end"))?;
            }
        }
        output.flush()
    }
}

impl Format {
    /// Returns the line to print.
    fn run(&self) -> Result<String, String> {
        let records =
            self.add_scram.iter().map(|text| parse_credential(text)).collect::<Result<Vec<_>, _>>()?;
        let config = read_config(&self.config, &[("cluster.id".into(), self.cluster_id.clone())])?;
        let shown = config.data_dir.display();
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        if !matches!(NodeIdentity::read_any(&disk, &config.data_dir), Ok(None)) {
            if !records.is_empty() {
                note(format_args!("--add-scram counts only for a new directory, and {shown} is not new."));
            }
            return match self.ignore_formatted {
                true => Ok("All of the log directories are already formatted.".into()),
                false => Err(format!(
                    "Log directory {shown} is already formatted. Use --ignore-formatted to go on."
                )),
            };
        }
        // With nothing to record, the directory stays new. The image's own script formats in that way, and a line
        // that a wrapper has appended to it must still count.
        let given_id = read_config(&self.config, &[])?.broker.cluster_id.unwrap_or_default();
        if !records.is_empty() || given_id != self.cluster_id {
            let dir = DataDir::open(&config.data_dir).map_err(|error| error.to_string())?;
            let seed = ImportSeed { cluster_name: self.cluster_id.clone(), records };
            seed.format(&disk, &dir.path, config.broker.node_id)
                .map_err(|error| format!("cannot write {error}"))?;
        }
        Ok(format!("Formatting metadata directory {shown} for ottla."))
    }
}

/// Parses the value of `--add-scram`. No error quotes it, because it holds a password.
fn parse_credential(text: &str) -> Result<MetadataRecord, String> {
    const MALFORMED: &str = "write --add-scram as SCRAM-SHA-512=[name=NAME,password=PASSWORD]";
    let [(mechanism, options)] = &parse_list(text).map_err(|_| MALFORMED)?[..] else {
        return Err(MALFORMED.into());
    };
    let hash = scram_mechanism(mechanism).ok_or(MALFORMED)?;
    let options = parse_list(options).map_err(|_| MALFORMED)?;
    let mut options: BTreeMap<_, _> =
        options.iter().map(|(name, value)| (&**name, value.trim_matches('"'))).collect();
    let name = options.remove("name").filter(|name| !name.is_empty()).ok_or(MALFORMED)?;
    let iterations = iterations(options.remove("iterations"))?;
    let decode =
        |text: &str| BASE64.decode(text).map_err(|_| "a salt and a salted password must be in base64");
    let salt = options.remove("salt").map(decode).transpose()?;
    let (salt, salted) = match (salt, options.remove("saltedpassword"), options.remove("password")) {
        (Some(salt), Some(salted), None) if options.is_empty() => (salt, decode(salted)?),
        (salt, None, Some(password)) if options.is_empty() && !password.is_empty() => {
            let salt = salt.unwrap_or_else(|| IdGenerator::from_os().next_id().0.into_bytes().into());
            let salted = scram::salted_password(hash, password, &salt, iterations);
            (salt, salted)
        }
        _ => return Err(MALFORMED.into()),
    };
    Ok(MetadataRecord::Credential(
        name.into(),
        hash,
        Some(scram::credential(hash, &salted, &salt, iterations)),
    ))
}
