//! `ordlog console`

use clap::Args;
use ordlog_console::{DEFAULT_ADDRESS, Listener};

use super::output::print;
use super::{Common, Outcome, interruption};

const EXAMPLES: &str = "\
Examples:
  ordlog console -b kafka-1:9092
  ordlog console -b kafka-1:9092 --http :9081 --http-host console.example.com";

/// Serve the web console and Prometheus metrics for any cluster
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Console {
    /// Where to serve; without a host, on every interface
    #[arg(long, env = "ORDLOG_HTTP", value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    http: String,
    #[command(flatten)]
    names: HostNames,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct HostNames {
    /// A further name by which browsers and Prometheus reach the console
    #[arg(long = "http-host", env = "ORDLOG_HTTP_HOST", value_name = "NAME", value_delimiter = ',')]
    pub hosts: Vec<String>,
}

impl Console {
    pub async fn run(self) -> Outcome {
        let stop = interruption()?;
        let client = self.common.connect().await?;
        let console = Listener::bind(&self.http, self.names.hosts)?.serve()?;
        print(format!("The console is at {}\n", console.url()).as_bytes()).ok();
        console.show(client);
        stop.cancelled().await;
        Ok(())
    }
}
