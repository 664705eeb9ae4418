//! The `ORDLOG_*` environment variables. The flags' definitions list all but the password's, which has no flag.

use std::env;
use std::ffi::OsStr;

use clap::Command;

use crate::client::secrets::PASSWORD_VARIABLE;

/// Variables that look like ours but that no command reads, which usually means a typing mistake.
pub fn unknown(command: &Command) -> Vec<String> {
    let names = env::vars_os().map(|(name, _)| name);
    let ours = names.filter(|name| name.as_encoded_bytes().starts_with(b"ORDLOG_"));
    ours.filter(|name| name != PASSWORD_VARIABLE && !reads(command, name))
        .map(|name| name.display().to_string())
        .collect()
}

/// Makes empty variables count as unset: that is how Compose files and CI systems pass on a missing value.
pub fn without_empty(command: Command) -> Command {
    let is_empty = |name: &OsStr| env::var_os(name).is_some_and(|value| value.is_empty());
    command
        .mut_args(|arg| if arg.get_env().is_some_and(is_empty) { arg.env(None) } else { arg })
        .mut_subcommands(without_empty)
}

fn reads(command: &Command, name: &OsStr) -> bool {
    command.get_arguments().any(|arg| arg.get_env() == Some(name))
        || command.get_subcommands().any(|inner| reads(inner, name))
}
