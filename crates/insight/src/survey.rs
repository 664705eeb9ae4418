//! The cluster at one moment: its topics' offsets, and its groups' members and commits.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ordlog_client::{
    Broker, Client, Error, Extents, GroupGate, GroupInfo, GroupState, GrowthReport, Isolation, Lag, MemberInfo, Offset,
    Result, TopicGrowth, TopicInfo, TopicPartition,
};

use crate::now_ms;

#[derive(Debug, Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// With the topics that they read.
    Groups(&'a [String]),
    /// With the groups that read them.
    Topics(&'a [&'a str]),
}

pub struct Survey {
    pub at_ms: i64,
    pub brokers: Vec<Broker>,
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub groups: BTreeMap<String, Group>,
    /// `None` on Apache Kafka.
    pub growths: Option<BTreeMap<String, TopicGrowth>>,
    /// Why groups are left out.
    pub failures: Vec<Error>,
}

pub struct Topic {
    pub info: Arc<TopicInfo>,
    /// The offsets that each partition holds, if its leader answered.
    pub kept: Vec<Option<Range<i64>>>,
    /// By partition, the offset from which on there are only transaction markers, where a group is close to it.
    markers: BTreeMap<i32, i64>,
}

pub struct Group {
    pub name: String,
    pub info: GroupInfo,
    /// For each topic that it has committed, is assigned or subscribes to, the commit of each partition.
    pub commits: BTreeMap<Arc<str>, Vec<Option<i64>>>,
}

pub fn length(offsets: &Range<i64>) -> i64 {
    offsets.end.saturating_sub(offsets.start).max(0)
}

pub fn size(extents: &Extents) -> i64 {
    extents.values().map(length).fold(0, i64::saturating_add)
}

impl Survey {
    /// Ends include open transactions, so that one which hangs shows as lag.
    pub async fn take(client: &Client, scope: Scope<'_>) -> Result<Self> {
        let admin = client.with(|config| config.isolation(Isolation::ReadUncommitted)).admin();
        let (mut infos, mut failures) = (Vec::new(), Vec::new());
        match scope {
            Scope::Topics(names) => {
                for name in names {
                    infos.push(admin.topic(name).await?);
                }
            }
            _ => infos = admin.topics().await?,
        }
        let unmeasured = |info: Arc<TopicInfo>| {
            (info.name.clone(), Topic { kept: vec![None; info.partitions.len()], markers: BTreeMap::new(), info })
        };
        let (mut topics, mut groups): (BTreeMap<_, _>, _) =
            (infos.into_iter().map(unmeasured).collect(), BTreeMap::new());

        // Commits come before ends, so that no group seems to be ahead of its partition.
        let is_wanted =
            |name: &str| if let Scope::Groups(names) = scope { names.iter().any(|it| it == name) } else { true };
        let keep = |state: Result<GroupState>| match state {
            Ok(state) => _ = groups.insert(state.name.clone(), Group::of(state, &topics)),
            Err(error) => failures.push(error),
        };
        admin.visit_groups(is_wanted, keep).await?;
        match scope {
            Scope::Groups(_) => topics.retain(|name, _| groups.values().any(|group| group.commits.contains_key(name))),
            Scope::Topics(_) => groups.retain(|_, group| !group.commits.is_empty()),
            Scope::All => {}
        }
        let everywhere =
            |offset| Vec::from_iter(topics.values().flat_map(|it| it.info.partition_ids()).map(|id| (id, offset)));
        let starts = admin.offsets_at_hand(&everywhere(Offset::Start)).await;
        for (id, end) in admin.offsets_at_hand(&everywhere(Offset::End)).await {
            if let Some(kept) = topics.get_mut(&id.topic).and_then(|topic| topic.kept.get_mut(id.partition as usize)) {
                *kept = starts.get(&id).map(|&start| start..end);
            }
        }
        let at_ms = now_ms();
        let (brokers, growths) = tokio::try_join!(admin.brokers(), admin.growths(None))?;
        let surveyed = |grown: Vec<TopicGrowth>| grown.into_iter().filter(|it| topics.contains_key(&*it.topic));
        let growths = growths.map(|grown| surveyed(grown).map(|topic| (topic.topic.clone(), topic)).collect());
        let mut survey = Self { at_ms, brokers, topics, groups, growths, failures };
        let places =
            survey.groups.values().flat_map(|group| survey.places(group)).filter(|(_, _, lag)| lag.behind() > 0);
        let lags: Vec<_> = places.map(|(name, index, lag)| (TopicPartition::new(name.clone(), index), lag)).collect();
        for (id, first) in admin.closing_markers(lags).await {
            survey.topics.entry(id.topic).and_modify(|topic| _ = topic.markers.insert(id.partition, first));
        }
        Ok(survey)
    }

    /// Fails if any group is left out.
    pub fn whole(mut self) -> Result<Self> {
        self.failures.pop().map_or(Ok(self), Err)
    }

    /// The topic's ordered growths whose earlier records are still stored.
    pub fn growths_of(&self, topic: &str) -> &[GrowthReport] {
        self.growths.as_ref().and_then(|growths| growths.get(topic)).map_or(&[], |topic| &topic.growths)
    }

    /// The first growth of the topic at which the group waits.
    pub fn hold(&self, group: &str, topic: &str) -> Option<(&GrowthReport, &GroupGate)> {
        self.growths_of(topic).iter().find_map(|growth| {
            let gate = &growth.groups.iter().find(|report| report.group == group)?.gate;
            (!matches!(gate, GroupGate::Open(_))).then_some((growth, gate))
        })
    }

    /// The group's place in each partition of its topics that answered.
    pub fn places<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = (&'a Arc<str>, i32, Lag)> {
        group.commits.keys().flat_map(|name| self.places_in(group, name).map(move |(index, lag)| (name, index, lag)))
    }

    pub fn places_in<'a>(&'a self, group: &'a Group, topic: &str) -> impl Iterator<Item = (i32, Lag)> + use<'a> {
        let both = group.commits.get(topic).zip(self.topics.get(topic)).into_iter();
        both.flat_map(|(commits, topic)| {
            commits.iter().zip(&topic.kept).zip(0..).filter_map(|((&committed, kept), index)| {
                Some((index, Lag::new(committed, kept.clone()?).with_markers_from(topic.markers.get(&index).copied())))
            })
        })
    }

    pub fn lag(&self, group: &Group) -> i64 {
        self.places(group).map(|(_, _, lag)| lag.behind()).fold(0, i64::saturating_add)
    }

    pub fn lag_in(&self, group: &Group, topic: &str) -> i64 {
        self.places_in(group, topic).map(|(_, lag)| lag.behind()).fold(0, i64::saturating_add)
    }

    pub fn readers<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Group> + Clone {
        self.groups.values().filter(move |group| group.commits.contains_key(topic))
    }
}

impl Topic {
    pub fn count(&self) -> i32 {
        self.kept.len() as i32
    }

    pub fn extents(&self) -> Extents {
        self.info.partition_ids().zip(&self.kept).filter_map(|(id, kept)| Some((id, kept.clone()?))).collect()
    }

    pub fn records(&self) -> i64 {
        self.kept.iter().flatten().map(length).fold(0, i64::saturating_add)
    }
}

impl Group {
    fn of(GroupState { name, info, commits: stored, .. }: GroupState, topics: &BTreeMap<Arc<str>, Topic>) -> Self {
        let mut commits = BTreeMap::<Arc<str>, Vec<_>>::new();
        let subscribed = info.members.iter().flat_map(|member| member.topics.iter().map(String::as_str));
        let known = stored.keys().chain(info.members.iter().flat_map(|member| &member.partitions));
        let mut last = None;
        for name in known.map(|id| &*id.topic).chain(subscribed).filter(|&name| last.replace(name) != Some(name)) {
            if let Some((name, topic)) = topics.get_key_value(name) {
                commits.entry(name.clone()).or_insert_with(|| vec![None; topic.kept.len()]);
            }
        }
        for (id, commit) in stored {
            if let Some(place) = commits.get_mut(&id.topic).and_then(|topic| topic.get_mut(id.partition as usize)) {
                *place = Some(commit.offset);
            }
        }
        Self { name, info, commits }
    }

    /// While it rebalances, what its members read is not known.
    pub fn is_reading(&self, topic: &str) -> bool {
        let reads = |member: &MemberInfo| {
            member.topics.contains(topic) || member.partitions.iter().any(|id| *id.topic == *topic)
        };
        self.info.members.iter().any(|member| self.info.state != "Stable" || reads(member))
    }

    pub fn owners(&self) -> foldhash::HashMap<&TopicPartition, &MemberInfo> {
        self.info.members.iter().flat_map(|member| member.partitions.iter().map(move |id| (id, member))).collect()
    }
}
