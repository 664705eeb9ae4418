//! The group of a sink that is not given one. It is kept in the database, since sinks that shared a group by accident
//! would each get a part of the records, and a sink that changed its group would apply them all again.

use ordlog_client::processor::HandlerError;
use ordlog_client::processor::sql::{rusqlite, tokio_postgres};

const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS ordlog_sinks (topic TEXT PRIMARY KEY, group_id TEXT NOT NULL, statement TEXT NOT NULL)";

/// Gives the row that is there, or else the new one.
const REGISTER: &str = "
INSERT INTO ordlog_sinks (topic, group_id, statement) VALUES ($1, $2, $3)
ON CONFLICT (topic) DO UPDATE SET topic = excluded.topic RETURNING group_id, statement";

fn fresh(topic: &str) -> String {
    format!("sink-{topic}-{:012x}", fastrand::u64(..1 << 48))
}

fn checked((group, first): (String, String), sql: &str) -> Result<String, HandlerError> {
    if first == sql {
        return Ok(group);
    }
    Err(format!(
        "this database is filled from this topic with another statement: pass -g {group} to go on with the new one, \
         or -g and a new name to run it on every record as well"
    )
    .into())
}

pub fn in_sqlite(connection: &rusqlite::Connection, topic: &str, sql: &str) -> Result<String, HandlerError> {
    let transaction = rusqlite::Transaction::new_unchecked(connection, rusqlite::TransactionBehavior::Immediate)?;
    transaction.execute_batch(CREATE)?;
    let row = transaction.query_row(REGISTER, (topic, fresh(topic), sql), |row| row.try_into())?;
    transaction.commit()?;
    checked(row, sql)
}

pub async fn in_postgres(client: &tokio_postgres::Client, topic: &str, sql: &str) -> Result<String, HandlerError> {
    client.batch_execute(&format!("SELECT pg_advisory_xact_lock(hashtext('ordlog_sinks')); {CREATE}")).await?;
    let row = client.query_one(REGISTER, &[&topic, &fresh(topic), &sql]).await?;
    checked((row.try_get(0)?, row.try_get(1)?), sql)
}
