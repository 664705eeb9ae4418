//! The commands that talk to a cluster, be it ordlog or Apache Kafka.

mod acl;
mod backup;
mod cluster;
pub mod console;
mod consume;
mod copy;
mod doctor;
mod envelope;
mod escapes;
mod group;
mod growth;
mod input;
mod key;
mod output;
mod parked;
mod place;
mod processing;
mod produce;
pub mod secrets;
mod sink;
mod size;
mod topic;
mod user;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use ordlog_client::{Client, Config};
pub use output::print;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
pub use user::static_user;

/// A person is waiting, so a cluster that does not answer is reported sooner than the library would.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Subcommand)]
pub enum Command {
    Topic(topic::Topic),
    Produce(produce::Produce),
    Consume(consume::Consume),
    Group(group::Group),
    Sink(sink::Sink),
    Parked(parked::Parked),
    Key(key::Key),
    Cluster(cluster::Cluster),
    User(user::User),
    Acl(acl::Acls),
    Backup(backup::Backup),
    Doctor(doctor::Doctor),
    Console(console::Console),
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Client(#[from] ordlog_client::Error),
    #[error(transparent)]
    Processor(#[from] ordlog_client::processor::ProcessError),
    #[error(transparent)]
    Console(#[from] ordlog_console::ListenError),
    #[error(transparent)]
    Folder(#[from] ordlog_broker::StartError),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
    #[error("cannot start: {0}")]
    Setup(io::Error),
    #[error("{0}")]
    Refused(String),
}

type Outcome<T = ()> = Result<T, Failure>;

fn refuse<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(Failure::Refused(reason.into()))
}

impl Command {
    pub fn run(self) -> Outcome<ExitCode> {
        // The command itself runs on this thread, where it may block on a pipe without stopping the heartbeats.
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .map_err(Failure::Setup)?;
        let result = runtime.block_on(async {
            match self {
                Self::Produce(produce) => return produce.run().await,
                Self::Doctor(doctor) => return Ok(doctor.run().await),
                Self::Cluster(cluster) => return cluster.run().await,
                Self::User(user) => user.run().await?,
                Self::Acl(acls) => acls.run().await?,
                Self::Backup(backup) => backup.run().await?,
                Self::Key(key) => key.run().await?,
                Self::Console(console) => console.run().await?,
                Self::Topic(topic) => topic.run().await?,
                Self::Consume(consume) => consume.run().await?,
                Self::Group(group) => group.run().await?,
                Self::Sink(sink) => sink.run().await?,
                Self::Parked(parked) => parked.run().await?,
            }
            Ok(ExitCode::SUCCESS)
        });
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        quietly(result)
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn quietly(result: Outcome<ExitCode>) -> Outcome<ExitCode> {
    match result {
        Err(Failure::Output(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(ExitCode::SUCCESS),
        result => result,
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
struct Common {
    /// Brokers to connect to, with commas between them [default: localhost:9092]
    #[arg(short, long, global = true, env = "ORDLOG_BROKERS", value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// A properties file of client settings
    #[arg(long, global = true, env = "ORDLOG_CLIENT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Log in as this user, with the password in ORDLOG_PASSWORD or typed in
    #[arg(long, global = true, env = "ORDLOG_USER", value_name = "NAME")]
    user: Option<String>,
    /// Log in by OAUTHBEARER, with the token that this shell command prints
    #[arg(long, global = true, env = "ORDLOG_TOKEN_COMMAND", value_name = "COMMAND", conflicts_with = "user")]
    token_command: Option<String>,
    /// A client setting, by Kafka's name; it beats the file
    #[arg(short = 'X', global = true, value_name = "KEY=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// Print JSON
    #[arg(long, global = true, help_heading = "Options")]
    json: bool,
}

impl Common {
    async fn connect(&self) -> Outcome<Client> {
        self.connect_with(Config::default()).await
    }

    async fn connect_with(&self, defaults: Config) -> Outcome<Client> {
        Ok(Client::new(self.config(defaults)?).await?)
    }

    /// The user's settings beat the command's `defaults`.
    fn config(&self, defaults: Config) -> Outcome<Config> {
        let mut config = self.config.iter().try_fold(defaults.api_timeout(PATIENCE), Config::load)?;
        if let Some(brokers) = &self.brokers {
            config = config.bootstrap_servers(brokers.clone());
        }
        for (name, value) in &self.settings {
            secrets::check_argument(name)?;
            config = config.set(name, value)?;
        }
        if let Some(user) = &self.user {
            config = config.username(Some(user.clone())).password(Some(secrets::own_password(user)?));
        }
        Ok(self
            .token_command
            .iter()
            .cloned()
            .fold(config, |config, it| config.token_source(move || secrets::token(it.clone()))))
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, then =, then a value")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// Is cancelled by the first Ctrl-C or SIGTERM, so that the command can wind up. A second one ends it at once.
fn interruption() -> Outcome<CancellationToken> {
    let listen = |kind| signal(kind).map_err(Failure::Setup);
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let trigger = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(130);
            }
            trigger.cancel();
        }
    });
    Ok(token)
}
