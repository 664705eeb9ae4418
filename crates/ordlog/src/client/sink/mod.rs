//! `ordlog sink`

mod group;
mod statement;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use clap::Args;
use ordlog_client::Client;
use ordlog_client::processor::sql::Postgres;
use ordlog_client::processor::sql::rusqlite::types::Assign;
use ordlog_client::processor::sql::rusqlite::{self, Connection, OpenFlags, params_from_iter};
use ordlog_client::processor::sql::tokio_postgres;
use ordlog_client::processor::sql::tokio_postgres::types::{self, Format, IsNull, Type, to_sql_checked};
use ordlog_client::processor::{HandlerError, Processor, describe};
use statement::{Bound, Field};

use super::processing::Processing;
use super::{Common, Failure, Outcome, refuse};

/// How long a starting sink waits for SQLite's lock, which the running ones hold most of the time.
const LOCK_WAIT: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Parameters:
  :key :value   text, bytes or null     :partition :offset   integers     :timestamp   milliseconds since 1970

Examples:
  ordlog sink orders --to shop.db --sql 'INSERT INTO orders VALUES (:key, :value)'
  ordlog sink deposits --to postgres://app@localhost/bank \\
    --sql 'UPDATE accounts SET balance = balance + :value WHERE id = :key'";

/// Run an SQL statement for each record, exactly once
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Sink {
    topic: String,
    /// A postgres:// address, or the file of an SQLite database
    #[arg(long, env = "ORDLOG_SINK_TO", hide_env_values = true, value_name = "DATABASE")]
    to: String,
    /// The statement
    #[arg(long, allow_hyphen_values = true)]
    sql: String,
    /// Sinks of one group share the work [default: one for this topic and database, which the database keeps]
    #[arg(short, long)]
    group: Option<String>,
    /// Where the database has no offset yet, go on from the group's
    #[arg(long, requires = "group")]
    adopt_group_offsets: bool,
    #[command(flatten)]
    processing: Processing,
    #[command(flatten)]
    common: Common,
}

fn refused(cause: HandlerError) -> Failure {
    Failure::Refused(describe(&*cause))
}

impl Sink {
    pub async fn run(self) -> Outcome {
        let has_password =
            self.to.parse().is_ok_and(|address: tokio_postgres::Config| address.get_password().is_some());
        if has_password && std::env::var("ORDLOG_SINK_TO").ok().as_ref() != Some(&self.to) {
            return refuse(
                "the database's password would show in the list of processes: put the address in ORDLOG_SINK_TO",
            );
        }
        let client = self.common.connect().await?;
        client.admin().topic(&self.topic).await?;
        match self.to.split_once("://") {
            Some(("postgres" | "postgresql", _)) => self.fill_postgres(&client).await,
            Some((scheme, _)) => refuse(format!("--to takes postgres://… or an SQLite file, not {scheme}://…")),
            None => self.fill_sqlite(&client).await,
        }
    }

    fn processor(&self, client: &Client, group: &str) -> Outcome<Processor> {
        Ok(self.processing.processor(client, &self.topic, group)?.adopt_group_offsets(self.adopt_group_offsets))
    }

    async fn fill_postgres(self, client: &Client) -> Outcome {
        let statement = Arc::new(statement::numbered(&self.sql).map_err(Failure::Refused)?);
        // A single statement cannot be disturbed by those of other keys.
        let database = Postgres::connect(&self.to).await?.interleaved();
        database.client().prepare(&statement.0).await.map_err(|cause| refused(cause.into()))?;
        let group = match self.group.clone() {
            Some(group) => group,
            None => group::in_postgres(database.client(), &self.topic, &self.sql).await.map_err(refused)?,
        };
        let running = self.processor(client, &group)?.run_postgres(database, move |transaction, job| {
            let statement = statement.clone();
            async move {
                let values: Vec<_> = statement.1.iter().map(|field| field.of(&job)).collect();
                let values: Vec<_> = values.iter().map(|value| value as _).collect();
                transaction.execute(&statement.0, &values).await.map(drop)
            }
        });
        Ok(running.await?)
    }

    async fn fill_sqlite(self, client: &Client) -> Outcome {
        let open = || -> Result<_, HandlerError> {
            let connection = Connection::open_with_flags(&self.to, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.busy_timeout(LOCK_WAIT)?;
            let statement = connection.prepare(&self.sql)?;
            let name = |index| Field::named(statement.parameter_name(index).unwrap_or("?"));
            let fields = (1..=statement.parameter_count()).map(name).collect::<Result<Vec<_>, _>>()?;
            drop(statement);
            let group = self.group.clone().map_or_else(|| group::in_sqlite(&connection, &self.topic, &self.sql), Ok)?;
            Ok((connection, fields, group))
        };
        let (connection, fields, group) = open().or_else(|cause| refuse(format!("{}: {cause}", self.to)))?;
        let running = self.processor(client, &group)?.run_sqlite(connection, move |transaction, job| {
            let mut statement = transaction.prepare_cached(&self.sql)?;
            let mut rows = statement.query(params_from_iter(fields.iter().map(|field| field.of(&job))))?;
            while rows.next()?.is_some() {}
            Ok(())
        });
        Ok(running.await?)
    }
}

impl rusqlite::ToSql for Bound<'_> {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match *self {
            Self::Bytes(None) => place.assign_null(),
            Self::Bytes(Some(bytes)) if let Ok(text) = str::from_utf8(bytes) => place.assign_transient_text(text),
            Self::Bytes(Some(bytes)) => place.assign_transient_blob(bytes),
            Self::Number(number) => place.assign_int(number),
        }
    }
}

/// As text, which the server reads as whatever type the statement needs. Only `bytea` takes the bytes as they are.
impl types::ToSql for Bound<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, HandlerError> {
        match self {
            Self::Bytes(None) => return Ok(IsNull::Yes),
            Self::Bytes(Some(bytes)) => out.put_slice(bytes),
            Self::Number(number) => write!(out.writer(), "{number}")?,
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, wanted: &Type) -> Format {
        let base = std::iter::successors(Some(wanted), |it| {
            if let types::Kind::Domain(base) = it.kind() { Some(base) } else { None }
        });
        if base.last() == Some(&Type::BYTEA) { Format::Binary } else { Format::Text }
    }

    to_sql_checked!();
}
