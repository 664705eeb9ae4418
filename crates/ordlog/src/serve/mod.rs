//! `ordlog serve`: a broker in the foreground, on its own or as a node of a cluster.

mod console;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use ordlog_broker::settings::{SettingError, Settings, Warning, is_secret};
use ordlog_broker::{Broker, LocalCluster, StartError, StopError};
use ordlog_console::{Console, ListenError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::client::console::HostNames;

const SETTINGS_VARIABLE: &str = "ORDLOG_SET";

const SECURING: &str = "  ordlog secure /etc/ordlog --hosts THIS_HOST
  ordlog serve --config /etc/ordlog/THIS_HOST.properties
  ordlog user add NAME --config /etc/ordlog/admin.properties";

const EXAMPLES: &str = "\
A flag beats a variable, and a variable beats the file.

Examples:
  ordlog serve
  ordlog serve --config /etc/ordlog/broker.example.com.properties     After `ordlog secure`
  ordlog serve --listen :9092 --advertise broker.example.com:9092 --insecure
  ordlog serve --config server.properties -X num.partitions=12 -X log.retention.hours=24
  ordlog serve --nodes 3
  ordlog serve --node-id 1 --listen a:9092 --peer-listen a:9093 --peers 1=a:9093,2=b:9093,3=c:9093 --insecure
  ORDLOG_FSYNC=off ORDLOG_SET='num.partitions=12;node.id=2' ordlog serve";

/// Run a broker until SIGTERM or Ctrl-C
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Serve {
    /// The folder that holds all data [default: ./ordlog-data]
    #[arg(long, env = "ORDLOG_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where clients are accepted, or listeners such as SASL_SSL://:9092; without a host, on every interface [default: 127.0.0.1:9092]
    #[arg(long, env = "ORDLOG_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where clients are told to connect, if that differs from --listen
    #[arg(long, env = "ORDLOG_ADVERTISE", value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Sync writes to disk before acknowledging them; off survives a crash but not a power cut [default: on]
    #[arg(long, env = "ORDLOG_FSYNC", value_name = "on|off")]
    fsync: Option<String>,
    /// This broker's id [default: 1]
    #[arg(long, env = "ORDLOG_NODE_ID", value_name = "ID")]
    node_id: Option<String>,
    /// The nodes of a cluster, with this one, and where they reach each other
    #[arg(long, env = "ORDLOG_PEERS", value_name = "ID=HOST:PORT,...")]
    peers: Option<String>,
    /// Where other nodes are accepted [default: this node's address in --peers]
    #[arg(long, env = "ORDLOG_PEER_LISTEN", value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// Run a whole cluster in this process, on neighbouring ports, for trying things out
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(2..=9))]
    #[arg(conflicts_with_all = ["node_id", "peers", "peer_listen"])]
    nodes: Option<u16>,
    /// Where the console, /metrics, /health and /ready are served, or off [default: 127.0.0.1:9080]
    #[arg(long, env = "ORDLOG_HTTP", value_name = "HOST:PORT")]
    http: Option<String>,
    #[command(flatten)]
    names: HostNames,
    /// Open ports beyond loopback although they have no authentication
    #[arg(long, env = "ORDLOG_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    insecure: bool,
    /// A properties file, such as Kafka's server.properties
    #[arg(long, env = "ORDLOG_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A broker setting, by Kafka's name; repeat the flag, or separate settings by ; in the variable
    #[arg(short = 'X', env = SETTINGS_VARIABLE, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("{origin}: {error}")]
    Argument { origin: &'static str, error: SettingError },
    #[error("{origin}: expected KEY=VALUE, such as num.partitions=12, but got {text:?}")]
    NotAPair { origin: &'static str, text: String },
    #[error("{0} would show in the list of processes: put it in the file of --config")]
    Secret(String),
    #[error("{0}. To set up TLS and logins:\n\n{SECURING}\n\nOr, on a network that you trust, pass --insecure")]
    Exposed(StartError),
    #[error("cannot start the broker's threads: {0}")]
    Runtime(io::Error),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Console(#[from] ListenError),
    #[error(transparent)]
    Start(StartError),
    #[error(transparent)]
    Stop(#[from] StopError),
}

impl From<StartError> for ServeError {
    fn from(error: StartError) -> Self {
        if matches!(error, StartError::Exposed(_)) { Self::Exposed(error) } else { Self::Start(error) }
    }
}

impl Serve {
    pub fn run(self, matches: &ArgMatches) -> Result<(), ServeError> {
        let mut settings = self.settings(matches)?;
        settings.on_crowd = spare_memory;
        raise_open_file_limit();
        let console = console::open(self.http.as_deref(), &self.names.hosts, &settings)?;
        ordlog_broker::runtime().map_err(ServeError::Runtime)?.block_on(serve(settings, self.nodes, console))
    }

    /// Applies the file, then variables, then flags, so that each overrides the one before.
    fn settings(&self, matches: &ArgMatches) -> Result<Settings, ServeError> {
        let mut settings = Settings::default();
        if let Some(file) = &self.config {
            settings.load(file)?.into_iter().for_each(warn);
        }
        let is_flag = |id: &str| matches.value_source(id) == Some(ValueSource::CommandLine);

        // Read here because clap drops the variable as soon as there is one -X, even for another setting.
        let variable = std::env::var_os(SETTINGS_VARIABLE).unwrap_or_default();
        for pair in variable.to_string_lossy().split([';', '\n']).filter(|pair| !pair.trim().is_empty()) {
            set_pair(&mut settings, SETTINGS_VARIABLE, pair)?;
        }
        self.set_named(&mut settings, |id, _, variable| (!is_flag(id)).then_some(variable))?;

        for pair in self.set.iter().filter(|_| is_flag("set")) {
            if let Some((name, _)) = pair.split_once('=').filter(|(name, _)| is_secret(name)) {
                return Err(ServeError::Secret(name.into()));
            }
            set_pair(&mut settings, "-X", pair)?;
        }
        settings.insecure |= self.insecure;
        self.set_named(&mut settings, |id, flag, _| is_flag(id).then_some(flag))?;

        // Each node of a local cluster checks its own.
        if self.nodes.is_none() {
            settings.check()?;
        }
        Ok(settings)
    }

    /// Applies those of the named arguments for which `origin`, given its id, flag and variable, picks one.
    fn set_named(
        &self,
        settings: &mut Settings,
        origin: impl Fn(&str, &'static str, &'static str) -> Option<&'static str>,
    ) -> Result<(), ServeError> {
        // Not through log.dirs, which could not take a path with a comma or one that is not UTF-8.
        if let (Some(folder), Some(_)) = (&self.data_dir, origin("data_dir", "--data-dir", "ORDLOG_DATA_DIR")) {
            settings.data_dir.clone_from(folder);
        }
        for (name, value, origin) in [
            ("listeners", &self.listen, origin("listen", "--listen", "ORDLOG_LISTEN")),
            ("advertised.listeners", &self.advertise, origin("advertise", "--advertise", "ORDLOG_ADVERTISE")),
            ("fsync", &self.fsync, origin("fsync", "--fsync", "ORDLOG_FSYNC")),
            ("node.id", &self.node_id, origin("node_id", "--node-id", "ORDLOG_NODE_ID")),
            ("peers", &self.peers, origin("peers", "--peers", "ORDLOG_PEERS")),
            ("peer.listen", &self.peer_listen, origin("peer_listen", "--peer-listen", "ORDLOG_PEER_LISTEN")),
        ] {
            if let (Some(value), Some(origin)) = (value, origin) {
                set(settings, origin, name, value)?;
            }
        }
        Ok(())
    }
}

fn set_pair(settings: &mut Settings, origin: &'static str, pair: &str) -> Result<(), ServeError> {
    let (name, value) = pair.split_once('=').ok_or_else(|| ServeError::NotAPair { origin, text: pair.to_owned() })?;
    set(settings, origin, name, value)
}

fn set(settings: &mut Settings, origin: &'static str, name: &str, value: &str) -> Result<(), ServeError> {
    settings.set(name, value).map_err(|error| ServeError::Argument { origin, error })?.into_iter().for_each(warn);
    Ok(())
}

fn warn(warning: Warning) {
    tracing::warn!("{warning}");
}

/// Every connection takes a file descriptor, and the usual soft limit of 1,024 exists only for `select`.
fn raise_open_file_limit() {
    let hard = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}

/// Huge pages and keeping freed memory for a while each save time, but in a crowd they can double the process's size.
fn spare_memory(is_crowded: bool) {
    const USUAL_PURGE_DELAY_MS: std::ffi::c_long = 1000;
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(is_crowded);
    mimalloc::collect(is_crowded);
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, if is_crowded { 0 } else { USUAL_PURGE_DELAY_MS });
}

async fn serve(settings: Settings, nodes: Option<u16>, console: Option<Console>) -> Result<(), ServeError> {
    // Listening first makes a signal during recovery stop the broker cleanly as well.
    let mut signals = StopSignals::listen().map_err(ServeError::Signals)?;
    let (folder, may_wait) = (settings.data_dir.clone(), !settings.peers.is_empty());
    let start = async {
        match nodes {
            Some(nodes) => LocalCluster::start(&settings, nodes).await,
            None => Broker::start(settings.clone()).await.map(LocalCluster::from),
        }
    };
    let running = tokio::select! {
        started = start => started?,
        // A node may wait for its peers for ever, and has promised nothing yet.
        _ = signals.next(), if may_wait => return Ok(()),
    };
    let addresses: Vec<_> =
        running.brokers().iter().flat_map(Broker::ports).map(|port| port.address.to_string()).collect();
    if let Some((console, broker)) = console.as_ref().zip(running.brokers().first()) {
        console.show(console::source(&settings, broker)?);
    }
    // A closed standard output is no reason to stop serving.
    let _ = writeln!(
        io::stdout(),
        "ordlog is ready on {}, with its data in {}\n{}Connect any Kafka client with bootstrap.servers={}",
        addresses.join(","),
        folder.display(),
        console.as_ref().map_or(String::new(), |console| format!("The console is at {}\n", console.url())),
        running.bootstrap_servers(),
    );
    tokio::select! {
        signal = signals.next() => tracing::info!("stopping on {signal}"),
        () = running.ended() => {}
    }
    drop(console);
    running.stop().await?;
    tracing::info!("stopped");
    Ok(())
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}
