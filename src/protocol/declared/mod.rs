//! Declares the messages and versions of Kafka 4.4 that the `kafka-protocol` crate lacks, and those of Kafka's
//! records for share groups that an import reads.
//!
//! A structure is declared once, with [`declare!`]. Its type, encoder, decoder and shape all come from that.
//! Every declared version is flexible (KIP-482). The decoder allocates only for elements that it has read.
//! `compat-tests/schemas/run` holds each declaration to the schema in Kafka's jar, so the fields have Kafka's
//! names.

mod field;
pub mod group_records;
pub mod newest;
#[cfg(test)]
mod schemas;
pub mod share;
pub mod streams;

pub use self::field::{Declared, Decoder, Encoder, Int8s, Records};

/// Declares structures whose fields are in wire order, with the tagged ones last. A field is `name: Type`,
/// then `[since V]`, `[until V]` or `[tag N]` if one applies, and then `= default` unless the type's own
/// default will do. An `Option` is a nullable field. A version that lacks a field leaves it out.
macro_rules! declare {
    ($($(#[$meta:meta])* struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty $([$rule:ident $value:literal])? $(= $default:expr)?),*
        $(,)?
    })*) => {$(
        #[derive(Debug, Clone)]
        $(#[$meta])*
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        #[allow(clippy::derivable_impls, reason = "only some structures have defaults of their own")]
        impl Default for $name {
            fn default() -> Self {
                Self { $($field: declare!(@default $($default)?),)* }
            }
        }

        impl $name {
            #[allow(dead_code, reason = "only requests and their parts are checked")]
            pub const SHAPE: $crate::protocol::shape::Shape = &[$(
                $crate::protocol::shape::Field::new(stringify!($field), <$type as Declared>::KIND)
                    $(.$rule($value))?
            ),*];
        }

        impl Declared for $name {
            const KIND: $crate::protocol::shape::FieldType =
                $crate::protocol::shape::FieldType::Struct(Self::SHAPE);

            fn put(&self, encoder: &mut Encoder) {
                let mut tagged = Vec::new();
                $(declare!(@put encoder tagged self.$field, $type [$($rule $value)?] $($default)?);)*
                encoder.tags(&mut tagged);
            }

            fn get(decoder: &mut Decoder<'_>) -> Result<Self, $crate::protocol::wire::Malformed> {
                let mut this = Self::default();
                $(declare!(@get decoder this.$field, [$($rule $value)?]);)*
                decoder.tags(&mut |_tag, _decoder| {
                    $(declare!(@get_tagged _tag _decoder this.$field, [$($rule $value)?]);)*
                    Ok(())
                })?;
                Ok(this)
            }

            #[cfg(test)]
            fn layout(&self, version: i16) -> String {
                let mut shape = Self::SHAPE.iter();
                let fields = [$(
                    shape.next().filter(|field| field.exists_in(version)).map(|field| {
                        let tag = field.tag.map(|tag| format!(" tag {tag}")).unwrap_or_default();
                        format!("{}{tag}: {}", stringify!($field), self.$field.layout(version))
                    })
                ),*];
                format!("{{{}}}", fields.into_iter().flatten().collect::<Vec<_>>().join(", "))
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@put $encoder:ident $tagged:ident $field:expr, $type:ty [tag $tag:literal] $($default:expr)?) => {
        $tagged.extend($encoder.unless_default::<$type>($tag, &$field, &declare!(@default $($default)?)))
    };
    (@put $encoder:ident $tagged:ident $field:expr, $type:ty [$($rule:tt)*] $($default:expr)?) => {
        if declare!(@exists $encoder.version, $($rule)*) {
            $field.put($encoder);
        }
    };
    (@get $decoder:ident $field:expr, [tag $tag:literal]) => {};
    (@get $decoder:ident $field:expr, [$($rule:tt)*]) => {
        if declare!(@exists $decoder.version, $($rule)*) {
            $field = Declared::get($decoder)?;
        }
    };
    (@get_tagged $found:ident $decoder:ident $field:expr, [tag $tag:literal]) => {
        if $found == $tag {
            $field = Declared::get($decoder)?;
        }
    };
    (@get_tagged $found:ident $decoder:ident $field:expr, [$($rule:tt)*]) => {};
    (@exists $version:expr,) => { true };
    (@exists $version:expr, since $since:literal) => { $version >= $since };
    (@exists $version:expr, until $until:literal) => { $version <= $until };
}

/// Makes declared structures usable wherever those of `kafka-protocol` are. An entry gives the versions that
/// the structure has. That of a request goes on with `=> key, response type`.
macro_rules! messages {
    ($($name:ident $min:literal..=$max:literal $(=> $key:literal, $response:ty)?;)*) => {
        $(
            impl kafka_protocol::protocol::Message for $name {
                const VERSIONS: kafka_protocol::protocol::VersionRange =
                    kafka_protocol::protocol::VersionRange { min: $min, max: $max };
                const DEPRECATED_VERSIONS: Option<kafka_protocol::protocol::VersionRange> = None;
            }

            impl kafka_protocol::protocol::HeaderVersion for $name {
                fn header_version(_version: i16) -> i16 {
                    messages!(@header $($key)?)
                }
            }

            impl kafka_protocol::protocol::Encodable for $name {
                fn encode<B: kafka_protocol::protocol::buf::ByteBufMut>(
                    &self,
                    buffer: &mut B,
                    version: i16,
                ) -> anyhow::Result<()> {
                    buffer.put_slice(&self.to_bytes(version));
                    Ok(())
                }

                fn compute_size(&self, version: i16) -> anyhow::Result<usize> {
                    Ok(self.to_bytes(version).len())
                }
            }

            impl kafka_protocol::protocol::Decodable for $name {
                fn decode<B: kafka_protocol::protocol::buf::ByteBuf>(
                    buffer: &mut B,
                    version: i16,
                ) -> anyhow::Result<Self> {
                    let bytes = buffer.peek_bytes(0..buffer.remaining());
                    let mut decoder = Decoder::new(&bytes, version);
                    let message = Self::get(&mut decoder)?;
                    buffer.advance(bytes.len() - decoder.rest().len());
                    Ok(message)
                }
            }

            $(impl kafka_protocol::protocol::Request for $name {
                const KEY: i16 = $key;
                type Response = $response;
            })?
        )*

        #[cfg(test)]
        pub const LAYOUTS: &[super::MessageLayout] =
            &[$((stringify!($name), $min..=$max, |version| $name::default().layout(version))),*];
    };
    (@header) => { 1 };
    (@header $key:literal) => { 2 };
}

use {declare, messages};

/// A declared message's name and versions, and a function that describes one version as
/// [`Declared::layout`] does.
#[cfg(test)]
pub type MessageLayout = (&'static str, std::ops::RangeInclusive<i16>, fn(i16) -> String);

#[cfg(test)]
mod tests {
    use super::*;

    declare! {
        #[derive(PartialEq)]
        struct Inner {
            port: u16,
        }

        #[derive(PartialEq)]
        struct Outer {
            old: i8 [until 0] = 7,
            new: Option<Vec<String>> [since 1],
            inner: Option<Inner>,
            epoch: i32 [tag 1] = -1,
        }
    }

    #[test]
    fn a_version_has_only_its_own_fields_and_a_default_tag_is_left_out() {
        let full = Outer { old: 3, new: Some(vec!["a".into()]), inner: Some(Inner { port: 258 }), epoch: 5 };
        assert_eq!(Outer::default().to_bytes(0), [7, 0xff, 0]);
        assert_eq!(full.to_bytes(1), [2, 2, b'a', 1, 1, 2, 0, 1, 1, 4, 0, 0, 0, 5]);
        let decode = |version| Outer::get(&mut Decoder::new(&full.to_bytes(version), version));
        assert_eq!(decode(0), Ok(Outer { new: None, ..full.clone() }));
        assert_eq!(decode(1), Ok(Outer { old: 7, ..full.clone() }));
    }

    #[test]
    fn a_list_that_claims_more_elements_than_it_has_is_refused() {
        assert!(Outer::get(&mut Decoder::new(&[0xff, 0xff, 0xff, 0xff, 0x07, 1], 1)).is_err());
    }
}
