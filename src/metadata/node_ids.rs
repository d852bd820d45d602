//! [`NodeIds`], the type of a partition's replica lists.
//!
//! Every node holds six such lists for each partition of the cluster, and copies them at each change. Nearly
//! all have three members or fewer, so those are stored without a heap allocation.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::NodeId;

const INLINE_LEN: usize = 3;

/// An ordered list of node ids, in 16 bytes. It is read as a slice, and encoded like a `Vec`.
#[derive(Clone)]
pub struct NodeIds(Storage);

#[derive(Clone)]
enum Storage {
    Inline { len: u8, nodes: [NodeId; INLINE_LEN] },
    // An `Arc<[NodeId]>` would be two words wide, and make every list larger.
    Shared(Arc<Vec<NodeId>>),
}

impl NodeIds {
    pub fn push(&mut self, node: NodeId) {
        match &mut self.0 {
            Storage::Inline { len, nodes } if usize::from(*len) < INLINE_LEN => {
                nodes[usize::from(*len)] = node;
                *len += 1;
            }
            Storage::Inline { nodes, .. } => {
                let longer = nodes.iter().copied().chain([node]).collect();
                self.0 = Storage::Shared(Arc::new(longer));
            }
            Storage::Shared(nodes) => Arc::make_mut(nodes).push(node),
        }
    }

    /// Removes `node`, and returns whether it was there. The others keep their order.
    pub fn remove(&mut self, node: NodeId) -> bool {
        let was_there = self.contains(&node);
        if was_there {
            *self = self.iter().copied().filter(|other| *other != node).collect();
        }
        was_there
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Default for NodeIds {
    fn default() -> Self {
        Self(Storage::Inline { len: 0, nodes: [NodeId::NONE; INLINE_LEN] })
    }
}

impl Deref for NodeIds {
    type Target = [NodeId];

    fn deref(&self) -> &[NodeId] {
        match &self.0 {
            Storage::Inline { len, nodes } => &nodes[..usize::from(*len)],
            Storage::Shared(nodes) => nodes.as_slice(),
        }
    }
}

impl<'a> IntoIterator for &'a NodeIds {
    type Item = &'a NodeId;
    type IntoIter = std::slice::Iter<'a, NodeId>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl FromIterator<NodeId> for NodeIds {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        let mut list = Self::default();
        nodes.into_iter().for_each(|node| list.push(node));
        list
    }
}

impl From<Vec<NodeId>> for NodeIds {
    fn from(nodes: Vec<NodeId>) -> Self {
        nodes.into_iter().collect()
    }
}

impl PartialEq for NodeIds {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for NodeIds {}

impl fmt::Debug for NodeIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Wire for NodeIds {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        self.iter().for_each(|node| node.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(<NodeId as Wire>::get)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_behaves_and_is_encoded_like_a_vec_at_any_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut list = NodeIds::default();
        let mut model = Vec::new();
        for _ in 0..2000 {
            let copy = list.clone();
            let model_of_copy = model.clone();
            let node = NodeId(rng.i32(0..7));
            let was_there = model.contains(&node);
            assert_eq!(list.remove(node), was_there);
            model.retain(|other| *other != node);
            if !was_there {
                list.push(node);
                model.push(node);
            }
            assert_eq!(list.to_vec(), model);
            assert_eq!(copy.to_vec(), model_of_copy);
            assert_ne!(list, copy);
            assert_eq!(list.to_wire(), model.to_wire());
            assert_eq!(NodeIds::from_wire(&model.to_wire()).unwrap(), list);
        }
        assert!(size_of::<NodeIds>() <= 16);
    }
}
