//! Reads a connection's bytes, and cuts them into frames without copying.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use ordlog_protocol::frame::{self, LENGTH_BYTES};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::{Fault, RequestMemory, STALL_LIMIT};

/// A frame beyond this size needs a share of the node's request memory.
const LARGEST_FREE_FRAME: usize = 64 << 10;
const SMALLEST_READ: usize = 1 << 10;
const LARGEST_READ: usize = 128 << 10;
/// While others wait for memory, a request that holds some must bring a sixteenth of itself in this time.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Inbox<'a> {
    stream: &'a TcpStream,
    memory: &'a RequestMemory,
    max_frame: usize,
    buffer: BytesMut,
    /// Follows the traffic, so that a quiet connection holds little.
    read_size: usize,
    /// For the large frame at the front of the buffer.
    permit: Option<OwnedSemaphorePermit>,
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
    pub fn new(stream: &'a TcpStream, memory: &'a RequestMemory, max_frame: usize) -> Self {
        let (buffer, permit, progress) = Default::default();
        Self { stream, memory, max_frame, buffer, read_size: SMALLEST_READ, permit, progress }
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
        let length = self.front_length()?.unwrap_or_default();
        let missing = (LENGTH_BYTES + length).saturating_sub(self.buffer.len());
        let is_large = length > LARGEST_FREE_FRAME;
        if is_large && self.permit.is_none() {
            if self.buffer.len() >= 2 * LENGTH_BYTES {
                frame::peek_api(&self.buffer[LENGTH_BYTES..])?;
            }
            self.permit = Some(self.memory.pool(length).take(length).await.ok_or(Fault::Gone)?);
            // Another large frame is likely to follow, and whatever is read of it early has to be copied.
            self.read_size = SMALLEST_READ;
            return Ok(true);
        }
        loop {
            self.stream.readable().await.map_err(|_| Fault::Gone)?;
            if self.buffer.capacity() - self.buffer.len()
                < if is_large { missing } else { missing.max(self.read_size / 4) }
            {
                self.buffer.reserve(if is_large { missing + 2 * LENGTH_BYTES } else { missing.max(self.read_size) });
            }
            match self.read() {
                Ok(0) => return Ok(false),
                Ok(read) if !is_large => {
                    self.read_size =
                        (4 * read).max(self.read_size - self.read_size / 8).clamp(SMALLEST_READ, LARGEST_READ);
                    return Ok(true);
                }
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => return Ok(false),
            }
        }
    }

    /// A short read has emptied the socket. Telling the runtime so saves a second call that would find nothing.
    fn read(&mut self) -> io::Result<usize> {
        let room = self.buffer.capacity() - self.buffer.len();
        let mut outcome = Err(ErrorKind::WouldBlock.into());
        let _ = self.stream.try_io(Interest::READABLE, || {
            outcome = self.stream.try_read_buf(&mut self.buffer);
            if matches!(outcome, Ok(read) if 0 < read && read < room) {
                Err(ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        });
        outcome
    }

    /// Ends the connection without a reset, which could cost the client the replies that it has not read.
    pub async fn discard_rest(self) {
        let _ = rustix::net::shutdown(self.stream, rustix::net::Shutdown::Write);
        let mut scratch = vec![0; LARGEST_FREE_FRAME];
        let discard = async {
            while let Ok(1..) =
                self.stream.async_io(Interest::READABLE, || Ok(rustix::io::read(self.stream, &mut scratch[..])?)).await
            {
            }
        };
        let _ = tokio::time::timeout(STALL_LIMIT, discard).await;
    }

    pub fn holds_memory(&self) -> bool {
        self.permit.is_some()
    }

    /// Call it after each [`PROGRESS_INTERVAL`] spent reading.
    pub fn check_progress(&mut self) -> Result<(), Fault> {
        let Some(length) = self.permit.as_ref().map(OwnedSemaphorePermit::num_permits) else { return Ok(()) };
        let (before, still_for) = self.progress;
        let arrived = self.buffer.len() - before;
        self.progress = (self.buffer.len(), if arrived == 0 { still_for + PROGRESS_INTERVAL } else { Duration::ZERO });
        let hogs = before > 0 && arrived < length / 16 && self.memory.pool(length).is_wanted();
        if hogs || self.progress.1 >= STALL_LIMIT { Err(Fault::Stalled) } else { Ok(()) }
    }
}
