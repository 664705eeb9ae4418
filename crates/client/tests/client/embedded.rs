//! An ordlog broker on a runtime of its own, so that a test can end all its tasks at once, as a crash would.

use std::time::Duration;

use ordlog_broker::{Broker, Settings, StartError};
use tempfile::TempDir;
use tokio::runtime::Runtime;

pub struct Embedded {
    pub address: String,
    running: Option<(Runtime, Broker)>,
    folder: TempDir,
}

/// Runtimes can be neither entered nor dropped from inside a test's runtime.
fn outside<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

impl Embedded {
    pub fn start() -> Self {
        let mut embedded = Self { address: "127.0.0.1:0".into(), running: None, folder: TempDir::new().unwrap() };
        embedded.crash_and_restart();
        embedded
    }

    pub fn crash_and_restart(&mut self) {
        let mut settings = Settings::default();
        settings.data_dir = self.folder.path().to_owned();
        settings.set("listeners", &self.address).unwrap();
        outside(|| {
            drop(self.running.take());
            let runtime = ordlog_broker::runtime().unwrap();
            // The old broker's threads hold the folder until they notice that it has ended.
            let mut attempts = (0..6000).map(|_| runtime.block_on(Broker::start(settings.clone())));
            let is_early = |started: &Result<_, _>| matches!(started, Err(StartError::FolderInUse(_)));
            let pause = || std::thread::sleep(Duration::from_millis(10));
            let broker = attempts.find(|started| is_early(started).then(pause).is_none()).unwrap().unwrap();
            self.address = broker.bootstrap_servers();
            self.running = Some((runtime, broker));
        });
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        outside(|| self.running = None);
    }
}
