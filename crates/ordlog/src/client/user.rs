//! `ordlog user`

use std::collections::BTreeSet;

use clap::{Args, Subcommand};
use ordlog_client::{ErrorCode, Hash, Mechanism, Quotas};
use ordlog_security::sasl::Credential;
use serde_json::json;

use super::output::{Table, printable, report};
use super::secrets::new_password;
use super::{Common, Outcome, refuse};

const EXAMPLES: &str = "\
A password is typed in, or is the first line of standard input.

Examples:
  ordlog user add billing
  ordlog user add billing < billing.password
  ordlog user quota billing --produce 1000000 --fetch none
  ordlog user delete billing";

/// Manage the users who log in by SCRAM or PLAIN, and their quotas
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct User {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Show the users and their quotas
    List,
    /// Add a user, who has no rights until `ordlog acl allow`
    Add { name: String },
    /// Change a user's password
    Password { name: String },
    /// Delete a user; its ACLs stay
    Delete { name: String },
    /// Limit a user's bytes per second on each broker
    #[group(required = true, args = ["produce", "fetch"])]
    Quota {
        name: String,
        #[arg(long, value_name = "RATE|none", value_parser = rate)]
        produce: Option<Rate>,
        #[arg(long, value_name = "RATE|none", value_parser = rate)]
        fetch: Option<Rate>,
    },
    /// Print a user in the form for the broker's sasl.static.users; it needs no cluster
    Hash { name: String },
}

#[derive(Clone, Copy)]
struct Rate(Option<u64>);

fn rate(text: &str) -> Result<Rate, &'static str> {
    match text.parse() {
        Ok(rate @ 1..) => Ok(Rate(Some(rate))),
        _ if text.eq_ignore_ascii_case("none") => Ok(Rate(None)),
        _ => Err("expected bytes per second, or none"),
    }
}

/// The value for `sasl.static.users`.
pub fn static_user(name: &str, password: &str) -> String {
    Hash::ALL.map(|hash| format!("{name}={}", Credential::new(hash, password).encode())).join(",")
}

impl User {
    pub async fn run(self) -> Outcome {
        let (json, admin) = (self.common.json, async || Outcome::Ok(self.common.connect().await?.admin()));
        let done = |name: &str, what: &str| {
            report(json, format!("User {} {what}.", printable(name)), &json!({ "user": name }))
        };
        match &self.action {
            Action::List => {
                let admin = admin().await?;
                let (users, quotas) = (admin.users().await?, admin.quotas().await);
                let quotas = match quotas {
                    Err(error) if error.code() == Some(ErrorCode::ClusterAuthorizationFailed) => Default::default(),
                    quotas => quotas?,
                };
                let row = |name: &String| {
                    let kinds = users.get(name).into_iter().flatten().map(|&hash| Mechanism::Scram(hash).name());
                    let quotas = quotas.get(name).copied().unwrap_or_default();
                    [json!(name), json!(Vec::from_iter(kinds)), json!(quotas.produce), json!(quotas.fetch)]
                };
                let names: BTreeSet<_> = users.keys().chain(quotas.keys()).collect();
                let table =
                    Table::new(["user", "mechanisms", "produce_quota", "fetch_quota"], names.into_iter().map(row));
                report(json, &table, &table)
            }
            Action::Add { name } | Action::Password { name } => {
                let (admin, is_new) = (admin().await?, matches!(self.action, Action::Add { .. }));
                match (is_new, admin.users().await?.contains_key(name)) {
                    (true, true) => return refuse(format!("user {name:?} exists: see `ordlog user password`")),
                    (false, false) => return refuse(format!("there is no user {name:?}")),
                    _ => admin.set_password(name, &new_password(name)?).await?,
                }
                done(name, if is_new { "is added" } else { "has a new password" })
            }
            Action::Delete { name } => {
                admin().await?.delete_user(name).await?;
                done(name, "is deleted")
            }
            Action::Quota { name, produce, fetch } => {
                let admin = admin().await?;
                let old = admin.quotas().await?.remove(name).unwrap_or_default();
                let new = Quotas {
                    produce: produce.map_or(old.produce, |it| it.0),
                    fetch: fetch.map_or(old.fetch, |it| it.0),
                };
                admin.set_quotas(name, new).await?;
                done(name, "has new quotas")
            }
            Action::Hash { name }
                if name.is_empty() || name.contains(|it: char| ",=\\".contains(it) || it.is_whitespace()) =>
            {
                refuse("a static user's name cannot have a space, a comma, a backslash or =")
            }
            Action::Hash { name } => {
                let line = static_user(name, new_password(name)?.expose());
                report(json, &line, &line)
            }
        }
    }
}
