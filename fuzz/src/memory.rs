//! Counts what Rust allocates. libFuzzer's `-malloc_limit_mb` needs a sanitizer, and knows nothing of the input's size.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static USED: AtomicUsize = AtomicUsize::new(0);
static CEILING: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Aborts as soon as `work` holds more than `bytes` of new memory.
pub fn within<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let outer = CEILING.swap(USED.load(Relaxed) + bytes, Relaxed);
    let outcome = work();
    CEILING.store(outer, Relaxed);
    outcome
}

fn charge(bytes: usize) {
    let excess = (USED.fetch_add(bytes, Relaxed) + bytes).saturating_sub(CEILING.load(Relaxed));
    if excess > 0 {
        CEILING.store(usize::MAX, Relaxed);
        eprintln!("allocating {bytes} bytes goes {excess} beyond what this input may take");
        std::process::abort();
    }
}

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charge(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        USED.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(memory, layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        USED.fetch_sub(layout.size(), Relaxed);
        charge(size);
        unsafe { System.realloc(memory, layout, size) }
    }
}
