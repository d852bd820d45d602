//! Owns the task of one connection: it reads requests, hands them to the handler one at a time, and sends the
//! responses in the order of the requests. It also mutes a throttled client (KIP-219) and closes an idle one.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::Instant;

use super::budget::Charge;
use super::inbound::Inbound;
use super::listener::Server;
use super::outbound::Outbound;
use super::stream::Stream;
use super::{Client, End, Reply, Service};

/// The most pipelined requests on one connection whose responses have not been sent yet.
const MAX_UNANSWERED: usize = 256;
/// A connection yields to other tasks after handling this many bytes of requests. Each request counts as at
/// least a 64th of this amount.
const TURN_BYTES: usize = 1 << 20;
/// A connection also yields after this much time, since a few compressed bytes can be a lot of work.
const TURN_TIME: Duration = Duration::from_millis(5);

/// The pause between a connection's final response and closing the socket.
const LINGER: Duration = Duration::from_millis(200);

struct Connection<'a, S> {
    server: &'a Server<S>,
    stream: &'a mut Stream,
    client: &'a Arc<Client>,
    inbound: Inbound<'a>,
    outbound: Outbound<'a>,
    /// One action for each handled request whose response has not been sent, oldest first.
    unanswered: VecDeque<Reply>,
    /// The bytes of requests handled since the task last yielded.
    turn_bytes: usize,
}

/// Serves requests until the connection ends. When the server stops, the requests that were already read
/// still get their responses. `Ok` means that the client closed the connection or was idle, or that the
/// connection was told to finish.
pub(super) async fn serve<S: Service>(
    server: &Server<S>,
    stream: &mut Stream,
    client: &Arc<Client>,
) -> Result<(), End> {
    let mut connection = Connection {
        server,
        stream,
        client,
        inbound: Inbound::new(&server.budget, server.frame_limit(client)),
        outbound: Outbound::new(&server.budget.work, server.max_idle),
        unanswered: VecDeque::new(),
        turn_bytes: 0,
    };
    let mut run = pin!(connection.run());
    tokio::select! {
        biased;
        ended = &mut run => ended,
        () = server.stopping.raised() => {
            client.hurry.raise();
            run.await
        }
    }
}

impl<S: Service> Connection<'_, S> {
    async fn run(&mut self) -> Result<(), End> {
        let client = self.client;
        let mut hurry = pin!(client.hurry.raised());
        // Resetting a timer costs more than reading the clock, so the idle timer is reset only when it fires.
        let mut idle = pin!(tokio::time::sleep(self.server.max_idle));
        let mut active_at = Instant::now();
        loop {
            let handled = self.handle_buffered().await?;
            let ending = self.inbound.ended || client.hurry.is_raised();
            if self.answer(if ending { 0 } else { usize::MAX }).await? || handled {
                active_at = Instant::now();
            }
            if ending {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = poll_fn(|context| poll_front(&mut self.unanswered, context)),
                    if !self.unanswered.is_empty() => {}
                filled = self.inbound.fill(self.stream) => filled?,
                () = &mut hurry => {}
                () = &mut idle => {
                    let since = if self.unanswered.is_empty() { active_at } else { Instant::now() };
                    if since.elapsed() >= self.server.max_idle {
                        return Ok(());
                    }
                    idle.as_mut().reset(since + self.server.max_idle);
                }
            }
        }
    }

    /// Handles every complete request in the read buffer, and returns whether there was any.
    async fn handle_buffered(&mut self) -> Result<bool, End> {
        let mut handled = false;
        let mut yielded_at = Instant::now();
        loop {
            let reply = match self.inbound.peek() {
                Ok(None) => return Ok(handled),
                Ok(Some(frame)) => self.handle(S::overlaps(frame)).await?,
                Err(end) => return self.answer(0).await.and(Err(end)),
            };
            self.inbound.limit = self.server.frame_limit(self.client);
            self.inbound.is_exempt = self.client.is_node.load(Ordering::Relaxed);
            let closes = matches!(reply, Reply::Close(_) | Reply::Last(..));
            self.unanswered.push_back(reply);
            if closes || self.unanswered.len() >= MAX_UNANSWERED {
                self.answer(if closes { 0 } else { MAX_UNANSWERED / 2 }).await?;
            }
            if self.turn_bytes >= TURN_BYTES || yielded_at.elapsed() > TURN_TIME {
                self.turn_bytes = 0;
                self.answer(usize::MAX).await?;
                tokio::task::yield_now().await;
                yielded_at = Instant::now();
            }
            handled = true;
        }
    }

    /// Handles the next request, once any throttle time has passed. A request that cannot be pipelined first
    /// waits until all earlier responses have been sent.
    async fn handle(&mut self, is_pipelined: bool) -> Result<Reply, End> {
        let server = self.server;
        let client = self.client;
        let muted_until = *client.muted_until.lock();
        if let Some(until) = muted_until {
            // Send the pending responses first: they carry the throttle time that tells the client why it is
            // muted.
            self.answer(0).await?;
            // A muted socket is not read, so a client that has disconnected looks like one that waits. The
            // connection is therefore closed if it stays muted for the idle timeout.
            tokio::select! {
                () = tokio::time::sleep_until(until) => {}
                () = tokio::time::sleep(server.max_idle) => return Err(End::Io),
                () = client.hurry.raised() => return Err(End::Io),
                () = self.inbound.overstayed() => {
                    return Err(End::Limit(super::budget::SETTING, "to keep a throttled request".into()));
                }
            }
            *client.muted_until.lock() = None;
        }
        if is_pipelined {
            let frame = self.inbound.lend();
            self.count(&frame);
            return Ok(server.service.handle(client, frame).await);
        }
        self.answer(0).await?;
        let (frame, charge) = self.inbound.take();
        self.count(&frame);
        let mut handling = pin!(server.service.handle(client, frame));
        tokio::select! {
            biased;
            reply = &mut handling => return Ok(reply),
            () = self.watch(charge.as_ref()) => client.hurry.raise(),
        }
        Ok(handling.await)
    }

    fn count(&mut self, frame: &[u8]) {
        self.server.received_bytes.increment(frame.len() as u64 + 4);
        self.turn_bytes += frame.len().max(TURN_BYTES / 64);
    }

    /// Resolves when the request in progress should stop waiting: its client has disconnected, or other
    /// requests need the memory that the connection holds. A Fetch or a JoinGroup could otherwise wait for
    /// minutes.
    async fn watch(&mut self, charge: Option<&Charge<'_>>) {
        let gone = async {
            while !self.inbound.ended && self.inbound.peek() == Ok(None) {
                let failed = self.inbound.fill(self.stream).await.is_err();
                self.inbound.ended |= failed;
            }
            // The next request is already buffered, so the socket is not read and a disconnect would go
            // unnoticed. Wait no longer than the idle timeout.
            if !self.inbound.ended {
                let _ = tokio::time::timeout(self.server.max_idle, self.inbound.overstayed()).await;
            }
        };
        match charge {
            Some(charge) => tokio::select! { () = gone => {}, () = charge.overstayed() => {} },
            None => gone.await,
        }
    }

    /// Sends the responses that are ready, in order, and waits for further ones until at most `max_pending`
    /// remain. Returns whether any request was completed.
    async fn answer(&mut self, max_pending: usize) -> Result<bool, End> {
        let before = self.unanswered.len();
        if before > 0 {
            self.outbound.note_inbound(self.inbound.held_in());
        }
        while !self.unanswered.is_empty() {
            if poll_front(&mut self.unanswered, &mut Context::from_waker(Waker::noop())).is_pending() {
                if self.unanswered.len() <= max_pending {
                    break;
                }
                self.outbound.flush(self.stream).await?;
                poll_fn(|context| poll_front(&mut self.unanswered, context)).await;
            }
            match self.unanswered.pop_front() {
                Some(Reply::Ready(response)) => self.outbound.push(self.stream, response).await?,
                Some(Reply::Close(why)) => {
                    return self.outbound.flush(self.stream).await.and(Err(End::Refused(why)));
                }
                Some(Reply::Last(response, why)) => {
                    self.outbound.push(self.stream, response).await?;
                    self.outbound.flush(self.stream).await?;
                    // Pause before closing, because some clients discard a response that arrives together
                    // with the close.
                    tokio::time::sleep(LINGER).await;
                    return Err(End::Refused(why));
                }
                Some(Reply::Silent | Reply::Later(_)) | None => {}
            }
        }
        self.outbound.flush(self.stream).await?;
        self.server.sent_bytes.increment(std::mem::take(&mut self.outbound.sent_bytes));
        Ok(self.unanswered.len() < before)
    }
}

/// Polls the oldest pending response, and is ready once that response is no longer `Deferred`.
fn poll_front(pending: &mut VecDeque<Reply>, context: &mut Context<'_>) -> Poll<()> {
    while let Some(Reply::Later(future)) = pending.front_mut() {
        pending[0] = std::task::ready!(Pin::as_mut(future).poll(context));
    }
    Poll::Ready(())
}
