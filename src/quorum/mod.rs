//! The metadata log. A sole voter commits an entry by syncing it.
//!
//! Each entry is synced before the next is written, so only the last can be torn. A bad entry with a
//! sound one after it is damage, and stops the start rather than forget topics.

mod format;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::format::{EntryId, LOG_FILE, LOG_HEADER, Membership, Payload, SNAPSHOT_FILE, Snapshot, VOTE_FILE};
use crate::metadata::{Image, Record};
use crate::platform::{Disk, DiskError, DiskFile, WithPath};
use crate::protocol::wire::Malformed;
use crate::types::{Id, NodeId};

/// No one can unseat a sole voter, so it is elected once.
const SOLE_TERM: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("{} cannot be read, because {why}; restore the data directory from a backup", path.display())]
    Damaged { path: PathBuf, why: Malformed },
    #[error("the metadata log is read-only after a disk error, until the next start")]
    Failed,
}

#[derive(Debug)]
pub struct Quorum {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// `None` after a failed write, when the file's state is unknown.
    file: Option<Arc<dyn DiskFile>>,
    size: u64,
    snapshot_bytes: u64,
    last: EntryId,
    membership: (EntryId, Membership),
    image: Arc<Image>,
    /// The log ended in a bad entry. Damage to one that was committed looks the same as a torn write.
    pub was_cut: bool,
}

impl Quorum {
    pub fn exists(disk: &dyn Disk, dir: &Path) -> bool {
        [LOG_FILE, SNAPSHOT_FILE].iter().any(|name| disk.size(&dir.join(name)).is_ok())
    }

    /// Begins a cluster of one, whole or not at all.
    pub fn create(
        disk: &dyn Disk,
        dir: &Path,
        voter: (NodeId, Id),
        records: Vec<Record>,
    ) -> Result<(), QuorumError> {
        let log = [
            LOG_HEADER.to_vec(),
            format::encode_entry(EntryId::default(), &Payload::Membership(Membership(vec![voter]))),
            format::encode_entry(EntryId { term: SOLE_TERM, index: 1 }, &Payload::Blank),
            format::encode_entry(EntryId { term: SOLE_TERM, index: 2 }, &Payload::Records(records)),
        ];
        disk.replace(&dir.join(VOTE_FILE), &format::encode_vote(SOLE_TERM, voter.0))?;
        Ok(disk.replace(&dir.join(LOG_FILE), &log.concat())?)
    }

    /// Loads the snapshot and the log. The log is replaced by a snapshot when it passes `snapshot_bytes`.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path, snapshot_bytes: u64) -> Result<Self, QuorumError> {
        let (log_path, snapshot_path) = (dir.join(LOG_FILE), dir.join(SNAPSHOT_FILE));
        let (last, membership, image) = Default::default();
        let mut quorum = Self {
            disk,
            dir: dir.to_owned(),
            file: None,
            size: 0,
            snapshot_bytes,
            last,
            membership,
            image,
            was_cut: false,
        };
        if let Some(bytes) = quorum.disk.read(&snapshot_path)? {
            quorum.load_snapshot(&bytes).map_err(|why| QuorumError::Damaged { path: snapshot_path, why })?;
        }
        let bytes = quorum.disk.read(&log_path)?.unwrap_or_default();
        quorum.size =
            quorum.load_log(&bytes).map_err(|why| QuorumError::Damaged { path: log_path.clone(), why })?;

        let file = quorum.disk.open(&log_path)?;
        quorum.was_cut = quorum.size < bytes.len() as u64;
        if quorum.was_cut {
            tracing::warn!("{} ends in an unfinished write, which is cut", log_path.display());
            file.truncate(quorum.size).at(&log_path)?;
        }
        // A killed process may have left the last entry, or the log's name, unsynced.
        file.sync().at(&log_path)?;
        quorum.disk.sync_dir(dir)?;
        quorum.file = Some(file);
        Ok(quorum)
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    pub fn directory_id(&self, node: NodeId) -> Option<Id> {
        self.membership.1.0.iter().find(|(voter, _)| *voter == node).map(|(_, directory)| *directory)
    }

    /// Commits records as one entry, and moves the image past them.
    pub fn append(&mut self, records: Vec<Record>) -> Result<(), QuorumError> {
        let file = self.file.take().ok_or(QuorumError::Failed)?;
        let (id, payload) =
            (EntryId { term: SOLE_TERM, index: self.last.index + 1 }, Payload::Records(records));
        let entry = format::encode_entry(id, &payload);
        // Replaying first keeps a record that could not be loaded again out of the log.
        let mut next = Image::clone(&self.image);
        let Payload::Records(records) = payload else { unreachable!("it was just made so") };
        records
            .into_iter()
            .try_for_each(|record| next.replay(record))
            .expect("the controller's records replay");
        next.index = id.index;

        file.write_at(&entry, &[], self.size).and_then(|()| file.sync()).at(&self.dir.join(LOG_FILE))?;
        (self.last, self.image, self.size) = (id, Arc::new(next), self.size + entry.len() as u64);
        self.file = if self.size < self.snapshot_bytes {
            Some(file)
        } else {
            // The entry is committed whatever happens now.
            self.snapshot().inspect_err(|error| tracing::error!("cannot snapshot the metadata: {error}")).ok()
        };
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Arc<dyn DiskFile>, DiskError> {
        let snapshot = Snapshot {
            last: self.last,
            membership: self.membership.clone(),
            records: self.image.to_records(),
        };
        self.disk.replace(&self.dir.join(SNAPSHOT_FILE), &snapshot.encode())?;
        self.disk.replace(&self.dir.join(LOG_FILE), &LOG_HEADER)?;
        self.size = LOG_HEADER.len() as u64;
        self.disk.open(&self.dir.join(LOG_FILE))
    }

    fn load_snapshot(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        let snapshot = Snapshot::decode(bytes)?;
        self.membership = snapshot.membership;
        self.apply(snapshot.last, Payload::Records(snapshot.records))
    }

    /// Returns how many bytes are sound.
    fn load_log(&mut self, bytes: &[u8]) -> Result<u64, Malformed> {
        let mut rest =
            bytes.strip_prefix(&LOG_HEADER).ok_or(Malformed("it is missing, or from a newer release"))?;
        while let Some((id, payload)) = format::take_entry(&mut rest, |_| true) {
            let next = if self.membership.1.0.is_empty() { 0 } else { self.last.index + 1 };
            if id.index > next {
                return Err(Malformed("earlier entries or their snapshot are missing"));
            }
            // Lower ones are in the snapshot, and a crash kept the log from being replaced.
            if id.index == next {
                self.apply(id, format::decode_payload(payload)?)?;
            }
        }
        let later = |id: EntryId| {
            id.term == SOLE_TERM && (1..=rest.len() as u64).contains(&id.index.wrapping_sub(self.last.index))
        };
        if self.image.cluster_id == Id::NONE
            || (1..rest.len()).any(|at| format::take_entry(&mut &rest[at..], later).is_some())
        {
            return Err(Malformed("an entry that was synced is damaged or missing"));
        }
        Ok((bytes.len() - rest.len()) as u64)
    }

    fn apply(&mut self, id: EntryId, payload: Payload) -> Result<(), Malformed> {
        let image = Arc::make_mut(&mut self.image);
        (self.last, image.index) = (id, id.index);
        match payload {
            Payload::Blank => {}
            Payload::Records(records) => records.into_iter().try_for_each(|record| image.replay(record))?,
            Payload::Membership(membership) => self.membership = (id, membership),
        }
        Ok(())
    }
}
