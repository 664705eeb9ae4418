//! For sinks without transactions: a repeated or late record is recognised, and changes nothing.

use serde::{Deserialize, Serialize};

/// A record's place among those of its key. Store it as an `i64`, and compare it only with versions of the same key
/// and topic: it is not promised to be the offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Version(i64);

const OFFSET_BITS: u32 = 48;

impl Version {
    /// The era comes first, since a key that moves to another partition goes on from a lower offset.
    pub(super) fn new(era: u32, offset: i64) -> Self {
        let era = i64::from(era).min(i64::MAX >> OFFSET_BITS);
        Self((era << OFFSET_BITS).saturating_add(offset))
    }
}

impl From<i64> for Version {
    fn from(stored: i64) -> Self {
        Self(stored)
    }
}

impl From<Version> for i64 {
    fn from(version: Version) -> Self {
        version.0
    }
}

/// A key's state, with the version of the last record in it. Store the two in one write.
///
/// ```
/// use ordlog_client::processor::{Version, Versioned};
///
/// let mut balance = Versioned::<i64>::default();
/// assert!(balance.apply(Version::from(7), |balance| *balance += 100));
/// assert!(!balance.apply(Version::from(7), |balance| *balance += 100)); // delivered again
/// assert!(!balance.apply(Version::from(6), |balance| *balance += 100)); // from a member that was paused
/// assert_eq!(balance.state, 100);
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: Option<Version>,
    pub state: T,
}

impl<T> Versioned<T> {
    /// Makes the change only if `version` is newer than the stored one, and tells whether it did.
    pub fn apply(&mut self, version: Version, change: impl FnOnce(&mut T)) -> bool {
        let is_newer = Some(version) > self.version;
        if is_newer {
            change(&mut self.state);
            self.version = Some(version);
        }
        is_newer
    }
}
