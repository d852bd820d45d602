//! Binds the HTTP port. A default port that the user never chose does not stop the start when it is taken, as
//! it is for a second node on one host.
//!
//! Such a node takes a free port, and leaves its number in the data directory for `ottla health`. Without that
//! file, the command would report the health of whichever node has the default port.

use std::io::ErrorKind;

use super::error::ErrorCause;
use crate::config::{Address, Config, parse_properties};
use crate::network::BoundListener;
use crate::platform::DiskError;

/// A properties file with the keys `version` and `port`.
const PORT_FILE: &str = "ottla.http-port";
const FLAG: &str = "--http-listen";

/// The caller must hold the lock on the data directory.
pub(super) fn bind_http(config: &Config) -> Result<BoundListener, ErrorCause> {
    let path = config.data_dir.join(PORT_FILE);
    let (bound, recorded) = match super::bind(&config.http, FLAG) {
        Err(ErrorCause::Bind { error, .. })
            if error.kind() == ErrorKind::AddrInUse && !config.is_http_chosen =>
        {
            let bound = super::bind(&Address { port: 0, ..config.http.clone() }, FLAG)?;
            let port = bound.address.port();
            tracing::warn!(
                "port {} is taken, so /metrics, /healthz and /readyz are on port {port}; set http.listen to \
                 give them a fixed port",
                config.http.port
            );
            (bound, std::fs::write(&path, format!("version=1\nport={port}\n")))
        }
        bound => (bound?, if path.exists() { std::fs::remove_file(&path) } else { Ok(()) }),
    };
    recorded.map_err(|source| ErrorCause::DataDir(DiskError { path, source }.into()))?;
    Ok(bound)
}

/// Returns where the node with these settings serves HTTP, or last did.
pub fn http_address_of(config: &Config) -> Address {
    let recorded = || {
        let properties = parse_properties(&std::fs::read(config.data_dir.join(PORT_FILE)).ok()?).ok()?;
        properties.into_iter().find(|property| property.key == "port")?.value.parse().ok()
    };
    let port = if config.is_http_chosen { None } else { recorded() };
    Address { port: port.unwrap_or(config.http.port), ..config.http.clone() }
}

#[tokio::test]
async fn only_a_default_port_is_given_up_and_the_probe_follows_the_node() {
    let dir = tempfile::tempdir().unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let mut config =
        Config::with(&[("http.listen", &address.to_string()), ("log.dirs", dir.path().to_str().unwrap())]);
    assert!(bind_http(&config).is_err());

    config.is_http_chosen = false;
    let moved = bind_http(&config).unwrap().address.port();
    assert_ne!(moved, address.port());
    assert_eq!(http_address_of(&config).port, moved);

    config.http.port = 0;
    bind_http(&config).unwrap();
    assert_eq!(http_address_of(&config).port, 0);
}
