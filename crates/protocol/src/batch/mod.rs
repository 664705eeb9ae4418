//! Record batches in Kafka's format 2, the only one that ordlog stores or sends.

mod builder;
mod header;
mod records;
mod validate;

pub use builder::{BatchBuilder, Producer, marker, rewrite};
pub use header::{HEADER_BYTES, Header, following_sequence, set_max_timestamp, stamp};
pub use records::{Headers, Record, Records};
pub use validate::{Rules, Validated, validate};

use crate::ErrorCode;
use crate::compression::{CompressionError, Inflater};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short, or its length is wrong")]
    Length,
    #[error("the batch has format {0}, and only format 2 is supported")]
    Magic(u8),
    #[error("the batch's checksum does not match its contents")]
    Checksum,
    #[error(transparent)]
    Compression(#[from] CompressionError),
    #[error("a record in the batch is malformed")]
    MalformedRecord,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("record {index} has no key, which a compacted topic requires")]
    Keyless { index: i32 },
    #[error("record {index} has timestamp {timestamp}, outside the range {earliest} to {latest} that the topic allows")]
    Timestamp { index: i32, timestamp: i64, earliest: i64, latest: i64 },
}

impl BatchError {
    /// What a broker tells the producer.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Length | Self::Checksum => ErrorCode::CorruptMessage,
            Self::Compression(CompressionError::TooLarge { .. }) => ErrorCode::MessageTooLarge,
            Self::Timestamp { .. } => ErrorCode::InvalidTimestamp,
            _ => ErrorCode::InvalidRecord,
        }
    }
}

/// One whole batch.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub header: Header,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch at the front of `bytes`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = Header::parse(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size).ok_or(BatchError::Length)? })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn verify(&self) -> Result<(), BatchError> {
        if header::checksum(self.bytes) == self.header.crc { Ok(()) } else { Err(BatchError::Checksum) }
    }

    /// The records as they are stored, compressed or not.
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    /// The records, inflated to at most `limit` bytes if they are compressed.
    #[inline]
    pub fn records<'b>(&self, inflater: &'b mut Inflater, limit: usize) -> Result<Records<'b>, BatchError>
    where
        'a: 'b,
    {
        Ok(Records::new(inflater.inflate(self.header.codec()?, self.payload(), limit)?))
    }
}

/// The whole batches in `bytes`. A fetch may end in part of one, which is left out.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        if bytes.len() < HEADER_BYTES {
            return None;
        }
        let rest = std::mem::take(&mut bytes);
        match Header::parse(rest) {
            Ok(header) => {
                let (batch, after) = rest.split_at_checked(header.size)?;
                bytes = after;
                Some(Ok(Batch { header, bytes: batch }))
            }
            Err(error) => Some(Err(error)),
        }
    })
}
