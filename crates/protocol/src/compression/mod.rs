//! The four codecs, in the dialects that Kafka's clients speak, with a cap on what any of them may produce.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::fmt::Display;
use std::str::FromStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }
}

impl FromStr for Codec {
    type Err = CompressionError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = Self::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
        named.ok_or_else(|| CompressionError::UnknownCodec(name.to_owned()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CompressionError {
    #[error("the records inflate to more than {limit} bytes")]
    TooLarge { limit: usize },
    #[error("the compressed records are damaged: {0}")]
    Damaged(String),
    #[error("the records could not be compressed: {0}")]
    Failed(String),
    #[error("{0:?} is not a codec: use none, gzip, snappy, lz4 or zstd")]
    UnknownCodec(String),
}

fn damaged(cause: impl Display) -> CompressionError {
    CompressionError::Damaged(cause.to_string())
}

fn failed(cause: impl Display) -> CompressionError {
    CompressionError::Failed(cause.to_string())
}

/// Appends `records`, compressed, to `out`.
pub fn compress(codec: Codec, records: &[u8], out: &mut Vec<u8>) -> Result<(), CompressionError> {
    match codec {
        Codec::None => out.extend_from_slice(records),
        Codec::Gzip => gzip::compress(records, out)?,
        Codec::Snappy => snappy::compress(records, out)?,
        Codec::Lz4 => lz4::compress(records, out)?,
        Codec::Zstd => zstd::compress(records, out)?,
    }
    Ok(())
}

/// Decompresses one batch after another into the same memory.
#[derive(Default)]
pub struct Inflater {
    /// Only ever grows, so that it is not zeroed again for each batch.
    memory: Vec<u8>,
    zstd: zstd::Context,
    total_bytes: usize,
}

impl Inflater {
    /// What the codecs have produced so far, leaving out the calls in which they failed. It wraps.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// The uncompressed records. Only what a codec produces counts against `limit`.
    #[inline]
    pub fn inflate<'a>(
        &'a mut self,
        codec: Codec,
        input: &'a [u8],
        limit: usize,
    ) -> Result<&'a [u8], CompressionError> {
        let mut output = Output { memory: &mut self.memory, filled: 0, limit };
        match codec {
            Codec::None => return Ok(input),
            Codec::Gzip => gzip::inflate(input, &mut output)?,
            Codec::Snappy => snappy::inflate(input, &mut output)?,
            Codec::Lz4 => lz4::inflate(input, &mut output)?,
            Codec::Zstd => self.zstd.inflate(input, &mut output)?,
        }
        let filled = output.filled;
        self.total_bytes = self.total_bytes.wrapping_add(filled);
        self.memory.get(..filled).filter(|_| filled <= limit).ok_or(CompressionError::TooLarge { limit })
    }
}

struct Output<'a> {
    memory: &'a mut Vec<u8>,
    filled: usize,
    limit: usize,
}

impl Output<'_> {
    /// What is filled, and room for `wanted` more bytes. There is less room at the limit, but always a byte beyond
    /// it, which tells output that just fits from output that goes on.
    fn room(&mut self, wanted: usize) -> Result<(&[u8], &mut [u8]), CompressionError> {
        if self.filled > self.limit {
            return Err(self.too_large());
        }
        let end = self.filled.saturating_add(wanted).min(self.limit.saturating_add(1));
        if self.memory.len() < end {
            self.memory.resize(end, 0);
        }
        let (filled, room) = self.memory[..end].split_at_mut(self.filled);
        Ok((filled, room))
    }

    fn too_large(&self) -> CompressionError {
        CompressionError::TooLarge { limit: self.limit }
    }
}
