//! A client that does only what it is told: no negotiation, no retries.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ordlog_protocol::messages::ResponseHeader;
use ordlog_protocol::{ErrorCode, HeaderVersion, Request, StrBytes, frame};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(40);

pub struct Wire {
    stream: TcpStream,
    last_id: i32,
    awaited: VecDeque<i32>,
}

impl Wire {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, last_id: 0, awaited: VecDeque::new() }
    }

    /// One call on a connection of its own, to a broker that may be down or stuck.
    pub fn try_call<R: Request>(address: &str, version: i16, request: &R) -> Option<R::Response> {
        let mut stream = TcpStream::connect(address).ok()?;
        stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        stream.write_all(&encode(1, version, request)).ok()?;
        let mut length = [0; frame::LENGTH_BYTES];
        stream.read_exact(&mut length).ok()?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut bytes).ok()?;
        let mut bytes = Bytes::from(bytes);
        frame::decode::<ResponseHeader>(&mut bytes, R::Response::header_version(version), 256).unwrap();
        Some(frame::decode(&mut bytes, version, frame::MAX_RESPONSE_FIELDS).unwrap())
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version)
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.last_id += 1;
        self.awaited.push_back(self.last_id);
        self.stream.write_all(&encode(self.last_id, version, request)).unwrap();
    }

    /// The next reply, which must answer the oldest request and have no bytes to spare.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut bytes = self.receive_frame().expect("the broker closed the connection");
        let header: ResponseHeader = frame::decode(&mut bytes, R::Response::header_version(version), 256).unwrap();
        assert_eq!(Some(header.correlation_id), self.awaited.pop_front(), "a reply is out of order");
        let response = frame::decode(&mut bytes, version, frame::MAX_RESPONSE_FIELDS).unwrap();
        assert!(bytes.is_empty(), "version {version} of API {} has bytes after its end", R::KEY);
        response
    }

    /// The broker may close the connection before it has taken them all.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes);
    }

    pub fn finish_sending(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    /// A frame without its length, or `None` if the broker has closed the connection.
    #[track_caller]
    pub fn receive_frame(&mut self) -> Option<Bytes> {
        let mut length = [0; frame::LENGTH_BYTES];
        match self.stream.read_exact(&mut length) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            read => read.expect("the broker neither replied nor closed the connection"),
        }
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut bytes).unwrap();
        Some(bytes.into())
    }

    /// Whether nothing arrives for a moment. A slow machine can only make this pass, never fail.
    pub fn is_quiet(&self) -> bool {
        self.stream.set_read_timeout(Some(Duration::from_millis(40))).unwrap();
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// A whole request frame.
#[track_caller]
pub fn encode<R: Request>(correlation_id: i32, version: i16, request: &R) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::encode_request(&mut bytes, correlation_id, &text("test"), version, request).unwrap();
    bytes
}

/// An error code in a form that reads well in a failure.
pub fn outcome(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

/// A string as any of the protocol's kinds of name.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

/// A name that no other test and no earlier run has used.
pub fn unique(kind: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{kind}-{}-{}", now_ms(), COUNT.fetch_add(1, Relaxed))
}

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// Waits for background work.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
