use std::io;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, TlsStream};

use super::material::{Loaded, Reloading, roots};
use super::{BUFFER_BYTES, Material, Stream, TlsError, provider};

pub struct Connector(Reloading<ClientConfig>);

impl Connector {
    /// Without authorities of its own, it believes the system's.
    pub fn new(material: Material, checks_host_name: bool) -> Result<Self, TlsError> {
        let build = move |loaded: &Loaded| {
            let roots = loaded.roots().unwrap_or_else(|| roots(rustls_native_certs::load_native_certs().certs));
            let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
            let verifier =
                verifier.map_err(|_| TlsError("no authority is trusted: set ssl.truststore.location".into()))?;
            let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let builder = match checks_host_name {
                true => builder.with_webpki_verifier(verifier),
                false => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(verifier))),
            };
            Ok(match &loaded.identity {
                Some((chain, key)) => builder.with_client_auth_cert(chain.clone(), key.clone_key())?,
                None => builder.with_no_client_auth(),
            })
        };
        Reloading::new(material, Box::new(build)).map(Self)
    }

    /// `address` is the `host:port` whose certificate is expected.
    pub async fn connect(&self, socket: TcpStream, address: &str) -> io::Result<Stream> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let socket = BufReader::with_capacity(BUFFER_BYTES, socket);
        Ok(TlsStream::from(TlsConnector::from(self.0.current()).connect(name, socket).await?).into())
    }
}

/// Checks all but the host's name, which webpki does last.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.0.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
