//! `ordlog secure`: certificates, an administrator and settings for a new broker or cluster.

use std::error::Error;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clap::Args;
use ordlog_security::Secret;
use ordlog_security::tls::Authority;

use crate::client::{print, static_user};

/// Nodes know each other by it, so no client's certificate may have it.
const NODE: &str = "ordlog node";
const ADMIN: &str = "admin";

const EXAMPLES: &str = "\
Run again on the same folder, it renews the hosts' certificates and leaves the settings as they are.

Examples:
  ordlog secure /etc/ordlog --hosts broker.example.com
  ordlog secure /etc/ordlog --hosts a.example.com,b.example.com,c.example.com
  ordlog secure /etc/ordlog --client billing          A certificate for mutual TLS, as User:CN=billing";

/// Write certificates and settings for brokers with TLS, logins and ACLs
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Secure {
    /// Where the files go, and where each node will find them
    folder: PathBuf,
    /// The name or address of each node, with commas between them; the first is node 1
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', value_parser = name, required_unless_present = "client")]
    hosts: Vec<String>,
    /// The port for clients; the next is for other nodes
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..65535))]
    port: u16,
    /// Issue a certificate for this client
    #[arg(long, value_name = "NAME", value_parser = name)]
    client: Vec<String>,
}

/// It becomes a file's name too.
fn name(text: &str) -> Result<String, &'static str> {
    let (name, is_legal) = (text.trim(), |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter));
    let is_usable = name.starts_with(char::is_alphanumeric) && name.chars().all(is_legal);
    let is_free = !["ca", "client", ADMIN].contains(&name);
    (is_usable && is_free)
        .then(|| name.into())
        .ok_or("expected a name or an IPv4 address without a port, and not ca, client or admin")
}

impl Secure {
    pub fn run(self) -> Result<(), Box<dyn Error>> {
        let folder = Folder(std::path::absolute(&self.folder)?);
        if self
            .hosts
            .iter()
            .enumerate()
            .any(|(index, host)| self.hosts[..index].contains(host) || self.client.contains(host))
        {
            return Err("each host and each client needs a name of its own".into());
        }
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder.0)
            .map_err(|cause| located(&folder.0, cause))?;
        let authority = folder.authority()?;
        for client in &self.client {
            folder.write(&format!("{client}.client.pem"), authority.issue(client, &[])?.expose())?;
        }
        let admin = if self.hosts.is_empty() { String::new() } else { self.admin(&folder)? };
        for (id, host) in (1..).zip(&self.hosts) {
            // The others are for the console and for probes on the same machine.
            let names = [host, "localhost", "127.0.0.1"].map(String::from);
            folder.write(&format!("{host}.pem"), authority.issue(NODE, &names)?.expose())?;
            folder.write_new(&format!("{host}.properties"), &self.node_settings(&folder, id, host, &admin))?;
        }
        Ok(print(self.summary(&folder.0).as_bytes())?)
    }

    /// Gives the administrator as `sasl.static.users` has it.
    fn admin(&self, folder: &Folder) -> Result<String, Box<dyn Error>> {
        let servers: Vec<_> = self.hosts.iter().map(|host| format!("{host}:{}", self.port)).collect();
        let client = format!(
            "bootstrap.servers={}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.truststore.type=PEM\nssl.truststore.location={}\n",
            servers.join(","),
            folder.setting("ca.pem"),
        );
        folder.write_new("client.properties", &client)?;
        folder.write_new("admin.password", &format!("{}\n", Secret::generate().expose()))?;
        let password = folder.read("admin.password")?;
        let (module, password) = ("org.apache.kafka.common.security.scram.ScramLoginModule", password.trim());
        let login = format!("sasl.jaas.config={module} required username=\"{ADMIN}\" password=\"{password}\";\n");
        folder.write_new("admin.properties", &(client + &login))?;
        Ok(static_user(ADMIN, password))
    }

    fn node_settings(&self, folder: &Folder, id: u16, host: &str, admin: &str) -> String {
        // A name may lead elsewhere on its own machine, as to 127.0.1.1.
        let (port, bound) =
            (self.port, if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok() { host } else { "" });
        let mut lines = vec![
            format!("node.id={id}"),
            format!("listeners=SASL_SSL://{bound}:{port}"),
            format!("advertised.listeners=SASL_SSL://{host}:{port}"),
            format!("ssl.keystore.location={}", folder.setting(&format!("{host}.pem"))),
            format!("ssl.truststore.location={}", folder.setting("ca.pem")),
            format!("super.users=User:{ADMIN}"),
            format!("sasl.static.users={admin}"),
        ];
        if self.hosts.len() > 1 {
            let peers: Vec<_> = (1..).zip(&self.hosts).map(|(id, host)| format!("{id}={host}:{}", port + 1)).collect();
            lines.extend([format!("peer.listen={bound}:{}", port + 1), format!("peers={}", peers.join(","))]);
        }
        lines.join("\n") + "\n"
    }

    fn summary(&self, folder: &Path) -> String {
        let (folder, days) = (folder.display(), Authority::CERTIFICATE_DAYS);
        let mut text = format!("The certificates in {folder} last {days} days.\n");
        for host in &self.hosts {
            text += &format!(
                "On {host}, with ca.pem, {host}.pem and {host}.properties: ordlog serve --config {folder}/{host}.properties\n"
            );
        }
        for client in &self.client {
            text += &format!("User:CN={client} has ssl.keystore.location={folder}/{client}.client.pem\n");
        }
        text + "Keep ca.key and any admin file to yourself. Clients need ca.pem, and may start from client.properties.\n"
    }
}

struct Folder(PathBuf);

fn located(path: &Path, cause: std::io::Error) -> String {
    format!("{}: {cause}", path.display())
}

impl Folder {
    fn authority(&self) -> Result<Authority, Box<dyn Error>> {
        // A new one would shut out every node that has the old.
        if self.0.join("ca.pem").exists() {
            return Ok(Authority::with_key(&self.read("ca.key")?.into())?);
        }
        let (authority, certificate) = Authority::generate()?;
        self.write("ca.key", authority.key().expose())?;
        self.write("ca.pem", &certificate)?;
        Ok(authority)
    }

    /// A file's path, as a value in a properties file.
    fn setting(&self, name: &str) -> String {
        self.0.join(name).display().to_string().replace('\\', "\\\\")
    }

    fn read(&self, name: &str) -> Result<String, String> {
        fs::read_to_string(self.0.join(name)).map_err(|cause| located(&self.0.join(name), cause))
    }

    fn write_new(&self, name: &str, text: &str) -> Result<(), String> {
        if self.0.join(name).exists() { Ok(()) } else { self.write(name, text) }
    }

    /// Whole or not at all, since a running broker may be reading it.
    fn write(&self, name: &str, text: &str) -> Result<(), String> {
        let (path, draft) = (self.0.join(name), self.0.join(format!(".{name}.new")));
        let write = || {
            let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&draft, &path))
        };
        write().map_err(|cause| located(&path, cause))
    }
}
