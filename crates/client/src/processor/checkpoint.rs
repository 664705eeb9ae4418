//! What is finished in a partition, in the form that commits and databases store.
//!
//! The unfinished offsets are Rice-coded. That size depends only on their number and their span, and neither grows
//! when a record finishes, so whether it fits is known before the record starts.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use super::ProcessError;
use crate::Commit;

const PREFIX: &str = "ordlog:";
const FORMAT: u32 = 1;
/// 4,000 characters, which leaves room for the numbers before them within Kafka's 4,096 bytes.
const MAX_BITS: u64 = 24_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Checkpoint {
    /// Everything before this is finished.
    pub offset: i64,
    /// Nothing from this on is finished.
    pub horizon: i64,
    /// The exceptions in between, in rising order.
    pub unfinished: Vec<i64>,
}

/// The number of low bits to store plainly, and the most bits that `count` offsets within `span` then take.
fn coding(count: u64, span: u64) -> (u32, u64) {
    let finished = span.saturating_sub(count);
    let size = |width: u32| (width, count * u64::from(width + 1) + (finished >> width));
    // The size is convex in the width, with its least value next to this one.
    let near = (finished / count.max(1)).max(1).ilog2();
    [size(near), size(near + 1)].into_iter().fold(size(near.saturating_sub(1)), |a, b| if b.1 < a.1 { b } else { a })
}

pub(super) fn fits(unfinished: usize, span: u64) -> bool {
    span <= MAX_BITS || coding(unfinished as u64, span).1 <= MAX_BITS
}

impl Checkpoint {
    pub fn at(offset: i64) -> Self {
        Self { offset, horizon: offset, unfinished: Vec::new() }
    }

    /// Empty if nothing is finished beyond the offset.
    pub fn metadata(&self) -> String {
        if self.unfinished.is_empty() {
            return String::new();
        }
        let (count, span) = (self.unfinished.len(), self.horizon.abs_diff(self.offset));
        let (width, size) = coding(count as u64, span);
        let (mut bytes, mut cursor, mut next) = (vec![0_u8; size.div_ceil(8) as usize], 0, self.offset);
        for &offset in &self.unfinished {
            let gap = offset.abs_diff(next);
            cursor += (gap >> width) as usize;
            let code = gap << 1 | 1;
            for place in 0..=width {
                bytes[cursor / 8] |= ((code >> place & 1) as u8) << (cursor % 8);
                cursor += 1;
            }
            next = offset + 1;
        }
        bytes.truncate(cursor.div_ceil(8));
        format!("{PREFIX}{FORMAT}:{}:{span}:{count}:{width}:{}", self.offset, BASE64.encode(bytes))
    }

    pub fn to_commit(&self) -> Commit {
        Commit { metadata: self.metadata(), ..self.offset.into() }
    }

    /// Another client's metadata says nothing, and neither does ours once a tool has moved the offset under it.
    pub fn parse(offset: i64, metadata: &str, place: impl ToString) -> Result<Self, ProcessError> {
        let Some((format, body)) = metadata.strip_prefix(PREFIX).and_then(|rest| rest.split_once(':')) else {
            return Ok(Self::at(offset));
        };
        ProcessError::check_format(format, FORMAT, &place.to_string())?;
        let stored = Self::decode(body).ok_or_else(|| ProcessError::Damaged { place: place.to_string() })?;
        Ok(if stored.offset == offset { stored } else { Self::at(offset) })
    }

    fn decode(body: &str) -> Option<Self> {
        let mut fields = body.splitn(5, ':');
        let mut number = || fields.next()?.parse::<i64>().ok().filter(|number| *number >= 0);
        let (offset, span, count, width) = (number()?, number()?, number()?, number().filter(|width| *width < 63)?);
        let (horizon, bytes) = (offset.checked_add(span)?, BASE64.decode(fields.next()?).ok()?);
        let mut bits = bytes.iter().flat_map(|byte| (0..8).map(move |place| i64::from(byte >> place & 1)));
        let (mut unfinished, mut next) = (Vec::new(), offset);
        for _ in 0..count {
            let mut gap = (bits.position(|bit| bit == 1)? as i64).checked_mul(1 << width)?;
            for place in 0..width {
                gap |= bits.next()? << place;
            }
            let found = next.checked_add(gap).filter(|found| *found < horizon)?;
            unfinished.push(found);
            next = found + 1;
        }
        (unfinished.first() == Some(&offset) && fits(unfinished.len(), span as u64)).then_some(Self {
            offset,
            horizon,
            unfinished,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(40))]

        #[test]
        fn whatever_fits_stays_within_the_limit_and_comes_back(seed: u64, scale in 0..45_u32, offset in 0..i64::MAX / 2) {
            let (mut random, mut unfinished, mut horizon) = (fastrand::Rng::with_seed(seed), vec![offset], offset + 1);
            while let next = horizon + random.i64(0..1 << scale) && fits(unfinished.len() + 1, (next + 1 - offset) as u64) {
                unfinished.push(next);
                horizon = next + 1;
            }
            while let Some(&offset) = unfinished.first() {
                let checkpoint = Checkpoint { offset, horizon, unfinished: unfinished.clone() };
                let metadata = checkpoint.metadata();
                prop_assert!(metadata.len() <= 4096);
                prop_assert_eq!(Checkpoint::parse(offset, &metadata, "test").unwrap(), checkpoint);
                unfinished.retain(|_| random.bool());
            }
        }

        #[test]
        fn any_text_is_refused_or_makes_sense(bodies in prop::collection::vec("0:[0-9]{1,19}:[0-9]:[0-9]{1,2}:[A-Za-z0-9]{0,12}", 200)) {
            for parsed in bodies.iter().filter_map(|body| Checkpoint::decode(body)) {
                prop_assert!(parsed.unfinished.is_sorted_by(|a, b| a < b) && parsed.unfinished.last() < Some(&parsed.horizon));
            }
        }
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let checkpoint = Checkpoint { offset: 7, horizon: 12, unfinished: vec![7, 9, 10] };
        assert_eq!(checkpoint.metadata(), "ordlog:1:7:5:3:0:DQ");
    }

    #[test]
    fn foreign_and_moved_metadata_is_ignored_and_newer_is_refused() {
        assert_eq!(Checkpoint::parse(3, "AgAAAYs", "test").unwrap(), Checkpoint::at(3));
        assert_eq!(Checkpoint::parse(3, "ordlog:1:7:5:3:0:DQ", "test").unwrap(), Checkpoint::at(3));
        assert!(matches!(Checkpoint::parse(3, "ordlog:2:", "test"), Err(ProcessError::NewerFormat { .. })));
        assert!(matches!(Checkpoint::parse(3, "ordlog:1:3:x", "test"), Err(ProcessError::Damaged { .. })));
    }
}
