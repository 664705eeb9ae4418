//! `ordlog console`

use std::path::PathBuf;

use clap::Args;
use ordlog_client::{Client, Config, Mechanism};
use ordlog_console::{Audience, DEFAULT_ADDRESS, Listener, Readiness, Source, is_public};
use ordlog_security::tls::{Acceptor, ClientAuth, Material, Pem};

use super::output::print;
use super::{Common, Outcome, interruption, refuse};

const EXAMPLES: &str = "\
Examples:
  ordlog console -b kafka-1:9092
  ordlog console --config client.properties --http :9081 --http-host console.example.com --http-keystore console.pem";

/// Serve the web console and Prometheus metrics for any cluster
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Console {
    /// Where to serve; without a host, on every interface
    #[arg(long, env = "ORDLOG_HTTP", value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    http: String,
    /// A PEM file with the key and the certificates with which to serve HTTPS
    #[arg(long, value_name = "FILE")]
    http_keystore: Option<PathBuf>,
    /// Serve beyond loopback without logins over HTTPS, or show everybody what a certificate or a token may read
    #[arg(long)]
    insecure: bool,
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
        let config = self.common.config(Config::default())?;
        let audience = match config.login_mechanism() {
            Some(mechanism @ (Mechanism::Plain | Mechanism::Scram(_)))
                if !config.has_certificate() || self.insecure =>
            {
                Audience::Users(vec![mechanism])
            }
            mechanism if (mechanism.is_some() || config.has_certificate()) && !self.insecure => {
                return refuse(
                    "visitors would borrow this certificate or token: use SASL with a password alone, or pass --insecure",
                );
            }
            _ => Audience::Anybody,
        };
        if is_public(&self.http) && (audience == Audience::Anybody || self.http_keystore.is_none()) && !self.insecure {
            return refuse(
                "beyond loopback the console needs a cluster with SASL, and --http-keystore; or pass --insecure",
            );
        }
        let material = self.http_keystore.map(|file| Material { chain: Some(Pem::File(file)), ..Material::default() });
        let tls = material
            .map(|it| Acceptor::new(it, ClientAuth::None))
            .transpose()
            .or_else(|cause| refuse(cause.to_string()))?;
        let readiness = match audience {
            Audience::Users(_) if !config.has_user() => Readiness::Always,
            _ => Readiness::Cluster(Client::new(config.clone()).await?),
        };
        let console = Listener::bind(&self.http, self.names.hosts, tls)?.serve()?;
        console.show(Source { config, audience, needs_certificate: false, readiness });
        print(
            format!(
                "The console is at {}
",
                console.url()
            )
            .as_bytes(),
        )
        .ok();
        stop.cancelled().await;
        Ok(())
    }
}
