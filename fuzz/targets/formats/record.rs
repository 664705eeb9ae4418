//! Stands in for the client library's records, which only a broker can supply.

pub struct TopicPartition {
    pub topic: Box<str>,
    pub partition: i32,
}

pub struct Record<'a> {
    pub source: &'a TopicPartition,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub header: (&'a [u8], Option<&'a [u8]>),
}

pub mod processor {
    pub type Job = super::Record<'static>;
}

impl<'a> Record<'a> {
    pub fn source(&self) -> &'a TopicPartition {
        self.source
    }

    pub fn topic(&self) -> &'a str {
        &self.source.topic
    }

    pub fn partition(&self) -> i32 {
        self.source.partition
    }

    pub fn offset(&self) -> i64 {
        i64::MAX
    }

    pub fn timestamp(&self) -> i64 {
        i64::MIN
    }

    pub fn raw_key(&self) -> Option<&'a [u8]> {
        self.key
    }

    pub fn raw_value(&self) -> Option<&'a [u8]> {
        self.value
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        std::iter::once(self.header)
    }
}
