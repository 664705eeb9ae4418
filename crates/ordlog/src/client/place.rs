//! Places in a partition, as kcat spells them.

use std::collections::BTreeMap;
use std::str::FromStr;

use ordlog_client::{Admin, Offset, TopicPartition};

use super::Outcome;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Absolute(Offset),
    BeforeEnd(i64),
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(time) = text.strip_prefix("s@").or(text.strip_prefix('@')) {
            return Ok(Self::Absolute(Offset::Time(parse_time(time)?)));
        }
        match (text.to_lowercase().as_str(), text.parse::<i64>()) {
            ("beginning" | "start" | "earliest", _) => Ok(Self::Absolute(Offset::Start)),
            ("end" | "latest", _) => Ok(Self::Absolute(Offset::End)),
            (_, Ok(count)) if text.starts_with('-') => Ok(Self::BeforeEnd(count.saturating_neg())),
            (_, Ok(offset)) if !text.starts_with('+') => Ok(Self::Absolute(Offset::At(offset))),
            _ => Err("expected beginning, end, an offset, -N for N before the end, or @TIME".into()),
        }
    }
}

/// Times between these are more likely in seconds than in the first years after 1970.
const LIKELY_SECONDS: std::ops::Range<i64> = 100_000_000..100_000_000_000;

pub fn parse_time(text: &str) -> Result<i64, String> {
    match text.parse() {
        Ok(number) if LIKELY_SECONDS.contains(&number) => {
            Err(format!("a time is in milliseconds: did you mean {number}000?"))
        }
        Ok(milliseconds) => Ok(milliseconds),
        Err(_) => (text.parse().map(jiff::Timestamp::as_millisecond))
            .map_err(|_| "a time is milliseconds since 1970, or has its zone, as in 2026-03-01T09:00:00Z".into()),
    }
}

impl Place {
    pub async fn find(self, admin: &Admin, partitions: &[TopicPartition]) -> Outcome<BTreeMap<TopicPartition, i64>> {
        let find = |offset| admin.offsets(partitions.to_vec(), offset);
        Ok(match self {
            Self::Absolute(offset) => find(offset).await?,
            Self::BeforeEnd(count) => {
                let (starts, ends) = tokio::try_join!(find(Offset::Start), find(Offset::End))?;
                starts
                    .into_iter()
                    .zip(ends.into_values())
                    .map(|((id, start), end)| (id, end.saturating_sub(count).max(start)))
                    .collect()
            }
        })
    }
}
