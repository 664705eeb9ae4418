//! Reads a connection's bytes, and cuts them into frames without copying.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use ordlog_protocol::Request;
use ordlog_protocol::extension::OrdlogRequest;
use ordlog_protocol::frame::{self, LENGTH_BYTES};
use tokio::io::Interest;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::memory::LARGEST_SMALL;
use super::{Fault, Memory, Socket};

const SMALLEST_READ: usize = 1 << 10;
const LARGEST_READ: usize = 128 << 10;
/// While others wait for memory, a request that holds some must bring a sixteenth of itself in this time.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// A client that is sending has this much waiting in the socket by then.
const SMALLEST_WINDOW: usize = 32 << 10;

pub(super) struct Inbox<'a> {
    socket: &'a Socket,
    memory: &'a Memory,
    pub max_frame: usize,
    buffer: BytesMut,
    /// Follows the traffic, so that a quiet connection holds little.
    read_size: usize,
    /// For the frame at the front of the buffer, if it is beyond the connection's share.
    permit: Option<OwnedSemaphorePermit>,
    /// Since when that frame has waited for its permit.
    queued: Option<Instant>,
    /// The buffer's length at the last check, and for how long it has not grown.
    progress: (usize, Duration),
}

/// Gives its memory back when the last slice of it is dropped.
struct ChargedFrame {
    bytes: BytesMut,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for ChargedFrame {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl<'a> Inbox<'a> {
    pub fn new(socket: &'a Socket, memory: &'a Memory, max_frame: usize) -> Self {
        let (permit, queued, progress) = Default::default();
        Self {
            socket,
            memory,
            max_frame,
            buffer: socket.early_bytes(),
            read_size: SMALLEST_READ,
            permit,
            queued,
            progress,
        }
    }

    /// The length of the frame at the front, once it is known.
    fn front_length(&self) -> Result<Option<usize>, Fault> {
        match self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length)) {
            Some(claimed) if claimed as usize > self.max_frame => {
                Err(Fault::Oversized { claimed, limit: self.max_frame })
            }
            length => Ok(length.map(|length| length as usize)),
        }
    }

    /// The next whole frame, without its length.
    pub fn next_frame(&mut self) -> Result<Option<Bytes>, Fault> {
        let Some(length) = self.front_length()?.filter(|length| self.buffer.len() >= LENGTH_BYTES + length) else {
            return Ok(None);
        };
        self.buffer.advance(LENGTH_BYTES);
        self.progress = Default::default();
        let bytes = self.buffer.split_to(length);
        Ok(Some(match self.permit.take() {
            None => bytes.freeze(),
            Some(_permit) => {
                // What follows must not keep the large buffer alive.
                self.buffer = BytesMut::from(&self.buffer[..]);
                Bytes::from_owner(ChargedFrame { bytes, _permit })
            }
        }))
    }

    /// Reads some more or takes memory for it, and returns false at the end. It is safe to cancel.
    pub async fn fill(&mut self) -> Result<bool, Fault> {
        let (length, share) = (self.front_length()?.unwrap_or_default(), self.memory.share());
        let missing = (LENGTH_BYTES + length).saturating_sub(self.buffer.len());
        if self.needs_memory() {
            return self.take_memory(length).await.map(|()| true);
        }
        if self.buffer.is_empty() && share < 2 * LARGEST_READ {
            self.buffer = BytesMut::new();
        }
        loop {
            self.socket.tcp.readable().await.map_err(|_| Fault::Gone)?;
            let (needed, wanted) = match self.permit {
                Some(_) => (missing, missing + 2 * LENGTH_BYTES + self.socket.slack()),
                None => (missing.max(self.read_size / 4), missing.max(self.read_size)),
            };
            if self.buffer.capacity() - self.buffer.len() < needed {
                self.buffer.reserve(wanted);
            }
            match self.socket.try_read(&mut self.buffer) {
                Ok(0) => return Ok(false),
                Ok(read) if self.permit.is_none() => {
                    let next = (4 * read).max(self.read_size - self.read_size / 8);
                    self.read_size = next.min(share / 2).clamp(SMALLEST_READ, LARGEST_READ);
                    return Ok(true);
                }
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => return Ok(false),
            }
        }
    }

    async fn take_memory(&mut self, length: usize) -> Result<(), Fault> {
        if self.buffer.len() >= 2 * LENGTH_BYTES {
            frame::peek_api(&self.buffer[LENGTH_BYTES..]).map(drop).or_else(|error| match error {
                frame::FrameError::UnknownApi(OrdlogRequest::KEY) => Ok(()),
                other => Err(other),
            })?;
        }
        let (pool, queued) = (self.memory.pool(length), *self.queued.get_or_insert_with(Instant::now));
        self.permit = Some(pool.take(length).await.ok_or(Fault::Gone)?);
        self.queued = None;
        // Another large frame is likely to follow, and whatever is read of it early has to be copied.
        self.read_size = SMALLEST_READ;
        // Or a crowd of half-sent requests would each hold up the queue for a while.
        if pool.is_wanted() && queued.elapsed() >= PROGRESS_INTERVAL {
            let arrived = self.buffer.len() + rustix::io::ioctl_fionread(&self.socket.tcp).unwrap_or_default() as usize;
            // TLS may hold part of a record.
            if arrived + self.socket.slack() / 2 < length.min(SMALLEST_WINDOW) {
                return Err(Fault::Stalled);
            }
        }
        Ok(())
    }

    /// Ends the connection without a reset, which could cost the client the replies that it has not read.
    pub async fn discard_rest(&self, patience: Duration) {
        let tcp = &self.socket.tcp;
        let _ = rustix::net::shutdown(tcp, rustix::net::Shutdown::Write);
        let discard = async {
            while let Ok(1..) =
                tcp.async_io(Interest::READABLE, || Ok(rustix::io::read(tcp, &mut [0; 16 << 10][..])?)).await
            {
            }
        };
        let _ = tokio::time::timeout(patience, discard).await;
    }

    pub fn needs_memory(&self) -> bool {
        let is_large = |length| length > LARGEST_SMALL.min(self.memory.share() / 2);
        self.permit.is_none() && (self.queued.is_some() || self.front_length().ok().flatten().is_some_and(is_large))
    }

    pub fn has_half_a_frame(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Whether the next frame is one that a pool has paid for.
    pub fn is_charged(&self) -> bool {
        self.permit.is_some()
    }

    /// Call it after each [`PROGRESS_INTERVAL`] spent reading.
    pub fn check_progress(&mut self, patience: Duration) -> Result<(), Fault> {
        if self.buffer.is_empty() || self.queued.is_some() {
            return Ok(());
        }
        let (before, still_for) = self.progress;
        let arrived = self.buffer.len() - before;
        self.progress = (self.buffer.len(), if arrived == 0 { still_for + PROGRESS_INTERVAL } else { Duration::ZERO });
        let held = self.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        let hogs = before > 0 && arrived < held / 16 && self.memory.pool(held).is_wanted();
        if hogs || self.progress.1 >= patience { Err(Fault::Stalled) } else { Ok(()) }
    }
}
