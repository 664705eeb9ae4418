//! Clients, a disk and a clock in any order, against what must hold whatever they do.

use std::collections::BTreeMap;

use ordlog_coordinator::{Limits, Waiter};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::JoinGroupResponse;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::harness::*;

/// Each client's JoinGroup version, instance id and protocols. Two of them fight over one instance id.
const CLIENTS: [(i16, Option<&str>, &[&str]); 5] = [
    (0, None, &["range"]),
    (9, None, &["sticky", "range"]),
    (5, Some("a"), &["sticky", "range"]),
    (9, Some("b"), &["range", "sticky"]),
    (7, Some("b"), &["sticky", "range"]),
];

#[derive(Debug, Clone)]
enum Step {
    Join(usize),
    Sync(usize),
    Heartbeat(usize),
    Commit(usize),
    Leave(usize),
    LoseId(usize),
    /// Every client joins and then syncs, so that runs often reach a stable group.
    Round,
    Advance(i64),
    Apply {
        succeeds: bool,
    },
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let client = || 0..CLIENTS.len();
    prop_oneof![
        6 => client().prop_map(Step::Join),
        6 => client().prop_map(Step::Sync),
        2 => client().prop_map(Step::Heartbeat),
        2 => client().prop_map(Step::Commit),
        1 => client().prop_map(Step::Leave),
        2 => client().prop_map(Step::LoseId),
        2 => Just(Step::Round),
        3 => prop_oneof![4 => 0..1500i64, 1 => 0..2 * REBALANCE_MS].prop_map(Step::Advance),
        8 => prop::bool::weighted(0.8).prop_map(|succeeds| Step::Apply { succeeds }),
        1 => Just(Step::Restart),
    ]
}

struct Model {
    broker: Broker,
    /// What each client last heard.
    clients: [JoinGroupResponse; CLIENTS.len()],
    joiners: BTreeMap<Waiter, usize>,
    sync_generations: BTreeMap<Waiter, i32>,
    /// The assignment that members were given in each generation.
    assignments: BTreeMap<i32, String>,
    lowest_next_generation: i32,
    proposals: u32,
}

impl Model {
    fn run(&mut self, step: &Step) {
        let broker = &mut self.broker;
        match *step {
            Step::Join(client) => {
                let (version, instance_id, protocols) = CLIENTS[client];
                let request = offering(protocols, &self.clients[client].member_id);
                self.joiners
                    .insert(broker.join(version, request.with_group_instance_id(instance_id.map(text))), client);
            }
            Step::Sync(client) => {
                let member = &self.clients[client];
                self.proposals += 1;
                let proposal = self.proposals.to_string();
                let assignments: Vec<_> = member.members.iter().map(|to| (&*to.member_id, &*proposal)).collect();
                self.sync_generations.insert(broker.sync(member, &assignments), member.generation_id);
            }
            Step::Heartbeat(client) => _ = broker.heartbeat(&self.clients[client]),
            Step::Commit(client) => _ = broker.commit_as(&self.clients[client], "t", broker.clock_ms),
            Step::Leave(client) => _ = broker.leave(&self.clients[client].member_id),
            Step::LoseId(client) => self.clients[client] = JoinGroupResponse::default(),
            Step::Round => self.round(),
            Step::Advance(ms) => broker.advance(ms),
            Step::Apply { succeeds } => broker.apply_next(succeeds),
            Step::Restart => {
                broker.restart();
                // A generation that nobody was assigned in may never have been stored.
                self.lowest_next_generation = self.assignments.keys().last().copied().unwrap_or(0);
            }
        }
        self.check_replies();
    }

    fn round(&mut self) {
        let everyone = || 0..CLIENTS.len() - 1;
        let joins = everyone().chain(everyone()).map(Step::Join);
        joins.chain([Step::Advance(1000)]).chain(everyone().map(Step::Sync)).for_each(|step| self.run(&step));
    }

    fn check_replies(&mut self) {
        let lowest = self.lowest_next_generation;
        for (waiter, reply) in std::mem::take(&mut self.broker.joins) {
            let client = &mut self.clients[self.joiners[&waiter]];
            match outcome(reply.error_code) {
                Ok(()) => {
                    assert!(reply.generation_id >= lowest, "the generation went back");
                    assert!(CLIENTS[self.joiners[&waiter]].2.contains(&reply.protocol_name.as_deref().unwrap()));
                    self.lowest_next_generation = self.lowest_next_generation.max(reply.generation_id);
                    *client = reply;
                }
                Err(ErrorCode::MemberIdRequired) => *client = reply,
                Err(ErrorCode::UnknownMemberId | ErrorCode::FencedInstanceId) => *client = JoinGroupResponse::default(),
                Err(_) => {}
            }
        }
        for (waiter, reply) in std::mem::take(&mut self.broker.syncs) {
            if reply.error_code == 0 {
                let given = String::from_utf8(reply.assignment.into()).unwrap();
                let first = self.assignments.entry(self.sync_generations[&waiter]).or_insert_with(|| given.clone());
                assert_eq!(*first, given, "one generation has two assignments");
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn groups_keep_their_promises(
        steps in prop::collection::vec(step(), 0..150),
        initial_rebalance_delay_ms in prop_oneof![Just(0), Just(500)],
        max_group_size in 3..8usize,
    ) {
        let mut model = Model {
            broker: Broker::with(Limits { initial_rebalance_delay_ms, max_group_size, ..Limits::default() }),
            clients: Default::default(),
            joiners: BTreeMap::new(),
            sync_generations: BTreeMap::new(),
            assignments: BTreeMap::new(),
            lowest_next_generation: 0,
            proposals: 0,
        };
        model.broker.slow_disk = true;
        steps.iter().for_each(|step| model.run(step));

        // Once the clients fall silent, everyone is answered and evicted, and a newcomer can start afresh.
        let broker = &mut model.broker;
        broker.slow_disk = false;
        broker.flush();
        broker.advance(5 * REBALANCE_MS);
        prop_assert_eq!((broker.parked.len(), broker.size(), broker.coordinator.next_deadline()), (0, 0, None));
        model.check_replies();
        model.run(&Step::LoseId(0));
        for step in [Step::Join(0), Step::Advance(500), Step::Sync(0), Step::Restart] {
            model.run(&step);
        }
        prop_assert_eq!(model.broker.heartbeat(&model.clients[0]), Ok(()));
    }
}
