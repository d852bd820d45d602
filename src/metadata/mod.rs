//! What the cluster has decided: the records of the metadata log, and the image that they add up to.

mod broker;
mod image;
mod partition;
mod record;

pub use broker::{Broker, Process, Standing};
pub use image::{Feature, Image, Resource, Topic};
pub use partition::PartitionState;
pub use record::{Change, Record};
