//! Runs the `ottla` program as a user does, and checks its output, its exit codes and the precedence of its
//! settings.

#[path = "support/http.rs"]
mod http;
#[path = "support/process.rs"]
mod process;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use process::{Process, ottla};
use rustix::process::Signal;
use tempfile::tempdir;

fn serve(dir: &Path) -> Command {
    let mut command = ottla();
    command.current_dir(dir).args(["serve", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
    command
}

/// Runs a command that must fail with one line on standard error. Returns its exit code and that line.
fn failure_of(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert_eq!((text.lines().count(), output.stdout.len()), (1, 0), "{text}");
    (output.status.code().unwrap(), text)
}

fn http_address(process: &Process) -> &str {
    process.printed("Metrics").trim_start_matches("http://").trim_end_matches("/metrics")
}

fn get(process: &Process, path: &str) -> String {
    http::get(http_address(process), path)
}

fn contents(dir: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    dir.read_dir()
        .unwrap()
        .map(Result::unwrap)
        .map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap()))
        .collect()
}

#[test]
fn it_says_where_it_is_serves_http_and_exits_0_on_either_signal() {
    let dir = tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let broker = Process::start(&mut serve(dir.path()));
        assert_eq!(Path::new(broker.printed("Data")), dir.path().canonicalize().unwrap().join("ottla-data"));
        assert_eq!(broker.printed("Durability"), "auto");

        let mut client = TcpStream::connect(broker.printed("Kafka")).unwrap();
        client
            .write_all(b"\0\0\0\x0a\0\x12\0\0\0\0\0\x07\0\0")
            .and_then(|()| client.read_exact(&mut [0; 8]))
            .unwrap();
        assert!(["/healthz", "/readyz"].iter().all(|path| get(&broker, path).starts_with("HTTP/1.0 200")));
        let metrics = get(&broker, "/metrics");
        assert!(metrics.contains("\nottla_connections 1\n"), "{metrics}");
        assert!(
            metrics.contains("\nottla_request_duration_seconds_count{api=\"ApiVersions\"} 1\n"),
            "{metrics}"
        );
        assert_eq!(broker.signal(signal).code(), Some(0));
    }
}

#[test]
fn flags_win_over_the_environment_and_that_over_the_file() {
    let dir = tempdir().unwrap();
    std::fs::write(dir.path().join("server.properties"), "log.dirs=from-file\nlog.durability=fsync\n")
        .unwrap();
    let mut command = serve(dir.path());
    command.args(["--config", "server.properties"]);
    let start = |command: &mut Command| {
        let broker = Process::start(command);
        format!("{} {}", broker.printed("Data").rsplit('/').next().unwrap(), broker.printed("Durability"))
    };
    assert_eq!(start(&mut command), "from-file fsync");
    assert_eq!(
        start(command.envs([("OTTLA_LOG_DIRS", "from-env"), ("OTTLA_LOG_DURABILITY", "buffered")])),
        "from-env buffered"
    );
    assert_eq!(
        start(command.args(["--data-dir", "from-flag", "--set", "log.durability=auto"])),
        "from-flag auto"
    );
}

#[test]
fn a_busy_port_a_locked_directory_or_a_bad_setting_gives_one_line_with_the_remedy() {
    let dir = tempdir().unwrap();
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap().to_string();
    let (code, line) = failure_of(ottla().current_dir(&dir).args(["--listen", &address]));
    assert!(code == 1 && line.contains(&address) && line.contains("--listen"), "{line}");

    let (code, line) = failure_of(serve(dir.path()).args(["--set", "num.partitions=many\n\x1b[2J"]));
    assert!(
        code == 2 && line.contains("num.partitions must be an integer") && !line.contains('\x1b'),
        "{line}"
    );

    let _first = Process::start(&mut serve(dir.path()));
    let (code, line) = failure_of(&mut serve(dir.path()));
    assert!(code == 1 && line.contains("in use by another process") && line.contains("--data-dir"), "{line}");
}

#[test]
fn a_directory_that_is_not_ours_to_use_is_refused_untouched() {
    type Change = fn(&Path) -> std::io::Result<()>;
    let cases: [(Change, &str); 4] = [
        (|data| std::fs::remove_file(data.join("ottla.version")), "written by Apache Kafka"),
        (|data| std::fs::write(data.join("ottla.version"), "999\n"), "run a newer ottla"),
        (|data| std::fs::remove_file(data.join("ottla-metadata.log")), "restore the data directory"),
        (
            |data| {
                std::fs::write(data.join("meta.properties"), "cluster.id=AAAAAAAAAAAAAAAAAAAAAQ\nnode.id=7")
            },
            "set node.id=7",
        ),
    ];
    for (change, remedy) in cases {
        let dir = tempdir().unwrap();
        Process::start(&mut serve(dir.path())).signal(Signal::TERM);
        let data = dir.path().join("ottla-data");
        change(&data).unwrap();
        let before = contents(&data);
        let (code, line) = failure_of(&mut serve(dir.path()));
        assert!(code == 1 && line.contains(remedy), "{line}");
        assert_eq!(contents(&data), before);
    }
}

#[test]
fn a_check_prints_the_effective_settings_and_starts_nothing() {
    let dir = tempdir().unwrap();
    let mut check = ottla();
    check.current_dir(&dir).args(["config", "check", "--data-dir", "/data", "--advertise", "broker:1"]);
    let output = check.env("KAFKA_NUM_IO_THREADS", "8").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let expected = ["PLAINTEXT://127.0.0.1:9092, advertised as broker:1\n", " /data\n", " num.io.threads\n"];
    assert!(output.status.success() && expected.iter().all(|it| text.contains(it)), "{text}");
    assert_eq!(failure_of(check.env("KAFKA_NUM_PARTITIONS", "0")).0, 2);
    assert!(contents(dir.path()).is_empty());
}

#[test]
fn health_follows_the_node() {
    let dir = tempdir().unwrap();
    let broker = Process::start(&mut serve(dir.path()));
    let mut health = ottla();
    health.args(["health", "--http-listen", http_address(&broker)]);
    assert!(health.status().unwrap().success());
    broker.signal(Signal::TERM);
    assert_eq!(failure_of(&mut health).0, 1);
}

#[test]
fn the_log_and_the_banner_can_be_json() {
    let dir = tempdir().unwrap();
    let log = tempfile::NamedTempFile::new().unwrap();
    let broker =
        Process::start(serve(dir.path()).env("OTTLA_LOGGING_FORMAT", "json").stderr(log.reopen().unwrap()));
    let banner = broker.banner.clone();
    broker.signal(Signal::TERM);
    let output = banner + &std::fs::read_to_string(log.path()).unwrap();
    let message = |line| serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].to_string();
    let messages: Vec<_> = output.lines().map(message).collect();
    assert!(messages[0].contains("is ready") && messages.contains(&"\"stopping\"".into()), "{output}");
}
