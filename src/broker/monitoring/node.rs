//! Writes the metrics of the process, of its disk, and of this node's part in the controller quorum.

use std::path::Path;

use crate::controller::Controller;
use crate::platform::{MetricsPage, sys};
use crate::replication::DiskGate;

pub(super) fn write_process_and_disk(page: &mut MetricsPage, data_dir: &Path, disk_gate: &DiskGate) {
    page.gauges("ottla_build_info", "The release that runs.")
        .add(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    if let Ok((size, available)) = sys::disk_space(data_dir) {
        page.gauge("ottla_disk_size_bytes", "Size of the file system that holds the data.", size);
        page.gauge("ottla_disk_available_bytes", "Space left for the data.", available);
    }
    let help = "Whether records are refused for lack of disk space.";
    page.gauge("ottla_disk_full", help, u8::from(disk_gate.is_full()));
    if let Some(usage) = sys::process_usage() {
        page.counters("process_cpu_seconds_total", "Processor time used.").add(&[], usage.cpu_seconds);
        page.gauge("process_resident_memory_bytes", "Resident memory.", usage.resident_bytes);
        page.gauge("process_open_fds", "Open files and sockets.", usage.open_files);
    }
    page.gauge("process_max_fds", "The limit on open files and sockets.", sys::open_file_limit());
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
