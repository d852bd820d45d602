//! The `synced-offset` file, which says how far the last fsync of the log reached.
//!
//! Past the recovery point, recovery uses it to tell damage from a torn write: a bad batch below this offset
//! is damage. The file is written after each fsync, and is never synced itself. So after a power cut it may
//! be behind or missing, but it is never ahead. The layout is `version i16 = 1, CRC-32C u32, offset i64`.

use super::LogResult;
use super::partition_dir::PartitionDir;
use crate::protocol::wire;
use crate::types::Offset;

pub(super) const FILE: &str = "synced-offset";
const VERSION: i16 = 1;

impl PartitionDir {
    /// Records that the log is synced up to `offset`. Fails only if the partition directory is gone, and with
    /// it everything that was just synced. Any other failure leaves an older offset in the file, which is
    /// safe.
    ///
    /// The file is not opened as a `LazyFile`, because closing a dirty one of those costs an fsync.
    pub(super) fn write_synced_offset(&self, offset: Offset) -> LogResult<()> {
        match self.open_or_create(&self.path.join(FILE)) {
            Ok(file) => {
                drop(file.write_at(&wire::add_checksum_header(VERSION, &offset.0.to_be_bytes()), &[], 0))
            }
            Err(error) if error.is_not_found() => return Err(error.into()),
            Err(_) => {}
        }
        Ok(())
    }

    /// The recorded offset, or 0 if the file is missing or damaged.
    pub(super) fn read_synced_offset(&self) -> LogResult<Offset> {
        let bytes = self.disk().read(&self.path.join(FILE))?.unwrap_or_default();
        let body = wire::read_checksum_header(&bytes).ok().filter(|(version, _)| *version == VERSION);
        Ok(Offset(body.and_then(|(_, mut body)| body.i64().ok()).unwrap_or(0)))
    }

    /// Durably removes the file. Call this before truncating anything that was synced, or recovery would
    /// report the missing batches as damage.
    pub(super) fn remove_synced_offset(&self) -> LogResult<()> {
        self.disk().remove(&self.path.join(FILE))?;
        self.sync()
    }
}
