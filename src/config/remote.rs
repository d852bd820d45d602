//! Defines the broker settings of tiered storage, and the rules for the settings of a tiered topic (KIP-405).

use std::time::Duration;

use super::setting::ConfigType::{Bool, Long, Password, Text};
use super::setting::{Setting, Typed, int, settings};
use super::{ConfigValues, Secret, TopicConfig};

settings! {
    /// The settings of tiered storage.
    RemoteConfig {
        /// Whether topics may keep their older records in the store that `remote.storage.url` names. Give it
        /// the same value on every node.
        is_enabled: bool = "remote.log.storage.system.enable", Bool, "false";
        /// The store for tiered records, as `s3://bucket/prefix` or `file:///path`. Every broker must name the
        /// same one.
        url: Option<String> = "remote.storage.url", Text, "";
        /// The URL of an S3 server other than Amazon's. The default is the variable `AWS_ENDPOINT_URL`.
        endpoint: Option<String> = "remote.storage.endpoint", Text, "";
        /// The bucket's region. The default is the variable `AWS_REGION`, or else `us-east-1`.
        region: Option<String> = "remote.storage.region", Text, "";
        /// The access key id for S3. The default is the variable `AWS_ACCESS_KEY_ID`.
        access_key_id: Option<Secret> = "remote.storage.access.key.id", Password, "";
        /// The secret access key for S3. The default is the variable `AWS_SECRET_ACCESS_KEY`.
        secret_access_key: Option<Secret> = "remote.storage.secret.access.key", Password, "";
        /// Whether a broker that has no keys for S3 asks the metadata service of its cloud instance, its ECS
        /// task or its EKS pod for them.
        uses_instance_credentials: bool = "remote.storage.instance.credentials.enable", Bool, "false";
        /// A PEM file with the certificates to trust for the store's HTTPS. The default is the variable
        /// `AWS_CA_BUNDLE`, or else the public authorities.
        ca_location: Option<String> = "remote.storage.ca.location", Text, "";
        /// How long one request to S3 may take, with its body of up to 8 MiB.
        request_timeout: Duration = "remote.storage.request.timeout.ms", Long(1), "30000";
        /// The most memory for records that have been downloaded from the store. At most an eighth of the
        /// memory that the process may use is taken.
        cache_bytes: usize = "remote.storage.cache.bytes", Long(4_194_304), "134217728";
        /// How long records of a tiered topic may stay in the active segment. The segment is then closed, so
        /// that it can be uploaded.
        upload_delay: Duration = "remote.storage.upload.delay.ms", Long(1), "3600000";
        /// How often a broker checks the store, and looks for segments to upload or to delete.
        task_interval: Duration = "remote.log.manager.task.interval.ms", Long(1), "30000";
        /// The most uploads that a broker runs at once. Each holds up to 8 MiB of memory.
        max_uploads: usize = "remote.log.manager.copier.thread.pool.size", int(1), "10";
        /// The most downloads that a broker runs at once.
        max_downloads: usize = "remote.log.reader.threads", int(1), "10";
        /// The most bytes that a broker uploads in a second.
        upload_rate: u64 = "remote.log.manager.copy.max.bytes.per.second", Long(1), "9223372036854775807";
        /// The most bytes of records that a broker downloads in a second.
        download_rate: u64 = "remote.log.manager.fetch.max.bytes.per.second", Long(1), "9223372036854775807";
        /// The most memory for the manifests and indexes that have been downloaded from the store.
        index_cache_bytes: usize = "remote.log.index.file.cache.total.size.bytes", Long(1), "33554432";
        /// How long a fetch that has no records yet waits for the store, if its own `max_wait_ms` is shorter.
        /// The download goes on afterwards.
        fetch_wait: Duration = "remote.fetch.max.wait.ms", int(1), "500";
        /// How long a lookup by timestamp waits for the store, unless the request has a timeout of its own.
        list_offsets_timeout: Duration = "remote.list.offsets.request.timeout.ms", Long(1), "30000";
        /// Whether a new replica of a partition that this broker leads copies only what has not been uploaded,
        /// and not all of the leader's local log (KIP-1023).
        starts_followers_at_tiered_end: bool = "follower.fetch.last.tiered.offset.enable", Bool, "false";
    }
    others {}
}

impl RemoteConfig {
    /// The settings with which a command reaches the store at `url`. The `AWS_*` variables give the rest.
    pub fn for_command(url: &str, uses_instance_credentials: bool) -> Self {
        Self { url: Some(url.into()), uses_instance_credentials, ..Self::build(|_| None) }
    }

    /// Whether this setting of the table can change while a broker runs.
    pub(super) fn is_dynamic(name: &str) -> bool {
        let is_static = name.starts_with("remote.storage.")
            || ["remote.log.storage.system.enable", "remote.log.manager.task.interval.ms"].contains(&name);
        !is_static && Self::SETTINGS.iter().any(|setting| setting.name == name)
    }

    /// Checks a node's static settings as a whole, and returns a warning if there is one.
    pub(super) fn check(&self, is_broker: bool) -> Result<Option<String>, String> {
        match (self.is_enabled, &self.url) {
            (true, None) if is_broker => Err("remote.log.storage.system.enable needs remote.storage.url, \
                                              such as s3://bucket/prefix; Java plug-ins cannot be run"
                .into()),
            (false, Some(_)) => Ok(Some(
                "remote.storage.url has no effect without remote.log.storage.system.enable=true".into(),
            )),
            _ => Ok(None),
        }
    }
}

/// Whether these settings of a topic turn tiering on. There is no broker-wide default.
pub fn is_tiered(overrides: &ConfigValues) -> bool {
    overrides.get("remote.storage.enable").is_some_and(|value| value == "true")
}

/// The value of a `local.retention.*` setting that stands for the topic's whole retention.
const SAME_AS_TOTAL: i64 = -2;

/// One kind of limit on a log, in bytes or in milliseconds. A negative value is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TierLimits {
    /// For both tiers together.
    pub total: i64,
    /// For the disk.
    pub local: i64,
    /// How far uploads stay behind the end of the log.
    pub copy_lag: i64,
}

impl TierLimits {
    fn resolve(total: i64, local: i64, copy_lag: i64) -> Self {
        let local = if local == SAME_AS_TOTAL { total } else { local };
        Self { total, local, copy_lag: if copy_lag == -1 { local } else { copy_lag } }
    }

    fn check(self, unit: &str, is_copy_disabled: bool) -> Result<(), String> {
        let exceeds = |value: i64, limit: i64| limit >= 0 && !(0..=limit).contains(&value);
        if exceeds(self.local, self.total) {
            Err(format!("local.retention.{unit} must not exceed retention.{unit}, which is {}", self.total))
        } else if exceeds(self.copy_lag, self.local) {
            Err(format!(
                "remote.copy.lag.{unit} must not exceed the local retention, which is {}",
                self.local
            ))
        } else if is_copy_disabled && self.local != self.total {
            Err(format!(
                "with remote.log.copy.disable=true, local.retention.{unit} must be -2 or equal retention.{unit}"
            ))
        } else {
            Ok(())
        }
    }
}

impl TopicConfig {
    pub fn byte_limits(&self) -> TierLimits {
        TierLimits::resolve(self.retention_bytes, self.local_retention_bytes, self.copy_lag_bytes)
    }

    pub fn time_limits(&self) -> TierLimits {
        TierLimits::resolve(self.retention_ms, self.local_retention_ms, self.copy_lag_ms)
    }

    /// Checks the settings that matter once a topic is tiered.
    pub(super) fn check_tiering(&self) -> Result<(), String> {
        if self.is_tiered && self.cleanup_policy.compact {
            return Err("a topic with remote.storage.enable=true cannot be compacted".into());
        }
        self.byte_limits().check("bytes", self.is_copy_disabled)?;
        self.time_limits().check("ms", self.is_copy_disabled)
    }
}
