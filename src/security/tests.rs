//! Tests of ACL decisions, client quotas and principal mapping rules.

use super::tls::PrincipalMappingRules;
use super::*;
use crate::metadata::AclOperation::{self, *};
use crate::metadata::{
    Acl, AclPermission, MetadataImage, MetadataRecord, PatternType, QuotaEntity, QuotaEntityName, QuotaKind,
    QuotaValues, ResourceType,
};
use crate::protocol::Wire;
use std::time::{Duration, Instant};

const AUTHORIZER: (&str, &str) =
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");

/// Builds an ACL on a topic. A name that ends in `~` gives a prefixed pattern.
fn acl(permission: AclPermission, user: &str, operation: AclOperation, name: &str) -> Acl {
    let (name, pattern_type) =
        name.strip_suffix('~').map_or((name, PatternType::Literal), |name| (name, PatternType::Prefixed));
    Acl {
        resource_type: ResourceType::Topic,
        pattern_type,
        resource_name: name.into(),
        principal: format!("User:{user}"),
        host: "*".into(),
        operation,
        permission,
    }
}

fn image(acls: impl IntoIterator<Item = Acl>) -> MetadataImage {
    let mut image = MetadataImage::default();
    acls.into_iter().for_each(|acl| image.replay(MetadataRecord::Acl(acl, true)).unwrap());
    image
}

fn principal(settings: &[(&str, &str)], user: &str) -> Principal {
    AuthorizationPolicy::new(&Config::with(settings).broker).principal(user, [10, 1, 2, 3].into())
}

#[test]
fn a_deny_acl_wins_and_only_an_allow_acl_implies_describe() {
    let allow = AclPermission::Allow;
    let deny = AclPermission::Deny;
    let in_range = |host: &str| Acl { host: host.into(), ..acl(allow, "a", Write, host) };
    let image = image([
        acl(allow, "*", Read, "pay~"),
        acl(deny, "a", Read, "payroll"),
        in_range("10.1.0.0/16"),
        in_range("10.2.0.0/16"),
    ]);
    let lenient = [AUTHORIZER, ("allow.everyone.if.no.acl.found", "true")];
    for (settings, user, operation, name, expected) in [
        (&[AUTHORIZER][..], "a", Read, "payments", true),
        (&[AUTHORIZER], "a", Read, "payroll", false),
        (&[AUTHORIZER], "a", Describe, "payroll", true),
        (&[AUTHORIZER], "b", Read, "payroll", true),
        (&[AUTHORIZER], "b", Write, "payroll", false),
        (&[AUTHORIZER], "b", Read, "pa", false),
        (&[AUTHORIZER], "a", Write, "10.1.0.0/16", true),
        (&[AUTHORIZER], "a", Write, "10.2.0.0/16", false),
        (&lenient, "b", Write, "pa", true),
        (&lenient, "b", Write, "payroll", false),
        (&[AUTHORIZER, ("super.users", "User:b; User:a")], "a", Read, "payroll", true),
        (&[], "a", Read, "payroll", true),
    ] {
        let is_authorized = principal(settings, user).is_authorized(
            &image.acls,
            AclAction(ResourceType::Topic, operation),
            name,
        );
        assert_eq!(is_authorized, expected, "{user} {operation:?} {name} under {settings:?}");
    }
}

#[test]
fn the_search_for_prefixes_finds_what_a_scan_does() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut name = || (0..rng.usize(1..5)).map(|_| ['a', 'é', 'è'][rng.usize(..3)]).collect::<String>();
    for _ in 0..200 {
        let image = image((0..12).map(|_| acl(AclPermission::Allow, "a", Read, &format!("{}~", name()))));
        let name = name();
        let mut found: Vec<_> = image.acls.covering(ResourceType::Topic, &name).collect();
        found.sort();
        assert_eq!(
            found,
            image.acls.all().filter(|acl| name.starts_with(&acl.resource_name)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_forwarded_principal_is_checked_if_either_node_has_an_authorizer() {
    let open = AuthorizationPolicy::new(&Config::with(&[]).broker);
    let strict = AuthorizationPolicy::new(&Config::with(&[AUTHORIZER]).broker);
    assert!(
        strict.forwarded_principal(principal(&[], "a")).is_subject_to_acls()
            && open.forwarded_principal(principal(&[AUTHORIZER], "a")).is_subject_to_acls()
    );
}

#[test]
fn acls_users_and_quotas_survive_a_snapshot() {
    let mut image = image([acl(AclPermission::Deny, "a", All, "b~")]);
    let credential = sasl::scram::credential(crate::types::ScramMechanism::Sha512, b"salted", b"salt", 4096);
    image
        .replay(MetadataRecord::Credential(
            "a".into(),
            crate::types::ScramMechanism::Sha512,
            Some(credential),
        ))
        .unwrap();
    let entity = QuotaEntity {
        user: QuotaEntityName::Named("a".into()),
        client_id: QuotaEntityName::Default,
        ..Default::default()
    };
    image.replay(MetadataRecord::Quotas(entity, [(QuotaKind::Request, 0.5)].into())).unwrap();
    let image = Arc::new(image);
    assert_eq!(Arc::<MetadataImage>::from_wire(&image.to_wire()), Ok(image));
}

#[test]
fn a_client_may_use_its_burst_and_then_its_rate() {
    let quotas = ClientQuotaManager::new(&Config::with(&[]).broker);
    let start = Instant::now();
    let quota = |user, client_id, rate| {
        (QuotaEntity { user, client_id, ..Default::default() }, [(QuotaKind::Produce, rate)].into())
    };
    let set: [(QuotaEntity, QuotaValues); 2] = [
        quota(QuotaEntityName::Default, QuotaEntityName::Unspecified, 100.0),
        quota(QuotaEntityName::Named("a".into()), QuotaEntityName::Named("fast".into()), 1000.0),
    ];
    let set = imbl::OrdMap::from_iter(set);
    let spend = |client, bytes, second| {
        let allowance = quotas.find(&set, QuotaKind::Produce, client).unwrap();
        quotas.record_usage(allowance, bytes, start + Duration::from_secs(second)).as_secs()
    };
    // A user's client ids share the user's bucket, unless a client id has a quota of its own. Each user gets
    // a separate bucket under the default quota.
    assert_eq!(
        [
            spend(("a", "x"), 1000.0, 0),
            spend(("a", "y"), 500.0, 0),
            spend(("a", "fast"), 12_000.0, 0),
            spend(("b", "x"), 100.0, 0)
        ],
        [0, 5, 2, 0]
    );
    assert_eq!([spend(("a", "x"), 100.0, 5), spend(("a", "x"), 1100.0, 1000)], [1, 1]);
    assert!(quotas.find(&set, QuotaKind::Fetch, ("a", "x")).is_none());
}

#[test]
fn the_first_mapping_rule_that_matches_the_whole_subject_names_the_user() {
    let rules = PrincipalMappingRules::parse(
        r"RULE:^CN=(.*?),OU=Users.*$/$1x/U, RULE:CN=(\w+)\/(\w+)/$2@$1/ , RULE:O=.*/org/L",
    )
    .unwrap();
    let users = ["CN=ann,OU=Users,O=a", "CN=a/b", "O=c", "C=d,O=c"].map(|name| rules.apply(name));
    assert_eq!(users, [Some("ANNX".into()), Some("b@a".into()), Some("org".into()), None]);
    assert!(
        ["RULE:(/a/", "RULE:a/b", "DEFAULTS", "RULE:(?=a)/b/"]
            .iter()
            .all(|text| PrincipalMappingRules::parse(text).is_err())
    );
}

#[test]
fn everyone_has_all_rights_only_without_an_authorizer_and_without_super_users() {
    let authorizer = ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    let super_users = ("super.users", "User:admin");
    let cases: [(&[_], _); 4] = [
        (&[], [true, true]),
        (&[super_users], [true, false]),
        (&[authorizer], [false, false]),
        (&[authorizer, super_users], [true, false]),
    ];
    for (settings, expected) in cases {
        let policy = AuthorizationPolicy::new(&Config::with(settings).broker);
        let has_all_rights = |user| policy.has_all_rights(&policy.principal(user, [127, 0, 0, 1].into()));
        assert_eq!(["admin", "ann"].map(has_all_rights), expected, "{settings:?}");
    }
}
