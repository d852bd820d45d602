//! Lets a caller send frames that it encodes itself, for requests that `kafka-protocol` does not know, or
//! whose responses must be decoded without copying.

use std::io::ErrorKind;

use bytes::Bytes;

use super::{ClientError, ClientResult, ClusterClient};
use crate::config::Address;

impl ClusterClient {
    /// Sends a request with its header, in one attempt. Neither frame includes its length prefix.
    pub async fn exchange_frame(&self, address: &Address, frame: Vec<u8>) -> ClientResult<Bytes> {
        let exchanged = self.node_client.exchange(address, frame.into(), self.timeout).await;
        exchanged.map_err(|error| match error.kind() {
            ErrorKind::TimedOut if error.raw_os_error().is_none() => ClientError::retriable(format!(
                "{address} did not respond within {}; see `ottla cluster check`, or raise --timeout",
                humantime::format_duration(self.timeout)
            )),
            _ => ClientError::from_connection_error(address, &error, false),
        })
    }

    /// The bootstrap server that responded, and then the brokers that it named.
    pub fn known_addresses(&self) -> Vec<Address> {
        let preferred = self.preferred_broker.lock().clone();
        let brokers = self.brokers.lock();
        let others = brokers.values().filter(|address| **address != preferred).cloned();
        std::iter::once(preferred.clone()).chain(others).collect()
    }

    /// A client of the brokers at `addresses`, over a simulated network.
    #[cfg(test)]
    pub fn over(
        transport: std::sync::Arc<dyn crate::network::Transport>,
        addresses: Vec<Address>,
        timeout: std::time::Duration,
    ) -> Self {
        Self {
            transport: crate::network::TcpTransport::plain(),
            node_client: crate::network::NodeClient::new(transport),
            preferred_broker: addresses[0].clone().into(),
            brokers: parking_lot::Mutex::new((1..).zip(addresses).collect()),
            versions: Default::default(),
            timeout,
        }
    }
}
