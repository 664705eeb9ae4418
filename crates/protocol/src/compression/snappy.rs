//! Java frames snappy in xerial's chunks, and librdkafka sends one raw block. Every client reads both.

use bytes::Buf;
use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{CompressionError, Output, damaged, failed};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;
/// At best, three bytes copy 64.
const MOST_GROWTH: usize = 22;

pub(super) fn compress(records: &[u8], out: &mut Vec<u8>) -> Result<(), CompressionError> {
    let start = out.len();
    out.resize(start + max_compress_len(records.len()), 0);
    let written = Encoder::new().compress(records, &mut out[start..]).map_err(failed)?;
    out.truncate(start + written);
    Ok(())
}

pub(super) fn inflate(input: &[u8], output: &mut Output) -> Result<(), CompressionError> {
    let Some(mut chunks) = input.get(XERIAL_HEADER_BYTES..).filter(|_| input.starts_with(XERIAL_MAGIC)) else {
        return inflate_block(input, output);
    };
    while !chunks.is_empty() {
        let length = chunks.try_get_u32().map_err(damaged)? as usize;
        inflate_block(chunks.split_off(..length).ok_or_else(|| damaged("a snappy chunk is cut short"))?, output)?;
    }
    Ok(())
}

fn inflate_block(block: &[u8], output: &mut Output) -> Result<(), CompressionError> {
    let length = decompress_len(block).map_err(damaged)?;
    if length > output.limit - output.filled {
        return Err(output.too_large());
    } else if length / MOST_GROWTH > block.len() {
        return Err(damaged("a snappy block claims more than it can hold"));
    }
    output.filled += Decoder::new().decompress(block, output.room(length)?.1).map_err(damaged)?;
    Ok(())
}
