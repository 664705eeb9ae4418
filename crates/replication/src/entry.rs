//! Our own forms of openraft's types. These are stored and sent, so that no release of the library can change a format.

use std::collections::BTreeSet;
use std::fmt;

use bytes::Bytes;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, StoredMembershipOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, LogId, Membership};
use serde::{Deserialize, Serialize};

use crate::Reply;

pub type ShardId = u16;

/// A node's id in the high half, and a number that belongs to its data folder in the low half. A node with an emptied
/// folder is thus another member, and cannot vote as its old self.
pub type MemberId = u64;

pub fn node_of(member: MemberId) -> i32 {
    (member >> 32) as i32
}

openraft::declare_raft_types!(
    pub Types: D = Payload, R = Option<Reply>, Node = EmptyNode, LeaderId = LeaderId<u64, MemberId>
);

#[derive(Clone)]
pub struct Payload(pub Bytes);

/// Never the bytes, which are users' records.
impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An entry's place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    pub term: u64,
    pub index: u64,
}

impl Stamp {
    pub(crate) fn of(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, index: id.index }
    }

    pub(crate) fn id(self) -> LogIdOf<Types> {
        LogId::new(self.term.into(), self.index)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub member: MemberId,
    pub has_won: bool,
}

impl Vote {
    pub fn of(vote: VoteOf<Types>) -> Self {
        Self { term: vote.leader_id.term, member: vote.leader_id.voted_for, has_won: vote.committed }
    }

    pub fn raft(self) -> VoteOf<Types> {
        openraft::Vote { leader_id: LeaderId { term: self.term, voted_for: self.member }, committed: self.has_won }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members {
    /// Two sets while they change, each of which must agree.
    pub voters: Vec<BTreeSet<MemberId>>,
    /// With the learners.
    pub all: BTreeSet<MemberId>,
}

impl Members {
    pub(crate) fn of(membership: &Membership<MemberId, EmptyNode>) -> Self {
        Self { voters: membership.get_joint_config().clone(), all: membership.nodes().map(|(id, _)| *id).collect() }
    }

    fn raft(&self) -> Membership<MemberId, EmptyNode> {
        if self.voters.is_empty() {
            return Membership::default();
        }
        Membership::new_with_defaults(self.voters.clone(), self.all.iter().copied())
    }

    pub fn is_voter(&self, member: MemberId) -> bool {
        self.voters.iter().any(|voters| voters.contains(&member))
    }
}

/// How far a machine has come, and who the members were by then.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub at: Option<Stamp>,
    pub members_at: Option<Stamp>,
    pub members: Members,
}

impl Applied {
    pub fn of(meta: &openraft::type_config::alias::SnapshotMetaOf<Types>) -> Self {
        Self {
            at: meta.last_log_id.map(Stamp::of),
            members_at: meta.last_membership.log_id().map(Stamp::of),
            members: Members::of(meta.last_membership.membership()),
        }
    }

    pub fn meta(&self) -> openraft::type_config::alias::SnapshotMetaOf<Types> {
        let last_membership = StoredMembershipOf::<Types>::new(self.members_at.map(Stamp::id), self.members.raft());
        openraft::SnapshotMeta { last_log_id: self.at.map(Stamp::id), last_membership }
    }
}

/// `P` is the payload or, in a message, its length.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<P = Bytes> {
    pub at: Stamp,
    pub content: Content<P>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content<P> {
    Blank,
    Payload(P),
    Members(Box<Members>),
}

impl<P> Entry<P> {
    pub fn map<Q, E>(self, change: impl FnOnce(P) -> Result<Q, E>) -> Result<Entry<Q>, E> {
        let content = match self.content {
            Content::Blank => Content::Blank,
            Content::Payload(payload) => Content::Payload(change(payload)?),
            Content::Members(members) => Content::Members(members),
        };
        Ok(Entry { at: self.at, content })
    }
}

impl Entry {
    pub fn of(entry: EntryOf<Types>) -> Self {
        let content = match entry.payload {
            EntryPayload::Blank => Content::Blank,
            EntryPayload::Normal(Payload(bytes)) => Content::Payload(bytes),
            EntryPayload::Membership(membership) => Content::Members(Box::new(Members::of(&membership))),
        };
        Self { at: Stamp::of(entry.log_id), content }
    }

    pub fn raft(self) -> EntryOf<Types> {
        let payload = match self.content {
            Content::Blank => EntryPayload::Blank,
            Content::Payload(bytes) => EntryPayload::Normal(Payload(bytes)),
            Content::Members(members) => EntryPayload::Membership(members.raft()),
        };
        openraft::Entry { log_id: self.at.id(), payload }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + if let Content::Payload(bytes) = &self.content { bytes.len() } else { 0 }
    }
}
