//! Reuses large buffers. Allocators hand these back to the kernel, and faulting them in again costs more than the
//! copy that fills them.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

const SMALLEST: usize = 16 << 10;
const MAX_IDLE_BYTES: usize = 32 << 20;

#[derive(Clone, Default)]
pub(crate) struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// By the logarithm of their capacity.
    buffers: [Vec<Vec<u8>>; MAX_IDLE_BYTES.ilog2() as usize + 1],
    bytes: usize,
}

impl Pool {
    /// An empty buffer with room for `capacity` bytes.
    pub fn take(&self, capacity: usize) -> Vec<u8> {
        if !(SMALLEST..=MAX_IDLE_BYTES).contains(&capacity) {
            return Vec::with_capacity(capacity);
        }
        let capacity = capacity.next_power_of_two();
        let mut idle = self.0.lock();
        let Some(buffer) = idle.buffers[capacity.ilog2() as usize].pop() else { return Vec::with_capacity(capacity) };
        idle.bytes -= buffer.capacity();
        buffer
    }

    pub fn give(&self, mut buffer: Vec<u8>) {
        if !(SMALLEST..=MAX_IDLE_BYTES).contains(&buffer.capacity()) {
            return;
        }
        let idle = &mut *self.0.lock();
        let class = buffer.capacity().ilog2() as usize;
        // Buffers of other sizes make room, since the sizes in use change with the traffic.
        while idle.bytes + buffer.capacity() > MAX_IDLE_BYTES {
            let mut others = idle.buffers.iter_mut().enumerate().filter(|(other, _)| *other != class);
            let Some(evicted) = others.find_map(|(_, buffers)| buffers.pop()) else { return };
            idle.bytes -= evicted.capacity();
        }
        buffer.clear();
        idle.bytes += buffer.capacity();
        idle.buffers[class].push(buffer);
    }

    /// Bytes that return to the pool when their last reader is done.
    pub fn share(&self, buffer: Vec<u8>) -> Bytes {
        if buffer.capacity() < SMALLEST {
            buffer.into()
        } else {
            Bytes::from_owner(Loan { buffer, pool: self.clone() })
        }
    }
}

struct Loan {
    buffer: Vec<u8>,
    pool: Pool,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.pool.give(std::mem::take(&mut self.buffer));
    }
}
