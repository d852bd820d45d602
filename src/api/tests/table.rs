//! Tests that the API table agrees with the request decoder and with docs/compatibility.md.

use std::fmt::Write;

use bytes::Bytes;

use crate::api::table::APIS;
use crate::protocol::{keep_first, shape};
use crate::security::AclAction;

const BUDGET: usize = 1 << 20;

#[test]
fn the_table_is_in_the_order_that_dispatch_searches() {
    assert!(APIS.is_sorted_by(|a, b| a.info.key < b.info.key));
}

#[test]
fn every_version_that_the_decoder_knows_is_served() {
    for api in APIS {
        let is_served = api.decoder_versions.clone().all(|version| api.info.versions.contains(&version));
        assert!(is_served, "{}", api.info.name);
    }
}

#[test]
fn the_shape_check_and_the_decoder_take_the_same_bytes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (api, version) in
        APIS.iter().flat_map(|api| api.info.versions.clone().map(move |version| (api, version)))
    {
        for _ in 0..50 {
            let flexible = (api.is_flexible)(version);
            let mut body = shape::random_body(api.codec(version).shape, version, flexible, &mut rng);
            assert_eq!(
                shape::check(api.codec(version).shape, &body, version, flexible, BUDGET)
                    .map(|checked| checked.len),
                Ok(body.len())
            );
            let mut rest = Bytes::from(body.clone());
            assert!(
                (api.codec(version).decodes)(&mut rest, version) && rest.is_empty(),
                "{} v{version}: {body:?}",
                api.info.name
            );

            // Corrupt some bytes. If the body still passes the shape check, the decoder must neither abort
            // nor consume a different number of bytes.
            for _ in 0..body.len().min(4) {
                let at = rng.usize(..body.len());
                body[at] = [0, 0x7f, 0xff, rng.u8(..)][rng.usize(..4)];
                let mut rest = Bytes::from(body.clone());
                if let Ok(shape::CheckedBody { len, .. }) =
                    shape::check(api.codec(version).shape, &body, version, flexible, BUDGET)
                    && (api.codec(version).decodes)(&mut rest, version)
                {
                    assert_eq!(body.len() - rest.len(), len, "{} v{version}: {body:?}", api.info.name);
                }
            }
        }
    }
}

#[test]
fn the_documented_apis_are_the_table() {
    let mut text = String::from("\n| Key | API | Versions | Rights that it checks |\n|---|---|---|---|\n");
    for api in APIS {
        let (min, max) = api.info.versions.clone().into_inner();
        let versions = if min == max { min.to_string() } else { format!("{min}-{max}") };
        let mut acls: Vec<_> = api
            .acls
            .concat()
            .iter()
            .map(|AclAction(kind, operation)| format!("{kind:?}: {operation:?}"))
            .collect();
        keep_first(&mut acls, Clone::clone);
        writeln!(text, "| {} | {} | {versions} | {} |", api.info.key, api.info.name, acls.join(", "))
            .unwrap();
    }
    crate::testing::check_generated("docs/compatibility.md", &text);
}

#[test]
fn only_the_apis_that_any_client_may_use_check_no_acl() {
    let open: Vec<_> =
        APIS.iter().filter(|api| api.acls.concat().is_empty()).map(|api| api.info.name).collect();
    // A token is changed by its owner or a renewer, which is no matter of ACLs.
    let expected = "SaslHandshake ApiVersions SaslAuthenticate RenewDelegationToken ExpireDelegationToken \
                    DescribeCluster GetTelemetrySubscriptions PushTelemetry";
    assert_eq!(open.join(" "), expected);
}
