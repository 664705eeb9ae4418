//! Starts `ordlog` in a scratch folder, and never leaves it running.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    /// Runs `ordlog` in `folder` with no variables but these. `arguments` are split at spaces.
    pub fn start(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ordlog"));
        command.args(arguments.split_whitespace()).env_clear().envs(variables.iter().copied());
        Self::spawn(command.current_dir(folder))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let child = command.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        Self { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    /// Waits for the ready message and returns the address that it tells clients to use.
    pub fn ready(&mut self) -> String {
        self.until(|process| {
            assert!(process.child.try_wait().unwrap().is_none(), "ordlog exited: {}", process.stderr());
            Some(process.stdout().split_once("bootstrap.servers=")?.1.split_once('\n')?.0.to_owned())
        })
    }

    /// Until then, SIGTERM would simply kill it.
    pub fn await_signal_handlers(&mut self) {
        self.until(|process| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap().trim();
            (u64::from_str_radix(caught, 16).unwrap() & 1 << (Signal::TERM.as_raw() - 1) != 0).then_some(())
        });
    }

    pub fn exit(&mut self) -> ExitStatus {
        self.until(|process| process.child.try_wait().unwrap())
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.exit()
    }

    /// Expects exit status 1 and returns the error, which must be a single line.
    pub fn refusal(&mut self) -> String {
        assert_eq!(self.exit().code(), Some(1), "{}", self.stderr());
        let stderr = self.stderr();
        let last = stderr.lines().last().unwrap_or_default();
        last.strip_prefix("error: ").unwrap_or_else(|| panic!("no one-line error in {stderr}")).to_owned()
    }

    pub fn until<T>(&mut self, mut outcome: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            if let Some(outcome) = outcome(self) {
                return outcome;
            }
            assert!(Instant::now() < deadline, "timed out: {}", self.stderr());
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
