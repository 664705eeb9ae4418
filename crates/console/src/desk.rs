//! Gives each request the monitor of its user. The console keeps no rights of its own: it logs in to the cluster with
//! the name and password that it was sent, and so can show only what that user may read.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::header::AUTHORIZATION;
use hyper::{HeaderMap, StatusCode};
use ordlog_client::{Client, Config, Error, Hash, Mechanism};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::PATIENCE;
use crate::http::Refusal;
use crate::monitor::Monitor;

const MOST_SESSIONS: usize = 16;
/// A password that has been changed works for no longer.
const RECHECK: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_mins(15);

/// Who may look.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Audience {
    Anybody,
    /// The cluster's users, for whom these are tried in turn.
    Users(Vec<Mechanism>),
    Nobody,
}

/// The cluster that a console shows.
pub struct Source {
    pub config: Config,
    pub audience: Audience,
    /// Whether visitors must show a certificate besides.
    pub needs_certificate: bool,
    pub readiness: Readiness,
}

pub enum Readiness {
    /// Says why the broker that serves this console turns producers away, if it does.
    OwnBroker(Box<dyn Fn() -> Option<String> + Send + Sync>),
    Cluster(Client),
    /// The console has no login of its own to ask with.
    Always,
}

#[derive(Default)]
pub struct Desk {
    pub source: OnceLock<Source>,
    sessions: Mutex<Vec<Session>>,
}

struct Session {
    /// Stands for the name and password.
    key: Vec<u8>,
    monitor: Arc<Monitor>,
    checked: Instant,
    used: Instant,
    _watching: AbortOnDropHandle<()>,
}

fn unavailable(cause: impl ToString) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

impl Desk {
    fn source(&self) -> Result<&Source, Refusal> {
        self.source.get().ok_or_else(|| unavailable("the broker is starting"))
    }

    pub async fn check_ready(&self) -> Result<(), Refusal> {
        let fault = match &self.source()?.readiness {
            Readiness::OwnBroker(fault) => fault(),
            Readiness::Always => None,
            Readiness::Cluster(client) => {
                match client.with(|config| config.api_timeout(PATIENCE)).admin().nodes().await {
                    Ok(nodes) => nodes.into_iter().flatten().find_map(|node| node.fault),
                    Err(_) => Some("the cluster does not answer".into()),
                }
            }
        };
        fault.map_or(Ok(()), |fault| Err(unavailable(fault)))
    }

    /// An open console surveys from the start, so that its charts have a past.
    pub async fn keep_house(self: Arc<Self>) {
        loop {
            if self.source().is_ok_and(|source| source.audience == Audience::Anybody) {
                self.monitor(&HeaderMap::new()).await.ok();
            }
            self.sessions.lock().retain(|session| session.used.elapsed() < IDLE);
            tokio::time::sleep(RECHECK).await;
        }
    }

    pub async fn monitor(&self, headers: &HeaderMap) -> Result<Arc<Monitor>, Refusal> {
        static SALT: OnceLock<[u8; 32]> = OnceLock::new();
        let source = self.source()?;
        let login = match &source.audience {
            Audience::Anybody => None,
            Audience::Users(mechanisms) => Some((mechanisms, basic(headers).ok_or_else(|| unauthorized("log in"))?)),
            Audience::Nobody => {
                let cause = "the console takes SASL users, and this broker has no listener with SASL";
                return Err(Refusal(StatusCode::FORBIDDEN, cause.into()));
            }
        };
        let sign =
            |(_, pair): &(_, String)| Hash::Sha256.mac(SALT.get_or_init(ordlog_security::random), pair.as_bytes());
        let key = login.as_ref().map(sign).unwrap_or_default();
        if let Some(session) = self.sessions.lock().iter_mut().find(|session| session.key == key)
            && (login.is_none() || session.checked.elapsed() < RECHECK)
        {
            session.used = Instant::now();
            return Ok(session.monitor.clone());
        }
        let client = match login {
            Some((mechanisms, pair)) => log_in(&source.config, mechanisms, &pair).await?,
            None => Client::new(source.config.clone()).await?,
        };
        Ok(self.seat(key, &client))
    }

    fn seat(&self, key: Vec<u8>, client: &Client) -> Arc<Monitor> {
        let (mut sessions, now) = (self.sessions.lock(), Instant::now());
        if let Some(session) = sessions.iter_mut().find(|session| session.key == key) {
            (session.checked, session.used) = (now, now);
            return session.monitor.clone();
        }
        sessions.sort_by_key(|session| now - session.used);
        sessions.truncate(MOST_SESSIONS - 1);
        let monitor = Arc::new(Monitor::new(client));
        let _watching = AbortOnDropHandle::new(tokio::spawn(monitor.clone().watch()));
        sessions.push(Session { key, monitor: monitor.clone(), checked: now, used: now, _watching });
        monitor
    }
}

fn unauthorized(cause: &str) -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, format!("{cause} with the name and password of one of the cluster's users"))
}

/// `name:password`
fn basic(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    String::from_utf8(STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?).ok()
}

async fn log_in(config: &Config, mechanisms: &[Mechanism], pair: &str) -> Result<Client, Refusal> {
    let (user, password) = pair.split_once(':').unwrap_or((pair, ""));
    for &mechanism in mechanisms {
        let config = config.clone().sasl_mechanism(Some(mechanism));
        match Client::new(config.username(Some(user.into())).password(Some(password.into()))).await {
            Ok(client) => return Ok(client),
            Err(error @ Error::Authentication { .. }) => tracing::info!("a login to the console failed: {error}"),
            // A stranger is not told the brokers' addresses.
            Err(error) => {
                tracing::warn!("the console cannot reach the cluster: {error}");
                return Err(unavailable("the cluster does not answer"));
            }
        }
    }
    Err(unauthorized("that is wrong: log in"))
}
