//! What the cluster has decided: the records of the metadata log, and the image that they add up to.

mod image;
mod record;

pub use image::{Broker, Feature, Image, PartitionState, Resource, Topic};
pub use record::Record;
