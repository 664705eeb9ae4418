//! Mutual TLS between nodes. The authority may sign clients' certificates too, so a node is known by its subject.

use std::io::{self, ErrorKind};

use ordlog_security::tls::{Acceptor, ClientAuth, Connector, Material, Stream, TlsError, is_refusal};
use tokio::net::TcpStream;

pub struct PeerTls {
    acceptor: Acceptor,
    connector: Connector,
    subjects: Vec<String>,
}

impl PeerTls {
    /// A node has the subject of this one's certificate, or one of `subjects`.
    pub fn new(material: Material, mut subjects: Vec<String>) -> Result<Self, TlsError> {
        let acceptor = Acceptor::new(material.clone(), ClientAuth::Required)?;
        subjects.extend(material.subject()?);
        Ok(Self { acceptor, connector: Connector::new(material, true)?, subjects })
    }

    pub(super) async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        self.admit(self.acceptor.accept(socket).await?)
    }

    pub(super) async fn connect(&self, socket: TcpStream, address: &str) -> io::Result<Stream> {
        let explain = |cause: io::Error| match is_refusal(&cause) {
            true => cause,
            false => io::Error::new(cause.kind(), format!("{cause} in TLS's handshake: do both nodes have TLS?")),
        };
        self.admit(self.connector.connect(socket, address).await.map_err(explain)?)
    }

    fn admit(&self, stream: Stream) -> io::Result<Stream> {
        match stream.subject.as_deref().unwrap_or_default() {
            subject if self.subjects.iter().any(|known| known == subject) => Ok(stream),
            subject => {
                let cause = format!("its certificate is for {subject:?}, which is not this node's or in peer.subjects");
                Err(io::Error::new(ErrorKind::PermissionDenied, cause))
            }
        }
    }
}
