//! One pipelined connection to a broker. Any failure ends it, and fails every request on it.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use ordlog_protocol::extension::SOFTWARE_NAME;
use ordlog_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use ordlog_protocol::{Decodable, ErrorCode, HeaderVersion, Request, StrBytes, frame};
use ordlog_security::tls::{self, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Pool, later, login, text};
use crate::error::check;
use crate::{Config, Error, Result};

const MAX_QUEUED: usize = 1024;
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// The newest version of each API whose layout this client fills in.
fn newest_version(api: ApiKey) -> i16 {
    match api {
        ApiKey::FindCoordinator => 3,
        ApiKey::AddPartitionsToTxn => 3,
        ApiKey::DeleteTopics | ApiKey::DescribeGroups | ApiKey::TxnOffsetCommit => 5,
        ApiKey::OffsetFetch | ApiKey::ListOffsets => 7,
        ApiKey::OffsetCommit => 9,
        ApiKey::Produce | ApiKey::Metadata => 12,
        ApiKey::Fetch => 13,
        _ => i16::MAX,
    }
}

pub(crate) struct Connection {
    peer: Arc<Peer>,
    pub client_id: StrBytes,
    versions: ApiVersionsResponse,
    request_timeout: Duration,
    next_id: AtomicI32,
    /// Shortly before its login lapses.
    retires: Option<Instant>,
    calls: mpsc::Sender<Call>,
    _task: AbortOnDropHandle<()>,
}

struct Peer {
    address: Arc<str>,
    failure: OnceLock<Error>,
    /// A quota makes the broker leave requests unread, which is no reason to give the connection up before this.
    excused_until: Mutex<Instant>,
}

impl Peer {
    fn broken(&self, cause: impl ToString) -> Error {
        Error::Connection { address: self.address.clone(), cause: cause.to_string() }
    }

    async fn in_time<T>(&self, mut deadline: Instant, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let mut step = pin!(step);
        loop {
            if let Ok(done) = timeout_at(deadline, step.as_mut()).await {
                return done;
            }
            deadline = *self.excused_until.lock();
            if deadline <= Instant::now() {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "a request timed out"));
            }
        }
    }

    fn failed(&self, cause: io::Error) -> Error {
        match cause.kind() {
            _ if tls::is_refusal(&cause) => {
                Error::Certificate { address: self.address.clone(), cause: cause.to_string() }
            }
            io::ErrorKind::InvalidData => self.garbled(cause),
            io::ErrorKind::UnexpectedEof => self.broken("the broker closed it"),
            _ => self.broken(cause),
        }
    }

    fn garbled(&self, cause: impl ToString) -> Error {
        Error::Protocol { address: self.address.clone(), cause: cause.to_string() }
    }
}

struct Call {
    frame: Vec<Bytes>,
    answered: bool,
    waiter: Waiter,
}

struct Waiter {
    id: i32,
    deadline: Instant,
    reply: oneshot::Sender<Bytes>,
}

impl Connection {
    pub async fn open(named: &str, config: &Config, Cluster { pool, security, .. }: &Cluster) -> Result<Self> {
        let address = config.address_map.iter().find(|(from, _)| from == named).map_or(named, |(_, to)| to);
        let peer =
            Arc::new(Peer { address: address.into(), failure: OnceLock::new(), excused_until: Instant::now().into() });
        let opening = async {
            let socket = TcpStream::connect(address).await.map_err(|cause| peer.broken(cause))?;
            socket.set_nodelay(true).map_err(|cause| peer.broken(cause))?;
            let stream = match &security.tls {
                None => socket.into(),
                Some(tls) => Box::pin(tls.connect(socket, named)).await.map_err(|cause| match peer.failed(cause) {
                    Error::Connection { cause, .. } => {
                        peer.broken(format!("{cause} in TLS's handshake: does it have TLS?"))
                    }
                    other => other,
                })?,
            };
            let (calls, queue) = mpsc::channel(MAX_QUEUED);
            let mut connection = Self {
                peer: peer.clone(),
                client_id: text(config.client_id.as_deref().unwrap_or("ordlog")),
                versions: ApiVersionsResponse::default(),
                request_timeout: config.request_timeout,
                next_id: AtomicI32::new(0),
                retires: None,
                calls,
                _task: AbortOnDropHandle::new(tokio::spawn(run(stream, queue, peer.clone(), pool.clone()))),
            };
            connection.versions = connection.greet().await?;
            if let Some(proof) = &security.proof {
                let (began, lifetime) = (Instant::now(), Box::pin(login::log_in(&connection, proof)).await?);
                connection.retires = lifetime.map(|lifetime| later(began, lifetime.mul_f64(0.8)));
            }
            Ok(connection)
        };
        let late = |_| Err(peer.broken(format!("no answer within {:?}", config.connect_timeout)));
        timeout(config.connect_timeout, opening).await.unwrap_or_else(late)
    }

    /// Version 3 of this request came with Kafka 2.4, which is thus the oldest broker that this client supports.
    async fn greet(&self) -> Result<ApiVersionsResponse> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(text(SOFTWARE_NAME))
            .with_client_software_version(text(env!("CARGO_PKG_VERSION")));
        let versions = self.start(&request, 3, Duration::ZERO)?.await?;
        check(versions.error_code, &self.peer.address).map(|()| versions)
    }

    /// Hears the `throttle_time_ms` of a response.
    pub fn note_throttle(&self, ms: i32) {
        if let Ok(ms @ 1..) = u64::try_from(ms) {
            *self.peer.excused_until.lock() =
                later(Instant::now(), self.request_timeout.saturating_add(Duration::from_millis(ms)));
        }
    }

    pub fn address(&self) -> &Arc<str> {
        &self.peer.address
    }

    /// Whether it is worth giving it another request.
    pub fn is_open(&self) -> bool {
        !self.calls.is_closed() && self.retires.is_none_or(|at| Instant::now() < at)
    }

    /// The newest version of `R` that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16> {
        let api = ApiKey::try_from(R::KEY).ok();
        let theirs = self.versions.api_keys.iter().find(|range| range.api_key == R::KEY);
        let shared = theirs.and_then(|theirs| {
            let version = theirs.max_version.min(R::VERSIONS.max).min(api.map_or(i16::MAX, newest_version));
            (version >= theirs.min_version.max(R::VERSIONS.min)).then_some(version)
        });
        shared.ok_or_else(|| match api {
            Some(api) => self.peer.garbled(format!("they have no version of {api:?} in common")),
            None => Error::refused(&self.peer.address, ErrorCode::UnsupportedVersion),
        })
    }

    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.call_parked(request, Duration::ZERO).await
    }

    /// For a request whose later versions mean something else.
    pub async fn call_up_to<R: Request>(&self, request: &R, newest: i16) -> Result<R::Response> {
        self.start(request, self.version::<R>()?.min(newest), Duration::ZERO)?.await
    }

    /// The level of a feature that the whole cluster has agreed on, or 0.
    pub fn feature(&self, name: &str) -> i16 {
        let finalized = self.versions.finalized_features.iter().find(|feature| feature.name.as_str() == name);
        finalized.map_or(0, |feature| feature.max_version_level)
    }

    /// For a request that the broker may hold for `parked` before it answers.
    pub async fn call_parked<R: Request>(&self, request: &R, parked: Duration) -> Result<R::Response> {
        self.start(request, self.version::<R>()?, parked)?.await
    }

    fn start<R: Request>(&self, request: &R, version: i16, parked: Duration) -> Result<Reply<R::Response>> {
        self.submit(version, self.request_timeout.saturating_add(parked), None, |id| {
            let mut bytes = Vec::new();
            frame::encode_request(&mut bytes, id, &self.client_id, version, request)
                .map_err(|cause| self.peer.garbled(cause))?;
            Ok(vec![bytes.into()])
        })
    }

    /// Queues the frame that `encode` makes around a correlation id. Frames leave in the order of these calls. A
    /// request that the broker does not answer gets `stand_in` as its response, once it is written.
    pub fn submit<T>(
        &self,
        version: i16,
        timeout: Duration,
        stand_in: Option<T>,
        encode: impl FnOnce(i32) -> Result<Vec<Bytes>>,
    ) -> Result<Reply<T>> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed) & i32::MAX;
        let (reply, frame) = oneshot::channel();
        let call = Call {
            frame: encode(id)?,
            answered: stand_in.is_none(),
            waiter: Waiter { id, deadline: later(Instant::now(), timeout), reply },
        };
        match self.calls.try_send(call) {
            Ok(()) => Ok(Reply { frame, version, peer: self.peer.clone(), stand_in: stand_in.map(Box::new) }),
            Err(cause) => Err(self.peer.failure.get().cloned().unwrap_or_else(|| self.peer.broken(cause))),
        }
    }

    /// The error for a response that leaves out what was asked for.
    pub fn incomplete(&self) -> Error {
        self.peer.garbled("its response is incomplete")
    }
}

pub(crate) struct Reply<T> {
    frame: oneshot::Receiver<Bytes>,
    version: i16,
    peer: Arc<Peer>,
    stand_in: Option<Box<T>>,
}

impl<T: Decodable + HeaderVersion> Future for Reply<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<T>> {
        Poll::Ready(match ready!(Pin::new(&mut self.frame).poll(context)) {
            Ok(_) if let Some(stand_in) = self.stand_in.take() => Ok(*stand_in),
            Ok(frame) => frame::decode_response(frame, self.version)
                .map(|(_, body)| body)
                .map_err(|cause| self.peer.garbled(cause)),
            Err(_) => Err(self.peer.failure.get().cloned().unwrap_or_else(|| self.peer.broken("it was closed"))),
        })
    }
}

async fn run(Stream { input, output, .. }: Stream, mut calls: mpsc::Receiver<Call>, peer: Arc<Peer>, pool: Pool) {
    let (written, mut waiters) = mpsc::channel(MAX_QUEUED);
    // Held out here, so that its caller wakes only once the cause is known.
    let mut current = None;
    let failure = tokio::select! {
        biased;
        Err(cause) = read(input, &mut waiters, &mut current, &pool, &peer) => peer.failed(cause),
        Err(cause) = write(output, &mut calls, &written, &peer) => peer.broken(cause),
    };
    tracing::debug!("{failure}");
    peer.failure.get_or_init(|| failure);
    calls.close();
}

async fn write(
    mut output: impl AsyncWrite + Unpin,
    calls: &mut mpsc::Receiver<Call>,
    written: &mpsc::Sender<Waiter>,
    peer: &Peer,
) -> io::Result<()> {
    while let Some(Call { frame, answered, waiter }) = calls.recv().await {
        let deadline = waiter.deadline;
        let unanswered =
            if answered { written.send(waiter).await.map(|()| None).map_err(io::Error::other)? } else { Some(waiter) };
        let mut slices: Vec<_> = frame.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let count = peer.in_time(deadline, output.write_vectored(rest)).await?;
            IoSlice::advance_slices(&mut rest, count);
        }
        peer.in_time(deadline, output.flush()).await?;
        if let Some(waiter) = unanswered {
            waiter.reply.send(Bytes::new()).ok();
        }
    }
    Ok(())
}

async fn read(
    input: impl AsyncRead + Unpin,
    waiters: &mut mpsc::Receiver<Waiter>,
    current: &mut Option<Waiter>,
    pool: &Pool,
    peer: &Peer,
) -> io::Result<()> {
    let invalid = |cause| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut input = BufReader::new(input);
    loop {
        // An idle socket is watched too, so that its end is known before the next request is trusted to it.
        *current = tokio::select! {
            biased;
            waiter = waiters.recv() => waiter,
            bytes = input.fill_buf() => match bytes? {
                [] => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ => waiters.try_recv().ok(),
            },
        };
        let waiter = current.as_ref().ok_or_else(|| invalid("it answered when nothing was asked"))?;
        let reading = async {
            let length = input.read_u32().await? as usize;
            if !(size_of::<i32>()..=MAX_RESPONSE_BYTES).contains(&length) {
                return Err(invalid(
                    "its response has an impossible length, as from HTTP, or from TLS without security.protocol",
                ));
            }
            let mut frame = pool.take(length);
            while let missing @ 1.. = length - frame.len() {
                if input.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(frame)
        };
        let frame = peer.in_time(waiter.deadline, reading).await?;
        if !frame.starts_with(&waiter.id.to_be_bytes()) {
            // Trying again on a new connection is safe, so this is no reason to fail a record.
            return Err(io::Error::other("a response came out of turn"));
        }
        if let Some(waiter) = current.take() {
            waiter.reply.send(pool.share(frame)).ok();
        }
    }
}
