//! One partition's share of a fetch. It is checked and decompressed only as it is handed out, which bounds its memory
//! and leaves it in the cache for the application.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use ordlog_protocol::batch::{self, Batch, BatchError, Header};
use ordlog_protocol::compression::{Codec, Inflater};
use ordlog_protocol::extension::Era;

use super::progress::{Cursor, Progress, Tenure};
use super::records::{Chunk, Entry, Index, Span};
use crate::Config;
use crate::net::Pool;

const ABORT_MARKER: [u8; 2] = [0, 0];

pub(super) struct Fetched {
    /// Whole batches that have not been opened.
    batches: Bytes,
    open: Option<Open>,
    /// Each aborted transaction's first offset and producer, the earliest last.
    aborted: Vec<(i64, i64)>,
    /// The producers whose records are hidden until their next abort marker.
    hidden: foldhash::HashSet<i64>,
    /// Oldest first.
    pub eras: Vec<Era>,
}

struct Open {
    header: Header,
    records: Bytes,
    era: u32,
}

/// Collects the records of one `poll`.
pub(super) struct Collector<'a> {
    pub config: &'a Config,
    pub pool: &'a Pool,
    pub inflater: &'a mut Inflater,
    pub index: Index,
    pub inflated_bytes: usize,
}

impl Collector<'_> {
    pub fn is_full(&self) -> bool {
        let count = self.index.entries.len();
        count >= self.config.max_poll_records || count > 0 && self.inflated_bytes > self.config.fetch_max_bytes
    }
}

impl Fetched {
    /// The whole batches in `bytes` and the place after them, if there are any. An unreadable header is an error only
    /// when it comes first, so that what precedes it is delivered.
    pub fn new(bytes: Bytes, mut aborted: Vec<(i64, i64)>) -> Result<Option<(Self, Cursor)>, BatchError> {
        batch::batches(&bytes).next().transpose()?;
        let (mut length, mut end) = (0, None);
        for batch in batch::batches(&bytes).map_while(Result::ok) {
            length += batch.header.size;
            end = Some(after(&batch.header));
        }
        aborted.sort_unstable_by(|one, other| other.cmp(one));
        let (open, hidden, eras) = Default::default();
        Ok(end.map(|end| (Self { batches: bytes.slice(..length), open, aborted, hidden, eras }, end)))
    }

    pub fn size(&self) -> usize {
        self.batches.len()
    }

    pub fn is_drained(&self) -> bool {
        self.open.is_none() && self.batches.is_empty()
    }

    /// Hands out records from the tenure's position on, and moves it.
    pub fn drain(
        &mut self,
        tenure: &Arc<Tenure>,
        progress: &mut Progress,
        out: &mut Collector,
    ) -> Result<(), BatchError> {
        while !self.is_drained() && !out.is_full() {
            let mut open = match self.open.take() {
                Some(open) => open,
                None => self.open_next(out)?,
            };
            open.drain(tenure, progress, out)?;
            if !open.records.is_empty() {
                self.open = Some(open);
            } else if progress.position.is_none_or(|position| position.offset <= open.header.next_offset()) {
                progress.position = Some(after(&open.header));
            }
        }
        Ok(())
    }

    /// The next batch, without its records if they are not for the application.
    fn open_next(&mut self, out: &mut Collector) -> Result<Open, BatchError> {
        let batch = Batch::parse(&self.batches)?;
        batch.verify()?;
        let header = batch.header;
        while let Some((_, producer)) = self.aborted.pop_if(|(first, _)| *first <= header.last_offset()) {
            self.hidden.insert(producer);
        }
        let limit = out.config.max_inflated_bytes.min(i32::MAX as usize);
        let records = if header.is_control() {
            let marker = batch.records(out.inflater, limit)?.next().transpose()?;
            if marker.and_then(|marker| marker.key?.get(2..4)) == Some(&ABORT_MARKER) {
                self.hidden.remove(&header.producer_id);
            }
            Bytes::new()
        } else if header.record_count == 0 || header.is_transactional() && self.hidden.contains(&header.producer_id) {
            Bytes::new()
        } else if header.codec()? == Codec::None {
            self.batches.slice_ref(batch.payload())
        } else {
            let inflated = batch.records(out.inflater, limit)?.rest();
            out.inflated_bytes += inflated.len();
            let mut copy = out.pool.take(inflated.len());
            copy.extend_from_slice(inflated);
            out.pool.share(copy)
        };
        self.batches.advance(header.size);
        let era = self.eras.iter().rfind(|era| era.first_offset <= header.base_offset).map_or(0, |era| era.growth);
        Ok(Open { header, records, era })
    }
}

impl Open {
    fn drain(&mut self, tenure: &Arc<Tenure>, progress: &mut Progress, out: &mut Collector) -> Result<(), BatchError> {
        let (header, payload, Index { chunks, entries }) = (&self.header, &*self.records, &mut out.index);
        let (first, chunk) = (entries.len(), chunks.len() as u32);
        let room = out.config.max_poll_records - first;
        entries.reserve(room.min(payload.len() / 7).min(header.record_count.max(0) as usize));
        let mut next = progress.position.map_or(0, |position| position.offset);
        let (mut walker, mut result) = (batch::Records::new(payload), Ok(()));
        while entries.len() - first < room {
            let start = (payload.len() - walker.rest().len()) as u32;
            let record = match walker.next() {
                Some(Ok(record)) if (0..=header.last_offset_delta).contains(&record.offset_delta) => record,
                None => break,
                Some(_) => {
                    result = Err(BatchError::MalformedRecord);
                    break;
                }
            };
            let offset = header.base_offset.saturating_add(record.offset_delta.into());
            if (next..i64::MAX).contains(&offset) {
                next = offset + 1;
                let (key, value) = (Span::within(payload, record.key), Span::within(payload, record.value));
                entries.push(Entry {
                    offset,
                    timestamp: header.timestamp(record.timestamp_delta),
                    key,
                    value,
                    start,
                    chunk,
                });
            }
        }
        let walked = payload.len() - walker.rest().len();
        let payload = self.records.split_to(walked);
        if let Some(head) = entries.get(first) {
            progress.position = Some(Cursor { offset: next, epoch: header.leader_epoch });
            chunks.push(Chunk {
                tenure: tenure.clone(),
                payload,
                offsets: head.offset..next,
                era: self.era,
                producer_id: header.producer_id,
            });
            if out.config.group_id.is_none() {
                // Without a group nothing is committed, so nothing need be finished.
            } else if next - head.offset == (entries.len() - first) as i64 {
                progress.hand_out(head.offset..next, header.leader_epoch);
            } else {
                entries[first..]
                    .iter()
                    .for_each(|entry| progress.hand_out(entry.offset..entry.offset + 1, header.leader_epoch));
            }
        }
        result
    }
}

fn after(header: &Header) -> Cursor {
    Cursor { offset: header.next_offset(), epoch: header.leader_epoch }
}

#[cfg(test)]
mod tests;
