//! Replicates ordered logs with openraft, one [`Group`] for each shard. It knows nothing of what an entry means.
//!
//! - A [`ShardLog`] keeps a group's recent entries in memory. All of a node's logs share one [`Outbox`], whose
//!   [`Record`]s the owner writes to its journal, and replays after a crash on top of a checkpoint's [`Stored`].
//! - A [`Machine`] is what entries are applied to. A snapshot is its small state; it fetches the bulk by itself.
//! - [`Peers`] carries all groups' messages, and the owner's own, over a few connections to each node.

mod entry;
mod group;
mod log;
mod machine;
mod outbox;
mod peers;
mod rpc;
mod storage;

pub use entry::{MemberId, Members, ShardId, Stamp, node_of};
pub use group::{Follower, Group, HEARTBEAT, LEASE, NotLeader, Standing};
pub use log::{ShardLog, Stored};
pub use machine::{Machine, Reply};
pub use outbox::{Flushes, Outbox, Record};
pub use peers::{Card, Lane, Message, PeerError, PeerTls, Peers, Service};
