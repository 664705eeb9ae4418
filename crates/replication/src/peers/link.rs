//! One connection to a node, on which any number of calls wait at once.

use std::sync::Arc;

use foldhash::HashMap;
use ordlog_security::tls::Stream;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::wire::{Frame, Incoming, Message, Outgoing};

pub(super) struct Link {
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

struct Shared {
    outgoing: Outgoing,
    /// The last call's number, and who waits. `None` once the connection has ended.
    calls: Mutex<Option<Calls>>,
    ended: CancellationToken,
}

type Calls = (u64, HashMap<u64, oneshot::Sender<Frame>>);

impl Link {
    pub fn new(stream: Stream) -> Self {
        let (outgoing, ended) = Default::default();
        let shared = Arc::new(Shared { outgoing, calls: Mutex::new(Some(Calls::default())), ended });
        Self { task: AbortOnDropHandle::new(tokio::spawn(shared.clone().run(stream))), shared }
    }

    pub fn is_open(&self) -> bool {
        self.shared.calls.lock().is_some()
    }

    pub async fn hung_up(&self) {
        self.shared.ended.cancelled().await;
    }

    pub fn close(&self) {
        self.shared.calls.lock().take();
        self.task.abort();
    }

    /// `None` if the connection ends first.
    pub async fn call(&self, kind: u8, request: Message) -> Option<Frame> {
        let (sender, reply) = oneshot::channel();
        {
            let mut calls = self.shared.calls.lock();
            let (last, waiting) = calls.as_mut()?;
            *last += 1;
            waiting.insert(*last, sender);
            self.shared.outgoing.send(*last, kind, request);
        }
        reply.await.ok()
    }
}

impl Shared {
    async fn run(self: Arc<Self>, Stream { input, output, .. }: Stream) {
        let read = async {
            let mut incoming = Incoming::new(input);
            while let Ok(frame) = incoming.next().await {
                let caller = self.calls.lock().as_mut().and_then(|(_, waiting)| waiting.remove(&frame.number));
                if let Some(caller) = caller {
                    let _ = caller.send(frame);
                }
            }
        };
        tokio::select! {
            biased;
            () = read => {}
            _ = self.outgoing.write_to(output) => {}
        }
        self.calls.lock().take();
        self.ended.cancel();
    }
}
