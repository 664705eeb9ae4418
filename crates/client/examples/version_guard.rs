//! Keeps each account's balance in a file of its own, and stays exact although records can be delivered twice.
//!
//!     printf '%s\n' acc-1:100 acc-1:-30 | ordlog produce deposits -K :
//!     cargo run --example version_guard -- localhost:9092 deposits balances/
//!
//! Move the group back with `ordlog group seek balance-files --to beginning` and run it again: no file changes.
//! A store that several processes write to must compare the versions itself, in a conditional write.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use ordlog_client::processor::{HandlerError, Job, Versioned};
use ordlog_client::{Client, Topic};

#[tokio::main]
async fn main() -> Result<(), HandlerError> {
    let [_, brokers, topic, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: version_guard BROKERS TOPIC FOLDER".into());
    };
    let folder: Arc<Path> = Path::new(folder).into();
    std::fs::create_dir_all(&folder)?;
    let processor = Client::connect(brokers).await?.processor(&Topic::new(topic.as_str()), "balance-files");
    let running = processor.shutdown_on(tokio::signal::ctrl_c()).run(move |job| {
        let folder = folder.clone();
        async { tokio::task::spawn_blocking(move || add(&folder, &job)).await? }
    });
    Ok(running.await?)
}

fn add(folder: &Path, job: &Job<String, String>) -> Result<(), HandlerError> {
    let (account, amount) = (job.key()?, job.value()?.parse::<i64>()?);
    if !account.chars().all(|character| character.is_ascii_alphanumeric() || character == '-') {
        return Err(format!("{account:?} is not an account's name").into());
    }
    let path = folder.join(format!("{account}.json"));
    let mut balance: Versioned<i64> = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Versioned::default(),
        stored => serde_json::from_slice(&stored?)?,
    };
    if balance.apply(job.version(), |balance| *balance += amount) {
        // The balance and its version replace the old pair in one step.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&balance)?)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        std::fs::File::open(folder)?.sync_all()?;
    }
    Ok(())
}
