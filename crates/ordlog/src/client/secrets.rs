//! Passwords and tokens come from files, variables, pipes and the terminal. Any user can read a process's arguments.

use std::io::{self, IsTerminal};
use std::process::Stdio;

use ordlog_client::Secret;

use super::{Failure, Outcome, refuse};

pub const PASSWORD_VARIABLE: &str = "ORDLOG_PASSWORD";
const SHORTEST_PASSWORD: usize = 8;

pub(super) fn check_argument(setting: &str) -> Outcome {
    if ordlog_broker::settings::is_secret(&setting.to_ascii_lowercase()) {
        return refuse(format!(
            "{setting} would show in the list of processes: put it in the file of --config, or use --user with {PASSWORD_VARIABLE}"
        ));
    }
    Ok(())
}

/// The one with which to log in.
pub(super) fn own_password(user: &str) -> Outcome<Secret> {
    match std::env::var(PASSWORD_VARIABLE) {
        Ok(password) if !password.is_empty() => Ok(password.into()),
        _ if io::stderr().is_terminal() => ask(&format!("Password of {user}: ")),
        _ => refuse(format!("--user needs its password in {PASSWORD_VARIABLE}")),
    }
}

/// Typed twice, or the first line of a pipe.
pub(super) fn new_password(user: &str) -> Outcome<Secret> {
    let password = if io::stdin().is_terminal() {
        let password = ask(&format!("New password of {user}: "))?;
        if ask("Once more: ")? != password {
            return refuse("the two passwords differ");
        }
        password
    } else {
        let line = io::stdin().lines().next().transpose().map_err(Failure::Setup)?.unwrap_or_default();
        line.trim_start_matches('\u{feff}').into()
    };
    match password.expose() {
        text if text.chars().count() < SHORTEST_PASSWORD => {
            refuse(format!("a password needs {SHORTEST_PASSWORD} characters or more"))
        }
        // Settings files drop such spaces, so the user could not log in.
        text if text.trim() != text || text.contains(char::is_control) => {
            refuse("a password cannot begin or end with a space, or have a control character")
        }
        _ => Ok(password),
    }
}

fn ask(prompt: &str) -> Outcome<Secret> {
    rpassword::prompt_password(prompt).map(Secret::from).map_err(Failure::Setup)
}

pub(super) async fn token(command: String) -> Result<String, String> {
    let mut shell = tokio::process::Command::new("sh");
    let output = shell.args(["-c", &command]).stdin(Stdio::null()).kill_on_drop(true).output().await;
    match output.map_err(|cause| cause.to_string())? {
        output if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        output => Err(format!(
            "--token-command ended with {}: {:.200}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )),
    }
}
