//! The hashes with which Kafka's clients place keys.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyHash {
    /// Java, KafkaJS, franz-go and librdkafka's `murmur2_random`.
    Murmur2,
    /// librdkafka's default.
    Crc32,
    /// Sarama's default and librdkafka's `fnv1a_random`.
    Fnv1a,
}

impl KeyHash {
    pub const ALL: [Self; 3] = [Self::Murmur2, Self::Crc32, Self::Fnv1a];

    pub fn name(self) -> &'static str {
        match self {
            Self::Murmur2 => "murmur2",
            Self::Crc32 => "crc32",
            Self::Fnv1a => "fnv1a",
        }
    }

    /// How to make each client use it.
    pub fn settings(self) -> &'static str {
        match self {
            Self::Murmur2 => {
                "set partitioner=murmur2_random in librdkafka, or use the default of Java, KafkaJS, franz-go or ordlog"
            }
            Self::Crc32 => "set partitioner=consistent_random in librdkafka, or partitioner=crc32 in ordlog",
            Self::Fnv1a => "set partitioner=fnv1a_random in librdkafka, or partitioner=fnv1a in ordlog",
        }
    }

    /// The key's partition among `partitions`, which count as one at least.
    #[inline]
    pub fn partition(self, key: &[u8], partitions: i32) -> i32 {
        let hash = match self {
            Self::Murmur2 => murmur2(key) & 0x7fff_ffff,
            Self::Crc32 => crc_fast::crc32_iso_hdlc(key),
            Self::Fnv1a => fnv1a(key).cast_signed().unsigned_abs(),
        };
        (hash % partitions.max(1).cast_unsigned()).cast_signed()
    }
}

#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

fn fnv1a(key: &[u8]) -> u32 {
    key.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
