//! What a scrape reads from the node's state. These series are not kept, so they go when their subject does.

mod coordinators;
mod lag;
mod node;
mod partitions;
mod referrals;

use std::sync::Arc;

pub(super) use self::lag::MeasureLag;
pub(super) use self::referrals::Referrals;
use super::Services;
use crate::platform::{Page, blocking};

impl Services {
    /// Prometheus's text format.
    pub async fn scrape(self: &Arc<Self>) -> String {
        let (groups, open_since_ms) = tokio::join!(self.group_figures(), self.open_transactions());
        let (lags, services) = (self.lags(&groups).await, self.clone());
        blocking(move || {
            let mut page = Page::from(services.meter.render());
            node::write(&mut page, &services);
            partitions::write(&mut page, &services.replicas.view());
            coordinators::write(&mut page, &groups, &open_since_ms);
            lag::write(&mut page, &groups, &lags);
            page.into()
        })
        .await
    }
}
