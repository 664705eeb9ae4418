//! Frames between nodes: a length, a number that pairs a reply with its request, and a body.

use std::io::{self, ErrorKind, IoSlice};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

const HEADER_BYTES: usize = 12;
const READ_BYTES: usize = 64 << 10;
/// Less than this is cheaper to copy than to point at.
pub(crate) const SMALLEST_SHARED: usize = 16 << 10;

/// A body: values in postcard's encoding, and then bytes that are sent without a copy.
#[derive(Default)]
pub struct Message {
    head: Vec<u8>,
    attachments: Vec<Bytes>,
}

impl Message {
    pub fn new(head: &impl Serialize) -> Self {
        Self { head: ordlog_storage::encode_into(Vec::with_capacity(128), head), attachments: Vec::new() }
    }

    pub fn attach(mut self, attachments: Vec<Bytes>) -> Self {
        self.attachments = attachments;
        self
    }
}

/// Gathers the frames of many senders into few writes.
#[derive(Default)]
pub(super) struct Outgoing {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    buffer: Vec<u8>,
    /// Bytes that belong at these places in the buffer.
    inserts: Vec<(usize, Bytes)>,
}

impl Outgoing {
    pub fn send(&self, number: u64, kind: u8, Message { head, attachments }: Message) {
        let length = 1 + head.len() + attachments.iter().map(Bytes::len).sum::<usize>();
        let Queue { buffer, inserts } = &mut *self.queue.lock();
        if buffer.is_empty() {
            self.filled.notify_one();
        }
        buffer.put_u32(u32::try_from(length).unwrap_or(u32::MAX));
        buffer.put_u64(number);
        buffer.put_u8(kind);
        buffer.put_slice(&head);
        for bytes in attachments {
            if bytes.len() < SMALLEST_SHARED { buffer.put_slice(&bytes) } else { inserts.push((buffer.len(), bytes)) }
        }
    }

    /// Ends only with an error.
    pub async fn write_to(&self, mut stream: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut taken = Queue::default();
        loop {
            self.filled.notified().await;
            // Other groups are likely to have something for this node in a moment.
            tokio::task::yield_now().await;
            std::mem::swap(&mut taken, &mut *self.queue.lock());
            taken.write_to(&mut stream).await?;
            taken.buffer.clear();
            taken.buffer.shrink_to(4 * READ_BYTES);
            taken.inserts.clear();
        }
    }
}

impl Queue {
    async fn write_to(&self, stream: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let (mut parts, mut from) = (Vec::new(), 0);
        for (place, bytes) in &self.inserts {
            parts.extend([
                IoSlice::new(&self.buffer[std::mem::replace(&mut from, *place)..*place]),
                IoSlice::new(bytes),
            ]);
        }
        parts.push(IoSlice::new(&self.buffer[from..]));
        let mut parts = &mut parts[..];
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            match stream.write_vectored(parts).await? {
                0 => return Err(ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut parts, written),
            }
        }
        stream.flush().await
    }
}

pub(super) struct Frame {
    pub number: u64,
    pub kind: u8,
    pub body: Bytes,
}

pub(super) struct Incoming<R> {
    stream: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> Incoming<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> io::Result<Frame> {
        /// An entry holds one request of any allowed size, and a snapshot the state of one shard.
        const LARGEST: usize = 3 << 30;
        loop {
            let length = self.buffer.first_chunk().map_or(1, |length| u32::from_be_bytes(*length) as usize);
            if !(1..=LARGEST).contains(&length) {
                return Err(io::Error::new(ErrorKind::InvalidData, format!("a frame claims {length} bytes")));
            }
            let missing = (HEADER_BYTES + length).saturating_sub(self.buffer.len());
            if missing == 0 {
                let mut body = self.buffer.split_to(HEADER_BYTES + length).freeze();
                body.advance(size_of::<u32>());
                return Ok(Frame { number: body.get_u64(), kind: body.get_u8(), body });
            }
            // A claim alone earns only so much memory.
            let wanted = missing.min(self.buffer.len().max(16 << 20));
            if self.buffer.capacity() - self.buffer.len() < wanted.max(READ_BYTES / 16) {
                self.buffer.reserve(if wanted > READ_BYTES { wanted + HEADER_BYTES } else { READ_BYTES });
            }
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }
}
