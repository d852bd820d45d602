//! Finds the settings files in the container image, at the paths where Kafka's images have theirs.
//!
//! Such a file is one of three kinds. A user has mounted or written it. Or it is the image's sample, which counts
//! only once it has been changed. Or it stands for the file that Kafka's image writes from its variables, and
//! holds the lines that a wrapper has appended. Those lines override the variables, as they do there.

use std::path::{Path, PathBuf};

use super::parse_properties;
use super::properties::Property;

/// The files that an image reads when it starts. The first that has settings is used.
const READ_AT_START: [&str; 8] = [
    "/mnt/shared/config/server.properties",
    "/bitnami/kafka/config/server.properties",
    "/opt/bitnami/kafka/config/server.properties",
    "/opt/kafka/config/server.properties",
    "/etc/kafka/server.properties",
    "/etc/kafka/kafka.properties",
    "/kafka/config/server.properties",
    "/etc/kafka/docker/server.properties",
];
/// The samples that an image reads only if a wrapper passes them to `kafka-server-start`.
const OTHER_SAMPLES: [&str; 2] =
    ["/opt/kafka/config/kraft/server.properties", "/etc/kafka/kraft/server.properties"];
/// The image's own copies of its sample, and of the start of a file for appended lines. Nobody edits these.
const SAMPLE: &str = "/usr/share/ottla/server.properties";
const APPENDED_HEADING: &str = "/usr/share/ottla/appended.properties";

/// Whether the file at `path` begins with the first line of `original`.
fn began_as(path: &Path, original: &str) -> bool {
    let first_line =
        |path: &Path| Some(std::fs::read(path).ok()?.split(|byte| *byte == b'\n').next()?.to_vec());
    first_line(original.as_ref()).is_some_and(|line| Some(line) == first_line(path))
}

/// Returns the settings of the sample, if the file at `path` is that sample or was made from it.
pub(super) fn sample_behind(path: &Path) -> Vec<Property> {
    let sample = began_as(path, SAMPLE).then(|| std::fs::read(SAMPLE).ok()).flatten();
    sample.and_then(|bytes| parse_properties(&bytes).ok()).unwrap_or_default()
}

/// Whether there is a file at `path` with settings that its user has chosen. One that cannot be read counts, so
/// that the attempt to read it reports why.
pub(super) fn has_settings(path: &Path) -> bool {
    match std::fs::read(path).map(|bytes| parse_properties(&bytes)) {
        Ok(Ok(properties)) => {
            let sample = sample_behind(path);
            let is_sample =
                properties.len() == sample.len() && properties.iter().all(|it| it.is_among(&sample));
            !properties.is_empty() && !is_sample
        }
        _ => path.exists(),
    }
}

/// Returns every file that has settings, whether or not the start reads it.
pub(super) fn all() -> impl Iterator<Item = PathBuf> {
    READ_AT_START.iter().chain(&OTHER_SAMPLES).map(PathBuf::from).filter(|path| has_settings(path))
}

/// Returns the file to read before the variables.
pub(super) fn mounted() -> Option<PathBuf> {
    let is_read = |path: &PathBuf| READ_AT_START.iter().any(|known| path == Path::new(known));
    all().find(|path| is_read(path) && !began_as(path, APPENDED_HEADING))
}

/// Returns the files to read after the variables.
pub(super) fn appended() -> impl Iterator<Item = PathBuf> {
    all().filter(|path| began_as(path, APPENDED_HEADING))
}
