//! An ordlog broker on a runtime of its own, so that a test can end all its tasks at once, as a crash would.

use ordlog_broker::{Broker, Settings};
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
        (settings.data_dir, settings.listen) = (self.folder.path().to_owned(), self.address.clone());
        outside(|| {
            drop(self.running.take());
            let runtime = ordlog_broker::runtime().unwrap();
            let broker = runtime.block_on(Broker::start(settings)).unwrap();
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
