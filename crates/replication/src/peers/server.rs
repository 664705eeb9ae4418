//! Answers the calls of other nodes.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ordlog_security::tls::Stream;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::wire::{Frame, Incoming, Message, Outgoing};
use super::{Card, GREETING_PATIENCE, Peers, kind};
use crate::{MemberId, rpc};

const MOST_CONNECTIONS: usize = 1024;
const MOST_GREETINGS: usize = 64;
const MOST_CALLS_AT_ONCE: usize = 4096;
/// A connection whose node has vanished ends after this.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

impl Peers {
    /// Serves other nodes until it is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let (mut greetings, mut greeted, mut connections) =
            (VecDeque::<AbortHandle>::new(), JoinSet::new(), JoinSet::new());
        loop {
            while connections.try_join_next().is_some() {}
            tokio::select! {
                biased;
                Some(done) = greeted.join_next() => if let Ok(Ok(Ok((stream, theirs)))) = done && connections.len() < MOST_CONNECTIONS {
                    connections.spawn(self.clone().attend(stream, theirs));
                },
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => {
                        greetings.retain(|greeting| !greeting.is_finished());
                        // Strangers must not be able to keep a node out by saying nothing.
                        greetings.drain(..greetings.len().saturating_sub(MOST_GREETINGS)).for_each(|oldest| oldest.abort());
                        greetings.push_back(greeted.spawn(timeout(GREETING_PATIENCE, self.clone().welcome(socket))));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
                },
            }
        }
    }

    async fn welcome(self: Arc<Self>, socket: TcpStream) -> io::Result<(Stream, Card)> {
        socket.set_nodelay(true)?;
        let mut stream = match &self.tls {
            Some(tls) => tls.accept(socket).await?,
            None => socket.into(),
        };
        self.card().exchange(&mut stream).await.map(|theirs| (stream, theirs))
    }

    async fn attend(self: Arc<Self>, Stream { input, output, .. }: Stream, theirs: Card) -> io::Result<()> {
        let own = self.card();
        if own.cluster.is_none() || theirs.cluster != own.cluster {
            return Ok(());
        }
        let outgoing = Outgoing::default();
        let answer = async {
            let (mut incoming, mut calls) = (Incoming::new(input), FuturesUnordered::new());
            let (mut idle, mut was_used) = (tokio::time::interval(IDLE_LIMIT), true);
            loop {
                tokio::select! {
                    biased;
                    Some((number, (kind, reply))) = calls.next() => outgoing.send(number, kind, reply),
                    frame = incoming.next(), if calls.len() < MOST_CALLS_AT_ONCE => {
                        let (frame, peers): (Frame, _) = (frame?, &self);
                        was_used = true;
                        calls.push(async move { (frame.number, peers.answer(theirs.member, frame).await) });
                    }
                    _ = idle.tick() => if !std::mem::take(&mut was_used) {
                        return Ok(());
                    },
                }
            }
        };
        tokio::select! {
            biased;
            ended = answer => ended,
            ended = outgoing.write_to(output) => ended,
        }
    }

    async fn answer(&self, from: MemberId, Frame { kind, body, .. }: Frame) -> (u8, Message) {
        if self.retired.read().contains(&from) {
            return (kind::DISMISSED, Message::default());
        }
        let reply = match (kind, self.service.get().and_then(std::sync::Weak::upgrade)) {
            (kind::PING, _) => Ok(Message::default()),
            (kind::RAFT, Some(service)) => rpc::answer(&*service, from, body).await,
            (kind::OWNER, Some(service)) => service.answer(from, body).await,
            _ => Err("it is starting or stopping".into()),
        };
        match reply {
            Ok(reply) => (kind::REPLY, reply),
            Err(cause) => (kind::FAILED, Message::default().attach(vec![cause.into()])),
        }
    }
}
