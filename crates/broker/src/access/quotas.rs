//! Kafka's quotas on the bytes that clients produce and fetch, which hold on each node by itself.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Policy;
use crate::shard::{Entity, Flow, Whom};

/// How much of its rate an idle client can save up.
const BURST: Duration = Duration::from_secs(1);
const LONGEST_DEBT: Duration = Duration::from_hours(24);

/// The moment until which the rate is spent, for all connections that share a quota.
type Account = Arc<Mutex<Instant>>;

/// A flow, a user and a client id. Where one is `None`, all share the quota.
type Sharers = (Flow, [Option<String>; 2]);

#[derive(Default)]
pub struct Accounts(Mutex<HashMap<Sharers, Account>>);

/// One connection's quotas, as they were last looked up.
#[derive(Default)]
pub struct Meter {
    found_for: Option<(u64, String)>,
    quotas: [Option<Quota>; 2],
}

pub struct Quota {
    pub bytes_per_second: f64,
    account: Account,
}

impl Quota {
    /// Gives the time for which the client must now pause.
    pub fn charge(&self, bytes: usize) -> Duration {
        let (mut spent_until, now) = (self.account.lock(), Instant::now());
        let cost = Duration::try_from_secs_f64(bytes as f64 / self.bytes_per_second).unwrap_or(LONGEST_DEBT);
        *spent_until = (now.max(*spent_until) + cost.min(LONGEST_DEBT)).min(now + LONGEST_DEBT);
        spent_until.saturating_duration_since(now + BURST)
    }
}

impl Meter {
    pub fn quota(&mut self, flow: Flow, policy: &Policy, accounts: &Accounts, names: [&str; 2]) -> Option<&Quota> {
        if policy.stored.quotas.is_empty() {
            return None;
        }
        if self.found_for.as_ref().is_none_or(|(version, id)| *version != policy.version || id != names[1]) {
            self.found_for = Some((policy.version, names[1].into()));
            self.quotas = [Flow::Produce, Flow::Fetch].map(|flow| accounts.find(flow, policy, names));
        }
        self.quotas[flow as usize].as_ref()
    }
}

impl Accounts {
    /// The most particular one, in Kafka's order: the user counts for more than the client id.
    fn find(&self, flow: Flow, policy: &Policy, [user, client_id]: [&str; 2]) -> Option<Quota> {
        let ranked = |name: &str| [Some(Whom::Named(name.into())), Some(Whom::Default), None];
        let with_ids = |user: Option<Whom>| ranked(client_id).map(|client_id| Entity { user: user.clone(), client_id });
        let mut entities = ranked(user).into_iter().flat_map(with_ids);
        let ((entity, _), &bytes_per_second) =
            entities.find_map(|it| policy.stored.quotas.get_key_value(&(it, flow)))?;
        let sharers = [(&entity.user, user), (&entity.client_id, client_id)];
        let (mut accounts, now) = (self.0.lock(), Instant::now());
        if accounts.len() == accounts.capacity() {
            accounts.retain(|_, account| Arc::strong_count(account) > 1 || *account.lock() > now);
        }
        let key = (flow, sharers.map(|(part, name)| part.is_some().then(|| format!("{name:.256}"))));
        Some(Quota { bytes_per_second, account: accounts.entry(key).or_insert_with(|| Arc::new(now.into())).clone() })
    }
}
