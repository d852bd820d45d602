//! `ottla acl`: lists, adds and removes ACLs.
//!
//! A removal deletes exactly the ACLs that it has shown, and never a DENY entry unless `--deny` is given.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt::Debug;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Subcommand};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use serde_json::{Value, json};

use super::output::{CliError, CliResult, CommandOutput, count_with_noun, note};
use crate::client::ClusterClient;
use crate::metadata::{Acl, AclOperation, AclPermission, CLUSTER_NAME, PatternType, ResourceType};
use crate::protocol::text;
use crate::security::{AclFilter, is_valid_acl_host};

const COLUMNS: [&str; 7] =
    ["principal", "permission", "operation", "resource_type", "pattern", "name", "host"];
const OPERATIONS: [&str; 13] = [
    "all",
    "read",
    "write",
    "create",
    "delete",
    "alter",
    "describe",
    "cluster-action",
    "describe-configs",
    "alter-configs",
    "idempotent-write",
    "create-tokens",
    "describe-tokens",
];

#[derive(Debug, Subcommand)]
pub enum AclCommand {
    /// List all ACLs, or those that match the options
    #[command(after_help = "Examples:\n  ottla acl list\n  ottla acl list --user ann")]
    List(AclOptions),
    /// Allow or deny a user some operations on some resources
    #[command(after_help = "Examples:
  ottla acl add --user ann --operation read --topic orders --group billing
  ottla acl add --user shop --operation write,create --topic shop. --prefixed")]
    #[command(mut_arg("user", |it| it.required(true)), mut_arg("operation", |it| it.required(true)))]
    #[command(group(
        ArgGroup::new("resource")
            .args(["topic", "group", "transactional_id", "token_owner", "cluster"])
            .multiple(true)
            .required(true)
    ))]
    Add(AclOptions),
    /// Remove the ACLs that match the options, after showing them. Denials are removed only with --deny
    #[command(after_help = "Examples:\n  ottla acl remove --user ann --topic orders --execute")]
    Remove {
        #[command(flatten)]
        options: AclOptions,
        /// Remove them without asking
        #[arg(long)]
        execute: bool,
    },
}

// The options that describe the ACLs to add, or select the ACLs to list or remove.
#[derive(Debug, Args)]
pub struct AclOptions {
    /// A user's name, or * for everyone
    #[arg(long)]
    user: Option<String>,
    /// One or more, with commas between them
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(OPERATIONS).map(parse_operation))]
    operation: Vec<AclOperation>,
    /// A topic, or * for all; may be repeated
    #[arg(long)]
    topic: Vec<String>,
    /// A group, or * for all; may be repeated
    #[arg(long)]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// A user whose delegation tokens may be created or described, or * for all; may be repeated
    #[arg(long, value_name = "USER", value_parser = parse_token_owner)]
    token_owner: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
    /// ACLs that deny. A denial wins over every permission
    #[arg(long)]
    deny: bool,
    /// ACLs for one client address or range
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
}

fn parse_operation(name: String) -> AclOperation {
    *AclOperation::EACH.iter().find(|it| kebab_case_name(it) == name).expect("each name is an operation's")
}

fn parse_token_owner(name: &str) -> Result<String, Infallible> {
    Ok(if name == "*" || name.starts_with("User:") { name.into() } else { format!("User:{name}") })
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    if is_valid_acl_host(text) {
        Ok(text.into())
    } else {
        Err("give an IP address, a range such as 10.0.0.0/8, or *")
    }
}

/// Returns an enum variant's `Debug` name in kebab case, such as `transactional-id`. The variant names of the
/// ACL enums are therefore part of the command line's arguments and output.
pub(super) fn kebab_case_name(variant: &impl Debug) -> String {
    let parts = format!("{variant:?}")
        .chars()
        .map(|c| if c.is_uppercase() { format!("-{c}") } else { c.into() })
        .collect::<String>();
    parts[1..].to_lowercase()
}

fn rows(acls: &BTreeSet<Acl>) -> Value {
    let row = |acl: &Acl| {
        let cells = [
            acl.principal.clone(),
            kebab_case_name(&acl.permission),
            kebab_case_name(&acl.operation),
            kebab_case_name(&acl.resource_type),
            kebab_case_name(&acl.pattern_type),
            acl.resource_name.clone(),
            acl.host.clone(),
        ];
        COLUMNS.into_iter().zip(cells).collect::<Value>()
    };
    acls.iter().map(row).collect()
}

impl AclCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::List(options) => output
                .show(rows(&options.find_matching(cluster).await?), |output, rows| {
                    output.table(rows, &COLUMNS)
                }),
            Self::Add(options) => {
                let acls = options.to_acls();
                add(cluster, &acls).await?;
                options.warn_of_wildcards();
                output.show(rows(&acls), |output, rows| output.table(rows, &COLUMNS))
            }
            Self::Remove { options, execute } => {
                if options.user.is_none() && options.resources().is_empty() {
                    return Err(CliError::Usage(
                        "this could remove every ACL; name a --user or a resource".into(),
                    ));
                }
                output.set_ignore_closed_pipe(execute);
                let mut acls = options.find_matching(cluster).await?;
                // Keep DENY entries unless --deny was given. Removing one would widen what a principal may
                // do, when the user meant to revoke a permission.
                acls.retain(|acl| options.deny || acl.permission == AclPermission::Allow);
                if !output.is_json {
                    output.table(&rows(&acls), &COLUMNS)?;
                }
                let applied = if acls.is_empty() { execute } else { output.confirm(execute)? };
                if applied {
                    remove(cluster, &acls).await?;
                    note(format_args!("Removed {}", count_with_noun(acls.len(), "ACL")));
                }
                output.show(json!({ "applied": applied, "acls": rows(&acls) }), |_, _| Ok(()))
            }
        }
    }
}

/// Returns the cluster's ACLs that match a filter.
pub(super) async fn describe(cluster: &ClusterClient, filter: &AclFilter) -> CliResult<BTreeSet<Acl>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource_type)
        .with_resource_name_filter(filter.name.as_deref().map(text))
        .with_pattern_type_filter(filter.pattern_type)
        .with_principal_filter(filter.principal.as_deref().map(text))
        .with_host_filter(filter.host.as_deref().map(text))
        .with_operation(filter.operation)
        .with_permission_type(filter.permission);
    let response = cluster
        .send_admin_request(&request, "listing ACLs", |it| vec![(it.error_code, &it.error_message)])
        .await?;
    let all = response.resources.iter().flat_map(|resource| {
        resource.acls.iter().filter_map(|it| {
            Some(Acl {
                resource_type: ResourceType::from_code(resource.resource_type)?,
                pattern_type: PatternType::from_code(resource.pattern_type)?,
                resource_name: resource.resource_name.to_string(),
                principal: it.principal.to_string(),
                host: it.host.to_string(),
                operation: AclOperation::from_code(it.operation)?,
                permission: AclPermission::from_code(it.permission_type)?,
            })
        })
    });
    Ok(all.collect())
}

pub(super) async fn add(cluster: &ClusterClient, acls: &BTreeSet<Acl>) -> CliResult {
    let creations = acls.iter().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.resource_type as i8)
            .with_resource_name(text(&acl.resource_name))
            .with_resource_pattern_type(acl.pattern_type as i8)
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    cluster
        .send_admin_request(&request, "adding ACLs", |it| {
            it.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await?;
    Ok(())
}

/// Deletes exactly `acls`, with one exact filter for each, so that nothing is removed that was not shown.
pub(super) async fn remove(cluster: &ClusterClient, acls: &BTreeSet<Acl>) -> CliResult {
    let filters = acls.iter().map(|acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.resource_type as i8)
            .with_resource_name_filter(Some(text(&acl.resource_name)))
            .with_pattern_type_filter(acl.pattern_type as i8)
            .with_principal_filter(Some(text(&acl.principal)))
            .with_host_filter(Some(text(&acl.host)))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    cluster
        .send_admin_request(&request, "removing ACLs", |it| {
            it.filter_results.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await?;
    Ok(())
}

impl AclOptions {
    fn principal(&self) -> Option<String> {
        self.user.as_ref().map(|user| format!("User:{}", user.strip_prefix("User:").unwrap_or(user)))
    }

    fn resources(&self) -> Vec<(ResourceType, &str)> {
        let lists = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
            (ResourceType::User, &self.token_owner),
        ];
        let named = lists.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, &**name)));
        named.chain(self.cluster.then_some((ResourceType::Cluster, CLUSTER_NAME))).collect()
    }

    /// Warns of each name with a `*` that is no wildcard. Only a literal `*` on its own is one.
    fn warn_of_wildcards(&self) {
        for (_, name) in self.resources() {
            let Some((prefix, _)) = name.split_once('*') else { continue };
            let remedy = match prefix {
                _ if name == "*" && !self.prefixed => continue,
                "" => "Only '*' on its own, without --prefixed, matches every name".to_owned(),
                _ => format!("For all names that begin with {prefix:?}, give that with --prefixed"),
            };
            note(format_args!(
                "Warning: the * in {name:?} is no wildcard, and matches only a * in a name. {remedy}. \
                 `ottla acl remove` takes this ACL back."
            ));
        }
    }

    /// Returns one ACL for each combination of an operation and a resource.
    fn to_acls(&self) -> BTreeSet<Acl> {
        let principal = self.principal().expect("--user is required");
        let acl = |(resource_type, name): (ResourceType, &str), operation| Acl {
            resource_type,
            pattern_type: if self.prefixed && resource_type != ResourceType::Cluster {
                PatternType::Prefixed
            } else {
                PatternType::Literal
            },
            resource_name: name.into(),
            principal: principal.clone(),
            host: self.host.clone().unwrap_or("*".into()),
            operation,
            permission: if self.deny { AclPermission::Deny } else { AclPermission::Allow },
        };
        self.resources()
            .into_iter()
            .flat_map(|resource| self.operation.iter().map(move |operation| acl(resource, *operation)))
            .collect()
    }

    /// Returns the cluster's ACLs that match these options. A DescribeAcls filter names only one resource and
    /// one operation, so those two are filtered here and not by the broker.
    async fn find_matching(&self, cluster: &ClusterClient) -> CliResult<BTreeSet<Acl>> {
        let mut filter = AclFilter { principal: self.principal(), host: self.host.clone(), ..AclFilter::ANY };
        if self.prefixed {
            filter.pattern_type = PatternType::Prefixed as i8;
        }
        if self.deny {
            filter.permission = AclPermission::Deny as i8;
        }
        let all = describe(cluster, &filter).await?.into_iter();
        let resources = self.resources();
        let is_match = |acl: &Acl| {
            (resources.is_empty() || resources.contains(&(acl.resource_type, &acl.resource_name)))
                && (self.operation.is_empty() || self.operation.contains(&acl.operation))
        };
        Ok(all.filter(is_match).collect())
    }
}
