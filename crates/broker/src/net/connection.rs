//! One client. Produce and commit requests are read ahead while earlier ones await their sync, or a producer would get
//! one request for each sync. Every other request waits for those before it. Replies keep the order of requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::inbox::{Inbox, PROGRESS_INTERVAL};
use super::{Fault, Outbox, Socket};
use crate::api::{self, Client, Pending, Setback};
use crate::node::Node;

const MOST_REQUESTS_AHEAD: usize = 64;
const MOST_BYTES_AHEAD: usize = 8 << 20;

/// The requests whose commands are on their way, and the replies that have not left.
struct Pipeline<'a> {
    node: &'a Node,
    socket: &'a Socket,
    /// Oldest first, each with its size and with whether a pool has paid for it.
    requests: VecDeque<(Pending, usize, bool)>,
    bytes: usize,
    unpaid_bytes: usize,
    setback: Setback,
    outbox: Outbox,
}

impl Pipeline<'_> {
    fn has_room(&self) -> bool {
        self.requests.len() < MOST_REQUESTS_AHEAD
            && self.bytes < MOST_BYTES_AHEAD
            && self.unpaid_bytes < self.node.memory.share()
    }

    fn push(&mut self, request: Pending, size: usize, is_paid: bool) {
        self.requests.push_back((request, size, is_paid));
        self.bytes += size;
        self.unpaid_bytes += if is_paid { 0 } else { size };
    }

    /// Replies to the finished requests at the front. It is ready if there were any.
    fn poll_replies(&mut self, context: &mut Context) -> Poll<Result<(), Fault>> {
        let mut progress = Poll::Pending;
        while let Some(Poll::Ready(outcomes)) = self.requests.front().map(|(front, ..)| front.receipt.poll(context))
            && let Some((finished, size, is_paid)) = self.requests.pop_front()
        {
            self.bytes -= size;
            self.unpaid_bytes -= if is_paid { 0 } else { size };
            finished.reply(outcomes, &mut self.outbox, &self.node.cluster, &mut self.setback)?;
            progress = Poll::Ready(Ok(()));
        }
        progress
    }

    async fn flush(&mut self) {
        self.outbox.flush(self.socket, &self.node.memory).await;
    }

    async fn drain(&mut self) -> Result<(), Fault> {
        while !self.requests.is_empty() {
            poll_fn(|context| self.poll_replies(context)).await?;
            self.flush().await;
        }
        Ok(())
    }
}

/// A client that has to log in must have done so by `login_deadline`.
pub(super) async fn run(client: &mut Client<'_>, socket: &Socket, login_deadline: Instant) -> Result<(), Fault> {
    let (node, (requests, bytes, unpaid_bytes, setback, outbox)) = (&**client.node, Default::default());
    let mut pipeline = Pipeline { node, socket, requests, bytes, unpaid_bytes, setback, outbox };
    let mut inbox = Inbox::new(socket, &node.memory, node.cluster.settings.max_login_bytes);
    if client.user.is_none() {
        let login = Box::pin(timeout_at(login_deadline, log_in(client, &mut inbox, &mut pipeline)));
        login.await.map_err(|_| Fault::Login("it took longer than connections.max.login.ms".into()))??;
    }
    inbox.max_frame = node.cluster.settings.max_request_bytes;
    let ended = converse(client, &mut inbox, &mut pipeline).await;
    // A bad request does not cost the ones before it their replies.
    pipeline.flush().await;
    ended.and(pipeline.drain().await)
}

async fn log_in(client: &mut Client<'_>, inbox: &mut Inbox<'_>, pipeline: &mut Pipeline<'_>) -> Result<(), Fault> {
    while client.user.is_none() {
        let too_much =
            |_| Fault::Login("it sent more than sasl.server.max.receive.size first (TLS looks like this)".into());
        match inbox.next_frame().map_err(too_much)? {
            Some(frame) => {
                inbox.max_frame -= frame.len();
                let answered = api::answer_stranger(client, frame, &mut pipeline.outbox).await;
                pipeline.flush().await;
                answered?;
            }
            None if inbox.fill().await? => {}
            None => return Err(Fault::Gone),
        }
    }
    Ok(())
}

async fn converse(client: &mut Client<'_>, inbox: &mut Inbox<'_>, pipeline: &mut Pipeline<'_>) -> Result<(), Fault> {
    let (settings, socket) = (&client.cluster.settings, pipeline.socket);
    let (mut alarm, mut last_active) = (pin!(sleep(settings.idle_timeout)), Instant::now());
    let mut watching_progress = false;
    loop {
        while pipeline.has_room()
            && let (is_paid, Some(frame)) = (inbox.is_charged(), inbox.next_frame()?)
        {
            let size = frame.len();
            // A client that has given up may have committed further on another connection.
            if api::is_commit(&frame) && socket.has_hung_up() {
                return Ok(());
            }
            if api::is_pipelined(&frame) {
                client.is_pipelining = !pipeline.requests.is_empty();
                pipeline.push(api::begin(client, frame).await?, size, is_paid);
                if client.is_dismissed {
                    pipeline.drain().await?;
                    inbox.discard_rest(settings.stall_timeout).await;
                    return Ok(());
                }
            } else if !(pipeline.outbox.is_broken() && api::only_asks(&frame)) {
                pipeline.drain().await?;
                api::answer(client, frame, &mut pipeline.outbox).await?;
                pipeline.flush().await;
            }
            if !client.pause.is_zero() {
                pipeline.drain().await?;
                let _ = Box::pin(timeout(std::mem::take(&mut client.pause), socket.hung_up())).await;
            }
            last_active = Instant::now();
            // A client that never lets its socket run dry must still take turns.
            tokio::task::coop::consume_budget().await;
        }
        if !watching_progress && inbox.has_half_a_frame() {
            watching_progress = true;
            alarm.as_mut().reset(Instant::now() + PROGRESS_INTERVAL);
        }
        let may_read = pipeline.has_room();
        tokio::select! {
            biased;
            replied = poll_fn(|context| pipeline.poll_replies(context)) => {
                replied?;
                pipeline.flush().await;
            }
            more = inbox.fill(), if may_read => if !more? {
                return Ok(());
            },
            // Not while it waits for memory, where it would lose its place.
            () = &mut alarm, if !may_read || !inbox.needs_memory() => {
                if may_read {
                    inbox.check_progress(settings.stall_timeout)?;
                }
                let left = settings.idle_timeout.saturating_sub(last_active.elapsed());
                if left.is_zero() && pipeline.requests.is_empty() {
                    return Ok(());
                }
                watching_progress = false;
                alarm.set(sleep(left.max(PROGRESS_INTERVAL)));
            }
        }
    }
}
