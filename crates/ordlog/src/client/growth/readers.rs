//! The groups that read a topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use ordlog_client::{Admin, ErrorCode, TopicPartition};

use crate::client::Outcome;

/// The offsets that each partition of a topic holds.
pub type Extents = BTreeMap<TopicPartition, Range<i64>>;

pub struct Reader {
    pub group: String,
    /// The client id of each member, if any member is assigned the topic.
    pub members: Vec<String>,
    pub commits: BTreeMap<TopicPartition, i64>,
}

impl Reader {
    /// What it has not committed, in the partitions that have any.
    pub fn unread(&self, extents: &Extents) -> Extents {
        let rest = |(id, extent): (&TopicPartition, &Range<i64>)| {
            (id.clone(), self.commits.get(id).map_or(extent.start, |&commit| commit.max(extent.start))..extent.end)
        };
        extents.iter().map(rest).filter(|(_, rest)| !rest.is_empty()).collect()
    }

    pub fn shares_client_id(&self, other: &Self) -> bool {
        let ids: BTreeSet<_> = self.members.iter().collect();
        self.group != other.group && other.members.iter().any(|id| ids.contains(id))
    }
}

pub fn length(extent: &Range<i64>) -> i64 {
    extent.end.saturating_sub(extent.start).max(0)
}

pub fn size(extents: &Extents) -> i64 {
    extents.values().map(length).fold(0, i64::saturating_add)
}

/// For each of these topics, the groups that have commits for it or are assigned it.
pub async fn of<const N: usize>(admin: &Admin, topics: [&str; N]) -> Outcome<[Vec<Reader>; N]> {
    let mut readers = topics.map(|_| Vec::new());
    for group in admin.groups().await? {
        let (info, commits) = match tokio::try_join!(admin.group(&group.name), admin.committed(&group.name)) {
            Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => continue,
            found => found?,
        };
        for (&topic, readers) in topics.iter().zip(&mut readers) {
            let commits = commits.iter().filter(|(id, _)| *id.topic == *topic);
            let commits: BTreeMap<_, _> = commits.map(|(id, commit)| (id.clone(), commit.offset)).collect();
            let is_assigned = info.members.iter().flat_map(|member| &member.partitions).any(|id| *id.topic == *topic);
            if is_assigned || !commits.is_empty() {
                let members = info.members.iter().filter(|_| is_assigned).map(|member| member.client_id.clone());
                readers.push(Reader { group: group.name.clone(), members: members.collect(), commits });
            }
        }
    }
    Ok(readers)
}
