//! Stands between nodes, one proxy for each direction in which they dial.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// Bytes wait, as when packets are dropped, and arrive once the link is healed.
    Cut,
    Slow(Duration),
}

/// By the node that sends the bytes, and the one that should get them.
type Faults = Arc<Mutex<BTreeMap<(i32, i32), Fault>>>;

pub struct Links {
    runtime: Runtime,
    faults: Faults,
}

impl Links {
    pub fn new() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        Self { runtime, faults: Faults::default() }
    }

    /// The address by which `from` reaches `to`.
    pub fn open(&self, from: i32, to: i32, target: String) -> String {
        let (listener, faults) =
            (self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), self.faults.clone());
        let address = listener.local_addr().unwrap().to_string();
        self.runtime.spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let (target, faults) = (target.clone(), faults.clone());
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(target).await.ok()?;
                    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
                    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
                    tokio::select! {
                        ended = carry(from_near, to_far, &faults, (from, to)) => ended,
                        ended = carry(from_far, to_near, &faults, (to, from)) => ended,
                    }
                });
            }
        });
        address
    }

    pub fn set(&self, from: i32, to: i32, fault: Fault) {
        self.faults.lock().insert((from, to), fault);
    }

    pub fn isolate(&self, node: i32) {
        for other in 1..=9 {
            self.set(node, other, Fault::Cut);
            self.set(other, node, Fault::Cut);
        }
    }

    pub fn heal(&self) {
        self.faults.lock().clear();
    }
}

async fn carry(
    mut source: impl AsyncRead + Unpin,
    mut sink: impl AsyncWrite + Unpin,
    faults: &Faults,
    link: (i32, i32),
) -> Option<()> {
    let (mut bytes, fault) = (vec![0; 64 << 10], || faults.lock().get(&link).copied());
    loop {
        let length = source.read(&mut bytes).await.ok()?;
        while fault() == Some(Fault::Cut) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        if let Some(Fault::Slow(delay)) = fault() {
            tokio::time::sleep(delay).await;
        }
        sink.write_all(bytes.get(..length).filter(|_| length > 0)?).await.ok()?;
    }
}
