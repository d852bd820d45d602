//! `kafka-acls`.

use std::collections::BTreeSet;
use std::fmt::Debug;

use clap::{ArgGroup, Args};

use super::connection::ToolConnection;
use super::table::print_fields;
use crate::cli::acl::{self, kebab_case_name};
use crate::cli::output::{CliResult, CommandOutput};
use crate::client::ClusterClient;
use crate::metadata::{Acl, AclOperation, AclPermission, CLUSTER_NAME, PatternType, ResourceType};
use crate::security::AclFilter;

/// The pattern types of Kafka's protocol, from the code 1 on.
const PATTERN_TYPES: [&str; 4] = ["any", "match", "literal", "prefixed"];

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("action").required(true)))]
pub struct Acls {
    /// Add ACLs
    #[arg(long, group = "action")]
    add: bool,
    /// Remove the ACLs that the options describe, or without a principal all of a resource's
    #[arg(long, group = "action")]
    remove: bool,
    /// List the ACLs
    #[arg(long, group = "action")]
    list: bool,
    /// Remove without asking
    #[arg(long)]
    force: bool,
    /// A principal to allow, such as User:ann; may be repeated, as may each option below that has a value
    #[arg(long, value_name = "PRINCIPAL", value_parser = parse_principal, conflicts_with = "list")]
    allow_principal: Vec<String>,
    /// A principal to deny
    #[arg(long, value_name = "PRINCIPAL", value_parser = parse_principal)]
    #[arg(conflicts_with_all = ["list", "producer", "consumer"])]
    deny_principal: Vec<String>,
    /// An address from which the principals are allowed
    #[arg(long, value_name = "HOST", default_value = "*")]
    allow_host: Vec<String>,
    /// An address from which the principals are denied
    #[arg(long, value_name = "HOST", default_value = "*")]
    deny_host: Vec<String>,
    /// For --list: only this principal's ACLs
    #[arg(long, value_parser = parse_principal, conflicts_with_all = ["add", "remove"])]
    principal: Vec<String>,
    /// An operation, such as Read
    #[arg(long, default_value = "All", value_parser = parse_operation, conflicts_with_all = ["producer", "consumer"])]
    operation: Vec<AclOperation>,
    /// The operations that a producer needs
    #[arg(long, requires = "topic")]
    producer: bool,
    /// With --producer: IdempotentWrite on the cluster too
    #[arg(long, requires = "producer")]
    idempotent: bool,
    /// The operations that a consumer needs
    #[arg(long, requires_all = ["topic", "group"])]
    consumer: bool,
    /// A topic, or * for all
    #[arg(long)]
    topic: Vec<String>,
    /// A group, or * for all
    #[arg(long)]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long, num_args = 0..=1, default_missing_value = CLUSTER_NAME, value_name = CLUSTER_NAME)]
    cluster: Option<String>,
    /// How the names match
    #[arg(long, default_value = "literal", value_parser = PATTERN_TYPES, ignore_case = true)]
    resource_pattern_type: String,
    #[command(flatten)]
    connect: ToolConnection,
}

fn parse_principal(text: &str) -> Result<String, &'static str> {
    if text.contains(':') { Ok(text.trim().into()) } else { Err("write it as User:NAME") }
}

fn parse_operation(text: &str) -> Result<AclOperation, &'static str> {
    let name = text.trim().replace('_', "");
    let known = AclOperation::EACH.iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(&name));
    known.copied().ok_or("it is not an operation, such as Read or DescribeConfigs")
}

/// The operations that mean something on a type of resource.
fn has_operation(resource_type: ResourceType, operation: AclOperation) -> bool {
    use AclOperation::*;
    let own: &[_] = match resource_type {
        ResourceType::Topic => &[Read, Write, Create, Delete, Alter, DescribeConfigs, AlterConfigs],
        ResourceType::Group => &[Read, Delete, DescribeConfigs, AlterConfigs],
        ResourceType::Cluster => {
            &[Create, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite, Alter]
        }
        _ => &[Write, TwoPhaseCommit],
    };
    own.contains(&operation) || [All, Describe].contains(&operation)
}

/// Returns a variant's name as Java's enums have it, such as `TRANSACTIONAL_ID`.
fn java_name(variant: &impl Debug) -> String {
    kebab_case_name(variant).replace('-', "_").to_uppercase()
}

fn pattern_text(acl: &Acl) -> String {
    let resource_type = java_name(&acl.resource_type);
    let pattern_type = java_name(&acl.pattern_type);
    format!(
        "ResourcePattern(resourceType={resource_type}, name={}, patternType={pattern_type})",
        acl.resource_name
    )
}

fn entry_text(Acl { principal, host, operation, permission, .. }: &Acl) -> String {
    let operation = java_name(operation);
    format!(
        "(principal={principal}, host={host}, operation={operation}, permissionType={})",
        java_name(permission)
    )
}

/// Prints ACLs by their resource. `heading` returns the line above a resource's entries, and `indent` stands
/// before the first of them.
fn print(
    output: &mut CommandOutput,
    acls: &[&Acl],
    heading: fn(String) -> String,
    indent: &str,
) -> CliResult {
    for entries in acls.chunk_by(|a, b| pattern_text(a) == pattern_text(b)) {
        output.line(heading(pattern_text(entries[0])))?;
        for (index, acl) in entries.iter().enumerate() {
            print_fields(output, &[if index == 0 { indent } else { "" }, &entry_text(acl)])?;
        }
        output.line("")?;
    }
    Ok(())
}

fn print_current(output: &mut CommandOutput, acls: &[&Acl]) -> CliResult {
    print(output, acls, |pattern| format!("Current ACLs for resource `{pattern}`:"), "")
}

impl Acls {
    pub fn run(self) -> CliResult {
        if !self.list && self.resources().is_empty() {
            return Err("name a resource with --topic, --group, --transactional-id or --cluster"
                .to_owned()
                .into());
        }
        let described = self.described_acls()?;
        self.connect.run(async |cluster, output| {
            if self.add {
                return self.add(cluster, output, &described).await;
            }
            let filters: Vec<_> =
                self.resources().into_iter().map(|resource| self.filter(resource)).collect();
            let mut acls = acl::describe(cluster, &AclFilter::ANY).await?;
            acls.retain(|acl| filters.is_empty() || filters.iter().any(|filter| filter.matches(acl)));
            if self.remove {
                return self.remove(cluster, output, acls, &described).await;
            } else if self.principal.is_empty() {
                return print_current(output, &Vec::from_iter(&acls));
            }
            for principal in &self.principal {
                output.line(format_args!("ACLs for principal `{principal}`"))?;
                print_current(
                    output,
                    &Vec::from_iter(acls.iter().filter(|acl| acl.principal == *principal)),
                )?;
            }
            Ok(())
        })
    }

    async fn add(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        acls: &BTreeSet<Acl>,
    ) -> CliResult {
        if PatternType::from_code(self.pattern_code()).is_none() {
            return Err("--add needs a --resource-pattern-type of literal or prefixed".to_owned().into());
        } else if acls.is_empty() {
            return Err("--add needs an --allow-principal or a --deny-principal".to_owned().into());
        }
        let existing = acl::describe(cluster, &AclFilter::ANY).await?;
        for acl in acls.intersection(&existing) {
            let entry = entry_text(acl);
            output
                .line(format_args!("Acl (pattern={}, entry={entry}) already exists.", pattern_text(acl)))?;
        }
        let new = acls - &existing;
        if !new.is_empty() {
            acl::add(cluster, &new).await?;
        }
        print(output, &Vec::from_iter(&new), |pattern| format!("Adding ACLs for resource `{pattern}`: "), " ")
    }

    async fn remove(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        mut acls: BTreeSet<Acl>,
        described: &BTreeSet<Acl>,
    ) -> CliResult {
        let is_described = |acl: &Acl| {
            let is_same = |it: &Acl| {
                entry_text(it) == entry_text(acl)
                    && self.filter((it.resource_type, &it.resource_name)).matches(acl)
            };
            described.iter().any(is_same)
        };
        let names_principals = !self.allow_principal.is_empty() || !self.deny_principal.is_empty();
        acls.retain(|acl| !names_principals || is_described(acl));
        if !self.force {
            print_current(output, &Vec::from_iter(&acls))?;
            if !output.can_ask() {
                return Err("nothing was removed, because there is nobody to ask; add --force"
                    .to_owned()
                    .into());
            }
        }
        if !acls.is_empty() && output.confirm(self.force)? {
            acl::remove(cluster, &acls).await?;
        }
        Ok(())
    }

    fn pattern_code(&self) -> i8 {
        let index = PATTERN_TYPES.iter().position(|it| it.eq_ignore_ascii_case(&self.resource_pattern_type));
        index.expect("clap allows only these") as i8 + 1
    }

    fn resources(&self) -> Vec<(ResourceType, &str)> {
        let lists = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named =
            lists.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.trim())));
        let has_cluster = self.cluster.is_some() || self.idempotent;
        named.chain(has_cluster.then_some((ResourceType::Cluster, CLUSTER_NAME))).collect()
    }

    fn filter(&self, (resource_type, name): (ResourceType, &str)) -> AclFilter {
        let is_literal = resource_type == ResourceType::Cluster;
        AclFilter {
            resource_type: resource_type as i8,
            pattern_type: if is_literal { PatternType::Literal as i8 } else { self.pattern_code() },
            name: Some(name.into()),
            ..AclFilter::ANY
        }
    }

    fn operations_on(&self, resource_type: ResourceType) -> Vec<AclOperation> {
        use AclOperation::*;
        if !self.producer && !self.consumer {
            return self.operation.clone();
        }
        let (of_producer, of_consumer): (&[_], &[_]) = match resource_type {
            ResourceType::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceType::Group => (&[], &[Read]),
            ResourceType::TransactionalId => (&[Write, Describe], &[]),
            _ => (if self.idempotent { &[IdempotentWrite] } else { &[] }, &[]),
        };
        let of_producer = of_producer.iter().filter(|_| self.producer);
        of_producer.chain(of_consumer.iter().filter(|_| self.consumer)).copied().collect()
    }

    /// Returns an ACL for each combination of a resource, an operation, a principal and a host.
    fn described_acls(&self) -> CliResult<BTreeSet<Acl>> {
        let sides = [
            (AclPermission::Allow, &self.allow_principal, &self.allow_host),
            (AclPermission::Deny, &self.deny_principal, &self.deny_host),
        ];
        let mut acls = BTreeSet::new();
        for resource @ (resource_type, name) in self.resources() {
            let pattern_type = PatternType::from_code(self.filter(resource).pattern_type);
            for operation in self.operations_on(resource_type) {
                if !has_operation(resource_type, operation) {
                    return Err(format!("{resource_type:?} has no operation {operation:?}").into());
                }
                for (permission, principals, hosts) in sides {
                    let clients = principals.iter().flat_map(|it| hosts.iter().map(move |host| (it, host)));
                    acls.extend(clients.map(|(principal, host)| Acl {
                        resource_type,
                        pattern_type: pattern_type.unwrap_or(PatternType::Literal),
                        resource_name: name.into(),
                        principal: principal.clone(),
                        host: host.trim().into(),
                        operation,
                        permission,
                    }));
                }
            }
        }
        Ok(acls)
    }
}
