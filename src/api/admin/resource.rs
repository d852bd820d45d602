//! How requests name the things that have settings, and the part that both ways of altering them share.

use super::named_twice;
use crate::api::prelude::*;
use crate::controller::ConfigChange;
use crate::metadata::Resource;
use crate::types::TopicName;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const BROKER_LOGGER: i8 = 8;
pub(super) const CLIENT_METRICS: i8 = 16;
pub(super) const GROUP: i8 = 32;

/// One resource's part of a request to alter settings.
pub(super) struct Alteration<'a> {
    pub kind: i8,
    pub name: &'a str,
    pub changes: Result<Vec<ConfigChange>, Refusal>,
}

impl Call {
    /// `rights` are those to a topic's settings, a group's and the cluster's.
    pub(super) fn check_resource(
        &self,
        [topic, group, cluster]: [Right; 3],
        kind: i8,
        name: &str,
    ) -> Result<(), Refusal> {
        Ok(match kind {
            TOPIC => self.check(topic, name),
            GROUP => self.check(group, name),
            BROKER | BROKER_LOGGER | CLIENT_METRICS => self.check_cluster(cluster),
            _ => Ok(()),
        }?)
    }

    pub(super) fn resource(&self, kind: i8, name: &str) -> Result<Resource, Refusal> {
        let node_id = self.origin;
        let invalid = |why: String| Err(Refusal::new(ErrorCode::InvalidRequest, why));
        match kind {
            TOPIC => TopicName::new(name)
                .map(Resource::Topic)
                .map_err(|why| Refusal::new(ErrorCode::InvalidTopicException, why.to_string())),
            BROKER if name.is_empty() => Ok(Resource::AllBrokers),
            BROKER if name.parse() == Ok(node_id.0) => Ok(Resource::Broker(node_id)),
            BROKER => {
                invalid(format!("This is broker {node_id}. Name it, or all brokers with an empty name."))
            }
            GROUP if name.is_empty() => invalid("The group id is empty.".into()),
            GROUP => Ok(Resource::Group(name.into())),
            _ => invalid("Only topics, brokers and groups have settings.".into()),
        }
    }

    pub(super) async fn alter(
        &self,
        alterations: Vec<Alteration<'_>>,
        rights: [Right; 3],
        replace: bool,
        validate_only: bool,
    ) -> Vec<Result<(), Refusal>> {
        let repeated_resources = repeated(alterations.iter().map(|it| (it.kind, it.name)));
        let check = |Alteration { kind, name, changes }| {
            let changes = changes?;
            if repeated_resources.contains(&(kind, name))
                || !repeated(changes.iter().map(|change| &change.name)).is_empty()
            {
                return Err(named_twice());
            }
            self.check_resource(rights, kind, name)?;
            match self.resource(kind, name) {
                _ if kind == TOPIC && name.is_empty() => {
                    Err(Refusal::new(ErrorCode::InvalidRequest, "Name a topic."))
                }
                Err(Refusal { code: ErrorCode::InvalidTopicException, .. }) => {
                    Err(ErrorCode::UnknownTopicOrPartition.into())
                }
                resource => Ok((resource?, changes)),
            }
        };
        let parts = alterations.into_iter().map(check).collect();
        self.decide_each(parts, validate_only, move |decider, (resource, changes)| {
            decider.alter_config(resource, &changes, replace)
        })
        .await
    }
}

pub(super) fn required(value: &Option<impl std::ops::Deref<Target = str>>) -> Result<String, Refusal> {
    owned(value).ok_or(Refusal::new(ErrorCode::InvalidRequest, "A setting's value is null."))
}
