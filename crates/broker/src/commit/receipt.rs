//! How a request learns what became of its commands.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ordlog_protocol::ErrorCode;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use crate::shard::Outcome;

pub type Outcomes = SmallVec<[Outcome; 1]>;

/// Completes when all of a request's commands have an outcome.
pub struct Receipt {
    state: Arc<Mutex<State>>,
    needs_every_replica: bool,
}

/// One command's place on a receipt.
pub struct Ticket {
    state: Arc<Mutex<State>>,
    place: usize,
    pub needs_every_replica: bool,
}

struct State {
    outcomes: Outcomes,
    missing: usize,
    waker: Option<Waker>,
}

impl Receipt {
    pub(super) fn new(commands: usize, needs_every_replica: bool) -> Self {
        let outcomes = smallvec![Err(ErrorCode::KafkaStorageError); commands];
        Self { state: Arc::new(Mutex::new(State { outcomes, missing: commands, waker: None })), needs_every_replica }
    }

    pub(super) fn ticket(&self, place: usize) -> Ticket {
        Ticket { state: self.state.clone(), place, needs_every_replica: self.needs_every_replica }
    }

    /// Gives the outcomes once, in the order of the commands.
    pub fn poll(&self, context: &mut Context) -> Poll<Outcomes> {
        let mut state = self.state.lock();
        if state.missing == 0 {
            return Poll::Ready(std::mem::take(&mut state.outcomes));
        }
        if !state.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.waker = Some(context.waker().clone());
        }
        Poll::Pending
    }

    pub async fn outcomes(self) -> Outcomes {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    /// The first error, or else the last outcome.
    pub async fn outcome(self) -> Outcome {
        self.outcomes().await.into_iter().try_fold(Default::default(), |_, outcome| outcome)
    }
}

impl Ticket {
    pub fn redeem(self, outcome: Outcome) {
        let mut state = self.state.lock();
        state.outcomes[self.place] = outcome;
        state.missing -= 1;
        if state.missing == 0
            && let Some(waker) = state.waker.take()
        {
            drop(state);
            waker.wake();
        }
    }
}
