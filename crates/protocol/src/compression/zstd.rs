use std::io::Cursor;

use zstd::bulk::Compressor;
use zstd::zstd_safe::{DCtx, get_error_name};

use super::{CompressionError, Output, damaged, failed};

pub(super) fn compress(records: &[u8], out: &mut Vec<u8>) -> Result<(), CompressionError> {
    out.reserve(zstd::zstd_safe::compress_bound(records.len()));
    let start = out.len() as u64;
    let mut end = Cursor::new(out);
    end.set_position(start);
    let compressor = Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL);
    compressor.and_then(|mut compressor| compressor.compress_to_buffer(records, &mut end)).map(drop).map_err(failed)
}

#[derive(Default)]
pub(super) struct Context(Option<DCtx<'static>>);

/// `ZSTD_error_dstSize_tooSmall`, as the library returns it.
const OUTPUT_TOO_SMALL: usize = 70_usize.wrapping_neg();
/// At best, four bytes make a block of 128 KiB.
const MOST_GROWTH: usize = 32 << 10;

impl Context {
    /// Decodes in one call and retries with more room, because streaming would let the sender choose the size of a
    /// second buffer.
    pub(super) fn inflate(&mut self, input: &[u8], output: &mut Output) -> Result<(), CompressionError> {
        let context = self.0.get_or_insert_with(DCtx::create);
        let mut wanted = input.len().saturating_mul(8).max(output.memory.len()).max(256 << 10);
        loop {
            let room = output.room(wanted)?.1;
            match context.decompress(room, input) {
                Ok(written) => {
                    output.filled = written;
                    return Ok(());
                }
                // Some damage is reported like this, however much room there is.
                Err(OUTPUT_TOO_SMALL) if room.len() / MOST_GROWTH > input.len() => {
                    return Err(damaged("a zstd frame claims more than it can hold"));
                }
                Err(OUTPUT_TOO_SMALL) if room.len() < wanted => return Err(output.too_large()),
                Err(OUTPUT_TOO_SMALL) => wanted = wanted.saturating_mul(4),
                Err(code) => return Err(damaged(get_error_name(code))),
            }
        }
    }
}
