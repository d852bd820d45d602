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

use super::budget::MemoryCharge;
use super::listener::SocketServer;
use super::request_reader::RequestReader;
use super::response_writer::ResponseWriter;
use super::stream::Stream;
use super::{ClientConnection, CloseReason, RequestHandler, ResponseAction};

/// The most pipelined requests on one connection whose responses have not been sent yet.
const MAX_PENDING_RESPONSES: usize = 256;
/// A connection yields to other tasks after handling this many bytes of requests. Each request counts as at
/// least a 64th of this amount.
const YIELD_AFTER_BYTES: usize = 1 << 20;
/// A connection also yields after this much time, since a few compressed bytes can be a lot of work.
const YIELD_AFTER_TIME: Duration = Duration::from_millis(5);

/// The pause between a connection's final response and closing the socket.
const LINGER: Duration = Duration::from_millis(200);

struct ConnectionTask<'a, S> {
    server: &'a SocketServer<S>,
    stream: &'a mut Stream,
    client: &'a Arc<ClientConnection>,
    reader: RequestReader<'a>,
    writer: ResponseWriter<'a>,
    /// One action for each handled request whose response has not been sent, oldest first.
    pending_responses: VecDeque<ResponseAction>,
    /// The bytes of requests handled since the task last yielded.
    bytes_since_yield: usize,
}

/// Serves requests until the connection ends. When the server stops, the requests that were already read
/// still get their responses. `Ok` means that the client closed the connection or was idle, or that the
/// connection was told to finish.
pub(super) async fn serve<S: RequestHandler>(
    server: &SocketServer<S>,
    stream: &mut Stream,
    client: &Arc<ClientConnection>,
) -> Result<(), CloseReason> {
    let mut connection = ConnectionTask {
        server,
        stream,
        client,
        reader: RequestReader::new(&server.budget, server.frame_limit(client)),
        writer: ResponseWriter::new(&server.budget.work, server.max_idle),
        pending_responses: VecDeque::new(),
        bytes_since_yield: 0,
    };
    let mut run = pin!(connection.run());
    tokio::select! {
        biased;
        ended = &mut run => ended,
        () = server.stopping.raised() => {
            client.stop_waiting.raise();
            run.await
        }
    }
}

impl<S: RequestHandler> ConnectionTask<'_, S> {
    async fn run(&mut self) -> Result<(), CloseReason> {
        let client = self.client;
        let mut stop_waiting = pin!(client.stop_waiting.raised());
        // Resetting a timer costs more than reading the clock, so the idle timer is reset only when it fires.
        let mut idle = pin!(tokio::time::sleep(self.server.max_idle));
        let mut active_at = Instant::now();
        loop {
            let handled = self.handle_buffered().await?;
            let ending = self.reader.ended || client.stop_waiting.is_raised();
            if self.send_responses(if ending { 0 } else { usize::MAX }).await? || handled {
                active_at = Instant::now();
            }
            if ending {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = poll_fn(|context| poll_front(&mut self.pending_responses, context)),
                    if !self.pending_responses.is_empty() => {}
                filled = self.reader.fill(self.stream) => filled?,
                () = &mut stop_waiting => {}
                () = &mut idle => {
                    let since = if self.pending_responses.is_empty() { active_at } else { Instant::now() };
                    if since.elapsed() >= self.server.max_idle {
                        return Ok(());
                    }
                    idle.as_mut().reset(since + self.server.max_idle);
                }
            }
        }
    }

    /// Handles every complete request in the read buffer, and returns whether there was any.
    async fn handle_buffered(&mut self) -> Result<bool, CloseReason> {
        let mut handled = false;
        let mut yielded_at = Instant::now();
        loop {
            let reply = match self.reader.peek() {
                Ok(None) => return Ok(handled),
                Ok(Some(frame)) => self.handle(S::may_pipeline(frame)).await?,
                Err(end) => return self.send_responses(0).await.and(Err(end)),
            };
            self.reader.frame_limit = self.server.frame_limit(self.client);
            self.reader.is_exempt = self.client.is_node.load(Ordering::Relaxed);
            let closes = matches!(reply, ResponseAction::Close(_) | ResponseAction::RespondAndClose(..));
            self.pending_responses.push_back(reply);
            if closes || self.pending_responses.len() >= MAX_PENDING_RESPONSES {
                self.send_responses(if closes { 0 } else { MAX_PENDING_RESPONSES / 2 }).await?;
            }
            if self.bytes_since_yield >= YIELD_AFTER_BYTES || yielded_at.elapsed() > YIELD_AFTER_TIME {
                self.bytes_since_yield = 0;
                self.send_responses(usize::MAX).await?;
                tokio::task::yield_now().await;
                yielded_at = Instant::now();
            }
            handled = true;
        }
    }

    /// Handles the next request, once any throttle time has passed. A request that cannot be pipelined first
    /// waits until all earlier responses have been sent.
    async fn handle(&mut self, is_pipelined: bool) -> Result<ResponseAction, CloseReason> {
        let server = self.server;
        let client = self.client;
        let muted_until = *client.muted_until.lock();
        if let Some(until) = muted_until {
            // Send the pending responses first: they carry the throttle time that tells the client why it is
            // muted.
            self.send_responses(0).await?;
            // A muted socket is not read, so a client that has disconnected looks like one that waits. The
            // connection is therefore closed if it stays muted for the idle timeout.
            tokio::select! {
                () = tokio::time::sleep_until(until) => {}
                () = tokio::time::sleep(server.max_idle) => return Err(CloseReason::Io),
                () = client.stop_waiting.raised() => return Err(CloseReason::Io),
                () = self.reader.await_held_too_long() => {
                    return Err(CloseReason::LimitExceeded(super::budget::BUDGET_SETTING, "to keep a throttled request".into()));
                }
            }
            *client.muted_until.lock() = None;
        }
        if is_pipelined {
            let frame = self.reader.take_borrowed();
            self.count_request(&frame);
            return Ok(server.handler.handle(client, frame).await);
        }
        self.send_responses(0).await?;
        let (frame, charge) = self.reader.take_owned();
        self.count_request(&frame);
        let mut handling = pin!(server.handler.handle(client, frame));
        tokio::select! {
            biased;
            reply = &mut handling => return Ok(reply),
            () = self.await_reason_to_stop_waiting(charge.as_ref()) => client.stop_waiting.raise(),
        }
        Ok(handling.await)
    }

    fn count_request(&mut self, frame: &[u8]) {
        self.server.received_bytes.increment(frame.len() as u64 + 4);
        self.bytes_since_yield += frame.len().max(YIELD_AFTER_BYTES / 64);
    }

    /// Resolves when the request in progress should stop waiting: its client has disconnected, or other
    /// requests need the memory that the connection holds. A Fetch or a JoinGroup could otherwise wait for
    /// minutes.
    async fn await_reason_to_stop_waiting(&mut self, charge: Option<&MemoryCharge<'_>>) {
        let gone = async {
            while !self.reader.ended && self.reader.peek() == Ok(None) {
                let failed = self.reader.fill(self.stream).await.is_err();
                self.reader.ended |= failed;
            }
            // The next request is already buffered, so the socket is not read and a disconnect would go
            // unnoticed. Wait no longer than the idle timeout.
            if !self.reader.ended {
                let _ = tokio::time::timeout(self.server.max_idle, self.reader.await_held_too_long()).await;
            }
        };
        match charge {
            Some(charge) => tokio::select! { () = gone => {}, () = charge.await_held_too_long() => {} },
            None => gone.await,
        }
    }

    /// Sends the responses that are ready, in order, and waits for further ones until at most `max_pending`
    /// remain. Returns whether any request was completed.
    async fn send_responses(&mut self, max_pending: usize) -> Result<bool, CloseReason> {
        let before = self.pending_responses.len();
        if before > 0 {
            self.writer.set_read_buffer_pool(self.reader.shrink_and_get_pool());
        }
        while !self.pending_responses.is_empty() {
            if poll_front(&mut self.pending_responses, &mut Context::from_waker(Waker::noop())).is_pending() {
                if self.pending_responses.len() <= max_pending {
                    break;
                }
                self.writer.flush(self.stream).await?;
                poll_fn(|context| poll_front(&mut self.pending_responses, context)).await;
            }
            match self.pending_responses.pop_front() {
                Some(ResponseAction::Ready(response)) => self.writer.push(self.stream, response).await?,
                Some(ResponseAction::Close(why)) => {
                    return self.writer.flush(self.stream).await.and(Err(CloseReason::Refused(why)));
                }
                Some(ResponseAction::RespondAndClose(response, why)) => {
                    self.writer.push(self.stream, response).await?;
                    self.writer.flush(self.stream).await?;
                    // Pause before closing, because some clients discard a response that arrives together
                    // with the close.
                    tokio::time::sleep(LINGER).await;
                    return Err(CloseReason::Refused(why));
                }
                Some(ResponseAction::NoResponse | ResponseAction::Deferred(_)) | None => {}
            }
        }
        self.writer.flush(self.stream).await?;
        self.server.sent_bytes.increment(std::mem::take(&mut self.writer.sent_bytes));
        Ok(self.pending_responses.len() < before)
    }
}

/// Polls the oldest pending response, and is ready once that response is no longer `Deferred`.
fn poll_front(pending: &mut VecDeque<ResponseAction>, context: &mut Context<'_>) -> Poll<()> {
    while let Some(ResponseAction::Deferred(future)) = pending.front_mut() {
        pending[0] = std::task::ready!(Pin::as_mut(future).poll(context));
    }
    Poll::Ready(())
}
