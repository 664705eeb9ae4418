//! One broker's side of a sequence: the same dice as the other's, and the ids that this broker has issued.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use ordlog_protocol::{Request, StrBytes};
use ordlog_security::acl::{Acl, CLUSTER, Operation, Permission, ResourceType};
use uuid::Uuid;

use crate::group::{Group, Member};
use crate::topic::{Topic, new_producer_id};
use crate::transactor::Transactor;
use crate::users::enrol;
use crate::wire::{Wire, encode, eventually, text};

/// What Kafka answers while a change is on its way: loading, no coordinator, and a transaction that is ending.
const PASSING: [&str; 4] = ["error_code: 14,", "error_code: 15,", "error_code: 16,", "error_code: 51,"];

pub struct World {
    pub wire: Wire,
    /// A super user's connection, without SASL.
    pub admin: Wire,
    /// Whether every request is to be a sound one.
    pub is_tame: bool,
    pub last_frame: Vec<u8>,
    pub random: fastrand::Rng,
    pub name: String,
    /// A plain one, a compacted one, and one that does not exist at first.
    pub topics: [Topic; 3],
    pub group: Group,
    pub member: Member,
    pub consumer_epoch: i32,
    pub idempotent_id: i64,
    pub transactor: Transactor,
    /// By whether it is the transactional producer's, its epoch, the topic and the partition.
    pub sequences: BTreeMap<(bool, i16, String, i32), i32>,
    /// The last request, for a report.
    pub last: String,
    pub may_have_changed: bool,
}

impl World {
    pub fn new(connect: impl Fn() -> Wire, name: &str, seed: u64) -> Self {
        let mut wire = connect();
        let plain = Topic::create_named(&mut wire, &format!("{name}-plain"), 2, &[]);
        let compacted =
            Topic::create_named(&mut wire, &format!("{name}-compacted"), 1, &[("cleanup.policy", "compact")]);
        Group::reading(&mut wire, &plain);
        Self {
            random: fastrand::Rng::with_seed(seed),
            name: name.to_owned(),
            group: Group::named(name, &plain),
            topics: [plain, compacted, Topic { name: format!("{name}-later"), id: Uuid::from_u128(7) }],
            member: Member::outsider(),
            consumer_epoch: 0,
            idempotent_id: new_producer_id(&mut wire),
            transactor: Transactor::init(&mut wire, name, false, 600_000).unwrap(),
            sequences: BTreeMap::new(),
            last: String::new(),
            may_have_changed: false,
            wire,
            admin: connect(),
            is_tame: false,
            last_frame: Vec::new(),
        }
    }

    /// Goes on as a new user, who has about `percent` of all the rights that bear on the sequence.
    pub fn become_user(&mut self, address: &str, percent: u8) {
        use Operation::*;
        let mut resources = vec![(ResourceType::Cluster, CLUSTER.to_owned())];
        resources.extend(self.topics.iter().map(|topic| (ResourceType::Topic, topic.name.clone())));
        resources.extend([ResourceType::Group, ResourceType::TransactionalId].map(|kind| (kind, self.name.clone())));
        let mut acls = Vec::new();
        for (kind, name) in resources {
            for operation in [Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs] {
                let permission = if self.random.u8(..10) == 0 { Permission::Deny } else { Permission::Allow };
                let acl = Acl { permission, ..Acl::allow(&self.name, operation, kind, &name) };
                acls.extend((self.random.u8(..100) < percent).then_some(acl));
            }
        }
        self.wire = enrol(&mut self.admin, address, &self.name, &acls);
    }

    /// Mostly the first.
    pub fn mostly<T: Clone>(&mut self, usual: T, odd: &[T]) -> T {
        if self.random.u8(..6) > 0 || self.is_tame { usual } else { self.any(odd) }
    }

    pub fn any<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// With its id.
    pub fn topic<T: From<StrBytes>>(&mut self) -> (T, Uuid) {
        let chosen = self.mostly(0, &[1, 1, 2]);
        (text(&self.topics[chosen].name), self.topics[chosen].id)
    }

    pub fn partition(&mut self) -> i32 {
        self.mostly(0, &[1, 1, 9, -1])
    }

    /// The sequence's own name, or one that is unknown or empty.
    pub fn id<T: From<StrBytes>>(&mut self) -> T {
        text(&self.mostly(self.name.clone(), &[format!("{}-other", self.name), String::new()]))
    }

    pub fn read<R: Request<Response: Debug> + Debug>(&mut self, version: i16, request: &R) -> R::Response {
        (self.last, self.may_have_changed) = (format!("{request:?}").replace(", unknown_tagged_fields: {}", ""), false);
        self.last_frame = encode(1, version, request);
        let mut reply = None;
        eventually("the broker has settled", || {
            let printed = format!("{:?}", reply.insert(self.wire.call(version, request)));
            !PASSING.iter().any(|passing| printed.contains(passing))
        });
        reply.unwrap()
    }

    pub fn write<R: Request<Response: Debug> + Debug>(&mut self, version: i16, request: &R) -> R::Response {
        let reply = self.read(version, request);
        self.may_have_changed = true;
        reply
    }

    /// For a change that Kafka carries out after its reply.
    pub fn write_slowly<R: Request<Response: Debug> + Debug>(&mut self, version: i16, request: &R) -> R::Response {
        let reply = self.write(version, request);
        std::thread::sleep(Duration::from_millis(120));
        reply
    }
}

pub fn show(reply: impl Debug) -> String {
    format!("{reply:#?}")
}
