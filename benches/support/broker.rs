//! Starts and stops Kafka or ottla processes, and reads their CPU time, memory and disk reads from the
//! kernel.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataRequest;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::link::Link;
use super::{scratch, wait_until};

pub const KAFKA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compat-tests/kafka/kafka");
/// Makes Kafka delete a topic's files at once, to free the disk for the next measurement.
const KAFKA_SETTING: &str = "log.segment.delete.delay.ms=0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program<'a> {
    Kafka,
    /// ottla with its default settings.
    Ottla(&'a Path),
    /// ottla with `log.durability=buffered`, which matches Kafka's durability.
    Buffered(&'a Path),
}

/// The processes of one Kafka or ottla cluster, which may be a single node.
pub struct Cluster {
    pub is_kafka: bool,
    pub nodes: Vec<Node>,
    /// The time from starting the processes until each one's Metadata response lists all the brokers.
    pub start_time: Duration,
}

pub struct Node {
    pub address: SocketAddr,
    command: Command,
    child: Option<Child>,
    dir: TempDir,
}

/// Returns a free loopback address. Its port is below the ephemeral range, and is never returned twice.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).take(1000);
    ports.filter_map(|port| TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok()).next().unwrap()
}

fn flags(settings: &[String]) -> impl Iterator<Item = &str> {
    settings.iter().flat_map(|setting| ["--set", setting])
}

fn ottla(path: &Path, is_buffered: bool, data: &Path, open_files: Option<u32>) -> Command {
    let mut command = Command::new(if open_files.is_some() { "prlimit".as_ref() } else { path });
    if let Some(limit) = open_files {
        command.arg(format!("--nofile={limit}")).arg(path);
    }
    command.args(["--http-listen", "127.0.0.1:0", "--data-dir"]).arg(data);
    if is_buffered {
        command.args(["--set", "log.durability=buffered"]);
    }
    command
}

impl Cluster {
    /// Starts one node, as a user would who names only its port and its directory.
    pub fn single(program: Program<'_>, open_files: Option<u32>) -> Self {
        let dir = scratch();
        let address = free_address();
        let data = dir.path().join("data");
        let port = address.port().to_string();
        let kafka = |verb| {
            let mut command = Command::new(KAFKA);
            command.args([verb, "--port", &port, "--set", KAFKA_SETTING, "--dir"]).arg(&data);
            command
        };
        let command = match program {
            Program::Kafka => {
                // Download Kafka and format its storage here, so that neither counts towards the start time.
                let formatted = kafka("format").output().unwrap();
                assert!(formatted.status.success(), "{}", String::from_utf8_lossy(&formatted.stderr));
                kafka("server")
            }
            Program::Ottla(path) | Program::Buffered(path) => {
                let mut command = ottla(path, program == Program::Buffered(path), &data, open_files);
                command.args(["--listen", &address.to_string()]);
                command
            }
        };
        Self::of(program, vec![Node { address, command, child: None, dir }])
    }

    /// Starts `count` nodes that are each a broker and a controller. `tls` adds a TLS listener with its
    /// settings, and is for a single node only.
    pub fn new(program: Program<'_>, count: usize, tls: Option<(SocketAddr, &[String])>) -> Self {
        Self::with_settings(
            program,
            count,
            tls.map(|(address, _)| address),
            tls.map_or(&[], |(_, settings)| settings),
        )
    }

    /// As [`Self::new`], with `further` settings for every node.
    pub fn with_settings(
        program: Program<'_>,
        count: usize,
        tls: Option<SocketAddr>,
        further: &[String],
    ) -> Self {
        let controllers: Vec<_> = (0..count).map(|_| free_address()).collect();
        let voters: Vec<_> = (1..).zip(&controllers).map(|(id, address)| format!("{id}@{address}")).collect();
        let node = |(id, controller)| {
            let dir = scratch();
            let address = free_address();
            let secured = tls.map(|address| format!(",SSL://{address}")).unwrap_or_default();
            let mut settings = vec![
                format!("node.id={id}"),
                "process.roles=broker,controller".into(),
                format!("listeners=PLAINTEXT://{address},CONTROLLER://{controller}{secured}"),
                "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL".into(),
                "controller.listener.names=CONTROLLER".into(),
                format!("controller.quorum.voters={}", voters.join(",")),
                format!("offsets.topic.replication.factor={count}"),
                format!("transaction.state.log.replication.factor={count}"),
                format!("transaction.state.log.min.isr={}", count.min(2)),
                "group.initial.rebalance.delay.ms=0".into(),
            ];
            settings.extend_from_slice(further);
            let data = dir.path().join("data");
            let mut command = match program {
                Program::Ottla(path) => ottla(path, false, &data, None),
                Program::Buffered(path) => ottla(path, true, &data, None),
                Program::Kafka => {
                    let mut command = Command::new(KAFKA);
                    command.args(["node", "--cluster-id", "dmVyc3VzLWthZmthLTAwMQ", "--set", KAFKA_SETTING]);
                    // The launcher limits the resources of a cluster's nodes. Restore the heap, the JIT level
                    // and the cleaner buffer that Kafka has by default.
                    command
                        .arg("--dir")
                        .arg(&data)
                        .env("KAFKA_OPTS", "-Xmx1G -Xms1G -XX:TieredStopAtLevel=4");
                    command.args(["--set", "log.cleaner.dedupe.buffer.size=134217728"]);
                    command.args(flags(&[
                        format!("share.coordinator.state.topic.replication.factor={count}"),
                        format!("share.coordinator.state.topic.min.isr={}", count.min(2)),
                    ]));
                    command
                }
            };
            command.args(flags(&settings));
            Node { address, command, child: None, dir }
        };
        Self::of(program, (1..).zip(&controllers).map(node).collect())
    }

    fn of(program: Program<'_>, nodes: Vec<Node>) -> Self {
        let mut cluster = Self { is_kafka: program == Program::Kafka, nodes, start_time: Duration::ZERO };
        rustix::fs::sync();
        cluster.start();
        cluster
    }

    /// Starts the nodes that are not running, and waits until every node lists all the brokers.
    pub fn start(&mut self) {
        let began = Instant::now();
        let count = self.nodes.len();
        for node in self.nodes.iter_mut().filter(|node| node.child.is_none()) {
            let log = File::create(node.dir.path().join("log")).unwrap();
            node.child = Some(node.command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        }
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        for node in &mut self.nodes {
            wait_until("the brokers answer", || {
                if node.child.as_mut().unwrap().try_wait().unwrap().is_some() {
                    panic!(
                        "a broker has exited:\n{}",
                        std::fs::read_to_string(node.dir.path().join("log")).unwrap()
                    );
                }
                Link::try_open(node.address).is_ok_and(|mut it| it.call(12, &request).brokers.len() == count)
            });
        }
        self.start_time = began.elapsed();
    }

    /// Returns how long a clean stop took.
    pub fn stop(&mut self) -> Duration {
        let began = Instant::now();
        for mut child in self.nodes.iter_mut().filter_map(|node| node.child.take()) {
            kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
            assert!(child.wait().unwrap().success(), "a broker did not stop cleanly");
        }
        began.elapsed()
    }

    /// Waits until the nodes have used under a tenth of a core each for one `window`, but at most 20 windows.
    pub fn await_quiet(&self, window: Duration) {
        let used = || self.running().map(Node::cpu_seconds).sum::<f64>();
        let allowed = 0.1 * window.as_secs_f64() * self.running().count() as f64;
        for _ in 0..20 {
            let before = used();
            std::thread::sleep(window);
            if used() - before < allowed {
                break;
            }
        }
    }

    /// Prints the last lines of each node's log, to explain a failure.
    pub fn print_logs(&self) {
        for (id, node) in (1..).zip(&self.nodes) {
            let log = std::fs::read_to_string(node.dir.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let last = lines[lines.len().saturating_sub(20)..].join("\n");
            eprintln!("The log of node {id} of {} ends with:\n{last}", self.name());
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.child.is_some())
    }

    pub fn name(&self) -> &'static str {
        if self.is_kafka { "Kafka" } else { "ottla" }
    }

    /// Returns the address of the first node that is running.
    pub fn address(&self) -> SocketAddr {
        self.running().next().expect("a node is running").address
    }

    /// Returns the user and system CPU time of all threads, except a JVM's JIT compiler threads.
    pub fn cpu_seconds(&self) -> f64 {
        self.running().map(Node::cpu_seconds).sum::<f64>() - self.compiler_seconds()
    }

    /// Returns the CPU time of the JVM's JIT compiler threads, which is 0 for ottla.
    pub fn compiler_seconds(&self) -> f64 {
        let threads = self.running().flat_map(|node| std::fs::read_dir(node.proc("task")).unwrap());
        let nanoseconds = threads.filter_map(|thread| {
            let path = thread.ok()?.path();
            std::fs::read_to_string(path.join("comm")).ok().filter(|name| name.contains("CompilerThre"))?;
            std::fs::read_to_string(path.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
        });
        nanoseconds.sum::<f64>() / 1e9
    }

    pub fn resident_megabytes(&self) -> f64 {
        self.running().map(Node::resident_megabytes).sum()
    }

    /// The largest resident set since the last call.
    pub fn take_peak_megabytes(&self) -> f64 {
        let peak = self.total("status", "VmHWM") * 1024.0 / 1e6;
        self.running().for_each(|node| std::fs::write(node.proc("clear_refs"), "5").unwrap());
        peak
    }

    pub fn bytes_read_from_disk(&self) -> f64 {
        self.total("io", "read_bytes")
    }

    fn total(&self, file: &str, field: &str) -> f64 {
        self.running().map(|node| node.field(file, field)).sum()
    }

    /// Returns a topic's partition directories, including those that are being deleted.
    pub fn partition_dirs(&self, topic: &str) -> Vec<PathBuf> {
        let entries =
            self.nodes.iter().flat_map(|node| std::fs::read_dir(node.dir.path().join("data")).unwrap());
        let is_ours =
            |entry: &std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with(&format!("{topic}-"));
        entries.map(Result::unwrap).filter(is_ours).map(|entry| entry.path()).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        // Kill every node before the first directory is removed, which can take long.
        self.nodes.iter_mut().for_each(Node::kill);
    }
}

impl Node {
    /// Ends the process with SIGKILL, and keeps its files.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    pub fn resident_megabytes(&self) -> f64 {
        self.field("status", "VmRSS") * 1024.0 / 1e6
    }

    fn field(&self, file: &str, field: &str) -> f64 {
        let text = std::fs::read_to_string(self.proc(file)).unwrap();
        let line = text.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    fn id(&self) -> u32 {
        self.child.as_ref().expect("it is running").id()
    }

    fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.id()).into()
    }

    /// Reads the process's CPU clock, because `/proc` counts only hundredths of a second.
    pub fn cpu_seconds(&self) -> f64 {
        let mut clock = 0;
        // SAFETY: the call writes one clock id, to a place that outlives it.
        assert_eq!(unsafe { libc::clock_getcpuclockid(self.id() as i32, &raw mut clock) }, 0);
        clock_seconds(clock)
    }
}

pub fn clock_seconds(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, to a place that outlives it.
    assert_eq!(unsafe { libc::clock_gettime(clock, &raw mut time) }, 0);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
