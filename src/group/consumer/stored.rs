//! A consumer-protocol group in the log: five kinds of record, in Kafka's formats.
//!
//! Every change is written and then replayed from its bytes, so a live group is always what a load
//! would make of the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::{ConsumerGroup, Current, Member, Partition, Partitions, Subscription, TARGET_BYTES};
use crate::group::ClientInfo;
use crate::group::record::{self, ConsumerKey, Key};
use crate::group::shard::Context;
use crate::protocol::wire::{Malformed, Reader, Writer, encode};

impl ConsumerGroup {
    pub(super) fn set_epoch(&mut self, context: &mut Context<'_, '_>, epoch: i32, topics_hash: i64) {
        self.put(context, ConsumerKey::Epoch, |writer| {
            writer.i32(epoch).tags(&[(0, Some(&topics_hash.to_be_bytes()))])
        });
    }

    /// Declares the targets to be those for the group's epoch.
    pub(super) fn set_assignment_epoch(&mut self, context: &mut Context<'_, '_>) {
        let epoch = self.epoch;
        self.put(context, ConsumerKey::TargetEpoch, |writer| writer.i32(epoch).tags(&[]));
    }

    pub(super) fn set_subscription(
        &mut self,
        context: &mut Context<'_, '_>,
        member_id: &str,
        it: Subscription,
    ) {
        let classic = it.classic.as_ref().map(|(session_timeout, protocols)| {
            encode(true, |writer| {
                writer.unsigned_varint(1).i32(session_timeout.as_millis() as i32);
                writer
                    .structs(protocols, |writer, (name, metadata)| writer.str(name).bytes(metadata))
                    .tags(&[]);
            })
        });
        self.put(context, ConsumerKey::Member(member_id.into()), |writer| {
            writer.nullable_str(it.instance_id.as_deref()).nullable_str(it.rack.as_deref());
            writer
                .str(&it.client.id)
                .str(&it.client.host)
                .array(&*it.topics, |writer, topic| writer.str(topic));
            writer
                .str(&it.pattern)
                .i32(it.rebalance_timeout.as_millis() as i32)
                .nullable_str(it.assignor.as_deref());
            writer.tags(&[(0, classic.as_deref())])
        });
    }

    pub(super) fn set_target(&mut self, context: &mut Context<'_, '_>, member_id: &str, target: Partitions) {
        let partitions = target.into_iter().map(|partition| (partition, 0)).collect();
        self.put(context, ConsumerKey::Target(member_id.into()), |writer| {
            write_partitions(writer, &partitions, false).tags(&[])
        });
    }

    pub(super) fn set_current(&mut self, context: &mut Context<'_, '_>, member_id: &str, current: Current) {
        let state = if current.revoking.is_empty() { 2 * i8::from(current.waits) } else { 1 };
        self.put(context, ConsumerKey::Current(member_id.into()), |writer| {
            writer.i32(current.epoch).i32(current.previous_epoch).i8(state);
            write_partitions(writer, &current.assigned, true);
            write_partitions(writer, &current.revoking, true).tags(&[])
        });
    }

    pub(super) fn remove_member(&mut self, context: &mut Context<'_, '_>, member_id: &str) {
        for key in [ConsumerKey::Current, ConsumerKey::Target, ConsumerKey::Member] {
            self.record(context, key(member_id.into()), None);
        }
    }

    pub fn delete(mut self, context: &mut Context<'_, '_>) {
        self.members
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|member_id| self.remove_member(context, member_id));
        self.record(context, ConsumerKey::TargetEpoch, None);
        self.record(context, ConsumerKey::Epoch, None);
    }

    fn put(
        &mut self,
        context: &mut Context<'_, '_>,
        key: ConsumerKey,
        body: impl for<'w, 'a> FnOnce(&'w mut Writer<'a>) -> &'w mut Writer<'a>,
    ) {
        let value = record::value(0, true, |writer| {
            body(writer);
        });
        self.record(context, key, Some(&value));
    }

    fn record(&mut self, context: &mut Context<'_, '_>, key: ConsumerKey, value: Option<&[u8]>) {
        context.write(&Key::Consumer(key.clone()), value);
        self.replay(key, value).expect("a group can read its own records");
    }

    pub fn replay(&mut self, key: ConsumerKey, value: Option<&[u8]>) -> Result<(), Malformed> {
        let reader =
            value.map(|value| record::open_value(value, 0, 0)).transpose()?.map(|(_, reader)| reader);
        match (key, reader) {
            (ConsumerKey::Epoch, Some(mut reader)) => {
                self.epoch = reader.i32()?;
                reader.tags(|tag, field| {
                    if tag == 0 { field.i64().map(|hash| self.topics_hash = hash) } else { Ok(()) }
                })?;
            }
            (ConsumerKey::TargetEpoch, Some(mut reader)) => self.assignment_epoch = reader.i32()?,
            (ConsumerKey::Epoch | ConsumerKey::TargetEpoch, None) => {}
            (ConsumerKey::Member(id), Some(mut reader)) => {
                self.replace_subscription(&id, read_subscription(&mut reader)?)
            }
            (ConsumerKey::Member(id), None) => {
                self.replace_current(&id, Current::default());
                if let Some(member) = self.members.remove(&id) {
                    self.uncount(&id, &member.subscription);
                }
            }
            (ConsumerKey::Target(id), Some(mut reader)) => {
                self.replace_target(id, Some(read_partitions(&mut reader, 0)?.into_keys().collect()))
            }
            (ConsumerKey::Target(id), None) => self.replace_target(id, None),
            (ConsumerKey::Current(id), Some(mut reader)) => {
                let (epoch, previous_epoch, waits) = (reader.i32()?, reader.i32()?, reader.i8()? == 2);
                let (assigned, revoking) =
                    (read_partitions(&mut reader, epoch)?, read_partitions(&mut reader, epoch)?);
                if !self.members.contains_key(&id) {
                    self.replace_subscription(&id, Subscription::default());
                }
                self.replace_current(&id, Current { epoch, previous_epoch, waits, assigned, revoking });
            }
            (ConsumerKey::Current(id), None) => self.replace_current(&id, Current::default()),
        }
        Ok(())
    }

    fn replace_subscription(&mut self, member_id: &str, mut subscription: Subscription) {
        // The new one is counted first, so that what the two share is not worked out again.
        self.subscribed.add(&mut subscription);
        self.own_bytes += subscription.own_bytes(member_id);
        let instance_id = subscription.instance_id.clone();
        match self.members.get_mut(member_id) {
            Some(member) => {
                let old = std::mem::replace(&mut member.subscription, subscription);
                self.uncount(member_id, &old);
            }
            None => drop(self.members.insert(member_id.into(), Member { subscription, ..Member::default() })),
        }
        self.member_ids_by_instance.extend(instance_id.map(|instance_id| (instance_id, member_id.into())));
    }

    fn uncount(&mut self, member_id: &str, old: &Subscription) {
        self.subscribed.remove(old);
        self.own_bytes -= old.own_bytes(member_id);
        if let Some(instance_id) = &old.instance_id
            && self.id_of_instance(instance_id).is_some_and(|id| id == member_id)
        {
            self.member_ids_by_instance.remove(instance_id);
        }
    }

    fn replace_target(&mut self, member_id: String, target: Option<Partitions>) {
        self.own_bytes += target.as_ref().map_or(0, |target| target.len() * TARGET_BYTES);
        let old = match target {
            Some(target) => self.targets.insert(member_id, target),
            None => self.targets.remove(&member_id),
        };
        self.own_bytes -= old.map_or(0, |target| target.len() * TARGET_BYTES);
    }

    fn replace_current(&mut self, member_id: &str, current: Current) {
        let Some(member) = self.members.get_mut(member_id) else { return };
        current.held().for_each(|partition| *self.holders.entry(*partition).or_default() += 1);
        for partition in std::mem::replace(&mut member.current, current).held() {
            match self.holders.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.holders.remove(partition)),
            }
        }
    }
}

fn read_subscription(reader: &mut Reader<'_>) -> Result<Subscription, Malformed> {
    let millis = |reader: &mut Reader<'_>| reader.i32().map(|ms| Duration::from_millis(ms.max(0) as u64));
    let mut subscription = Subscription {
        instance_id: reader.nullable_string()?,
        rack: reader.nullable_string()?,
        client: ClientInfo { id: reader.string()?, host: reader.string()? },
        topics: Arc::new(reader.array(Reader::string)?),
        pattern: reader.nullable_string()?.unwrap_or_default(),
        rebalance_timeout: millis(reader)?,
        assignor: reader.nullable_string()?,
        classic: None,
    };
    reader.tags(|tag, field| {
        if tag == 0 && field.unsigned_varint()? > 0 {
            let protocol =
                |field: &mut Reader<'_>| Ok((field.string()?, Bytes::copy_from_slice(field.bytes()?)));
            subscription.classic = Some((millis(field)?, field.structs(protocol)?));
        }
        Ok(())
    })?;
    Ok(subscription)
}

fn write_partitions<'w, 'a>(
    writer: &'w mut Writer<'a>,
    partitions: &BTreeMap<Partition, i32>,
    with_epochs: bool,
) -> &'w mut Writer<'a> {
    let entries: Vec<_> = partitions.iter().collect();
    let topics: Vec<_> = entries.chunk_by(|((a, _), _), ((b, _), _)| a == b).collect();
    writer.array(topics, |writer, entries| {
        let epochs = encode(true, |writer| {
            writer.array(entries, |writer, (_, since)| writer.i32(**since));
        });
        writer.id(entries[0].0.0).array(entries, |writer, ((_, index), _)| writer.i32(*index));
        writer.tags(&[(0, with_epochs.then_some(&epochs[..]))])
    })
}

/// A partition with no epoch of its own is taken to be held since `default_epoch`.
fn read_partitions(
    reader: &mut Reader<'_>,
    default_epoch: i32,
) -> Result<BTreeMap<Partition, i32>, Malformed> {
    let mut partitions = BTreeMap::new();
    reader.array::<(), ()>(|reader| {
        let (topic, indexes, mut epochs): (_, Vec<_>, _) =
            (reader.id()?, reader.array(Reader::i32)?, Vec::new());
        reader.tags(
            |tag, field| if tag == 0 { field.array(Reader::i32).map(|read| epochs = read) } else { Ok(()) },
        )?;
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        partitions.extend(indexes.into_iter().map(|index| (topic, index)).zip(epochs));
        Ok(())
    })?;
    Ok(partitions)
}
