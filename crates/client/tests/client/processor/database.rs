//! An empty database: an SQLite file, or a schema on the server in `POSTGRES_URL`.

use ordlog_client::processor::sql::rusqlite::Connection;
use ordlog_client::processor::sql::tokio_postgres::{self, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

pub struct Database {
    /// A path or a URL.
    pub address: String,
    handle: Handle,
}

enum Handle {
    Sqlite { connection: Connection, _folder: TempDir },
    Postgres(tokio_postgres::Client),
}

impl Database {
    pub async fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let address = folder.path().join("test.db").to_str().unwrap().to_owned();
        let connection = Connection::open(&address).unwrap();
        connection.pragma_update(None, "journal_mode", "wal").unwrap();
        Self { address, handle: Handle::Sqlite { connection, _folder: folder } }
    }

    pub async fn postgres() -> Self {
        let (server, name) = (std::env::var("POSTGRES_URL").unwrap(), format!("test_{:x}", fastrand::u64(..)));
        let address = format!("{server}?options=-csearch_path%3D{name}&application_name={name}");
        let (client, socket) = tokio_postgres::connect(&address, NoTls).await.unwrap();
        tokio::spawn(socket);
        client.batch_execute(&format!("CREATE SCHEMA {name}")).await.unwrap();
        Self { address, handle: Handle::Postgres(client) }
    }

    pub async fn execute(&self, sql: &str) {
        match &self.handle {
            Handle::Sqlite { connection, .. } => connection.execute_batch(sql).unwrap(),
            Handle::Postgres(client) => client.batch_execute(sql).await.unwrap(),
        }
    }

    /// The first column of each row.
    pub async fn numbers(&self, sql: &str) -> Vec<i64> {
        match &self.handle {
            Handle::Sqlite { connection, .. } => {
                connection.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Handle::Postgres(client) => {
                let first = |message| match message {
                    SimpleQueryMessage::Row(row) => Some(row.get(0)?.parse::<i64>().unwrap()),
                    _ => None,
                };
                client.simple_query(sql).await.unwrap().into_iter().filter_map(first).collect()
            }
        }
    }
}

/// Makes a test for each database of each of these functions, which take a [`Database`].
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::Database::sqlite().await).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL: run scripts/processor-suite"]
            async fn $test() {
                super::$test(super::Database::postgres().await).await;
            }
        )*}
    };
}

pub(crate) use on_both_databases;
