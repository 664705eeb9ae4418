//! One connection, and a handler's view of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use crate::processor::HandlerError;

const MAX_STATEMENTS: usize = 256;
/// A rollback that takes this long is behind handlers' statements.
const CANCEL_AFTER: Duration = Duration::from_millis(500);

/// Asks the server to cancel the statement that is running.
pub type Canceller = Box<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

pub struct Session {
    pub client: Client,
    statements: tokio::sync::RwLock<HashMap<String, Statement>>,
    /// Dropping it closes the socket, which rolls back whatever is open.
    socket: AbortOnDropHandle<()>,
    cancel: Canceller,
}

impl Session {
    pub fn new(client: Client, socket: impl Future + Send + 'static, cancel: Canceller) -> Self {
        let socket = AbortOnDropHandle::new(tokio::spawn(async { drop(socket.await) }));
        Self { client, statements: Default::default(), socket, cancel }
    }

    pub fn close(&self) {
        self.socket.abort();
    }

    pub async fn prepared(&self, sql: &str) -> Result<Statement, Error> {
        if let Some(statement) = self.statements.read().await.get(sql) {
            return Ok(statement.clone());
        }
        let mut statements = self.statements.write().await;
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        } else if statements.len() >= MAX_STATEMENTS {
            statements.clear();
        }
        let statement = self.client.prepare(sql).await?;
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Once one statement is cancelled, those queued behind it fail at once.
    pub async fn roll_back(&self) -> Result<(), Error> {
        let hurry = async {
            loop {
                tokio::time::sleep(CANCEL_AFTER).await;
                (self.cancel)().await.ok();
            }
        };
        tokio::select! {
            biased;
            result = self.client.batch_execute("ROLLBACK") => result?,
            never = hurry => never,
        }
        // A statement may have failed because a table has changed under it.
        self.statements.write().await.clear();
        Ok(())
    }
}

/// The transaction in which a record's effects commit together with its offset. Statements are prepared once.
#[derive(Clone)]
pub struct Transaction {
    session: Arc<Session>,
    ended: Arc<AtomicBool>,
}

type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

impl Transaction {
    pub(super) fn new(session: Arc<Session>) -> Self {
        Self { session, ended: Arc::default() }
    }

    pub(super) fn end(&self) {
        self.ended.store(true, Ordering::SeqCst);
    }

    async fn statement(&self, sql: &str) -> Result<Statement, HandlerError> {
        let statement = self.session.prepared(sql).await?;
        if self.ended.load(Ordering::SeqCst) {
            return Err("the transaction has ended: it may be used only until the handler returns".into());
        }
        Ok(statement)
    }

    /// Gives the number of rows that it changed.
    pub async fn execute(&self, sql: &str, values: Values<'_>) -> Result<u64, HandlerError> {
        Ok(self.session.client.execute(&self.statement(sql).await?, values).await?)
    }

    pub async fn query(&self, sql: &str, values: Values<'_>) -> Result<Vec<Row>, HandlerError> {
        Ok(self.session.client.query(&self.statement(sql).await?, values).await?)
    }

    /// Fails unless there is exactly one row.
    pub async fn query_one(&self, sql: &str, values: Values<'_>) -> Result<Row, HandlerError> {
        Ok(self.session.client.query_one(&self.statement(sql).await?, values).await?)
    }
}
