//! One client. Produce and commit requests are read ahead while earlier ones await their sync, or a producer would get
//! one request for each sync. Every other request waits for those before it. Replies keep the order of requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::io::{Interest, Ready};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

use super::inbox::{Inbox, PROGRESS_INTERVAL};
use super::{Endpoint, Fault, Outbox};
use crate::api::{self, Client, Pending, Setback};
use crate::cluster::Cluster;
use crate::node::Node;

const MOST_REQUESTS_AHEAD: usize = 64;
const MOST_BYTES_AHEAD: usize = 8 << 20;

/// The requests whose commands are on their way, oldest first, with their sizes.
struct Pipeline<'a> {
    cluster: &'a Cluster,
    requests: VecDeque<(Pending, usize)>,
    bytes: usize,
    setback: Setback,
}

impl Pipeline<'_> {
    fn has_room(&self) -> bool {
        self.requests.len() < MOST_REQUESTS_AHEAD && self.bytes < MOST_BYTES_AHEAD
    }

    /// Replies to the finished requests at the front. It is ready if there were any.
    fn poll_replies(&mut self, context: &mut Context, outbox: &mut Outbox) -> Poll<Result<(), Fault>> {
        let cluster = self.cluster;
        let mut progress = Poll::Pending;
        while let Some(Poll::Ready(outcomes)) = self.requests.front().map(|(front, _)| front.receipt.poll(context))
            && let Some((finished, size)) = self.requests.pop_front()
        {
            self.bytes -= size;
            finished.reply(outcomes, outbox, cluster, &mut self.setback)?;
            progress = Poll::Ready(Ok(()));
        }
        progress
    }

    async fn drain(&mut self, stream: &TcpStream, outbox: &mut Outbox) -> Result<(), Fault> {
        while !self.requests.is_empty() {
            poll_fn(|context| self.poll_replies(context, outbox)).await?;
            outbox.flush(stream).await;
        }
        Ok(())
    }
}

pub(super) async fn run(
    node: &Arc<Node>,
    stream: &TcpStream,
    address: SocketAddr,
    endpoint: Endpoint,
) -> Result<(), Fault> {
    let (requests, bytes, setback, mut outbox) = Default::default();
    let mut pipeline = Pipeline { cluster: &node.cluster, requests, bytes, setback };
    let ended =
        converse(&mut Client::new(node, Some(stream), address, endpoint), stream, &mut pipeline, &mut outbox).await;
    // A bad request does not cost the ones before it their replies.
    outbox.flush(stream).await;
    ended.and(pipeline.drain(stream, &mut outbox).await)
}

fn has_hung_up(stream: &TcpStream) -> bool {
    stream.ready(Interest::READABLE).now_or_never().is_some_and(|ready| ready.is_ok_and(Ready::is_read_closed))
}

async fn converse(
    client: &mut Client<'_>,
    stream: &TcpStream,
    pipeline: &mut Pipeline<'_>,
    outbox: &mut Outbox,
) -> Result<(), Fault> {
    let node = client.node;
    let idle_timeout = node.cluster.settings.idle_timeout;
    let mut inbox = Inbox::new(stream, &node.request_memory, node.cluster.settings.max_request_bytes);
    let (mut alarm, mut last_active) = (pin!(sleep(idle_timeout)), Instant::now());
    let mut watching_progress = false;
    loop {
        while pipeline.has_room()
            && let Some(frame) = inbox.next_frame()?
        {
            let size = frame.len();
            // A client that has given up may have committed further on another connection.
            if api::is_commit(&frame) && has_hung_up(stream) {
                return Ok(());
            }
            if api::is_pipelined(&frame) {
                client.is_pipelining = !pipeline.requests.is_empty();
                pipeline.requests.push_back((api::begin(client, frame).await?, size));
                pipeline.bytes += size;
                if client.is_dismissed {
                    pipeline.drain(stream, outbox).await?;
                    inbox.discard_rest().await;
                    return Ok(());
                }
            } else {
                pipeline.drain(stream, outbox).await?;
                api::answer(client, frame, outbox).await?;
                outbox.flush(stream).await;
            }
            last_active = Instant::now();
            // A client that never lets its socket run dry must still take turns.
            tokio::task::coop::consume_budget().await;
        }
        if !watching_progress && inbox.holds_memory() {
            watching_progress = true;
            alarm.as_mut().reset(Instant::now() + PROGRESS_INTERVAL);
        }
        let may_read = pipeline.has_room();
        tokio::select! {
            biased;
            replied = poll_fn(|context| pipeline.poll_replies(context, outbox)) => {
                replied?;
                outbox.flush(stream).await;
            }
            more = inbox.fill(), if may_read => if !more? {
                return Ok(());
            },
            () = &mut alarm => {
                if may_read {
                    inbox.check_progress()?;
                }
                let left = idle_timeout.saturating_sub(last_active.elapsed());
                if left.is_zero() && pipeline.requests.is_empty() {
                    return Ok(());
                }
                watching_progress = false;
                alarm.set(sleep(left.max(PROGRESS_INTERVAL)));
            }
        }
    }
}
