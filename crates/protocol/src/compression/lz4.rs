//! LZ4 frames. Their blocks are walked here because the library's frame reader allocates and zeroes its buffers for
//! every frame, which costs more than a small batch takes to decode.

use std::io::Write;

use bytes::Buf;
use lz4_flex::block::{DecompressError, decompress_into, decompress_into_with_dict};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{CompressionError, Output, damaged, failed};

const MAGIC: [u8; 4] = 0x184D_2204_u32.to_le_bytes();
const VERSION_AND_DICTIONARY: u8 = 0b1100_0011;
const VERSION_1: u8 = 0b0100_0000;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const STORED_BLOCK: u32 = 1 << 31;

pub(super) fn compress(records: &[u8], out: &mut Vec<u8>) -> Result<(), CompressionError> {
    // Java refuses linked blocks.
    let layout = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(layout, out);
    encoder.write_all(records).map_err(failed)?;
    encoder.finish().map(drop).map_err(failed)
}

pub(super) fn inflate(input: &[u8], output: &mut Output) -> Result<(), CompressionError> {
    let mut input = input.strip_prefix(&MAGIC).ok_or_else(|| damaged("this is not an LZ4 frame"))?;
    let (flags, max_block) = read_descriptor(&mut input)?;
    loop {
        let length = input.try_get_u32_le().map_err(damaged)?;
        if length == 0 {
            break;
        }
        let block = take(&mut input, (length & !STORED_BLOCK) as usize)?;
        if block.len() > max_block {
            return Err(damaged("an LZ4 block is larger than its frame allows"));
        }
        if flags & BLOCK_CHECKSUMS != 0 {
            verify(&mut input, block)?;
        }
        let (earlier, room) = output.room(max_block)?;
        let at_limit = room.len() < max_block;
        let written = if length & STORED_BLOCK != 0 {
            let too_small = DecompressError::OutputTooSmall { expected: block.len(), actual: room.len() };
            room.get_mut(..block.len()).map(|room| room.copy_from_slice(block)).map(|()| block.len()).ok_or(too_small)
        } else if flags & INDEPENDENT_BLOCKS != 0 {
            decompress_into(block, room)
        } else {
            decompress_into_with_dict(block, room, earlier)
        };
        output.filled += match written {
            Err(DecompressError::OutputTooSmall { .. }) if at_limit => return Err(output.too_large()),
            written => written.map_err(damaged)?,
        };
    }
    if flags & CONTENT_CHECKSUM != 0 {
        verify(&mut input, &output.memory[..output.filled])?;
    }
    if input.is_empty() { Ok(()) } else { Err(damaged("bytes follow the LZ4 frame")) }
}

/// The frame's flags and its largest block.
fn read_descriptor(input: &mut &[u8]) -> Result<(u8, usize), CompressionError> {
    let flags = input.first().copied().unwrap_or_default();
    let descriptor = take(input, if flags & CONTENT_SIZE != 0 { 10 } else { 2 })?;
    let size_class = descriptor[1] >> 4;
    let checksum = (XxHash32::oneshot(0, descriptor) >> 8) as u8;
    if flags & VERSION_AND_DICTIONARY != VERSION_1 || !(4..=7).contains(&size_class) || take(input, 1)? != [checksum] {
        return Err(damaged("the LZ4 frame's descriptor is wrong"));
    }
    Ok((flags, 1 << (8 + 2 * size_class)))
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], CompressionError> {
    input.split_off(..length).ok_or_else(|| damaged("the LZ4 frame is cut short"))
}

fn verify(input: &mut &[u8], content: &[u8]) -> Result<(), CompressionError> {
    let matches = take(input, 4)? == XxHash32::oneshot(0, content).to_le_bytes();
    if matches { Ok(()) } else { Err(damaged("an LZ4 checksum does not match")) }
}
