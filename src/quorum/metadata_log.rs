//! The metadata log's storage: Raft's entries and vote. They are kept in memory, and `ottla-metadata.log`
//! holds the operations that produced them.
//!
//! The file is `version i16`, then frames. A frame is `length u32`, the `CRC-32C u32` of what follows,
//! `serial u64`, and a list of [`LogOperation`]s. Serials count from zero. Each frame is synced to disk
//! before the next is written, so only the last frame can be torn. A bad frame that is followed by a sound
//! one is therefore damage. It stops the start, because dropping it could forget a vote or an acknowledged
//! entry.
//!
//! One task does all the writing, in order, so a slow disk never holds up Raft's heartbeats.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::QuorumError;
use super::state_machine::ENTRY_BYTES;
use super::types::{LogId, Payload, RaftEntry, Types, Vote};
use crate::platform::{Disk, DiskFile, DiskResult, Signal, WithPath, blocking, is_out_of_space, spawn};
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{Wire, variants};

pub(super) const FILE: &str = "ottla-metadata.log";
const HEADER: [u8; 2] = 1i16.to_be_bytes();
/// The size limit of one AppendEntries request. A follower must receive and sync it well within the request's
/// timeout.
const APPEND_BYTES: usize = 512 << 10;

/// One change to the log, as it is stored in a frame.
#[derive(Debug, Clone)]
pub(super) enum LogOperation {
    Vote(Vote),
    Append(Vec<RaftEntry>),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries up to and including this one, which a snapshot covers.
    Purge(LogId),
}

variants!(LogOperation { 0 => Vote(vote), 1 => Append(entries), 2 => Truncate(index), 3 => Purge(last) });

/// A handle on the metadata log. Its clones share one log and one writer task.
#[derive(Debug, Clone)]
pub(super) struct MetadataLog {
    /// The log's content, including what is queued for writing and not yet durable.
    pub contents: Arc<Mutex<MetadataLogContents>>,
    /// The queue to the writer task. It needs no bound, because Raft waits for its writes.
    writes: mpsc::UnboundedSender<PendingWrite>,
    /// Whether the file ended in a bad frame at this start, which was truncated. That is usually a torn
    /// write, but damage to a last frame that had been synced looks the same.
    pub had_torn_tail: bool,
    /// Raised when a write has failed. Every later write then fails too.
    pub failed: Arc<Signal>,
    closing: Arc<Signal>,
}

/// The metadata log in memory.
#[derive(Debug, Default)]
pub(super) struct MetadataLogContents {
    pub vote: Option<Vote>,
    /// The last entry that was removed because a snapshot covers it.
    pub purged: Option<LogId>,
    /// The entries after `purged`, by index.
    pub entries: BTreeMap<u64, RaftEntry>,
}

/// Operations that wait for the writer task. `done` is called once they are durable, or have failed.
struct PendingWrite {
    operations: Vec<LogOperation>,
    mode: WriteMode,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WriteMode {
    /// Adds a frame to the file.
    Append,
    /// Rewrites the file atomically from the log's content, which frees the space of purged entries.
    Replace,
    /// Adds a last frame, and ends the writer task.
    Close,
}

impl MetadataLogContents {
    /// The id of the last entry, even if that entry has been purged.
    pub fn last(&self) -> Option<LogId> {
        self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged)
    }

    fn apply(&mut self, operation: LogOperation) {
        match operation {
            LogOperation::Vote(vote) => self.vote = Some(vote),
            LogOperation::Append(entries) => {
                self.entries.extend(entries.into_iter().map(|it| (it.log_id.index, it)))
            }
            LogOperation::Truncate(index) => drop(self.entries.split_off(&index)),
            LogOperation::Purge(last) => {
                self.entries = self.entries.split_off(&(last.index + 1));
                self.purged = Some(last);
            }
        }
    }

    /// Returns operations that rebuild this content from nothing.
    fn to_operations(&self) -> Vec<LogOperation> {
        let entries = LogOperation::Append(self.entries.values().cloned().collect());
        self.vote
            .map(LogOperation::Vote)
            .into_iter()
            .chain(self.purged.map(LogOperation::Purge))
            .chain([entries])
            .collect()
    }
}

impl MetadataLog {
    /// Creates an empty metadata log in `dir`, durably.
    pub fn create(disk: &dyn Disk, dir: &Path) -> DiskResult<()> {
        disk.replace_private(&dir.join(FILE), &HEADER)
    }

    /// Durably replaces the metadata log in `dir` with one that has no entry after the snapshot at `last`.
    pub fn create_after(disk: &dyn Disk, dir: &Path, vote: Vote, last: LogId) -> DiskResult<()> {
        let operations = vec![LogOperation::Vote(vote), LogOperation::Purge(last)];
        disk.replace_private(&dir.join(FILE), &whole_file(&operations))
    }

    /// Whether the metadata log in `dir` exists and holds anything beyond its header.
    pub fn is_used(disk: &dyn Disk, dir: &Path) -> bool {
        disk.size(&dir.join(FILE)).is_ok_and(|size| size > HEADER.len() as u64)
    }

    /// Loads the log, truncates a torn last frame, syncs what remains, and starts the writer task.
    pub fn open(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self, QuorumError> {
        let path = dir.join(FILE);
        let bytes = disk.read(&path)?.unwrap_or_default();
        let LoadedLog { contents, frames: serial, size } =
            load(&bytes).map_err(|why| QuorumError::Damaged { path: path.clone(), why })?;
        let file = disk.open(&path)?;
        let had_torn_tail = size < bytes.len() as u64;
        if had_torn_tail {
            tracing::warn!("{} ends in an unfinished write, which is cut", path.display());
            file.truncate(size).at(&path)?;
        }
        // A killed process may have left the last frame, or the file's directory entry, unsynced. Sync both
        // before anything relies on what was just read.
        if serial > 0 || had_torn_tail {
            file.sync().at(&path)?;
            disk.sync_dir(dir)?;
        }
        let (writes, queue) = mpsc::unbounded_channel();
        let failed = Arc::<Signal>::default();
        let closing = Arc::<Signal>::default();
        spawn(
            MetadataLogWriter { disk, path, file, size, serial, closing: closing.clone() }
                .write_all(queue, failed.clone()),
        );
        Ok(Self { contents: Arc::new(Mutex::new(contents)), writes, had_torn_tail, failed, closing })
    }

    /// Applies `operations` in memory at once, and resolves when they are durable. They are one frame, so a
    /// crash keeps all of them or none.
    pub async fn write(&self, operations: Vec<LogOperation>) -> io::Result<()> {
        self.write_as(operations, WriteMode::Append).await
    }

    /// Waits for earlier writes, and makes later ones fail. The file then ends in an empty frame, so that
    /// damage to the last real frame is not taken for a torn write.
    pub async fn close(&self) -> io::Result<()> {
        self.closing.raise();
        self.write_as(Vec::new(), WriteMode::Close).await
    }

    async fn write_as(&self, operations: Vec<LogOperation>, mode: WriteMode) -> io::Result<()> {
        let (sender, done) = oneshot::channel();
        self.submit(operations, mode, Box::new(|result| drop(sender.send(result))));
        done.await.unwrap_or_else(|_| Err(unwritable()))
    }

    /// Applies `operations` in memory and queues their write, under one lock so that both happen in the same
    /// order.
    fn submit(
        &self,
        operations: Vec<LogOperation>,
        mode: WriteMode,
        done: Box<dyn FnOnce(io::Result<()>) + Send>,
    ) {
        let mut contents = self.contents.lock();
        operations.iter().cloned().for_each(|operation| contents.apply(operation));
        let operations = if mode == WriteMode::Replace { contents.to_operations() } else { operations };
        if let Err(refused) = self.writes.send(PendingWrite { operations, mode, done }) {
            (refused.0.done)(Err(unwritable()));
        }
    }
}

fn unwritable() -> io::Error {
    io::Error::other("the metadata log is closed, or read-only after a disk error")
}

impl RaftLogReader<Types> for MetadataLog {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<RaftEntry>> {
        let contents = self.contents.lock();
        let from = contents.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    /// Raft calls this to fill one AppendEntries request. The first entry is returned whatever its size.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        let mut bytes = 0;
        let has_room = |entry: &&RaftEntry| {
            let is_first = bytes == 0;
            bytes += ENTRY_BYTES
                + if let Payload::Normal(batch) = &entry.payload { batch.records.len() } else { 0 };
            is_first || bytes <= APPEND_BYTES
        };
        let contents = self.contents.lock();
        Ok(contents.entries.range(start..end).map(|(_, entry)| entry).take_while(has_room).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for MetadataLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents.lock();
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: contents.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(vec![LogOperation::Vote(*vote)]).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry, IntoIter: Send> + Send,
    {
        let operations = vec![LogOperation::Append(entries.into_iter().collect())];
        self.submit(operations, WriteMode::Append, Box::new(|result| flushed.io_completed(result)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(vec![LogOperation::Truncate(last.map_or(0, |last| last.index + 1))]).await
    }

    /// Does not wait for the write. If that fails, so does the next write, which reports the failure.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.submit(vec![LogOperation::Purge(last)], WriteMode::Replace, Box::new(drop));
        Ok(())
    }
}

/// The state of the writer task.
struct MetadataLogWriter {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn DiskFile>,
    size: u64,
    /// The serial of the next frame.
    serial: u64,
    closing: Arc<Signal>,
}

impl MetadataLogWriter {
    /// Carries out the queued writes in order. After a failure the file's state is unknown, so nothing more
    /// is written.
    async fn write_all(mut self, mut queue: mpsc::UnboundedReceiver<PendingWrite>, failed: Arc<Signal>) {
        while let Some(PendingWrite { operations, mode, done }) = queue.recv().await {
            let written = blocking(move || self.write(&operations, mode).map(|()| self)).await;
            let written = written.inspect_err(|error| {
                tracing::error!("cannot write the metadata log: {error}");
                failed.raise();
            });
            done(written.as_ref().map(drop).map_err(|_| unwritable()));
            match written {
                Ok(file) if mode != WriteMode::Close => self = file,
                _ => break,
            }
        }
        queue.close();
        while let Some(write) = queue.recv().await {
            (write.done)(Err(unwritable()));
        }
    }

    /// Writes at the end of the file. If the disk is full even without the reserved ballast, this waits for
    /// space until the log is closed. Work that needs no change to the metadata goes on meanwhile.
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let mut has_waited = false;
        loop {
            match self.file.write_at(bytes, &[], self.size) {
                Err(error) if is_out_of_space(&error) && !self.closing.is_raised() => {
                    if !std::mem::replace(&mut has_waited, true) {
                        tracing::error!("{} waits for disk space", self.path.display());
                    }
                    std::thread::sleep(std::time::Duration::from_millis(200));
                }
                written => return written,
            }
        }
    }

    fn write(&mut self, operations: &Vec<LogOperation>, mode: WriteMode) -> DiskResult<()> {
        if mode == WriteMode::Replace {
            let bytes = whole_file(operations);
            self.disk.replace_private(&self.path, &bytes)?;
            self.file = self.disk.open(&self.path)?;
            self.size = bytes.len() as u64;
            self.serial = 2;
            return Ok(());
        }
        let bytes = frame(self.serial, operations);
        self.append(&bytes).and_then(|()| self.file.sync()).at(&self.path)?;
        self.size += bytes.len() as u64;
        self.serial += 1;
        Ok(())
    }
}

/// A file of two frames. The second is empty, so that damage to the first is not taken for a torn write.
fn whole_file(operations: &Vec<LogOperation>) -> Vec<u8> {
    [&HEADER[..], &frame(0, operations), &frame(1, &Vec::new())].concat()
}

fn frame(serial: u64, operations: &Vec<LogOperation>) -> Vec<u8> {
    let body = wire::encode(true, |writer| operations.put(writer.u64(serial)));
    wire::encode(false, |writer| {
        _ = writer.u32(body.len() as u32).u32(crc_fast::crc32_iscsi(&body)).raw(&body)
    })
}

/// If `bytes` begins with a sound frame whose serial is `plausible`, advances past the frame and returns its
/// encoded operations.
fn take_frame<'a>(bytes: &mut &'a [u8], plausible: impl Fn(u64) -> bool) -> Option<&'a [u8]> {
    let mut reader = Reader::new(bytes);
    let len = reader.u32().ok()?;
    let crc = reader.u32().ok()?;
    let body = reader.take(len as usize).ok()?;
    let mut fields = Reader::new(body);
    fields.u64().ok().filter(|serial| plausible(*serial) && crc == crc_fast::crc32_iscsi(body))?;
    *bytes = reader.rest();
    Some(fields.rest())
}

/// What the sound part of a metadata log file holds.
pub(super) struct LoadedLog {
    pub contents: MetadataLogContents,
    /// The number of sound frames, which is also the serial of the next frame.
    frames: u64,
    /// The size in bytes of the header and the sound frames. Anything beyond is a torn write.
    size: u64,
}

/// Decodes the content of a metadata log file. Fails if a sound frame follows a bad one.
pub(super) fn load(bytes: &[u8]) -> Result<LoadedLog, Malformed> {
    let mut rest = bytes.strip_prefix(&HEADER).ok_or(Malformed("it is missing, or from a newer release"))?;
    let mut contents = MetadataLogContents::default();
    let mut frames = 0;
    while let Some(operations) = take_frame(&mut rest, |serial| serial == frames) {
        Vec::from_wire(operations)?.into_iter().for_each(|operation| contents.apply(operation));
        frames += 1;
    }
    let is_later = |serial| (frames..=frames + rest.len() as u64).contains(&serial);
    if (0..rest.len()).any(|at| take_frame(&mut &rest[at..], is_later).is_some()) {
        return Err(Malformed("a part that was synced is damaged or missing"));
    }
    Ok(LoadedLog { contents, frames, size: (bytes.len() - rest.len()) as u64 })
}
