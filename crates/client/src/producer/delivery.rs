//! Each record's result. The records of a batch share one receipt, so that a result costs no allocation.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::SendError;

/// Where a record was written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub partition: i32,
    /// -1 with `acks=0`, where the broker does not tell.
    pub offset: i64,
}

/// The position of the first of some records, or why they failed.
type Settled = Result<Position, SendError>;

#[derive(Default)]
pub(super) struct Receipt {
    whole: OnceLock<Settled>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    /// The results of a batch that was taken apart, each with the sorted indexes of its records.
    parts: Vec<(Vec<u32>, Settled)>,
    wakers: Vec<Option<Waker>>,
}

impl Receipt {
    /// Settles `members`, or all the records.
    pub fn settle(&self, members: Option<Vec<u32>>, result: Settled) {
        let mut waiting = self.waiting.lock();
        match members {
            Some(members) => waiting.parts.push((members, result)),
            None => drop(self.whole.set(result)),
        }
        let wakers: Vec<_> = waiting.wakers.iter_mut().filter_map(Option::take).collect();
        drop(waiting);
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Resolves once a record is acknowledged or has failed for good. Dropping it does not withdraw the record.
pub struct Delivery {
    receipt: Arc<Receipt>,
    index: u32,
    waker_slot: Option<u32>,
}

impl Delivery {
    #[inline]
    pub(super) fn new(receipt: &Arc<Receipt>, index: u32) -> Self {
        Self { receipt: receipt.clone(), index, waker_slot: None }
    }

    /// The result, if it is known yet.
    #[inline]
    pub fn result(&self) -> Option<Result<Position, SendError>> {
        self.of_whole().or_else(|| self.of_part(&self.receipt.waiting.lock()))
    }

    #[inline]
    fn of_whole(&self) -> Option<Settled> {
        self.receipt.whole.get().map(|result| nth(result, self.index as usize))
    }

    fn of_part(&self, waiting: &Waiting) -> Option<Settled> {
        waiting.parts.iter().find_map(|(members, result)| Some(nth(result, members.binary_search(&self.index).ok()?)))
    }

    fn wait(&mut self, waker: &Waker) -> Poll<Settled> {
        let mut waiting = self.receipt.waiting.lock();
        if let Some(result) = self.of_whole().or_else(|| self.of_part(&waiting)) {
            return Poll::Ready(result);
        }
        let slot = *self.waker_slot.get_or_insert_with(|| {
            waiting.wakers.push(None);
            waiting.wakers.len() as u32 - 1
        });
        waiting.wakers[slot as usize] = Some(waker.clone());
        Poll::Pending
    }
}

#[inline]
fn nth(first: &Settled, rank: usize) -> Settled {
    let Position { partition, offset } = first.clone()?;
    Ok(Position { partition, offset: if offset < 0 { -1 } else { offset.saturating_add(rank as i64) } })
}

impl Future for Delivery {
    type Output = Result<Position, SendError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        self.of_whole().map_or_else(|| self.wait(context.waker()), Poll::Ready)
    }
}

impl std::fmt::Debug for Delivery {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_tuple("Delivery").field(&self.result()).finish()
    }
}
