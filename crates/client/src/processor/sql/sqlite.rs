use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::types::Assign;
use rusqlite::{Connection, ErrorCode, OptionalExtension, ToSql, Transaction, TransactionBehavior, params_from_iter};

use super::clock::Clock;
use super::tables::{CREATE, MARK_REPLAYED, Parameter, Row, STORE};
use super::{Batch, Database, Fault, Step};
use crate::processor::error::verdict;
use crate::processor::runner::too_slow;
use crate::processor::{HandlerError, Job, Processor, Running, describe};

/// A writer looks at a locked database this often and this many times. SQLite's own pauses grow so long that a busy
/// neighbour would keep it out.
const LOCK_PAUSE: Duration = Duration::from_millis(1);
const LOCK_TRIES: i32 = 5000;
/// A statement looks at the clock after this many of its instructions.
const CLOCK_INTERVAL: i32 = 10_000;

impl<K: 'static, V: 'static> Processor<K, V> {
    /// As [`run`](Self::run), but each record takes effect in the database exactly once.
    ///
    /// Handlers run one after another on a blocking thread, many to a transaction. One may be called again for a
    /// record whose transaction was rolled back, so it should have no effects outside it.
    pub fn run_sqlite<H>(self, mut connection: Connection, handler: H) -> Running
    where
        H: Fn(&Transaction, Job<K, V>) -> Result<(), HandlerError> + Send + Sync + 'static,
    {
        let wait = |tries| {
            std::thread::sleep(LOCK_PAUSE);
            tries < LOCK_TRIES
        };
        let deadline = Deadline::default();
        let watched = deadline.clone();
        let prepared = connection
            .busy_handler(Some(wait))
            .and_then(|()| connection.progress_handler(CLOCK_INTERVAL, Some(move || watched.has_passed())))
            .map_err(|error| Fault::unknown(error).into_error());
        let handler = Box::new(move |transaction: &Transaction, job: Job| handler(transaction, job.typed()));
        let database = Sqlite { connection: Mutex::new(connection), handler, deadline };
        Box::pin(async move {
            prepared?;
            self.run_in(database).await
        })
    }
}

type Handler = dyn Fn(&Transaction, Job) -> Result<(), HandlerError> + Send + Sync;

struct Sqlite {
    connection: Mutex<Connection>,
    handler: Box<Handler>,
    deadline: Deadline,
}

/// That of the handler which is running.
#[derive(Clone, Default)]
struct Deadline(Arc<Mutex<Option<Instant>>>);

impl Deadline {
    fn has_passed(&self) -> bool {
        self.0.lock().is_some_and(|deadline| deadline < Instant::now())
    }
}

impl ToSql for Parameter {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Text(text) => text.to_sql(place),
            Self::Number(number) => number.to_sql(place),
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) { Self::Busy } else { Self::unknown(error) }
    }
}

impl Database for Sqlite {
    async fn row(self: Arc<Self>, sql: &'static str, with: Vec<Parameter>) -> Result<Option<Row>, Fault> {
        let query = move || {
            let mut connection = self.connection.lock();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute_batch(CREATE)?;
            let row = transaction.query_row(sql, params_from_iter(with), |row| row.try_into()).optional()?;
            transaction.commit()?;
            Ok(row)
        };
        tokio::task::spawn_blocking(query).await.map_err(Fault::unknown)?
    }

    async fn apply(self: Arc<Self>, batch: Batch) -> Result<(), Fault> {
        tokio::task::spawn_blocking(move || self.transact(batch)).await.map_err(Fault::unknown)?
    }
}

impl Sqlite {
    fn transact(&self, batch: Batch) -> Result<(), Fault> {
        let mut connection = self.connection.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let changes = |sql, with| transaction.prepare_cached(sql)?.execute(params_from_iter(with)).map(|rows| rows > 0);
        for (tenure, with) in &batch.progress {
            if !changes(STORE, with.clone())? {
                return Err(Fault::Fenced(*tenure));
            }
        }
        let clock = Clock::start(&batch);
        for Step { index, job, replay } in batch.runs.into_iter().flatten() {
            if replay.map_or(Ok(true), |with| changes(MARK_REPLAYED, with))? {
                clock.judge(index, self.handle(&transaction, job, clock.allowance()?))?;
                if transaction.is_autocommit() {
                    return Err(Fault::Escaped);
                }
            }
        }
        transaction.commit().map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation) => Fault::Rejected { suspect: None, cause: describe(&error) },
            _ => error.into(),
        })
    }

    /// Only a statement can be interrupted, so other code is found to be late when it returns.
    fn handle(&self, transaction: &Transaction, job: Job, limit: Duration) -> Result<(), String> {
        *self.deadline.0.lock() = Instant::now().checked_add(limit);
        let result = verdict(catch_unwind(AssertUnwindSafe(|| (self.handler)(transaction, job))));
        let is_late = self.deadline.has_passed();
        *self.deadline.0.lock() = None;
        if is_late { Err(too_slow(limit)) } else { result }
    }
}
