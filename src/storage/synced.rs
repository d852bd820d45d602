//! `synced-offset`: how far the last sync reached, which tells damage from a torn write past the recovery point.
//!
//! It is written after each sync, and never synced itself. So it may lag or be missing after a power cut, but is never
//! ahead. The file is `version i16 = 1, CRC-32C u32, offset i64`.

use std::io::ErrorKind;

use super::LogResult;
use super::folder::Folder;
use crate::protocol::wire;
use crate::types::Offset;

pub(super) const FILE: &str = "synced-offset";
const VERSION: i16 = 1;

impl Folder {
    /// Fails only if the folder is gone, and with it all that was just synced. Any other failure leaves an older offset.
    ///
    /// No handle is kept, because closing a dirty one would take a sync.
    pub(super) fn note_synced(&self, offset: Offset) -> LogResult<()> {
        let path = self.path.join(FILE);
        let file = match self.disk().open(&path) {
            Err(error) if error.source.kind() == ErrorKind::NotFound => self.disk().create(&path),
            opened => opened,
        };
        match file {
            Ok(file) => drop(file.write_at(&wire::seal(VERSION, &offset.0.to_be_bytes()), &[], 0)),
            Err(error) if error.source.kind() == ErrorKind::NotFound => return Err(error.into()),
            Err(_) => {}
        }
        Ok(())
    }

    pub(super) fn read_synced(&self) -> LogResult<Offset> {
        let bytes = self.disk().read(&self.path.join(FILE))?.unwrap_or_default();
        let body = wire::unseal(&bytes).ok().filter(|(version, _)| *version == VERSION);
        Ok(Offset(body.and_then(|(_, mut body)| body.i64().ok()).unwrap_or(0)))
    }

    /// Must come before anything that was synced is cut.
    pub(super) fn forget_synced(&self) -> LogResult<()> {
        self.disk().remove(&self.path.join(FILE))?;
        self.sync()
    }
}
