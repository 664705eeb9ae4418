//! Writes a fetch reply. The message library cannot, because the records may stay in a file until they are sent.

use bytes::BufMut;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::ERAS_TAG;
use ordlog_protocol::frame::LENGTH_BYTES;
use ordlog_protocol::varint::write_unsigned;
use ordlog_storage::log::{Bounds, Slices};

use super::read::Answer;
use super::session::{Session, TopicRef};
use crate::net::Outbox;

const FIRST_FLEXIBLE_VERSION: i16 = 12;
const NO_PREFERRED_REPLICA: i32 = -1;

pub struct Reply {
    pub version: i16,
    pub correlation_id: i32,
    pub read_committed: bool,
    pub throttle_ms: i32,
    pub wants_eras: bool,
}

impl Reply {
    pub fn refuse(&self, outbox: &mut Outbox, error: ErrorCode) {
        self.frame(outbox, error.code(), 0, |outbox| self.count(&mut outbox.buffer, Some(0)));
    }

    pub fn encode(&self, outbox: &mut Outbox, session: &Session, mut answers: Vec<Answer>) {
        let topic_of = |answer: &Answer| session.locate(answer.slot).0;
        let same_topic = |one: &Answer, next: &Answer| topic_of(one) == topic_of(next);
        self.frame(outbox, 0, session.id, |outbox| {
            self.count(&mut outbox.buffer, Some(answers.chunk_by(same_topic).count()));
            for run in answers.chunk_by_mut(same_topic) {
                let out = &mut outbox.buffer;
                match session.topic(topic_of(&run[0])) {
                    Some(TopicRef::Name(name)) => self.string(out, name),
                    Some(TopicRef::Id(id)) => out.put_slice(id.as_bytes()),
                    None => {}
                }
                self.count(out, Some(run.len()));
                run.iter_mut().for_each(|answer| self.partition(outbox, session, answer));
                self.no_tags(&mut outbox.buffer);
            }
        });
    }

    fn frame(&self, outbox: &mut Outbox, error_code: i16, session_id: i32, topics: impl FnOnce(&mut Outbox)) {
        let (length_at, size_before) = (outbox.buffer.len(), outbox.size());
        let out = &mut outbox.buffer;
        out.put_i32(0);
        out.put_i32(self.correlation_id);
        self.no_tags(out);
        out.put_i32(self.throttle_ms);
        if self.version >= 7 {
            out.put_i16(error_code);
            out.put_i32(session_id);
        }
        topics(outbox);
        self.no_tags(&mut outbox.buffer);
        let length = outbox.size() - size_before - LENGTH_BYTES;
        (&mut outbox.buffer[length_at..]).put_u32(length as u32);
    }

    fn partition(&self, outbox: &mut Outbox, session: &Session, answer: &mut Answer) {
        let (error, bounds, batches) = match &mut answer.found {
            Ok((bounds, batches)) => (None, *bounds, std::mem::take(batches)),
            Err(ErrorCode::KafkaStorageError) if self.version < 6 => {
                (Some(ErrorCode::NotLeaderOrFollower), NO_BOUNDS, Slices::default())
            }
            Err(error) => (Some(*error), NO_BOUNDS, Slices::default()),
        };
        let out = &mut outbox.buffer;
        out.put_i32(session.locate(answer.slot).1);
        out.put_i16(error.map_or(0, |error| error.code()));
        out.put_i64(bounds.end); // high watermark
        out.put_i64(bounds.stable);
        if self.version >= 5 {
            out.put_i64(bounds.start);
        }
        self.count(out, self.read_committed.then_some(answer.aborted.len()));
        for aborted in &answer.aborted {
            out.put_i64(aborted.producer_id);
            out.put_i64(aborted.first_offset);
            self.no_tags(out);
        }
        if self.version >= 11 {
            out.put_i32(NO_PREFERRED_REPLICA);
        }
        self.count(out, Some(batches.size));
        outbox.put_batches(batches);
        let out = &mut outbox.buffer;
        match (self.wants_eras && self.version >= FIRST_FLEXIBLE_VERSION).then(|| session.eras(answer.slot)).flatten() {
            Some(eras) => {
                [1, ERAS_TAG as u64, eras.len() as u64].into_iter().for_each(|number| write_unsigned(out, number));
                out.put_slice(&eras);
            }
            None => self.no_tags(out),
        }
    }

    /// The length of an array or of bytes, or null.
    fn count(&self, out: &mut Vec<u8>, count: Option<usize>) {
        if self.version < FIRST_FLEXIBLE_VERSION {
            return out.put_i32(count.map_or(-1, |count| count as i32));
        }
        write_unsigned(out, count.map_or(0, |count| count as u64 + 1));
    }

    fn string(&self, out: &mut Vec<u8>, text: &str) {
        if self.version < FIRST_FLEXIBLE_VERSION {
            out.put_i16(text.len() as i16);
        } else {
            self.count(out, Some(text.len()));
        }
        out.put_slice(text.as_bytes());
    }

    fn no_tags(&self, out: &mut Vec<u8>) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            out.put_u8(0);
        }
    }
}

const NO_BOUNDS: Bounds = Bounds { start: -1, stable: -1, end: -1 };
