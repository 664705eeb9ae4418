mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};
use session::Session;
pub use session::Transaction;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Config, Error, NoTls, Socket};

use super::clock::Clock;
use super::tables::{CREATE, MARK_REPLAYED, Parameter, Row, STORE};
use super::{Batch, Database, Fault, Step};
use crate::net::millis;
use crate::processor::runner::Timer;
use crate::processor::{HandlerError, Job, ProcessError, Processor, Running, describe};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

type Connector = Box<dyn Fn() -> BoxFuture<'static, Result<Session, Error>> + Send + Sync>;

/// A connection to PostgreSQL, which is made again when it breaks.
pub struct Postgres {
    connector: Connector,
    first: Session,
    interleaved: bool,
}

impl Postgres {
    /// Takes a `postgres://` URL or `name=value` pairs, and connects without TLS.
    pub async fn connect(url: &str) -> Result<Self, ProcessError> {
        Self::connect_with(url.parse().map_err(failed)?, NoTls).await
    }

    pub async fn connect_with<T>(mut config: Config, tls: T) -> Result<Self, ProcessError>
    where
        T: MakeTlsConnect<Socket, Stream: Send + 'static, TlsConnect: Send> + Clone + Send + Sync + 'static,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        let connector: Connector = Box::new(move || {
            let (config, tls) = (config.clone(), tls.clone());
            Box::pin(async move {
                let (client, socket) = config.connect(tls.clone()).await?;
                let token = client.cancel_token();
                let cancel = move || {
                    let (token, tls) = (token.clone(), tls.clone());
                    async move { token.cancel_query(tls).await }.boxed()
                };
                Ok(Session::new(client, socket, Box::new(cancel)))
            })
        });
        Ok(Self { first: connector().await.map_err(failed)?, connector, interleaved: false })
    }

    /// Lets the handlers of different keys run at the same time, so that none waits for another's round trips.
    ///
    /// They share one transaction, and so no lock keeps them apart: a row that several keys use must be changed in one
    /// statement, not read in one and written in the next.
    #[must_use]
    pub fn interleaved(self) -> Self {
        Self { interleaved: true, ..self }
    }

    /// The connection, to prepare the database before the processor starts.
    pub fn client(&self) -> &tokio_postgres::Client {
        &self.first.client
    }
}

fn failed(error: Error) -> ProcessError {
    Fault::from(error).into_error()
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        // The server's own message has its severity, which the wrapper's "db error" would only repeat.
        error.as_db_error().map_or_else(|| Self::unknown(&error), Self::unknown)
    }
}

impl<K: 'static, V: 'static> Processor<K, V> {
    /// As [`run`](Self::run), but each record takes effect in the database exactly once.
    ///
    /// Many records share a transaction. A handler may be called again for a record whose transaction was rolled back,
    /// so it should have no effects outside it.
    pub fn run_postgres<H, F>(self, database: Postgres, handler: H) -> Running
    where
        H: Fn(Transaction, Job<K, V>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let (Postgres { connector, first, interleaved }, patience) = (database, self.client.config.session_timeout);
        let handler = move |transaction, job: Job| handler(transaction, job.typed());
        Box::pin(async move {
            create_tables(&first).await.map_err(failed)?;
            let (session, reconnections) = (Mutex::new(Some(Arc::new(first))), AtomicU64::new(0));
            self.run_in(Transactor { connector, session, reconnections, interleaved, patience, handler }).await
        })
    }
}

/// Looking first spares a role the right to create, and the lock keeps members that start together apart.
async fn create_tables(session: &Session) -> Result<(), Error> {
    let exist = "SELECT to_regclass('ordlog_offsets') IS NOT NULL AND to_regclass('ordlog_replayed') IS NOT NULL";
    if session.client.query_one(exist, &[]).await?.try_get(0)? {
        return Ok(());
    }
    session.client.batch_execute(&format!("SELECT pg_advisory_xact_lock(hashtext('ordlog_offsets')); {CREATE}")).await
}

struct Transactor<H> {
    connector: Connector,
    /// Is taken out while in use, and comes back only in a known state.
    session: Mutex<Option<Arc<Session>>>,
    reconnections: AtomicU64,
    interleaved: bool,
    /// How long the server lets a silent member keep its locks.
    patience: Duration,
    handler: H,
}

fn values(with: &[Parameter]) -> Vec<&(dyn ToSql + Sync)> {
    fn value(parameter: &Parameter) -> &(dyn ToSql + Sync) {
        match parameter {
            Parameter::Text(text) => text,
            Parameter::Number(number) => number,
        }
    }
    with.iter().map(value).collect()
}

impl<H, F> Database for Transactor<H>
where
    H: Fn(Transaction, Job) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    fn session(&self) -> u64 {
        let latest = self.reconnections.load(Ordering::SeqCst);
        let is_lost = |slot: &Option<Arc<Session>>| slot.as_ref().is_none_or(|session| session.client.is_closed());
        latest + u64::from(self.session.try_lock().is_ok_and(|slot| is_lost(&slot)))
    }

    async fn row(self: Arc<Self>, sql: &'static str, with: Vec<Parameter>) -> Result<Option<Row>, Fault> {
        let mut slot = self.session.lock().await;
        let session = self.connected(slot.take()).await?;
        let row = self.answered(session.client.query_opt(sql, &values(&with))).await??;
        *slot = Some(session);
        let read = |row: tokio_postgres::Row| {
            Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?, row.try_get(3)?, row.try_get(4)?))
        };
        row.map(read).transpose()
    }

    async fn apply(self: Arc<Self>, batch: Batch) -> Result<(), Fault> {
        let mut slot = self.session.lock().await;
        let session = self.connected(slot.take()).await?;
        let is_current = self.reconnections.load(Ordering::SeqCst) <= batch.session;
        let result = if is_current { self.transact(&session, batch).await } else { Err(Fault::Replaced) };
        match &result {
            Ok(()) | Err(Fault::Replaced) => {}
            Err(Fault::Rejected { .. } | Fault::Fenced(_)) => self.answered(session.roll_back()).await??,
            Err(_) => {
                session.close();
                return result;
            }
        }
        *slot = Some(session);
        result
    }
}

impl<H, F> Transactor<H>
where
    H: Fn(Transaction, Job) -> F + Sync,
    F: Future<Output = Result<(), HandlerError>>,
{
    async fn connected(&self, last: Option<Arc<Session>>) -> Result<Arc<Session>, Fault> {
        match last.filter(|session| !session.client.is_closed()) {
            Some(session) => Ok(session),
            None => {
                let session = self.answered((self.connector)()).await??;
                self.reconnections.fetch_add(1, Ordering::SeqCst);
                Ok(Arc::new(session))
            }
        }
    }

    /// Leaves time for the server to end a frozen member's transaction, which the request may be waiting for.
    async fn answered<T>(&self, request: impl Future<Output = T>) -> Result<T, Fault> {
        let limit = self.patience.saturating_mul(2).max(CONNECT_TIMEOUT);
        tokio::time::timeout(limit, request).await.map_err(|_| Fault::Unknown(format!("no answer within {limit:?}")))
    }

    async fn changes(&self, session: &Session, sql: &str, with: &[Parameter]) -> Result<Result<bool, Error>, Fault> {
        self.answered(async { Ok(session.client.execute(&session.prepared(sql).await?, &values(with)).await? > 0) })
            .await
    }

    async fn transact(&self, session: &Arc<Session>, batch: Batch) -> Result<(), Fault> {
        let (idle, statement) = (millis(self.patience), millis(batch.timeout).max(1));
        let begin = format!(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = {idle}; SET LOCAL statement_timeout = {statement}"
        );
        self.answered(session.client.batch_execute(&begin)).await??;
        // The offsets come first, so that a member that has been replaced runs no handler.
        for (tenure, with) in &batch.progress {
            if !self.changes(session, STORE, with).await?? {
                return Err(Fault::Fenced(*tenure));
            }
        }
        let (transaction, clock) = (Transaction::new(session.clone()), Clock::start(&batch));
        let runs = if self.interleaved { batch.runs } else { vec![batch.runs.into_iter().flatten().collect()] };
        let runs = runs.into_iter().map(|steps| self.run(session, &transaction, steps, &clock));
        let handled = runs.collect::<FuturesUnordered<_>>().try_collect::<()>().await;
        transaction.end();
        handled?;
        // COMMIT reports success when it rolls back after an error that a handler ignored. SAVEPOINT does not.
        let committed = self.answered(session.client.batch_execute("SAVEPOINT ordlog; COMMIT")).await?;
        committed.map_err(|error| match error.code() {
            Some(&SqlState::NO_ACTIVE_SQL_TRANSACTION) => Fault::Escaped,
            Some(_) => Fault::Rejected { suspect: None, cause: describe(&error) },
            None => error.into(),
        })
    }

    async fn run(
        &self,
        session: &Session,
        transaction: &Transaction,
        steps: Vec<Step>,
        clock: &Clock,
    ) -> Result<(), Fault> {
        let mut timer = Timer::new();
        for Step { index, job, replay } in steps {
            let rejected = |cause| Fault::Rejected { suspect: Some(index), cause };
            if let Some(with) = replay
                && !self.changes(session, MARK_REPLAYED, &with).await?.map_err(|error| rejected(describe(&error)))?
            {
                continue;
            }
            let handler = async { (self.handler)(transaction.clone(), job).await };
            clock.judge(index, timer.attempt(Instant::now(), clock.allowance()?, handler).await)?;
        }
        Ok(())
    }
}
