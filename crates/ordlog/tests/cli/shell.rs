//! A broker, and a shell in which `ordlog` talks to it.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::process::Process;

pub struct Shell {
    _broker: Process,
    pub address: String,
    pub folder: TempDir,
}

#[derive(Debug)]
pub struct Done {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Shell {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let mut broker = Process::start(folder.path(), "serve --listen 127.0.0.1:0 --http off", &[]);
        Self { address: broker.ready(), _broker: broker, folder }
    }

    pub fn start(&self, script: &str) -> Process {
        let programs = Path::new(env!("CARGO_BIN_EXE_ordlog")).parent().unwrap();
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", script]).current_dir(&self.folder).stdin(std::process::Stdio::null());
        shell.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        Process::spawn(shell.env("ORDLOG_BROKERS", &self.address))
    }

    pub fn run(&self, script: &str) -> Done {
        let mut process = self.start(script);
        Done { status: process.exit().code().unwrap(), out: process.stdout(), err: process.stderr() }
    }

    /// The output of a script that must succeed.
    pub fn out(&self, script: &str) -> String {
        let done = self.run(script);
        assert_eq!(done.status, 0, "{script}: {done:?}");
        done.out
    }

    /// Expects exit status 1, and an error with this in it.
    pub fn refuses(&self, script: &str, cause: &str) -> Done {
        let done = self.run(script);
        assert!(done.status == 1 && done.err.contains(cause), "{script}: {done:?}");
        done
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), contents).unwrap();
    }
}
