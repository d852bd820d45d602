//! Raft's entries and vote: in memory, and as the steps that led to them in `ottla-metadata.log`.
//!
//! The file is `version i16`, then frames: `length u32, CRC-32C u32` of what follows, `serial u64`, and
//! [`Step`]s. Serials count from zero. Each frame is synced before the next is written, so only the last can be
//! torn. A bad frame with a sound one after it is damage, and stops the start rather than forget a promise.
//!
//! One task does the writing, in order, so a slow disk never holds up Raft's heartbeats.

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
use super::machine::ENTRY_BYTES;
use super::types::{Entry, LogId, Payload, Types, Vote};
use crate::platform::{Disk, DiskFile, DiskResult, Signal, WithPath, blocking, is_out_of_space, spawn};
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{Wire, variants};

pub(super) const FILE: &str = "ottla-metadata.log";
const HEADER: [u8; 2] = 1i16.to_be_bytes();
/// A follower must take in and sync one message well within its timeout.
const APPEND_BYTES: usize = 512 << 10;

#[derive(Debug, Clone)]
pub(super) enum Step {
    Vote(Vote),
    Append(Vec<Entry>),
    /// Forgets the entries from this index on.
    Truncate(u64),
    /// Forgets the entries up to this one, which a snapshot holds.
    Purge(LogId),
}

variants!(Step { 0 => Vote(vote), 1 => Append(entries), 2 => Truncate(index), 3 => Purge(last) });

#[derive(Debug, Clone)]
pub(super) struct Journal {
    pub held: Arc<Mutex<Held>>,
    /// Raft waits for its writes, which bounds this.
    writes: mpsc::UnboundedSender<Write>,
    /// The file ended in a bad frame. Damage to one that was synced looks the same as a torn write.
    pub was_cut: bool,
    /// Raised when a write has failed, and so all later ones will.
    pub failed: Arc<Signal>,
    closing: Arc<Signal>,
}

#[derive(Debug, Default)]
pub(super) struct Held {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub entries: BTreeMap<u64, Entry>,
}

struct Write {
    steps: Vec<Step>,
    how: How,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum How {
    Append,
    Replace,
    Close,
}

impl Held {
    pub fn last(&self) -> Option<LogId> {
        self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged)
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Vote(vote) => self.vote = Some(vote),
            Step::Append(entries) => self.entries.extend(entries.into_iter().map(|it| (it.log_id.index, it))),
            Step::Truncate(index) => drop(self.entries.split_off(&index)),
            Step::Purge(last) => {
                (self.entries, self.purged) = (self.entries.split_off(&(last.index + 1)), Some(last))
            }
        }
    }

    fn to_steps(&self) -> Vec<Step> {
        let entries = Step::Append(self.entries.values().cloned().collect());
        self.vote.map(Step::Vote).into_iter().chain(self.purged.map(Step::Purge)).chain([entries]).collect()
    }
}

impl Journal {
    pub fn create(disk: &dyn Disk, dir: &Path) -> DiskResult<()> {
        disk.replace_private(&dir.join(FILE), &HEADER)
    }

    /// Whether anything was ever written to it.
    pub fn is_used(disk: &dyn Disk, dir: &Path) -> bool {
        disk.size(&dir.join(FILE)).is_ok_and(|size| size > HEADER.len() as u64)
    }

    pub fn open(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self, QuorumError> {
        let path = dir.join(FILE);
        let bytes = disk.read(&path)?.unwrap_or_default();
        let (held, serial, size) =
            load(&bytes).map_err(|why| QuorumError::Damaged { path: path.clone(), why })?;
        let (file, was_cut) = (disk.open(&path)?, size < bytes.len() as u64);
        if was_cut {
            tracing::warn!("{} ends in an unfinished write, which is cut", path.display());
            file.truncate(size).at(&path)?;
        }
        // A killed process may have left the last frame, or the file's name, unsynced.
        if serial > 0 || was_cut {
            file.sync().at(&path)?;
            disk.sync_dir(dir)?;
        }
        let (writes, queue) = mpsc::unbounded_channel();
        let (failed, closing) = <(Arc<Signal>, Arc<Signal>)>::default();
        spawn(
            File { disk, path, file, size, serial, closing: closing.clone() }
                .write_all(queue, failed.clone()),
        );
        Ok(Self { held: Arc::new(Mutex::new(held)), writes, was_cut, failed, closing })
    }

    /// Takes steps at once, and resolves when they are durable.
    pub async fn write(&self, steps: Vec<Step>) -> io::Result<()> {
        self.write_as(steps, How::Append).await
    }

    /// Waits for earlier writes, and fails later ones. The file then ends in an empty frame, so that damage
    /// to the last real one is not taken for a torn write.
    pub async fn close(&self) -> io::Result<()> {
        self.closing.raise();
        self.write_as(Vec::new(), How::Close).await
    }

    async fn write_as(&self, steps: Vec<Step>, how: How) -> io::Result<()> {
        let (sender, done) = oneshot::channel();
        self.submit(steps, how, Box::new(|result| drop(sender.send(result))));
        done.await.unwrap_or_else(|_| Err(unwritable()))
    }

    fn submit(&self, steps: Vec<Step>, how: How, done: Box<dyn FnOnce(io::Result<()>) + Send>) {
        let mut held = self.held.lock();
        steps.iter().cloned().for_each(|step| held.take(step));
        let steps = if how == How::Replace { held.to_steps() } else { steps };
        if let Err(refused) = self.writes.send(Write { steps, how, done }) {
            (refused.0.done)(Err(unwritable()));
        }
    }
}

fn unwritable() -> io::Error {
    io::Error::other("the metadata log is closed, or read-only after a disk error")
}

impl RaftLogReader<Types> for Journal {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let held = self.held.lock();
        let from = held.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from.take_while(|(index, _)| range.contains(index)).map(|(_, entry)| entry.clone()).collect())
    }

    /// Raft reads with this what it sends in one message. The first entry is sent whatever its size.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let mut bytes = 0;
        let has_room = |entry: &&Entry| {
            let is_first = bytes == 0;
            bytes += ENTRY_BYTES
                + if let Payload::Normal(change) = &entry.payload { change.records.len() } else { 0 };
            is_first || bytes <= APPEND_BYTES
        };
        let held = self.held.lock();
        Ok(held.entries.range(start..end).map(|(_, entry)| entry).take_while(has_room).cloned().collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.held.lock().vote)
    }
}

impl RaftLogStorage<Types> for Journal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let held = self.held.lock();
        Ok(LogState { last_purged_log_id: held.purged, last_log_id: held.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(vec![Step::Vote(*vote)]).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let steps = vec![Step::Append(entries.into_iter().collect())];
        self.submit(steps, How::Append, Box::new(|result| flushed.io_completed(result)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write(vec![Step::Truncate(last.map_or(0, |last| last.index + 1))]).await
    }

    /// If it fails, so does the next write.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.submit(vec![Step::Purge(last)], How::Replace, Box::new(drop));
        Ok(())
    }
}

struct File {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn DiskFile>,
    size: u64,
    serial: u64,
    closing: Arc<Signal>,
}

impl File {
    /// After a failure the file's state is unknown, so nothing more is written.
    async fn write_all(mut self, mut queue: mpsc::UnboundedReceiver<Write>, failed: Arc<Signal>) {
        while let Some(Write { steps, how, done }) = queue.recv().await {
            let written = blocking(move || self.write(&steps, how).map(|()| self)).await;
            let written = written.inspect_err(|error| {
                tracing::error!("cannot write the metadata log: {error}");
                failed.raise();
            });
            done(written.as_ref().map(drop).map_err(|_| unwritable()));
            match written {
                Ok(file) if how != How::Close => self = file,
                _ => break,
            }
        }
        queue.close();
        while let Some(write) = queue.recv().await {
            (write.done)(Err(unwritable()));
        }
    }

    /// Waits for space, if even the ballast is gone. What needs no change to the metadata goes on meanwhile.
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

    fn write(&mut self, steps: &Vec<Step>, how: How) -> DiskResult<()> {
        if how == How::Replace {
            // The empty frame shows that the one before it was synced.
            let bytes = [&HEADER[..], &frame(0, steps), &frame(1, &Vec::new())].concat();
            self.disk.replace_private(&self.path, &bytes)?;
            (self.file, self.size, self.serial) = (self.disk.open(&self.path)?, bytes.len() as u64, 2);
            return Ok(());
        }
        let bytes = frame(self.serial, steps);
        self.append(&bytes).and_then(|()| self.file.sync()).at(&self.path)?;
        (self.size, self.serial) = (self.size + bytes.len() as u64, self.serial + 1);
        Ok(())
    }
}

fn frame(serial: u64, steps: &Vec<Step>) -> Vec<u8> {
    let body = wire::encode(true, |writer| steps.put(writer.u64(serial)));
    wire::encode(false, |writer| {
        _ = writer.u32(body.len() as u32).u32(crc_fast::crc32_iscsi(&body)).raw(&body)
    })
}

/// Takes the frame at the front of `bytes`, if it is whole and its serial is `plausible`.
fn take_frame<'a>(bytes: &mut &'a [u8], plausible: impl Fn(u64) -> bool) -> Option<&'a [u8]> {
    let mut reader = Reader::new(bytes);
    let (len, crc) = (reader.u32().ok()?, reader.u32().ok()?);
    let body = reader.take(len as usize).ok()?;
    let mut fields = Reader::new(body);
    fields.u64().ok().filter(|serial| plausible(*serial) && crc == crc_fast::crc32_iscsi(body))?;
    *bytes = reader.rest();
    Some(fields.rest())
}

/// Also returns how many frames and bytes are sound.
pub(super) fn load(bytes: &[u8]) -> Result<(Held, u64, u64), Malformed> {
    let mut rest = bytes.strip_prefix(&HEADER).ok_or(Malformed("it is missing, or from a newer release"))?;
    let (mut held, mut frames) = (Held::default(), 0);
    while let Some(steps) = take_frame(&mut rest, |serial| serial == frames) {
        Vec::from_wire(steps)?.into_iter().for_each(|step| held.take(step));
        frames += 1;
    }
    let is_later = |serial| (frames..=frames + rest.len() as u64).contains(&serial);
    if (0..rest.len()).any(|at| take_frame(&mut &rest[at..], is_later).is_some()) {
        return Err(Malformed("a part that was synced is damaged or missing"));
    }
    Ok((held, frames, (bytes.len() - rest.len()) as u64))
}
