//! The metadata log's three files, which are valid Raft state even with one voter.
//!
//! - `ottla-metadata.log` is `version i16`, then entries: `length u32, CRC-32C u32` of what follows,
//!   `term u64, index u64, kind i8`, and a payload. Kind 0 is a leader's blank entry, 1 holds records
//!   that apply together, and 2 is a membership. The first entry, at term 0 and index 0, is a membership.
//! - `ottla-metadata.snapshot` is sealed, and holds the term and index of the last entry that it
//!   includes, those of the membership in force, that membership, and records.
//! - `ottla-metadata.vote` is sealed, and holds `term u64, node id i32, granted by a quorum i8`.

use crate::metadata::Record;
use crate::protocol::wire::{self, Malformed, Reader, Writer};
use crate::types::{Id, NodeId};

pub(super) const LOG_FILE: &str = "ottla-metadata.log";
pub(super) const SNAPSHOT_FILE: &str = "ottla-metadata.snapshot";
pub(super) const VOTE_FILE: &str = "ottla-metadata.vote";

const VERSION: i16 = 1;
pub(super) const LOG_HEADER: [u8; 2] = VERSION.to_be_bytes();
pub(super) const NEWER: Malformed = Malformed("it is from a newer release");

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct EntryId {
    pub term: u64,
    pub index: u64,
}

/// The voters. A directory id tells a node from an earlier one with the same id and another disk.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(super) struct Membership(pub Vec<(NodeId, Id)>);

#[derive(Debug)]
pub(super) enum Payload {
    Blank,
    Records(Vec<Record>),
    Membership(Membership),
}

#[derive(Debug)]
pub(super) struct Snapshot {
    pub last: EntryId,
    pub membership: (EntryId, Membership),
    pub records: Vec<Record>,
}

impl EntryId {
    fn write(self, writer: &mut Writer<'_>) {
        writer.u64(self.term).u64(self.index);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self { term: reader.u64()?, index: reader.u64()? })
    }
}

impl Membership {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.structs(&self.0, |writer, (node, directory)| writer.i32(node.0).id(*directory)).tags(&[]);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let voters = reader.structs(|reader| Ok((NodeId(reader.i32()?), reader.id()?)))?;
        reader.skip_tags().map(|()| Self(voters))
    }
}

pub(super) fn encode_entry(id: EntryId, payload: &Payload) -> Vec<u8> {
    let mut body = wire::encode(true, |writer| id.write(writer));
    match payload {
        Payload::Blank => body.push(0),
        Payload::Records(records) => {
            body.push(1);
            Record::encode_all(records, &mut body);
        }
        Payload::Membership(membership) => membership.write(Writer::new(&mut body, true).i8(2)),
    }
    wire::encode(false, |writer| {
        writer.u32(body.len() as u32).u32(crc_fast::crc32_iscsi(&body)).raw(&body);
    })
}

/// Takes the entry at the front of `bytes`, if it is whole and its id is `plausible`.
pub(super) fn take_entry<'a>(
    bytes: &mut &'a [u8],
    plausible: impl Fn(EntryId) -> bool,
) -> Option<(EntryId, &'a [u8])> {
    let mut reader = Reader::new(bytes);
    let (len, crc) = (reader.u32().ok()?, reader.u32().ok()?);
    let body = reader.take(len as usize).ok()?;
    let mut fields = Reader::new(body);
    let id =
        EntryId::read(&mut fields).ok().filter(|id| plausible(*id) && crc == crc_fast::crc32_iscsi(body))?;
    *bytes = reader.rest();
    Some((id, fields.rest()))
}

pub(super) fn decode_payload(bytes: &[u8]) -> Result<Payload, Malformed> {
    let mut reader = Reader::new(bytes).flexible(true);
    match reader.i8()? {
        0 => Ok(Payload::Blank),
        1 => Record::decode_all(reader.rest()).map(Payload::Records),
        2 => Membership::read(&mut reader).map(Payload::Membership),
        _ => Err(NEWER),
    }
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        let mut body = wire::encode(true, |writer| {
            self.last.write(writer);
            self.membership.0.write(writer);
            self.membership.1.write(writer);
        });
        Record::encode_all(&self.records, &mut body);
        wire::seal(VERSION, &body)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (VERSION, reader) = wire::unseal(bytes)? else { return Err(NEWER) };
        let reader = &mut reader.flexible(true);
        let (last, membership) =
            (EntryId::read(reader)?, (EntryId::read(reader)?, Membership::read(reader)?));
        Ok(Self { last, membership, records: Record::decode_all(reader.rest())? })
    }
}

/// A sole voter's vote for itself, which is a quorum.
pub(super) fn encode_vote(term: u64, node: NodeId) -> Vec<u8> {
    let body = wire::encode(false, |writer| {
        writer.u64(term).i32(node.0).i8(1);
    });
    wire::seal(VERSION, &body)
}
