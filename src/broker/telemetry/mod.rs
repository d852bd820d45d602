//! Keeps the metrics that clients have pushed to this broker, for `/metrics` (KIP-714).
//!
//! The clients and their series are both bounded. A client is forgotten, with its series, once it has missed
//! three pushes, or a minute after it has closed. While no client pushes, nothing here runs or holds memory.

mod otlp;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) use self::otlp::decode_points;
use self::otlp::{OWN_LABELS, Point, SeriesKey};
use crate::platform::{Meter, MetricsPage};
use crate::protocol::ErrorCode;
use crate::types::Id;

const LIMIT: &str = "max.telemetry.series";
/// The most clients that are remembered. Further ones are told what to send, but their pushes are dropped.
const MAX_CLIENTS: usize = 16_384;
/// A client is remembered for at least this long, so that a scrape sees its last push.
const MIN_RETENTION: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_LABEL_CHARS: usize = 255;

/// What one client is to send.
#[derive(Debug)]
pub struct Subscription {
    /// Changes when the other fields do. The client then learns from an error that it must ask again.
    pub id: i32,
    /// The prefixes of the metrics' names, or only `*`.
    pub metrics: BTreeSet<String>,
    pub interval: Duration,
}

impl Subscription {
    pub fn new(instance_id: Id, mut metrics: BTreeSet<String>, interval: Duration) -> Self {
        if metrics.contains("*") {
            metrics.retain(|prefix| prefix == "*");
        }
        let id = crc_fast::crc32_iscsi(format!("{instance_id} {metrics:?} {interval:?}").as_bytes()) as i32;
        Self { id, metrics, interval }
    }

    pub fn includes(&self, name: &str) -> bool {
        self.metrics.iter().any(|prefix| prefix == "*" || name.starts_with(prefix))
    }
}

/// The clients that send their metrics to this broker.
#[derive(Debug)]
pub struct ClientTelemetry {
    pub max_series: usize,
    meter: Arc<Meter>,
    clients: Mutex<Clients>,
}

#[derive(Debug, Default)]
struct Clients {
    by_instance_id: BTreeMap<Id, Client>,
    /// The number of series of all clients together.
    series: usize,
    swept_at: Option<Instant>,
}

#[derive(Debug)]
struct Client {
    subscription_id: i32,
    forget_at: Instant,
    /// The earliest time for the client's next query of its subscription.
    next_query: Instant,
    next_push: Instant,
    has_closed: bool,
    client_id: String,
    user: String,
    series: BTreeMap<SeriesKey, f64>,
}

impl ClientTelemetry {
    pub fn new(max_series: usize, meter: Arc<Meter>) -> Self {
        Self { max_series, meter, clients: Mutex::default() }
    }

    /// Lets a client ask for its subscription once in each interval, and again after a refused push.
    pub fn admit_query(
        &self,
        instance_id: Id,
        subscription: &Subscription,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let mut clients = self.clients.lock();
        let Some(client) = clients.touch(instance_id, subscription, now) else { return Ok(()) };
        if now < client.next_query {
            return Err(ErrorCode::ThrottlingQuotaExceeded);
        }
        client.next_query = now + subscription.interval;
        client.next_push = now;
        Ok(())
    }

    /// Lets a client push once in each interval, and once more when it closes.
    pub fn admit_push(
        &self,
        instance_id: Id,
        subscription: &Subscription,
        is_last: bool,
        is_valid: bool,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let mut clients = self.clients.lock();
        let Some(client) = clients.touch(instance_id, subscription, now) else {
            self.meter.record_refusal(LIMIT, format_args!("the metrics of more than {MAX_CLIENTS} clients"));
            return Ok(());
        };
        if std::mem::replace(&mut client.has_closed, is_last) {
            return Err(ErrorCode::InvalidRequest);
        }
        if now < client.next_push && !is_last {
            return Err(ErrorCode::ThrottlingQuotaExceeded);
        }
        if is_last {
            client.forget_at = now + MIN_RETENTION;
        }
        client.next_push = now + subscription.interval;
        client.next_query = if is_valid { client.next_push } else { now };
        Ok(())
    }

    /// Replaces a client's series with those of an admitted push. Points beyond the limit are dropped.
    pub fn store(&self, instance_id: Id, client_id: &str, user: &str, points: Vec<Point>) {
        let clients = &mut *self.clients.lock();
        let Some(client) = clients.by_instance_id.get_mut(&instance_id) else { return };
        // Another user who has learnt this instance id must not replace its series.
        let user: String = user.chars().take(MAX_LABEL_CHARS).collect();
        if !client.series.is_empty() && client.user != user {
            return;
        }
        let before = std::mem::take(&mut client.series);
        clients.series -= before.len();
        let room = self.max_series - clients.series;
        if points.len() > room {
            self.meter.record_refusal(LIMIT, format_args!("some metrics of a client"));
        }
        for Point { key, value, is_delta } in points.into_iter().take(room) {
            let total = before.get(&key).filter(|_| is_delta).map_or(value, |earlier| earlier + value);
            client.series.insert(key, total);
        }
        clients.series += client.series.len();
        client.client_id = client_id.chars().take(MAX_LABEL_CHARS).collect();
        client.user = user;
    }

    pub fn write(&self, page: &mut MetricsPage, now: Instant) {
        let mut clients = self.clients.lock();
        clients.sweep(now);
        if clients.series == 0 {
            return;
        }
        let mut family =
            page.gauges("ottla_client_telemetry", "The metrics that clients have sent, by their names.");
        for (instance_id, client) in &clients.by_instance_id {
            for (key, value) in client.series.iter().filter(|(_, value)| value.is_finite()) {
                let own: [&dyn Display; 4] = [&key.name, &client.client_id, instance_id, &client.user];
                let others = key.labels.iter().map(|(name, value)| (&**name, value as &dyn Display));
                family.add(&OWN_LABELS.into_iter().zip(own).chain(others).collect::<Vec<_>>(), value);
            }
        }
    }
}

impl Clients {
    /// Finds or adds a client, and postpones forgetting it. Returns `None` if there is no room for it.
    fn touch(&mut self, instance_id: Id, subscription: &Subscription, now: Instant) -> Option<&mut Client> {
        if self.swept_at.is_none_or(|swept_at| now >= swept_at + SWEEP_INTERVAL) {
            self.sweep(now);
        }
        // Clients from which nothing is wanted must not crowd out the others.
        let room = if subscription.metrics.is_empty() { MAX_CLIENTS / 2 } else { MAX_CLIENTS };
        if self.by_instance_id.len() >= room && !self.by_instance_id.contains_key(&instance_id) {
            return None;
        }
        let client = self.by_instance_id.entry(instance_id).or_insert_with(|| Client {
            subscription_id: subscription.id,
            forget_at: now,
            next_query: now,
            next_push: now,
            has_closed: false,
            client_id: String::new(),
            user: String::new(),
            series: BTreeMap::new(),
        });
        if std::mem::replace(&mut client.subscription_id, subscription.id) != subscription.id {
            client.next_query = now;
            client.next_push = now;
            self.series -= std::mem::take(&mut client.series).len();
        }
        client.forget_at = now + MIN_RETENTION.max(3 * subscription.interval);
        Some(client)
    }

    fn sweep(&mut self, now: Instant) {
        for (_, client) in self.by_instance_id.extract_if(.., |_, client| client.forget_at <= now) {
            self.series -= client.series.len();
        }
        self.swept_at = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);

    fn id(number: u128) -> Id {
        Id(uuid::Uuid::from_u128(number))
    }

    /// A field of at most 127 bytes in Protocol Buffers' encoding.
    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        [&[number << 3 | 2, content.len() as u8], content].concat()
    }

    /// A push of one delta sum of 2, with one attribute.
    fn push_of(name: &str, key: &str, value: &str) -> Vec<Point> {
        let attribute = [field(1, key.as_bytes()), field(2, &field(1, value.as_bytes()))].concat();
        let point = [&[4 << 3 | 1][..], &2f64.to_le_bytes(), &field(7, &attribute)].concat();
        let sum = [field(1, &point), vec![2 << 3, 1]].concat();
        let metric = [field(1, name.as_bytes()), field(7, &sum)].concat();
        decode_points(field(1, &field(2, &field(2, &metric))).into(), |_| true, 10).unwrap()
    }

    fn series(telemetry: &ClientTelemetry, now: Instant) -> Vec<String> {
        let mut page = MetricsPage::from(String::new());
        telemetry.write(&mut page, now);
        String::from(page).lines().filter(|line| !line.starts_with('#')).map(Into::into).collect()
    }

    fn push(
        telemetry: &ClientTelemetry,
        instance: u128,
        points: Vec<Point>,
        now: Instant,
    ) -> Result<(), ErrorCode> {
        let subscription = Subscription::new(id(instance), ["*".into()].into(), INTERVAL);
        telemetry.admit_push(id(instance), &subscription, false, true, now)?;
        telemetry.store(id(instance), "a\"b", "u", points);
        Ok(())
    }

    #[test]
    fn deltas_add_up_and_text_from_clients_stays_text() {
        let telemetry = ClientTelemetry::new(10, Arc::new(Meter::new()));
        let now = Instant::now();
        let points = || push_of("sent\n", "node.id", "}1");
        assert_eq!(push(&telemetry, 2, points(), now), Ok(()));
        assert_eq!(push(&telemetry, 2, points(), now), Err(ErrorCode::ThrottlingQuotaExceeded));
        assert_eq!(push(&telemetry, 2, points(), now + INTERVAL), Ok(()));
        let labels = format!(
            r#"name="sent\n",client_id="a\"b",client_instance_id="{}",user="u",node_id="}}1""#,
            id(2)
        );
        assert_eq!(series(&telemetry, now + INTERVAL), [format!("ottla_client_telemetry{{{labels}}} 4")]);
        assert_eq!(push_of("sent", "user", "admin")[0].key.labels, []);
    }

    #[test]
    fn a_clients_series_go_when_its_subscription_does() {
        let telemetry = ClientTelemetry::new(1, Arc::new(Meter::new()));
        let now = Instant::now();
        push(&telemetry, 2, push_of("first", "k", "v"), now).unwrap();
        telemetry.admit_query(id(2), &Subscription::new(id(2), BTreeSet::new(), INTERVAL), now).unwrap();
        assert_eq!(series(&telemetry, now), [""; 0]);
    }

    #[test]
    fn series_are_bounded_and_a_silent_client_makes_room() {
        let telemetry = ClientTelemetry::new(1, Arc::new(Meter::new()));
        let now = Instant::now();
        push(&telemetry, 2, push_of("first", "k", "v"), now).unwrap();
        push(&telemetry, 3, push_of("second", "k", "v"), now).unwrap();
        assert!(matches!(&series(&telemetry, now)[..], [only] if only.contains("first")));
        let later = now + 3 * INTERVAL;
        push(&telemetry, 3, push_of("second", "k", "v"), later).unwrap();
        assert!(matches!(&series(&telemetry, later)[..], [only] if only.contains("second")));
    }
}
