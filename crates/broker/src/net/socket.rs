//! A client's socket, with or without TLS. Reading, writing and watching for its end go on side by side.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use ordlog_security::tls::ServerConnection;
use ordlog_storage::disk::File;
use parking_lot::Mutex;
use rustix::net::{SendFlags, send, sendmsg};
use tokio::io::{Interest, Ready};
use tokio::net::TcpStream;

use super::Memory;
use super::memory::{Held, Unread};

/// TLS gives whole records, so a read may bring this much more than was asked for.
const RECORD_BYTES: usize = 17 << 10;
/// Encrypted or decrypted in one go, while it is in the processor's cache.
const STEP_BYTES: usize = 128 << 10;
const MOST_PARTS: usize = 1024;
const HANG_UP_CHECK: Duration = Duration::from_millis(250);

thread_local!(static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; STEP_BYTES].into()));

pub struct Socket {
    pub(super) tcp: TcpStream,
    tls: Option<Box<Mutex<ServerConnection>>>,
}

impl Socket {
    pub(super) fn new(tcp: TcpStream, mut tls: Option<Box<ServerConnection>>) -> Self {
        tls.iter_mut().for_each(|tls| tls.set_buffer_limit(None));
        Self { tcp, tls: tls.map(|tls| Box::new(Mutex::new(*tls))) }
    }

    /// The room that a buffer needs beyond a frame, so that reading its end does not move it.
    pub(super) fn slack(&self) -> usize {
        if self.tls.is_some() { 2 * RECORD_BYTES } else { 0 }
    }

    /// What came with the handshake.
    pub(super) fn early_bytes(&self) -> BytesMut {
        let mut bytes = BytesMut::new();
        self.tls.iter().for_each(|tls| take_plaintext(&mut tls.lock(), &mut bytes));
        bytes
    }

    /// Gives the bytes that left the socket. A short read has emptied it, and telling the runtime so saves a second
    /// call that would find nothing.
    pub(super) fn try_read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        let mut room = buffer.capacity() - buffer.len();
        let mut outcome = Err(ErrorKind::WouldBlock.into());
        let _ = self.tcp.try_io(Interest::READABLE, || {
            outcome = match &self.tls {
                None => self.tcp.try_read_buf(buffer),
                Some(tls) => {
                    room = room.saturating_sub(RECORD_BYTES).max(room.min(RECORD_BYTES)).min(STEP_BYTES);
                    SCRATCH.with_borrow_mut(|scratch| {
                        let read = self.tcp.try_read(&mut scratch[..room])?;
                        decrypt(&mut tls.lock(), &scratch[..read], buffer).map(|()| read)
                    })
                }
            };
            if matches!(outcome, Ok(read) if 0 < read && read < room) {
                Err(ErrorKind::WouldBlock.into())
            } else {
                Ok(())
            }
        });
        outcome
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.tcp.ready(Interest::READABLE).now_or_never().is_some_and(|ready| ready.is_ok_and(Ready::is_read_closed))
    }

    /// Completes if the client closes with nothing more to say.
    pub async fn gone(&self) {
        if !matches!(self.tcp.peek(&mut [0]).await, Ok(1..)) {
            return;
        }
        if self.tls.is_none() {
            std::future::pending().await
        }
        // TLS says goodbye in bytes that cannot be told from a request.
        self.hung_up().await
    }

    /// Completes once the client has closed, whatever it has left to be read.
    pub(super) async fn hung_up(&self) {
        while !self.has_hung_up() {
            tokio::time::sleep(HANG_UP_CHECK).await;
        }
    }
}

fn decrypt(tls: &mut ServerConnection, mut encrypted: &[u8], buffer: &mut BytesMut) -> io::Result<()> {
    while !encrypted.is_empty() && tls.read_tls(&mut encrypted)? > 0 {
        tls.process_new_packets().map_err(io::Error::other)?;
        take_plaintext(tls, buffer);
    }
    Ok(())
}

fn take_plaintext(tls: &mut ServerConnection, buffer: &mut BytesMut) {
    let mut reader = tls.reader();
    while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
        let length = chunk.len();
        buffer.extend_from_slice(chunk);
        reader.consume(length);
    }
}

/// Sends one reply, or several.
pub(super) struct Sender<'a> {
    socket: &'a Socket,
    unread: &'a Unread,
    held: Held,
    /// What TLS encrypts in one go.
    step: usize,
    /// What TLS has encrypted and not yet sent.
    pending: usize,
}

impl<'a> Sender<'a> {
    pub fn new(socket: &'a Socket, memory: &'a Memory, held: Held) -> Self {
        let step = (memory.share() / 2).clamp(16 << 10, STEP_BYTES);
        Self { socket, unread: &memory.unread, held, step, pending: 0 }
    }

    pub async fn memory(&mut self, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let tcp = &self.socket.tcp;
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let sent = match (&self.socket.tls, &*parts) {
                (Some(tls), [first, ..]) => {
                    let mut room = self.step;
                    let fitting =
                        parts.iter().take_while(|part| room.checked_sub(part.len()).map(|left| room = left).is_some());
                    let taken = match fitting.count() {
                        0 => tls.lock().writer().write(&first[..self.step]),
                        count => tls.lock().writer().write_vectored(&parts[..count]),
                    };
                    self.note_encrypted(taken?).await?
                }
                (_, [only]) => self.when_writable(|| Ok(send(tcp, only, SendFlags::NOSIGNAL)?)).await?,
                (_, parts) => {
                    let parts = &parts[..parts.len().min(MOST_PARTS)];
                    self.when_writable(|| Ok(sendmsg(tcp, parts, &mut Default::default(), SendFlags::NOSIGNAL)?))
                        .await?
                }
            };
            IoSlice::advance_slices(&mut parts, sent);
        }
        Ok(())
    }

    pub async fn file(&mut self, file: &dyn File, mut position: u64, length: usize) -> io::Result<()> {
        let end = position + length as u64;
        while position < end {
            let rest = (end - position) as usize;
            position += match &self.socket.tls {
                None => self.when_writable(|| file.send(&self.socket.tcp, position, rest)).await?,
                Some(tls) => {
                    let taken = SCRATCH.with_borrow_mut(|scratch| {
                        let step = &mut scratch[..rest.min(self.step)];
                        file.read_at(position, step).and_then(|()| tls.lock().writer().write(step))
                    });
                    self.note_encrypted(taken?).await?
                }
            } as u64;
        }
        Ok(())
    }

    async fn note_encrypted(&mut self, bytes: usize) -> io::Result<usize> {
        self.pending += bytes;
        if self.pending >= self.step / 2 {
            self.finish().await?;
        }
        Some(bytes).filter(|&bytes| bytes > 0).ok_or_else(|| ErrorKind::WriteZero.into())
    }

    pub async fn finish(&mut self) -> io::Result<()> {
        while let Some(tls) = self.socket.tls.as_ref().filter(|tls| tls.lock().wants_write()) {
            self.when_writable(|| tls.lock().write_tls(&mut Raw(&self.socket.tcp))).await?;
        }
        self.pending = 0;
        Ok(())
    }

    async fn when_writable(&self, mut write: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
        tokio::task::coop::consume_budget().await;
        loop {
            match self.socket.tcp.try_io(Interest::WRITABLE, &mut write) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let held = Held { own: self.held.own + self.pending, ..self.held };
                    Box::pin(self.unread.wait(held, self.socket.tcp.writable())).await?
                }
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                outcome => return outcome,
            }
        }
    }
}

struct Raw<'a>(&'a TcpStream);

impl Write for Raw<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        Ok(sendmsg(self.0, parts, &mut Default::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
