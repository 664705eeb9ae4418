use rustix::process::{Resource, getrlimit};

/// How the limit on open files is shared out, so that neither many clients nor many partitions can use it up.
pub struct FileShares {
    pub segments: usize,
    pub connections: usize,
}

impl FileShares {
    pub fn of_this_process() -> Self {
        // For the journal, the runtime, and files that are in use while they leave the cache.
        const OTHERS: usize = 64;
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 24) as usize;
        let segments = (limit / 8 * 3).min(24_000);
        Self { segments, connections: limit.saturating_sub(segments + OTHERS).max(1) }
    }
}
