//! Writes the metrics of the process, of its disk, and of this node's part in the controller quorum.

use crate::controller::Controller;
use crate::platform::{MetricsPage, sys};
use crate::replication::LogDirs;

pub(super) fn write_process_and_disk(page: &mut MetricsPage, log_dirs: &LogDirs) {
    page.gauges("ottla_build_info", "The release that runs.")
        .add(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    if let Some((size, available)) = log_dirs.fullest_disk() {
        page.gauge(
            "ottla_disk_size_bytes",
            "Size of the file system that holds the data, or of the fullest of several.",
            size,
        );
        page.gauge("ottla_disk_available_bytes", "Space left for the data.", available);
    }
    let help = "Whether records are refused for lack of disk space.";
    page.gauge("ottla_disk_full", help, u8::from(log_dirs.is_any_full()));
    write_log_dirs(page, log_dirs);
    if let Some(usage) = sys::process_usage() {
        page.counters("process_cpu_seconds_total", "Processor time used.").add(&[], usage.cpu_seconds);
        page.gauge("process_resident_memory_bytes", "Resident memory.", usage.resident_bytes);
        page.gauge("process_open_fds", "Open files and sockets.", usage.open_files);
    }
    page.gauge("process_max_fds", "The limit on open files and sockets.", sys::open_file_limit());
}

fn write_log_dirs(page: &mut MetricsPage, log_dirs: &LogDirs) {
    let dirs =
        log_dirs.all().iter().map(|dir| (dir.path.display(), dir.is_online(), dir.total_and_usable_bytes()));
    let dirs: Vec<_> = dirs.collect();
    let mut online = page.gauges("ottla_log_dir_online", "Whether a log directory works.");
    dirs.iter().for_each(|(path, is_online, _)| online.add(&[("dir", path)], u8::from(*is_online)));
    let mut write = |name, help, value: fn((u64, u64)) -> u64| {
        let mut family = page.gauges(name, help);
        for (path, _, space) in &dirs {
            space.inspect(|space| family.add(&[("dir", path)], value(*space)));
        }
    };
    write("ottla_log_dir_size_bytes", "Size of a log directory's file system.", |(total, _)| total);
    write("ottla_log_dir_available_bytes", "Space left in a log directory.", |(_, usable)| usable);
}

pub(super) fn write_quorum(page: &mut MetricsPage, controller: &Controller) {
    let status = controller.quorum.status();
    // Only the active controller knows which voters respond.
    let is_active = status.responsive_voters.is_some();
    page.gauge("ottla_quorum_active", "Whether this is the active controller.", u8::from(is_active));
    page.gauge("ottla_quorum_term", "The quorum's term, which each election raises.", status.term);
    page.gauge("ottla_quorum_voters", "Voters in the quorum.", status.voters);
    if let Some(count) = status.responsive_voters {
        page.gauge(
            "ottla_quorum_answering_voters",
            "Voters that answer the active controller, and itself.",
            count,
        );
    }
}
