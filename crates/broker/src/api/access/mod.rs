//! Requests that manage ACLs, users and quotas. A change is in force on every node that is up before it is answered.

pub mod acls;
pub mod quotas;
pub mod users;

use super::Client;
use crate::error::Refusal;
use crate::shard::{Access, AccessChange};

/// Commits the changes that `plan` makes of what is stored now, and gives what else it returns.
async fn change<T>(client: &Client<'_>, plan: impl FnOnce(&Access) -> (Vec<AccessChange>, T)) -> Result<T, Refusal> {
    let controller = client.cluster.controller().await?;
    let (changes, result) = plan(&client.cluster.policy().stored);
    controller.change_access(changes).await.map(|()| result)
}
