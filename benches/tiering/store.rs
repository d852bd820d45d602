//! SeaweedFS on loopback as the store, and curl as the plain client that a consumer is compared with.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

const LAUNCHER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compat-tests/tiering/store");
/// What a proxy adds to each request on [`Route::Delayed`].
pub const DELAY: Duration = Duration::from_millis(30);

#[derive(Debug, Clone, Copy)]
pub enum Route {
    Direct,
    Delayed,
    /// A proxy drops the records and reports success, so the store's own work does not fall on this machine.
    Discarding,
}

pub struct Store {
    launcher: Child,
    /// The endpoints, the bucket and the keys, as the launcher prints them.
    access: Value,
    _dir: TempDir,
}

impl Store {
    /// The store runs at the lowest priority and keeps its objects in memory, because a real one takes neither a
    /// processor nor the disk from the broker.
    pub fn start() -> Self {
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut command = Command::new("chrt");
        command
            .args(["--idle", "0", LAUNCHER, "--latency-ms", &DELAY.as_millis().to_string(), "--dir"])
            .arg(dir.path());
        let mut launcher = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line =
            BufReader::new(launcher.stdout.as_mut().unwrap()).lines().next().expect("the store starts");
        Self { launcher, access: serde_json::from_str(&line.unwrap()).unwrap(), _dir: dir }
    }

    fn get(&self, name: &str) -> &str {
        self.access[name].as_str().unwrap()
    }

    fn endpoint(&self, route: Route) -> &str {
        self.get(match route {
            Route::Direct => "direct_endpoint",
            Route::Delayed => "endpoint",
            Route::Discarding => "discarding_endpoint",
        })
    }

    /// The settings of a broker that uses the store, and looks for work at each `interval`.
    pub fn broker_settings(&self, route: Route, interval: Duration) -> Vec<String> {
        vec![
            "remote.log.storage.system.enable=true".into(),
            format!("remote.storage.url=s3://{}/tiered", self.get("bucket")),
            format!("remote.storage.endpoint={}", self.endpoint(route)),
            format!("remote.storage.region={}", self.get("region")),
            format!("remote.storage.access.key.id={}", self.get("access_key_id")),
            format!("remote.storage.secret.access.key={}", self.get("secret_access_key")),
            format!("remote.log.manager.task.interval.ms={}", interval.as_millis()),
        ]
    }

    fn curl(&self, arguments: &[String]) -> String {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        curl.args(["--aws-sigv4", &format!("aws:amz:{}:s3", self.get("region"))]);
        curl.args(["--user", &format!("{}:{}", self.get("access_key_id"), self.get("secret_access_key"))]);
        let output = curl.args(arguments).output().unwrap();
        assert!(output.status.success(), "curl has failed with {}", output.status);
        String::from_utf8(output.stdout).unwrap()
    }

    /// Downloads the store's objects, at most 1,000, with `at_once` requests at a time. Returns the MB/s.
    pub fn download_all(&self, at_once: usize) -> f64 {
        let bucket = format!("{}/{}", self.endpoint(Route::Delayed), self.get("bucket"));
        let listing = self.curl(std::slice::from_ref(&bucket));
        let keys = listing.split("<Key>").skip(1).filter_map(|rest| Some(rest.split_once("</Key>")?.0));
        let pieces =
            keys.filter(|key| key.rsplit('/').next().is_some_and(|name| name.parse::<u32>().is_ok()));
        let mut arguments =
            ["--parallel", "--parallel-max", &at_once.to_string(), "--write-out", "%{size_download}\n"]
                .map(String::from)
                .to_vec();
        arguments.extend(
            pieces.flat_map(|key| [format!("{bucket}/{key}"), "--output".into(), "/dev/null".into()]),
        );
        let began = Instant::now();
        let bytes: f64 = self.curl(&arguments).lines().map(|size| size.parse::<f64>().unwrap()).sum();
        bytes / 1e6 / began.elapsed().as_secs_f64()
    }
}

impl Drop for Store {
    /// Closing its input stops the launcher, and `wait` does that.
    fn drop(&mut self) {
        let _ = self.launcher.wait();
    }
}
