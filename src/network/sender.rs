//! Says which process a request between nodes comes from.
//!
//! The node id, the directory id and the cluster id are all stored in the data directory, so a process that
//! runs on a copy of the directory has them too. Only the incarnation id, which is random for each process,
//! tells the two apart. The identity travels in the header's client id, because every request has that field,
//! a follower's Fetch included. A node of the first release ignores the field and leaves it null.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::metadata::MetadataImage;
use crate::protocol::wire::Writer;
use crate::protocol::{ClientId, Wire, message};
use crate::storage::NodeIdentity;
use crate::types::{ClusterLevel, DirectoryStamp, Id, NodeId};

const PREFIX: &str = "ottla-node-";

message! {
    /// The identity of the process that sent a request to another node.
    #[derive(Copy, PartialEq, Eq)]
    pub struct SenderIdentity {
        pub node: NodeId,
        pub directory: Id,
        pub incarnation: Id,
        /// The highest cluster level that the sender's release supports.
        pub newest_level: ClusterLevel,
        /// The latest stamp in the sender's data directory, by which an old copy of the directory is
        /// recognised.
        pub stamp: DirectoryStamp,
    } + tagged {
        /// The incarnation id of the only process that may handle the request, or `None` if any process at
        /// the address may.
        0 => pub addressee: Option<Id>,
    }
}

impl SenderIdentity {
    pub fn of(identity: &NodeIdentity) -> Self {
        Self {
            node: identity.node,
            directory: identity.directory_id,
            incarnation: identity.incarnation_id,
            newest_level: ClusterLevel::NEWEST,
            stamp: identity.stamp(),
            addressee: None,
        }
    }

    /// Decodes the identity in a request's client id. Returns `None` for a Kafka client, and for a node of
    /// the first release.
    pub fn read(client_id: &ClientId) -> Option<Self> {
        let encoded = client_id.as_bytes().strip_prefix(PREFIX.as_bytes())?;
        Self::from_wire(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
    }

    /// Writes this identity as the client id of a request header. That field has a 16-bit length in every
    /// version.
    pub fn write_client_id<'w, 'a>(&self, writer: &'w mut Writer<'a>) -> &'w mut Writer<'a> {
        let client_id = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(self.to_wire()));
        writer.i16(client_id.len() as i16).raw(client_id.as_bytes())
    }

    /// Whether a request comes from the very process that is registered as a broker in `image`. Nodes of
    /// ottla's first release send no identity. So a request without one passes while the cluster is at level
    /// 1, at which such nodes may still be part of it.
    pub fn is_registered(sender: Option<&Self>, image: &MetadataImage) -> bool {
        sender.map_or(image.cluster_level() < ClusterLevel::STAMPS, |sender| {
            image.brokers.get(&sender.node).is_some_and(|it| it.process.incarnation_id == sender.incarnation)
        })
    }
}
