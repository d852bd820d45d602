//! One connection's task.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::Instant;

use super::inbound::Inbound;
use super::listener::Server;
use super::outbound::Outbound;
use super::{Client, Reply, Service};

/// The most requests of one connection that wait for their commit.
const MAX_UNANSWERED: usize = 256;
/// Other tasks get a turn after this much work, where a request counts as at least a 64th of it.
const TURN_BYTES: usize = 1 << 20;
/// Or after this long, since a few compressed bytes can be much work.
const TURN_TIME: Duration = Duration::from_millis(5);

enum End {
    Io,
    Refused(String),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Io
    }
}

struct Connection<'a, S> {
    server: &'a Server<S>,
    stream: &'a TcpStream,
    client: Arc<Client>,
    inbound: Inbound,
    outbound: Outbound<'a>,
    unanswered: VecDeque<Reply>,
    turn_bytes: usize,
}

pub(super) async fn serve<S: Service>(server: &Server<S>, stream: TcpStream, client: Client) {
    let mut connection = Connection {
        server,
        stream: &stream,
        client: Arc::new(client),
        inbound: Inbound::new(server.max_frame_bytes),
        outbound: Outbound::new(&stream, server.max_idle),
        unanswered: VecDeque::new(),
        turn_bytes: 0,
    };
    let client = connection.client.clone();
    let mut run = pin!(connection.run());
    let ended = tokio::select! {
        biased;
        ended = &mut run => ended,
        () = server.stopping.raised() => {
            client.hurry.raise();
            run.await
        }
    };
    client.closed.raise();
    if let Err(End::Refused(why)) = ended {
        tracing::info!("closing the connection from {}: {why}", client.peer);
    }
}

impl<S: Service> Connection<'_, S> {
    async fn run(&mut self) -> Result<(), End> {
        let client = self.client.clone();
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
                Err(why) => Reply::Close(why),
            };
            let closes = matches!(reply, Reply::Close(_));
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
        let frame = self.inbound.take(overlaps);
        self.server.received_bytes.increment(frame.len() as u64 + 4);
        self.turn_bytes += frame.len().max(TURN_BYTES / 64);
        if overlaps {
            return Ok(self.server.service.handle(&self.client, frame).await);
        }
        self.answer(0).await?;
        // A fetch or a join may wait for minutes. Reading on shows whether anyone is still there.
        let mut handling = pin!(self.server.service.handle(&self.client, frame));
        while !self.inbound.ended && self.inbound.peek() == Ok(None) {
            tokio::select! {
                biased;
                reply = &mut handling => return Ok(reply),
                filled = self.inbound.fill(self.stream) => self.inbound.ended |= filled.is_err(),
            }
        }
        // With another request waiting, a client that has gone looks the same as an idle one.
        if !self.inbound.ended
            && let Ok(reply) = tokio::time::timeout(self.server.max_idle, &mut handling).await
        {
            return Ok(reply);
        }
        self.client.hurry.raise();
        Ok(handling.await)
    }

    /// Sends the answers that are ready, and waits for more until at most `keep` are left.
    /// Returns whether there were any.
    async fn answer(&mut self, keep: usize) -> Result<bool, End> {
        let before = self.unanswered.len();
        while !self.unanswered.is_empty() {
            if poll_front(&mut self.unanswered, &mut Context::from_waker(Waker::noop())).is_pending() {
                if self.unanswered.len() <= keep {
                    break;
                }
                self.outbound.flush().await?;
                poll_fn(|context| poll_front(&mut self.unanswered, context)).await;
            }
            match self.unanswered.pop_front() {
                Some(Reply::Ready(response)) => self.outbound.push(response).await?,
                Some(Reply::Close(why)) => {
                    return self.outbound.flush().await.map_err(End::from).and(Err(End::Refused(why)));
                }
                Some(Reply::Silent | Reply::Later(_)) | None => {}
            }
        }
        self.outbound.flush().await?;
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
