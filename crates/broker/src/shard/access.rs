//! The users, ACLs and quotas in the metadata.

use std::collections::{BTreeMap, BTreeSet};

use ordlog_security::acl::Acl;
use ordlog_security::sasl::{Credential, Hash};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Access {
    pub acls: BTreeSet<Acl>,
    pub users: BTreeMap<String, BTreeMap<Hash, Credential>>,
    /// Bytes per second.
    pub quotas: BTreeMap<(Entity, Flow), f64>,
}

/// Whom a quota is for. `None` leaves that part out, so that all who differ only in it share the quota.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity {
    pub user: Option<Whom>,
    pub client_id: Option<Whom>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Whom {
    Named(String),
    /// Each of those without a quota in their own name.
    Default,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Flow {
    Produce,
    Fetch,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum AccessChange {
    AddAcl(Acl),
    RemoveAcl(Acl),
    SetCredential { user: String, hash: Hash, credential: Option<Credential> },
    SetQuota { entity: Entity, flow: Flow, rate: Option<f64> },
}

impl Access {
    pub fn apply(&mut self, change: AccessChange) {
        match change {
            AccessChange::AddAcl(acl) => _ = self.acls.insert(acl),
            AccessChange::RemoveAcl(acl) => _ = self.acls.remove(&acl),
            AccessChange::SetCredential { user, hash, credential } => {
                let mut credentials = self.users.remove(&user).unwrap_or_default();
                credentials.remove(&hash);
                credentials.extend(credential.map(|credential| (hash, credential)));
                self.users.extend((!credentials.is_empty()).then_some((user, credentials)));
            }
            AccessChange::SetQuota { entity, flow, rate: Some(rate) } => _ = self.quotas.insert((entity, flow), rate),
            AccessChange::SetQuota { entity, flow, rate: None } => _ = self.quotas.remove(&(entity, flow)),
        }
    }
}
