//! Keys and certificates, and where they come from.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;
use crate::Secret;

const RELOAD_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pem {
    File(PathBuf),
    Text(Secret),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Material {
    /// One's own certificate, then any that lead to its authority.
    pub chain: Option<Pem>,
    /// Unless it is with the chain.
    pub key: Option<Pem>,
    /// The authorities that are believed.
    pub trust: Option<Pem>,
}

/// The material as it was at one moment.
#[derive(PartialEq)]
pub(super) struct Loaded {
    pub identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    trust: Option<Vec<CertificateDer<'static>>>,
}

impl Pem {
    fn fault(&self, cause: impl std::fmt::Display) -> TlsError {
        TlsError(match self {
            Self::File(path) => format!("{}: {cause}", path.display()),
            Self::Text(_) => format!("PEM text in the settings: {cause}"),
        })
    }

    fn read(&self) -> Result<Vec<u8>, TlsError> {
        match self {
            Self::File(path) => std::fs::read(path).map_err(|cause| self.fault(cause)),
            // A properties file joins the lines of a value.
            Self::Text(text) => {
                let is_label = |piece: &str| piece.starts_with("BEGIN ") || piece.starts_with("END ");
                let line =
                    |piece: &str| if is_label(piece) { format!("-----{piece}-----\n") } else { format!("{piece}\n") };
                Ok(text.expose().split("-----").map(line).collect::<String>().into())
            }
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.read()?).collect();
        let cause =
            "it has no certificate in PEM format. Convert a PKCS #12 store with `openssl pkcs12 -nodes -in STORE`";
        found.ok().filter(|found| !found.is_empty()).ok_or_else(|| self.fault(cause))
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        let cause = "it has no unencrypted private key in PEM format. Decrypt one with `openssl pkey -in KEY`";
        PrivateKeyDer::from_pem_slice(&self.read()?).map_err(|_| self.fault(cause))
    }
}

impl Material {
    pub(super) fn load(&self) -> Result<Loaded, TlsError> {
        let identity = match (&self.chain, &self.key) {
            (Some(chain), key) => Some((chain.certificates()?, key.as_ref().unwrap_or(chain).key()?)),
            (None, Some(key)) => return Err(key.fault("a key needs its certificate")),
            (None, None) => None,
        };
        Ok(Loaded { identity, trust: self.trust.as_ref().map(Pem::certificates).transpose()? })
    }

    /// The subject of one's own certificate.
    pub fn subject(&self) -> Result<Option<String>, TlsError> {
        Ok(self.load()?.identity.and_then(|(chain, _)| super::principal::subject_of(chain.first()?)))
    }
}

impl Loaded {
    pub fn roots(&self) -> Option<Arc<RootCertStore>> {
        self.trust.clone().map(roots)
    }
}

pub(super) fn roots(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots.into()
}

type Build<T> = dyn Fn(&Loaded) -> Result<T, TlsError> + Send + Sync;

/// A configuration that follows its files. While they are unusable, as in the middle of a renewal, the last one stays.
pub(super) struct Reloading<T> {
    material: Material,
    build: Box<Build<T>>,
    state: Mutex<State<T>>,
}

struct State<T> {
    config: Arc<T>,
    seen: Result<Loaded, TlsError>,
    at: Instant,
}

impl<T> Reloading<T> {
    pub fn new(material: Material, build: Box<Build<T>>) -> Result<Self, TlsError> {
        let loaded = material.load()?;
        let state = State { config: build(&loaded)?.into(), seen: Ok(loaded), at: Instant::now() };
        Ok(Self { material, build, state: state.into() })
    }

    pub fn current(&self) -> Arc<T> {
        let mut state = self.state.lock();
        if state.at.elapsed() >= RELOAD_PAUSE {
            let seen = self.material.load();
            match (seen != state.seen).then(|| seen.as_ref().map_err(Clone::clone).and_then(&self.build)) {
                Some(Ok(config)) => {
                    tracing::info!("new TLS certificates are in use");
                    state.config = config.into();
                }
                Some(Err(cause)) => tracing::warn!("the earlier TLS certificates stay in use: {cause}"),
                None => {}
            }
            (state.seen, state.at) = (seen, Instant::now());
        }
        state.config.clone()
    }
}
