//! The header that is added to each copied record: `SOURCE:FROM:TO`.

use ordlog_client::{KeyHash, Record, TopicInfo};

pub const HEADER: &str = "ordlog.copy";

/// A record's offset at the source, and the one that it was meant to get at the destination.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub from: i64,
    pub to: i64,
}

/// Writes and recognises the stamps of one source topic.
pub struct Stamper {
    prefix: String,
}

impl Stamper {
    /// The id tells a topic from another of the same name. Brokers before Kafka 2.8 give none.
    pub fn new(source: &TopicInfo) -> Self {
        let identity = [source.id.as_bytes(), source.name.as_bytes()].concat();
        Self { prefix: format!("{:08x}:", KeyHash::Murmur2.partition(&identity, i32::MAX)) }
    }

    pub fn write(&self, stamp: Stamp, out: &mut Vec<u8>) {
        out.clear();
        out.extend(self.prefix.as_bytes());
        out.extend(itoa::Buffer::new().format(stamp.from).as_bytes());
        out.push(b':');
        out.extend(itoa::Buffer::new().format(stamp.to).as_bytes());
    }

    /// `None` unless the record came from this source and lies where it was meant to. One that does proves that nobody
    /// else wrote to the partition before it.
    pub fn read(&self, record: &Record) -> Option<Stamp> {
        // A copy of a copy has several.
        let (_, value) = record.headers().last().filter(|(name, _)| *name == HEADER.as_bytes())?;
        let (from, to) = str::from_utf8(value?).ok()?.strip_prefix(&self.prefix)?.split_once(':')?;
        let stamp = Stamp { from: from.parse().ok()?, to: to.parse().ok()? };
        (stamp.to == record.offset() && (0..i64::MAX).contains(&stamp.from)).then_some(stamp)
    }
}
