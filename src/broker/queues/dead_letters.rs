//! Writes a dead letter for each record that a share group has rejected or given up on (KIP-1191).
//!
//! The record's state is stored first, then the letter is committed in its topic, and only then is the record
//! finished. So a failure at any point repeats a letter, and never loses one. While a letter cannot be written, the
//! record stays in the window, and the log and the metrics say so.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::keeper::{WARNING_INTERVAL, backoff};
use super::manager::ShareManager;
use super::partition::SharePartition;
use crate::metadata::ConfigResource;
use crate::network::rpc;
use crate::platform::{DISK_RESERVE, Now, Wait, blocking};
use crate::protocol::{ErrorCode, kafka_name, message};
use crate::records::{
    BatchBuilder, BatchError, BatchHeader, CompressionLevels, HEADER_LEN, Record, RecordBatch,
    ValidationRules, encode_headers,
};
use crate::remote::Miss;
use crate::replication::{Partition, append_api_error};
use crate::share::{DeadLetter, DeadLetterCause};
use crate::storage::{AppendOrigin, BatchesRead, LogError, LogResult, ReadLimits, TxnVerification};
use crate::types::{Isolation, Offset, TopicPartition};

const HEADER_PREFIX: &str = "__dlq.errors.";
/// The most letters in one batch.
const MAX_LETTERS: usize = 500;
/// The most bytes that one round reads from the log, unless a single batch is larger.
const MAX_READ_BYTES: usize = 1 << 20;
/// The most bytes that a record takes in a batch besides its key, its value and its headers.
const RECORD_OVERHEAD_BYTES: usize = 32;
/// After this many failures in a row, the log says so. A leader change causes fewer.
const QUIET_FAILURES: u32 = 8;

message! {
    /// Asks a partition's leader to append a batch of dead letters, and to respond once it has committed.
    pub struct WriteDeadLetters {
        partition: TopicPartition,
        batch: Bytes,
    }
}

// An error is a message for the log.
rpc!(WriteDeadLetters: WriteDeadLetters -> Result<(), String>;);

/// What the letters of one share-partition are made from.
#[derive(Clone)]
struct LetterTemplate {
    group_id: Arc<str>,
    source: Arc<Partition>,
    copies_records: bool,
    /// The dead-letter topic's `max.message.bytes`.
    max_batch_bytes: usize,
}

/// A batch of letters, and how many of the due records it settles. A transaction marker needs no letter.
struct LetterBatch {
    builder: BatchBuilder,
    letters: usize,
    settled: usize,
}

impl ShareManager {
    pub(super) async fn write_dead_letters(&self, share: &SharePartition) -> Infallible {
        let mut failures = 0;
        loop {
            let due = share
                .with_window(|window, settings, _| (window.due_dead_letters(MAX_LETTERS), settings.rules));
            let Some(((due, rules), version)) = due.filter(|((due, _), _)| !due.is_empty()) else {
                // The letters may have been all that kept the share-partition loaded.
                share.has_changes.notify_one();
                share.has_dead_letters.notified().await;
                continue;
            };
            // An operator who has unset the group's dead-letter topic gives up the letters that wait.
            let outcome = match rules.has_dead_letters {
                true => self.write_round(share, &due, version).await,
                false => {
                    if self.meter.may_log_every(WARNING_INTERVAL, &format!("lost letters {}", share.group_id))
                    {
                        tracing::warn!(
                            "share group {:?} gives up the dead letters that it could not write, because it no longer \
                             has a dead-letter topic",
                            share.group_id
                        );
                    }
                    Ok((due.len(), 0))
                }
            };
            match outcome {
                Ok((settled, letters)) => {
                    failures = 0;
                    share.with_window(|window, _, _| window.finish_dead_letters(&due[..settled], letters));
                }
                Err(why) => {
                    failures += 1;
                    let is_lasting = failures > QUIET_FAILURES && share.check_is_current().is_ok();
                    if is_lasting
                        && self
                            .meter
                            .may_log_every(WARNING_INTERVAL, &format!("dead letters {}", share.group_id))
                    {
                        tracing::warn!(
                            "share group {:?} cannot write a dead letter for offset {} of {}, and that partition stops \
                             when its window is full: {why}",
                            share.group_id,
                            due[0].offset,
                            share.partition.name
                        );
                    }
                    tokio::time::sleep(backoff(failures)).await;
                }
            }
        }
    }

    /// Commits letters for the first of `due`. Returns how many of those are settled, and how many got a letter.
    async fn write_round(
        &self,
        share: &SharePartition,
        due: &[DeadLetter],
        version: u64,
    ) -> Result<(usize, usize), String> {
        let deadline = Instant::now() + self.config.broker.commit_timeout;
        let stored = share.await_stored(version, deadline).await;
        stored.map_err(|code| {
            format!("the group's coordinator has not stored the rejection ({})", kafka_name(code))
        })?;
        let config = share.group_config();
        let _permit = self.dead_letters.writers.acquire().await;
        let (target, max_batch_bytes) =
            self.find_target(config.dead_letter_topic().unwrap_or_default(), share).await?;
        let template = LetterTemplate {
            group_id: share.group_id.clone(),
            source: share.partition.clone(),
            copies_records: config.copies_dead_letters,
            max_batch_bytes,
        };
        let due: Arc<[DeadLetter]> = due.into();
        let batch = async {
            let read = read_due(&share.partition, &due, self.config.remote.list_offsets_timeout).await?;
            self.decompression.search(move |limit| template.make_letters(&due, &read, limit)).await
        };
        let LetterBatch { builder, letters, settled } =
            batch.await.map_err(|error| format!("the record cannot be read: {error}"))?;
        share.check_is_current().map_err(kafka_name)?;
        if letters > 0 {
            let batch = builder.finish(CompressionLevels::default()).to_bytes();
            let request = WriteDeadLetters { partition: target.clone(), batch };
            let written = self
                .channel
                .call_leader(&target.topic, target.partition, request, |it| self.append_dead_letters(it));
            let written = written.await.map_err(kafka_name).flatten();
            written
                .map_err(|why| format!("{target} does not take it ({why}); see `ottla cluster status`"))?;
        }
        Ok((settled, letters))
    }

    /// The partition that takes a share-partition's letters, and its `max.message.bytes`.
    async fn find_target(
        &self,
        topic: &str,
        share: &SharePartition,
    ) -> Result<(TopicPartition, usize), String> {
        let view = self.metadata_cache.view();
        let layers = view.image.config_layers(&self.config);
        let broker = layers.broker_config();
        broker.check_dead_letter_topic(topic)?;
        let Some(found) = view.image.topics.get(topic) else {
            let remedy =
                format!("run `ottla topic create {topic} --config errors.deadletterqueue.group.enable=true`");
            if broker.creates_dead_letter_topics {
                let created = self.dead_letters.auto_create.create_dead_letter_topic(topic).await;
                created.map_err(|error| {
                    format!("the topic {topic} cannot be created ({}); {remedy}", error.message)
                })?;
            }
            return Err(format!("the topic {topic} does not exist; {remedy}"));
        };
        let config = layers.topic(view.image.config(&ConfigResource::Topic(found.name.clone())));
        if !config.takes_dead_letters {
            return Err(format!("the topic {topic} must have errors.deadletterqueue.group.enable=true"));
        }
        if found.id == share.partition.topic_id {
            return Err(format!(
                "the group reads {topic}, so its letters would come back for ever; give it another topic"
            ));
        }
        let partition = share.partition.name.partition % found.partitions.len() as i32;
        Ok((TopicPartition { topic: found.name.clone(), partition }, config.max_message_bytes))
    }

    /// Appends letters to a partition that this broker leads, as a producer with `acks=all` would.
    pub async fn append_dead_letters(
        &self,
        WriteDeadLetters { partition: name, batch }: WriteDeadLetters,
    ) -> Result<(), String> {
        let view = self.metadata_cache.view();
        let partition = view.leader_partition(&name.topic, name.partition).map_err(kafka_name)?;
        let leader_epoch = partition.leader_epoch_if_min_isr().map_err(kafka_name)?;
        let now_ms = Now::wall_ms();
        let rules =
            ValidationRules::new(&partition.config(), self.config.broker.max_decompressed_bytes, now_ms);
        let header = BatchHeader::parse(&batch).ok_or("the batch is malformed")?;
        let batch =
            self.decompression.validate(batch, &header, rules).await.map_err(|error| match error {
                BatchError::BadRecords(_) => {
                    "a compacted topic needs keys, so set its cleanup.policy to delete".into()
                }
                error => error.to_string(),
            })?;
        if !partition.log_dir().gate.admit(header.size()) {
            return Err(format!("its leader has less than {DISK_RESERVE} free"));
        }
        let appended = partition.append_as_leader(
            leader_epoch,
            &batch,
            AppendOrigin::Client(TxnVerification::NotRequired),
            now_ms,
        );
        let (_, commit) = appended.await.map_err(|error| append_api_error(&error).message)?;
        if let Some(traffic) = view.traffic(&name.topic) {
            traffic.received_bytes.fetch_add(header.size() as u64, Ordering::Relaxed);
            traffic.received_records.fetch_add(header.record_count as u64, Ordering::Relaxed);
        }
        let Some(pending) = partition.delay_until_committed(commit).map_err(kafka_name)? else {
            return Ok(());
        };
        let committed = tokio::time::timeout(self.config.broker.commit_timeout, pending).await;
        committed.unwrap_or(Err(ErrorCode::RequestTimedOut)).map_err(kafka_name)
    }
}

/// Reads the first batches that hold records of `due`, from the disk or from tiered storage.
async fn read_due(
    source: &Arc<Partition>,
    due: &[DeadLetter],
    store_timeout: Duration,
) -> LogResult<Arc<BatchesRead>> {
    let limits = ReadLimits { isolation: Isolation::Replica, max_bytes: MAX_READ_BYTES, min_one_batch: true };
    let deadline = tokio::time::Instant::now() + store_timeout;
    loop {
        let offsets = due[0].offset.max(source.offsets()?.log_start_offset)..due[due.len() - 1].offset + 1;
        let partition = source.clone();
        let wanted = offsets.clone();
        match blocking(move || partition.read_batches(wanted, limits, Wait::Allowed)).await {
            Err(LogError::Tiered) => match source.read_tiered(offsets, limits) {
                Ok(read) => return Ok(read.into()),
                Err(Miss::Pending(download)) => {
                    tokio::time::timeout_at(deadline, download.finished())
                        .await
                        .map_err(|_| LogError::Tiered)?;
                }
                Err(Miss::Failed(_)) => return Err(LogError::Tiered),
            },
            read => return read.map(Arc::new),
        }
    }
}

impl LetterTemplate {
    /// Makes letters for as many of `due` as `read` and one batch allow, and at least for one. A record that
    /// retention or compaction has removed gets a letter without its content. This blocks on the disk.
    fn make_letters(
        &self,
        due: &[DeadLetter],
        read: &BatchesRead,
        max_decompressed_bytes: usize,
    ) -> LogResult<LetterBatch> {
        let mut batch =
            LetterBatch { builder: BatchBuilder::new(BatchHeader::PLAIN), letters: 0, settled: 0 };
        let unreadable = |why: String| LogError::Damaged { path: self.source.name.to_string().into(), why };
        let bytes = read.records.as_ref().map(|records| records.to_vec(Wait::Allowed)).transpose();
        let mut bytes =
            Bytes::from(bytes.map_err(|error| unreadable(error.to_string()))?.unwrap_or_default());
        let mut rest = due.iter().peekable();
        while let Some(letter) = rest.next_if(|letter| letter.offset < read.empty_until) {
            if !self.add_letter(&mut batch, letter, None) {
                return Ok(batch);
            }
        }
        while let Some(source) = RecordBatch::take(&mut bytes) {
            let is_needed =
                self.copies_records && rest.peek().is_some_and(|it| it.offset < source.header.next_offset());
            let body = is_needed.then(|| source.decompress(max_decompressed_bytes)).transpose().map_err(
                |error| match error {
                    BatchError::DecompressesTooLarge(_) => LogError::TooLarge,
                    error => unreadable(error.to_string()),
                },
            )?;
            let mut records = body.iter().flat_map(|body| body.records()).map_while(Result::ok).peekable();
            while let Some(letter) = rest.next_if(|letter| letter.offset < source.header.next_offset()) {
                while records.next_if(|record| record.offset < letter.offset).is_some() {}
                if source.header.is_control() && letter.offset >= source.header.base_offset {
                    batch.settled += 1;
                } else if !self.add_letter(
                    &mut batch,
                    letter,
                    records.next_if(|record| record.offset == letter.offset),
                ) {
                    return Ok(batch);
                }
            }
        }
        if batch.settled == 0 {
            return Err(unreadable(format!("offset {} is not in the log", due[0].offset)));
        }
        Ok(batch)
    }

    /// Adds a letter, unless the batch is too full for it. If a copy would be too large even for a batch of its own,
    /// the letter says so and has only the record's place.
    fn add_letter(&self, batch: &mut LetterBatch, letter: &DeadLetter, record: Option<Record<'_>>) -> bool {
        let size_of = |record: Option<&Record<'_>>, headers: &[u8]| {
            let content = record.into_iter().flat_map(|record| [record.key, record.value]).flatten();
            HEADER_LEN + RECORD_OVERHEAD_BYTES + headers.len() + content.map(<[u8]>::len).sum::<usize>()
        };
        let mut record = record.as_ref();
        let mut headers = self.headers(letter, record, "");
        if size_of(record, &headers) > self.max_batch_bytes && record.take().is_some() {
            headers = self.headers(
                letter,
                None,
                " The record is not copied, because it exceeds max.message.bytes.",
            );
        }
        if batch.letters > 0 && batch.builder.records_len() + size_of(record, &headers) > self.max_batch_bytes
        {
            return false;
        }
        batch.builder.push(&Record {
            offset: Offset(batch.letters as i64),
            timestamp: Now::wall_ms(),
            key: record.and_then(|record| record.key),
            value: record.and_then(|record| record.value),
            headers: &headers,
        });
        batch.letters += 1;
        batch.settled += 1;
        true
    }

    /// The record's own headers, and then those that say where it came from. The messages are Kafka's, because
    /// readers of dead letters match on them.
    fn headers(&self, letter: &DeadLetter, record: Option<&Record<'_>>, remark: &str) -> Vec<u8> {
        let message = match letter.cause {
            DeadLetterCause::Rejected => "Offset rejected by client.",
            DeadLetterCause::Exhausted => "Offset delivery count exceeded the threshold.",
        };
        let context = [
            ("topic", self.source.name.topic.to_string()),
            ("partition", self.source.name.partition.to_string()),
            ("offset", letter.offset.to_string()),
            ("group", self.group_id.to_string()),
            ("delivery.count", letter.delivery_count.to_string()),
            ("message", format!("{message}{remark}")),
        ];
        // A record that is a dead letter itself must not keep headers that would be taken for this letter's.
        let own = record
            .into_iter()
            .flat_map(Record::each_header)
            .filter(|(key, _)| !key.starts_with(HEADER_PREFIX.as_bytes()));
        let own = own.map(|(key, value)| (key.to_vec(), value.map(<[u8]>::to_vec)));
        let context = context
            .map(|(name, value)| (format!("{HEADER_PREFIX}{name}").into_bytes(), Some(value.into_bytes())));
        encode_headers(&own.chain(context).collect::<Vec<_>>())
    }
}
