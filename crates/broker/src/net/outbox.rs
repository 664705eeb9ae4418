//! Collects a connection's replies, and sends stored records without copying them.

use std::io::{self, ErrorKind, IoSlice};

use ordlog_storage::log::Slice;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::STALL_LIMIT;

/// Less than this is cheaper to copy than to point at.
const SMALLEST_SHARED: usize = 4 << 10;
const KEPT_CAPACITY: usize = 64 << 10;

#[derive(Default)]
pub struct Outbox {
    pub buffer: Vec<u8>,
    /// Records that belong at these places in the buffer.
    inserts: Vec<(usize, Slice)>,
    inserted_bytes: usize,
    broken: bool,
}

impl Outbox {
    pub fn size(&self) -> usize {
        self.buffer.len() + self.inserted_bytes
    }

    pub fn put_slice(&mut self, slice: Slice) {
        self.inserted_bytes += match &slice {
            Slice::Memory(bytes) if bytes.len() < SMALLEST_SHARED => return self.buffer.extend_from_slice(bytes),
            Slice::Memory(bytes) => bytes.len(),
            Slice::File { length, .. } => *length,
        };
        self.inserts.push((self.buffer.len(), slice));
    }

    /// After a failure replies are dropped, and the connection goes on to the end of what the client has sent: that
    /// may hold records with `acks=0`.
    pub(super) async fn flush(&mut self, stream: &TcpStream) {
        if !self.broken && !self.buffer.is_empty() && self.send(stream).await.is_err() {
            self.broken = true;
            let _ = rustix::net::shutdown(stream, rustix::net::Shutdown::Both);
        }
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_CAPACITY);
        self.inserts.clear();
        self.inserted_bytes = 0;
    }

    async fn send(&self, stream: &TcpStream) -> io::Result<()> {
        if self.inserts.is_empty() {
            return send_memory(stream, &mut [IoSlice::new(&self.buffer)]).await;
        }
        let (mut parts, mut sent) = (Vec::new(), 0);
        for (place, slice) in &self.inserts {
            parts.push(IoSlice::new(&self.buffer[std::mem::replace(&mut sent, *place)..*place]));
            match slice {
                Slice::Memory(bytes) => parts.push(IoSlice::new(bytes)),
                Slice::File { lease, position, length } => {
                    send_memory(stream, &mut std::mem::take(&mut parts)).await?;
                    let (mut position, end) = (*position, *position + *length as u64);
                    while position < end {
                        let rest = (end - position) as usize;
                        position += when_writable(stream, || lease.file().send(stream, position, rest)).await? as u64;
                    }
                }
            }
        }
        parts.push(IoSlice::new(&self.buffer[sent..]));
        send_memory(stream, &mut parts).await
    }
}

async fn send_memory(stream: &TcpStream, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
    use rustix::net::{SendFlags, send, sendmsg};
    const MOST_PARTS: usize = 1024;
    IoSlice::advance_slices(&mut parts, 0);
    while !parts.is_empty() {
        let sent = when_writable(stream, || match &*parts {
            [only] => Ok(send(stream, only, SendFlags::NOSIGNAL)?),
            _ => Ok(sendmsg(
                stream,
                &parts[..parts.len().min(MOST_PARTS)],
                &mut Default::default(),
                SendFlags::NOSIGNAL,
            )?),
        });
        let sent = sent.await?;
        IoSlice::advance_slices(&mut parts, sent);
    }
    Ok(())
}

async fn when_writable(stream: &TcpStream, mut write: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    tokio::task::coop::consume_budget().await;
    loop {
        match stream.try_io(Interest::WRITABLE, &mut write) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::timeout(STALL_LIMIT, stream.writable()).await??
            }
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            outcome => return outcome,
        }
    }
}
