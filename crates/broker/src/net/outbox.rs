//! Collects a connection's replies, and sends stored records without copying them.

use std::io::{self, IoSlice};
use std::time::Duration;

use ordlog_storage::log::{Slice, Slices};

use super::memory::Held;
use super::socket::Sender;
use super::{Memory, Socket};

/// Less than this is cheaper to copy than to point at.
const SMALLEST_SHARED: usize = 4 << 10;
const KEPT_CAPACITY: usize = 64 << 10;

#[derive(Default)]
pub struct Outbox {
    pub buffer: Vec<u8>,
    /// Records that belong at these places in the buffer.
    inserts: Vec<(usize, Slice)>,
    inserted_bytes: usize,
    /// How much of them was copied out of files.
    copied: usize,
    /// What the connection keeps for its next fetch, which it gives up with a reply that is not read.
    pub session_bytes: usize,
    broken: bool,
}

impl Outbox {
    pub fn size(&self) -> usize {
        self.buffer.len() + self.inserted_bytes
    }

    pub fn put_batches(&mut self, batches: Slices) {
        self.copied += batches.copied;
        batches.parts.into_iter().for_each(|slice| self.put_slice(slice));
    }

    fn put_slice(&mut self, slice: Slice) {
        self.inserted_bytes += match &slice {
            Slice::Memory(bytes) if bytes.len() < SMALLEST_SHARED => return self.buffer.extend_from_slice(bytes),
            Slice::Memory(bytes) => bytes.len(),
            Slice::File { length, .. } => *length,
        };
        self.inserts.push((self.buffer.len(), slice));
    }

    /// After a failure replies are dropped, and the connection goes on to the end of what the client has sent: that
    /// may hold records with `acks=0`.
    pub(super) async fn flush(&mut self, socket: &Socket, memory: &Memory) {
        if !self.broken && !self.buffer.is_empty() && self.send(socket, memory).await.is_err() {
            self.broken = true;
            // The kernel must not go on holding what was not read.
            let _ = rustix::net::sockopt::set_socket_linger(&socket.tcp, Some(Duration::ZERO));
            let _ = rustix::net::shutdown(&socket.tcp, rustix::net::Shutdown::Both);
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_CAPACITY.min(memory.share() / 4));
        self.inserts.clear();
        self.inserts.shrink_to(memory.share() / 4 / size_of::<(usize, Slice)>());
        (self.inserted_bytes, self.copied) = (0, 0);
    }

    /// Whether the client has stopped taking replies.
    pub(super) fn is_broken(&self) -> bool {
        self.broken
    }

    async fn send(&self, socket: &Socket, memory: &Memory) -> io::Result<()> {
        let in_memory = |(_, slice): &(usize, Slice)| if let Slice::Memory(bytes) = slice { bytes.len() } else { 0 };
        let in_memory: usize = self.inserts.iter().map(in_memory).sum();
        let held = Held {
            own: self.buffer.capacity() + self.copied.min(in_memory),
            shared: in_memory.saturating_sub(self.copied) + self.session_bytes,
        };
        let mut sender = Sender::new(socket, memory, held);
        if self.inserts.is_empty() {
            sender.memory(&mut [IoSlice::new(&self.buffer)]).await?;
            return sender.finish().await;
        }
        let (mut parts, mut sent) = (Vec::new(), 0);
        for (place, slice) in &self.inserts {
            parts.push(IoSlice::new(&self.buffer[std::mem::replace(&mut sent, *place)..*place]));
            match slice {
                Slice::Memory(bytes) => parts.push(IoSlice::new(bytes)),
                Slice::File { lease, position, length } => {
                    sender.memory(&mut std::mem::take(&mut parts)).await?;
                    sender.file(lease.file(), *position, *length).await?;
                }
            }
        }
        parts.push(IoSlice::new(&self.buffer[sent..]));
        sender.memory(&mut parts).await?;
        sender.finish().await
    }
}
