//! A group's members, with the tallies that spare each request a walk over all of them.

use bytes::Bytes;
use foldhash::HashMap;
use ordlog_protocol::extension::Who;
use ordlog_protocol::messages::JoinGroupRequest;
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::deadlines::Deadlines;
use crate::effect::Joiner;
use crate::history::{is_cooperative, who};
use crate::record::MemberRecord;
use crate::{Caller, Map, Now, Waiter, copy};

pub struct Member {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// Names with their metadata, the favourite first.
    pub protocols: Map<StrBytes, Bytes>,
    /// Current only while the group is stable.
    pub assignment: Bytes,
    pub parked_join: Option<Joiner>,
    pub parked_sync: Option<Waiter>,
    /// It has yet to sync in this generation.
    pub owes_sync: bool,
}

impl Member {
    pub fn joining(id: StrBytes, caller: &Caller<'_>, request: &JoinGroupRequest, joiner: Joiner) -> Self {
        let mut protocols = Map::default();
        for offer in &request.protocols {
            protocols.entry(copy(&offer.name)).or_insert_with(|| Bytes::copy_from_slice(&offer.metadata));
        }
        Self {
            id,
            instance_id: request.group_instance_id.as_deref().map(copy),
            client_id: copy(caller.client_id),
            host: copy(caller.host),
            session_timeout_ms: request.session_timeout_ms,
            // Version 0 has one timeout for both.
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                ..0 => request.session_timeout_ms,
                timeout_ms => timeout_ms,
            },
            protocols,
            assignment: Bytes::new(),
            parked_join: Some(joiner),
            parked_sync: None,
            owes_sync: false,
        }
    }

    pub fn restore(record: &MemberRecord, protocol: &StrBytes) -> Self {
        Self {
            id: record.id.clone(),
            instance_id: record.instance_id.clone(),
            client_id: record.client_id.clone(),
            host: record.host.clone(),
            session_timeout_ms: record.session_timeout_ms,
            rebalance_timeout_ms: record.rebalance_timeout_ms,
            protocols: Map::from_iter([(protocol.clone(), record.subscription.clone())]),
            assignment: record.assignment.clone(),
            parked_join: None,
            parked_sync: None,
            owes_sync: false,
        }
    }

    pub fn record(&self, protocol: Option<&StrBytes>) -> MemberRecord {
        MemberRecord {
            id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            client_id: self.client_id.clone(),
            host: self.host.clone(),
            rebalance_timeout_ms: self.rebalance_timeout_ms,
            session_timeout_ms: self.session_timeout_ms,
            subscription: self.metadata(protocol),
            assignment: self.assignment.clone(),
        }
    }

    pub fn who(&self) -> Who {
        who(&self.id, &self.client_id, &self.host)
    }

    /// It gives up all its partitions before it joins, as clients do unless every assignor that they offer cooperates.
    pub fn is_eager(&self) -> bool {
        !self.protocols.keys().all(|name| is_cooperative(name))
    }

    pub fn metadata(&self, protocol: Option<&StrBytes>) -> Bytes {
        protocol.and_then(|name| self.protocols.get(name)).cloned().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Roster {
    members: Map<StrBytes, Member>,
    /// The current member id of each static member.
    instances: HashMap<StrBytes, StrBytes>,
    /// How many members offer each protocol.
    offers: HashMap<StrBytes, usize>,
    parked_joins: usize,
    /// A parked member has no timer: it cannot send heartbeats while it waits for us.
    sessions: Deadlines,
}

impl Roster {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn parked_joins(&self) -> usize {
        self.parked_joins
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn ids(&self, wanted: impl Fn(&Member) -> bool) -> Vec<StrBytes> {
        self.iter().filter(|member| wanted(member)).map(|member| member.id.clone()).collect()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.members.get(id.as_bytes())
    }

    pub fn by_instance(&self, instance_id: &str) -> Option<&Member> {
        self.get(self.instances.get(instance_id.as_bytes())?)
    }

    /// The member that a request speaks for.
    pub fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, ErrorCode> {
        match instance_id.map_or_else(|| self.get(id), |instance_id| self.by_instance(instance_id)) {
            Some(member) if member.id.as_str() == id => Ok(member),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }

    /// The member's id must not be in use.
    pub fn insert(&mut self, now: Now, member: Member) {
        for name in member.protocols.keys() {
            *self.offers.entry(name.clone()).or_default() += 1;
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances.insert(instance_id.clone(), member.id.clone());
        }
        self.parked_joins += usize::from(member.parked_join.is_some());
        restart_session(&mut self.sessions, now, &member);
        self.members.insert(member.id.clone(), member);
    }

    /// The caller must answer whatever the member has parked.
    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.members.swap_remove(id.as_bytes())?;
        for name in member.protocols.keys() {
            match self.offers.get_mut(name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.offers.remove(name)),
            }
        }
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
        self.parked_joins -= usize::from(member.parked_join.is_some());
        self.sessions.cancel(id);
        Some(member)
    }

    /// Changes a member, though not its ids or protocols, and restarts its session.
    pub fn touch<T>(&mut self, now: Now, id: &str, change: impl FnOnce(&mut Member) -> T) -> Option<T> {
        let member = self.members.get_mut(id.as_bytes())?;
        self.parked_joins -= usize::from(member.parked_join.is_some());
        let outcome = change(member);
        self.parked_joins += usize::from(member.parked_join.is_some());
        restart_session(&mut self.sessions, now, member);
        Some(outcome)
    }

    pub fn renew(&mut self, now: Now, id: &str) {
        self.touch(now, id, |_| ());
    }

    /// Members that are left out get empty bytes.
    pub fn assign<'a>(&mut self, assignments: impl Iterator<Item = (&'a str, &'a [u8])>) {
        self.members.values_mut().for_each(|member| member.assignment = Bytes::new());
        for (id, assignment) in assignments {
            if let Some(member) = self.members.get_mut(id.as_bytes()) {
                member.assignment = Bytes::copy_from_slice(assignment);
            }
        }
    }

    pub fn all_offer(&self, protocol: &str) -> bool {
        self.offers.get(protocol.as_bytes()).copied().unwrap_or(0) == self.len()
    }

    /// Each member votes for its favourite among the protocols that all offer. The leader's order breaks a tie.
    pub fn vote(&self, leader: &str) -> Option<StrBytes> {
        let mut votes = HashMap::<&StrBytes, usize>::default();
        for favourite in self.iter().filter_map(|member| member.protocols.keys().find(|name| self.all_offer(name))) {
            *votes.entry(favourite).or_default() += 1;
        }
        self.get(leader)?.protocols.keys().rev().max_by_key(|name| votes.get(name)).cloned()
    }

    pub fn longest_rebalance_timeout_ms(&self) -> i32 {
        self.iter().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    pub fn next_expiry(&self) -> Option<i64> {
        self.sessions.next()
    }

    pub fn pop_expired(&mut self, now: Now) -> Option<StrBytes> {
        self.sessions.pop_due(now.monotonic_ms)
    }
}

fn restart_session(sessions: &mut Deadlines, now: Now, member: &Member) {
    if member.parked_join.is_some() || member.parked_sync.is_some() {
        sessions.cancel(&member.id);
    } else {
        sessions.set(&member.id, now.after(member.session_timeout_ms));
    }
}
