//! Which process a request between nodes comes from.
//!
//! A node id, a directory id and a cluster id are all in the data directory, so a copy of that has them too. Only the
//! incarnation id tells the two processes apart. It travels as the request's client id, which every request has, a
//! follower's Fetch included, and which a node of the first release ignores and leaves null.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::metadata::Image;
use crate::protocol::wire::Writer;
use crate::protocol::{ClientId, Wire, message};
use crate::storage::Identity;
use crate::types::{Id, Level, NodeId, Stamp};

const PREFIX: &str = "ottla-node-";

message! {
    #[derive(Copy, PartialEq, Eq)]
    pub struct Sender {
        pub node: NodeId,
        pub directory: Id,
        pub incarnation: Id,
        /// The highest level that its release supports.
        pub newest_level: Level,
        pub stamp: Stamp,
    } + tagged {
        /// The incarnation id of the only process that may take the request, if that matters.
        0 => pub addressee: Option<Id>,
    }
}

impl Sender {
    pub fn of(identity: &Identity) -> Self {
        Self {
            node: identity.node,
            directory: identity.directory,
            incarnation: identity.incarnation,
            newest_level: Level::NEWEST,
            stamp: identity.stamp(),
            addressee: None,
        }
    }

    /// `None` for a client, and for a node of the first release.
    pub fn read(client_id: &ClientId) -> Option<Self> {
        let encoded = client_id.as_bytes().strip_prefix(PREFIX.as_bytes())?;
        Self::from_wire(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    }

    /// Writes the client id of a request's header, whose length has 16 bits in every version.
    pub fn write_client_id<'w, 'a>(&self, writer: &'w mut Writer<'a>) -> &'w mut Writer<'a> {
        let client_id = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.to_wire()));
        writer.i16(client_id.len() as i16).raw(client_id.as_bytes())
    }

    /// Whether a request is from the very process that is registered as a broker in `image`. One that does not say
    /// where it is from is believed while the cluster may have nodes of the first release.
    pub fn is_registered(sender: Option<&Self>, image: &Image) -> bool {
        sender.map_or(image.cluster_level() < Level::STAMPS, |sender| {
            image.brokers.get(&sender.node).is_some_and(|it| it.process.incarnation == sender.incarnation)
        })
    }
}
