//! Structures of our own, in Kafka's flexible encoding: metadata records, and what nodes say to each other.
//!
//! A structure ends with tagged fields, so a later release can add to it. Nothing here allocates from a
//! length that it has read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use bytes::Bytes;

use super::ErrorCode;
use super::wire::{self, Malformed, Reader, Writer};
use crate::types::{
    Id, LeaderEpoch, NodeId, Offset, Outcome, Producer, ProducerEpoch, ProducerId, TopicName, TopicPartition,
};

pub const UNKNOWN: Malformed = Malformed("it is from a newer release");

pub trait Wire: Sized {
    fn put(&self, writer: &mut Writer<'_>);
    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed>;

    fn to_wire(&self) -> Vec<u8> {
        wire::encode(true, |writer| self.put(writer))
    }

    fn from_wire(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::get(&mut Reader::new(bytes).flexible(true))
    }
}

/// Encodes a type as the named fields, in order, and tagged fields.
macro_rules! fields {
    ($type:ty { $($field:ident),* }) => {
        impl $crate::protocol::Wire for $type {
            fn put(&self, writer: &mut $crate::protocol::wire::Writer<'_>) {
                $($crate::protocol::Wire::put(&self.$field, writer);)*
                writer.tags(&[]);
            }

            fn get(
                reader: &mut $crate::protocol::wire::Reader<'_>,
            ) -> Result<Self, $crate::protocol::wire::Malformed> {
                let value = Self { $($field: $crate::protocol::Wire::get(reader)?),* };
                reader.skip_tags().map(|()| value)
            }
        }
    };
}

/// Declares structs, each encoded as its fields.
macro_rules! message {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
    })*) => {$(
        #[derive(Debug, Clone)]
        $(#[$meta])*
        $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type),* }

        $crate::protocol::fields!($name { $($field),* });
    )*};
}

/// Encodes an enum as its variant's number, an i8, and that variant's values.
macro_rules! variants {
    ($type:ty { $($number:literal => $variant:ident $(($($value:ident),*))?),* $(,)? }) => {
        impl $crate::protocol::Wire for $type {
            fn put(&self, writer: &mut $crate::protocol::wire::Writer<'_>) {
                match self {$(
                    Self::$variant $(($($value),*))? => {
                        writer.i8($number);
                        $($($crate::protocol::Wire::put($value, writer);)*)?
                    }
                )*}
            }

            fn get(
                reader: &mut $crate::protocol::wire::Reader<'_>,
            ) -> Result<Self, $crate::protocol::wire::Malformed> {
                match reader.i8()? {
                    $($number => {
                        $($(let $value = $crate::protocol::Wire::get(reader)?;)*)?
                        Ok(Self::$variant $(($($value),*))?)
                    })*
                    _ => Err($crate::protocol::UNKNOWN),
                }
            }
        }
    };
}

pub(crate) use {fields, message, variants};

macro_rules! simple {
    ($($type:ty: |$value:ident, $writer:ident| $put:expr, |$reader:ident| $get:expr;)*) => {$(
        impl Wire for $type {
            fn put(&self, $writer: &mut Writer<'_>) {
                let $value = self;
                $put;
            }

            fn get($reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                $get
            }
        }
    )*};
}

simple! {
    bool: |value, writer| writer.i8((*value).into()), |reader| Ok(reader.i8()? != 0);
    u16: |value, writer| writer.i16(*value as i16), |reader| Ok(reader.i16()? as u16);
    i32: |value, writer| writer.i32(*value), |reader| reader.i32();
    i64: |value, writer| writer.i64(*value), |reader| reader.i64();
    u64: |value, writer| writer.u64(*value), |reader| reader.u64();
    f64: |value, writer| writer.u64(value.to_bits()), |reader| reader.u64().map(Self::from_bits);
    IpAddr: |value, writer| writer.str(&value.to_string()),
        |reader| reader.str()?.parse().map_err(|_| Malformed("an address is illegal"));
    String: |value, writer| writer.str(value), |reader| reader.string();
    Bytes: |value, writer| writer.bytes(value), |reader| reader.bytes().map(Bytes::copy_from_slice);
    Id: |value, writer| writer.id(*value), |reader| reader.id();
    NodeId: |value, writer| writer.i32(value.0), |reader| reader.i32().map(Self);
    Offset: |value, writer| writer.i64(value.0), |reader| reader.i64().map(Self);
    LeaderEpoch: |value, writer| writer.i32(value.0), |reader| reader.i32().map(Self);
    ProducerId: |value, writer| writer.i64(value.0), |reader| reader.i64().map(Self);
    ProducerEpoch: |value, writer| writer.i16(value.0), |reader| reader.i16().map(Self);
    ErrorCode: |value, writer| writer.i16(value.code()), |reader| Self::try_from_code(reader.i16()?).ok_or(UNKNOWN);
    TopicName: |value, writer| writer.str(value),
        |reader| Self::new(reader.str()?).map_err(|_| Malformed("a name is illegal"));
}

fields!(Producer { id, epoch });
fields!(TopicPartition { topic, partition });
variants!(Outcome { 0 => Abort, 1 => Commit });

/// One byte, so that no array can claim elements that take up none.
impl Wire for () {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.tags(&[]);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.skip_tags()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, writer: &mut Writer<'_>) {
        self.0.put(writer);
        self.1.put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((A::get(reader)?, B::get(reader)?))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, writer: &mut Writer<'_>) {
        self.is_some().put(writer);
        self.iter().for_each(|value| value.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        bool::get(reader)?.then(|| T::get(reader)).transpose()
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, writer: &mut Writer<'_>) {
        self.is_ok().put(writer);
        match self {
            Ok(value) => value.put(writer),
            Err(error) => error.put(writer),
        }
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(if bool::get(reader)? { Ok(T::get(reader)?) } else { Err(E::get(reader)?) })
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        self.iter().for_each(|element| element.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(T::get)
    }
}

impl<T: Wire + Ord> Wire for BTreeSet<T> {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        self.iter().for_each(|element| element.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(T::get)
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        for (key, value) in self {
            key.put(writer);
            value.put(writer);
        }
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(<(K, V)>::get)
    }
}
