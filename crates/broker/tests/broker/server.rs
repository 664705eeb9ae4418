//! The broker under test. A panic in any of its tasks fails the test, where it would otherwise only close a socket.

use std::io::{self, Write};
use std::sync::{Arc, Once};

use ordlog_broker::{Broker, Settings};
use ordlog_storage::disk::{Disk, OsDisk};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tracing::Level;

use crate::wire::{Wire, unique};

/// The names of the threads that have panicked.
static PANICKED: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// What all the brokers in this process have logged.
static WARNINGS: Mutex<String> = Mutex::new(String::new());

pub struct Server {
    address: String,
    own: Option<Own>,
}

struct Own {
    broker: Option<Broker>,
    settings: Settings,
    disk: Arc<dyn Disk>,
    runtime: Runtime,
    thread_name: String,
    _folder: TempDir,
}

impl Server {
    /// For what ordlog and Kafka do alike. Others may share it, so names must be [`unique`].
    pub fn any() -> Self {
        Self::any_with(&[])
    }

    /// Another broker must have been started with these settings.
    pub fn any_with(settings: &[(&str, &str)]) -> Self {
        match foreign_address() {
            Some(address) => Self { address, own: None },
            None => Self::start(Arc::new(OsDisk), settings),
        }
    }

    /// An ordlog with these settings, or `None` while another broker is being tested.
    pub fn ordlog(settings: &[(&str, &str)]) -> Option<Self> {
        Self::ordlog_on(OsDisk, settings)
    }

    pub fn ordlog_on(disk: impl Disk + 'static, settings: &[(&str, &str)]) -> Option<Self> {
        foreign_address().is_none().then(|| Self::start(Arc::new(disk), settings))
    }

    fn start(disk: Arc<dyn Disk>, given: &[(&str, &str)]) -> Self {
        record_panics_and_warnings();
        let (folder, mut settings, thread_name) = (TempDir::new().unwrap(), Settings::default(), unique("broker"));
        (settings.data_dir, settings.listeners[0].port) = (folder.path().to_owned(), 0);
        for (name, value) in given {
            settings.set(name, value).unwrap();
        }
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name(&thread_name).enable_all().build();
        let own = Own { broker: None, settings, disk, runtime: runtime.unwrap(), thread_name, _folder: folder };
        let mut server = Self { address: String::new(), own: Some(own) };
        server.restart();
        server
    }

    pub fn is_ordlog(&self) -> bool {
        self.own.is_some()
    }

    pub fn connect(&self) -> Wire {
        Wire::connect(&self.address)
    }

    /// The address of its second listener.
    pub fn second_address(&self) -> String {
        self.own.as_ref().unwrap().broker.as_ref().unwrap().ports()[1].advertised.clone()
    }

    /// Stops cleanly, and starts on another port. Afterwards records are read from files rather than memory.
    pub fn restart(&mut self) -> Wire {
        self.restart_after(|| ())
    }

    pub fn restart_after(&mut self, while_stopped: impl FnOnce()) -> Wire {
        let own = self.own.as_mut().expect("only ordlog can be restarted");
        if let Some(broker) = own.broker.take() {
            own.runtime.block_on(broker.stop()).unwrap();
        }
        while_stopped();
        let broker = own.runtime.block_on(Broker::start_on(own.settings.clone(), own.disk.clone())).unwrap();
        self.address = own.broker.insert(broker).bootstrap_servers();
        self.connect()
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        if let Some(broker) = self.broker.take().filter(|_| !std::thread::panicking()) {
            self.runtime.block_on(broker.stop()).unwrap();
            assert!(!has_panicked(&self.thread_name), "the broker panicked");
        }
    }
}

fn foreign_address() -> Option<String> {
    std::env::var("ORDLOG_TEST_BROKER").ok()
}

pub fn has_warned(words: &str) -> bool {
    WARNINGS.lock().contains(words)
}

struct Warnings;

impl Write for Warnings {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        WARNINGS.lock().push_str(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn has_panicked(thread_name: &str) -> bool {
    PANICKED.lock().iter().any(|name| name == thread_name)
}

pub fn record_panics_and_warnings() {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(|| {
        tracing_subscriber::fmt().with_max_level(Level::WARN).with_writer(|| Warnings).init();
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.lock().extend(std::thread::current().name().map(str::to_owned));
            report(panic);
        }));
    });
}
