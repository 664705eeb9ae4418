//! Carries groups' commits over to the copy.

use std::collections::BTreeMap;

use ordlog_client::{ErrorCode, GroupState, Offset};
use serde_json::json;

use super::destination::Destination;
use super::resume::Lane;
use super::search::{Search, locate};
use super::source::{Source, at_source};
use crate::client::Outcome;
use crate::client::output::Table;

const ACTIVE: &str = "left alone: active at the destination";

/// The source's groups that have commits in the topic, by name.
pub struct Commits(BTreeMap<String, Group>);

struct Group {
    is_running: bool,
    /// By partition number.
    offsets: BTreeMap<usize, i64>,
}

impl Commits {
    /// Those of the groups `only`, or of all if none is given.
    pub async fn read(source: &Source, only: &[String]) -> Outcome<Self> {
        let (mut groups, mut failure) = (BTreeMap::new(), None);
        let note = |group: ordlog_client::Result<GroupState>| match group {
            Ok(GroupState { name, info, commits, .. }) => {
                let own =
                    commits.into_iter().filter(|(id, commit)| id.topic == source.topic.name && commit.offset >= 0);
                let offsets: BTreeMap<_, _> = own.map(|(id, commit)| (id.partition as usize, commit.offset)).collect();
                if !offsets.is_empty() {
                    groups.insert(name, Group { is_running: !info.members.is_empty(), offsets });
                }
            }
            Err(error) => failure = Some(error),
        };
        let is_wanted = |name: &str| only.is_empty() || only.iter().any(|wanted| wanted == name);
        source.client.admin().visit_groups(is_wanted, note).await.map_err(at_source)?;
        failure.map_or(Ok(Self(groups)), |error| Err(at_source(error)))
    }

    pub fn has(&self, group: &str) -> bool {
        self.0.contains_key(group)
    }

    /// Everything in `lanes` must have been acknowledged.
    pub async fn translate(&self, destination: &Destination, lanes: &[Lane]) -> Outcome<Table<4>> {
        let starts = destination.offsets(Offset::Start).await?;
        let mut table = Table::new(["group", "at_source", "partitions", "state"], []);
        for (name, group) in &self.0 {
            let state = group.translate(name, destination, lanes, &starts).await?;
            let at_source = if group.is_running { "running" } else { "stopped" };
            table.rows.push([json!(name), json!(at_source), json!(group.offsets.len()), json!(state)]);
        }
        Ok(table)
    }
}

impl Group {
    async fn translate(
        &self,
        name: &str,
        destination: &Destination,
        lanes: &[Lane],
        starts: &[i64],
    ) -> Outcome<&'static str> {
        let admin = destination.client.admin();
        match admin.group(name).await {
            Ok(group) if !group.members.is_empty() => return Ok(ACTIVE),
            Err(error) if error.code() != Some(ErrorCode::GroupIdNotFound) => return Err(error.into()),
            _ => {}
        }
        let searches = self.offsets.iter().filter_map(|(&number, &offset)| {
            Some((number, Search::new(offset, *starts.get(number)?, *lanes.get(number)?)))
        });
        let places = locate(destination, searches.collect()).await?;

        let (present, mut moves, mut is_further) = (admin.committed(name).await?, Vec::new(), false);
        for (number, offset) in places {
            let partition = destination.partition(number);
            match present.get(&partition) {
                Some(commit) if commit.offset >= offset => is_further |= commit.offset > offset,
                _ => moves.push((partition, offset)),
            }
        }
        if !moves.is_empty() {
            match admin.commit(name, moves).await {
                // A member has joined meanwhile.
                Err(error)
                    if matches!(error.code(), Some(ErrorCode::UnknownMemberId | ErrorCode::IllegalGeneration)) =>
                {
                    return Ok(ACTIVE);
                }
                result => result?,
            }
        }
        let is_ahead =
            self.offsets.iter().any(|(&number, &offset)| lanes.get(number).is_some_and(|it| offset > it.read));
        Ok(match (is_further, is_ahead) {
            (true, _) => "further at the destination",
            (false, true) => "ahead of the copy",
            (false, false) => "translated",
        })
    }
}
