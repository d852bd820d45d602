//! One connection's task.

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

/// The most requests of one connection that wait for their commit.
const MAX_UNANSWERED: usize = 256;
/// Other tasks get a turn after this much work, where a request counts as at least a 64th of it.
const TURN_BYTES: usize = 1 << 20;
/// Or after this long, since a few compressed bytes can be much work.
const TURN_TIME: Duration = Duration::from_millis(5);

const LINGER: Duration = Duration::from_millis(200);

struct Connection<'a, S> {
    server: &'a Server<S>,
    stream: &'a mut Stream,
    client: &'a Arc<Client>,
    inbound: Inbound<'a>,
    outbound: Outbound<'a>,
    unanswered: VecDeque<Reply>,
    turn_bytes: usize,
}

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
        // Moving a timer costs more than reading the clock, so it is moved only when it fires.
        let (mut idle, mut active_at) = (pin!(tokio::time::sleep(self.server.max_idle)), Instant::now());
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
                () = poll_fn(|context| poll_front(&mut self.unanswered, context)), if !self.unanswered.is_empty() => {}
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

    /// Handles every whole request that has arrived, and returns whether there was one.
    async fn handle_buffered(&mut self) -> Result<bool, End> {
        let (mut handled, mut turn_began) = (false, Instant::now());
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
            if self.turn_bytes >= TURN_BYTES || turn_began.elapsed() > TURN_TIME {
                self.turn_bytes = 0;
                self.answer(usize::MAX).await?;
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
            handled = true;
        }
    }

    async fn handle(&mut self, overlaps: bool) -> Result<Reply, End> {
        let (server, client) = (self.server, self.client);
        let muted_until = *client.muted_until.lock();
        if let Some(until) = muted_until {
            // These still say how long.
            self.answer(0).await?;
            // A client that has gone cannot be told from one that waits, so it gets no longer than an idle one.
            tokio::select! {
                () = tokio::time::sleep_until(until) => {}
                () = tokio::time::sleep(server.max_idle) => return Err(End::Io),
                () = client.hurry.raised() => return Err(End::Io),
                () = self.inbound.overstayed() => return Err(End::Limit(super::budget::SETTING, "to keep a throttled request".into())),
            }
            *client.muted_until.lock() = None;
        }
        if overlaps {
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

    /// A fetch or a join may wait for minutes. This resolves if its client has gone, or others need its memory.
    async fn watch(&mut self, charge: Option<&Charge<'_>>) {
        let gone = async {
            while !self.inbound.ended && self.inbound.peek() == Ok(None) {
                let failed = self.inbound.fill(self.stream).await.is_err();
                self.inbound.ended |= failed;
            }
            // With another request waiting, a client that has gone looks the same as an idle one.
            if !self.inbound.ended {
                let _ = tokio::time::timeout(self.server.max_idle, self.inbound.overstayed()).await;
            }
        };
        match charge {
            Some(charge) => tokio::select! { () = gone => {}, () = charge.overstayed() => {} },
            None => gone.await,
        }
    }

    /// Sends the answers that are ready, and waits for more until at most `keep` are left.
    /// Returns whether there were any.
    async fn answer(&mut self, keep: usize) -> Result<bool, End> {
        let before = self.unanswered.len();
        if before > 0 {
            self.outbound.note_inbound(self.inbound.held_in());
        }
        while !self.unanswered.is_empty() {
            if poll_front(&mut self.unanswered, &mut Context::from_waker(Waker::noop())).is_pending() {
                if self.unanswered.len() <= keep {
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
                    // Some clients drop an answer that arrives together with the end.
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

/// Ready once the oldest reply is no longer `Later`.
fn poll_front(replies: &mut VecDeque<Reply>, context: &mut Context<'_>) -> Poll<()> {
    while let Some(Reply::Later(future)) = replies.front_mut() {
        replies[0] = std::task::ready!(Pin::as_mut(future).poll(context));
    }
    Poll::Ready(())
}
