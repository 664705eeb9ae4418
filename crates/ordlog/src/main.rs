//! The `ordlog` command. Each subcommand has a file of its own.

mod client;
mod secure;
mod serve;
mod variables;

use std::error::Error;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  ordlog serve                                   Start a broker on 127.0.0.1:9092
  echo 'acc-1:100' | ordlog produce events -K :  Write a record
  ordlog consume events -K : -e                  Read the topic to its end";

/// A durable Kafka-compatible broker, and a command line for it and for Apache Kafka.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// What is logged to standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "ORDLOG_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(display_order = 100)]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    Secure(secure::Secure),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(ordlog completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let matches = variables::without_empty(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    start_logging(cli.log_level);
    for name in variables::unknown(&Cli::command()) {
        tracing::warn!("{name} is not a variable that ordlog reads; --help lists them");
    }
    match run(cli.command, matches.subcommand().map_or(&matches, |(_, inner)| inner)) {
        Ok(status) => status,
        Err(error) => {
            // With standard error closed, the exit status is all that is left to report with.
            let _ = writeln!(std::io::stderr(), "error: {}", ordlog_client::processor::describe(&*error));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, matches: &ArgMatches) -> Result<ExitCode, Box<dyn Error>> {
    match command {
        Command::Serve(serve) => Ok(serve.run(matches).map(|()| ExitCode::SUCCESS)?),
        Command::Secure(secure) => secure.run().map(|()| ExitCode::SUCCESS),
        Command::Client(command) => Ok(command.run()?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ordlog", &mut script);
            Ok(client::quietly(client::print(&script).map(|()| ExitCode::SUCCESS))?)
        }
    }
}

fn start_logging(level: LevelFilter) {
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let raft = if level == LevelFilter::TRACE { LevelFilter::INFO } else { LevelFilter::OFF };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .with_max_level(level)
        // Reporting a failed write to standard error on standard error would panic.
        .log_internal_errors(false)
        .finish()
        // It reports every retry, and the broker says what matters in its own words.
        .with(Targets::new().with_default(level).with_target("openraft", raft))
        .init();
}
