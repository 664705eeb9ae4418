//! TLS on rustls, from PEM files that are read again when they change.

#[cfg(feature = "authority")]
mod authority;
mod client;
mod material;
mod principal;
mod server;

use std::io;

#[cfg(feature = "authority")]
pub use authority::Authority;
pub use client::Connector;
pub use material::{Material, Pem};
pub use principal::{PrincipalRules, subject};
pub use rustls::ServerConnection;
pub use server::{Acceptor, ClientAuth};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;

/// rustls by itself reads 4 KiB at a time.
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(String);

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        Self(match error {
            rustls::Error::InconsistentKeys(_) => "the private key does not belong to the first certificate".into(),
            other => other.to_string(),
        })
    }
}

/// Whether a connection failed for a certificate, which trying again will not mend.
pub fn is_refusal(error: &io::Error) -> bool {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    use rustls::AlertDescription::*;
    matches!(
        cause,
        Some(
            rustls::Error::InvalidCertificate(_)
                | rustls::Error::AlertReceived(
                    BadCertificate
                        | CertificateExpired
                        | CertificateRequired
                        | CertificateUnknown
                        | UnknownCA
                        | DecryptError
                )
        )
    )
}

/// A connection with or without TLS.
pub struct Stream {
    pub input: Box<dyn AsyncRead + Send + Unpin>,
    /// It must be flushed.
    pub output: Box<dyn AsyncWrite + Send + Unpin>,
    /// The subject of the other side's verified certificate.
    pub subject: Option<String>,
}

impl From<TcpStream> for Stream {
    fn from(socket: TcpStream) -> Self {
        let (input, output) = socket.into_split();
        Self { input: Box::new(input), output: Box::new(output), subject: None }
    }
}

impl From<tokio_rustls::TlsStream<BufReader<TcpStream>>> for Stream {
    fn from(stream: tokio_rustls::TlsStream<BufReader<TcpStream>>) -> Self {
        let subject = subject(stream.get_ref().1);
        let (input, output) = tokio::io::split(stream);
        Self { input: Box::new(input), output: Box::new(output), subject }
    }
}

fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}
