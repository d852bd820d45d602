//! Starting a broker, and reading what it costs from `/proc`.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;
use tempfile::TempDir;

use crate::wire::Connection;

const KAFKA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compat-tests/kafka/kafka");

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Kafka,
    /// With this `log.durability`.
    Ottla(&'static str),
}

pub struct Broker {
    pub address: SocketAddr,
    /// From starting the process to its first answer to Metadata.
    pub start_time: Duration,
    child: Child,
    _dir: TempDir,
}

impl Broker {
    pub fn start(kind: Kind) -> Self {
        // The system's temporary directory may be in memory.
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let address = (20_000..30_000)
            .find_map(|port| TcpListener::bind(("127.0.0.1", port)).and_then(|it| it.local_addr()).ok())
            .unwrap();
        let (path, port) = (dir.path().to_str().unwrap(), address.port().to_string());
        let mut command =
            Command::new(if let Kind::Kafka = kind { KAFKA } else { env!("CARGO_BIN_EXE_ottla") });
        match kind {
            Kind::Kafka => {
                let flags = ["--dir", path, "--port", &port, "--set", "log.segment.delete.delay.ms=0"];
                // Fetching and formatting are not counted as starting.
                let formatted = Command::new(KAFKA).arg("format").args(flags).output().unwrap();
                assert!(formatted.status.success(), "{}", String::from_utf8_lossy(&formatted.stderr));
                command.arg("server").args(flags)
            }
            Kind::Ottla(durability) => command
                .args(["--data-dir", path, "--listen", &address.to_string(), "--http-listen", "127.0.0.1:0"])
                .arg(format!("--set=log.durability={durability}")),
        };
        rustix::fs::sync();
        let started = Instant::now();
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut broker = Self { address, start_time: Duration::ZERO, child, _dir: dir };
        while !Connection::open(address)
            .is_ok_and(|mut it| !it.call(12, &MetadataRequest::default()).brokers.is_empty())
        {
            assert!(
                broker.child.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 120,
                "{kind:?} did not start"
            );
            std::thread::sleep(Duration::from_millis(1));
        }
        broker.start_time = started.elapsed();
        broker
    }

    fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap()
    }

    /// User and system time of all its threads.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.proc_file("stat");
        let ticks = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    pub fn megabytes(&self, field: &str) -> f64 {
        let status = self.proc_file("status");
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
