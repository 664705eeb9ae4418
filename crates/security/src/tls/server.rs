use std::io;

use rustls::server::WebPkiClientVerifier;
use rustls::{ServerConfig, ServerConnection};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsStream};

use super::material::{Loaded, Reloading};
use super::{BUFFER_BYTES, Material, Stream, TlsError, provider};

/// Kafka's `ssl.client.auth`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

pub struct Acceptor(Reloading<ServerConfig>);

impl Acceptor {
    pub fn new(material: Material, client_auth: ClientAuth) -> Result<Self, TlsError> {
        let build = move |loaded: &Loaded| {
            let lacks = |what: &str| TlsError(what.into());
            let (chain, key) = loaded.identity.as_ref().ok_or_else(|| lacks("TLS needs ssl.keystore.location"))?;
            let verifier = if client_auth == ClientAuth::None {
                WebPkiClientVerifier::no_client_auth()
            } else {
                // Never the system's authorities, or anybody could buy a way in.
                let roots =
                    loaded.roots().ok_or_else(|| lacks("checking certificates needs ssl.truststore.location"))?;
                let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
                let builder =
                    if client_auth == ClientAuth::Requested { builder.allow_unauthenticated() } else { builder };
                builder.build().map_err(|cause| TlsError(cause.to_string()))?
            };
            let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            Ok(builder.with_client_cert_verifier(verifier).with_single_cert(chain.clone(), key.clone_key())?)
        };
        Reloading::new(material, Box::new(build)).map(Self)
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        let socket = BufReader::with_capacity(BUFFER_BYTES, socket);
        Ok(TlsStream::from(TlsAcceptor::from(self.0.current()).accept(socket).await?).into())
    }

    /// For a caller that moves the bytes itself. Some may have been decrypted already.
    pub async fn shake_hands(&self, socket: &mut TcpStream) -> io::Result<ServerConnection> {
        Ok(TlsAcceptor::from(self.0.current()).accept(socket).await?.into_inner().1)
    }
}
