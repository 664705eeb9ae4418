//! Members of both protocols, a disk and a clock in any order. No partition may ever have two owners, and once the
//! faults stop, every partition must get one.

use std::collections::BTreeSet;

use ordlog_coordinator::Topics;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::harness::*;
use crate::members::*;

const SLOTS: usize = 4;

enum Client {
    Modern(Modern),
    Classic(Classic),
}

#[derive(Debug, Clone)]
enum Step {
    /// The slot's client stops, with or without a word, and another may start.
    Replace {
        slot: usize,
        says_goodbye: bool,
        is_modern: Option<bool>,
    },
    Act {
        slot: usize,
        loses_reply: bool,
    },
    Revoke(usize),
    /// Everyone acts a few times, so that runs often reach a stable group.
    Round,
    Advance(i64),
    Apply {
        succeeds: bool,
    },
    Grow,
    Restart,
    /// Another node takes over. What was on its way to the journal may still arrive.
    Failover {
        keeps_journal: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let slot = || 0..SLOTS;
    prop_oneof![
        5 => (slot(), prop::bool::weighted(0.85), prop::option::weighted(0.75, any::<bool>()))
            .prop_map(|(slot, says_goodbye, is_modern)| Step::Replace { slot, says_goodbye, is_modern }),
        30 => (slot(), prop::bool::weighted(0.15)).prop_map(|(slot, loses_reply)| Step::Act { slot, loses_reply }),
        4 => slot().prop_map(Step::Revoke),
        4 => Just(Step::Round),
        3 => prop_oneof![8 => 0..1500i64, 1 => 0..REBALANCE_MS].prop_map(Step::Advance),
        12 => prop::bool::weighted(0.85).prop_map(|succeeds| Step::Apply { succeeds }),
        1 => Just(Step::Grow),
        1 => Just(Step::Restart),
        1 => any::<bool>().prop_map(|keeps_journal| Step::Failover { keeps_journal }),
    ]
}

struct Model {
    broker: Broker,
    clients: [Option<Client>; SLOTS],
    is_cooperative: bool,
    started: usize,
}

impl Model {
    fn partitions(&self) -> i32 {
        self.broker.catalog.find("t").unwrap().partitions
    }

    fn run(&mut self, step: &Step) {
        let (partitions, broker) = (self.partitions(), &mut self.broker);
        match *step {
            Step::Replace { slot, says_goodbye, is_modern } => self.replace(slot, says_goodbye, is_modern),
            Step::Act { slot, loses_reply } => match &mut self.clients[slot] {
                Some(Client::Modern(client)) => _ = client.step(broker, loses_reply),
                Some(Client::Classic(client)) => client.step(broker),
                None => {}
            },
            Step::Revoke(slot) => {
                if let Some(Client::Modern(client)) = &mut self.clients[slot] {
                    client.revoke();
                }
            }
            Step::Round => {
                let turn =
                    |slot| [Step::Revoke(slot), Step::Act { slot, loses_reply: false }, Step::Apply { succeeds: true }];
                (0..4 * SLOTS).flat_map(|it| turn(it % SLOTS)).chain([Step::Advance(500)]).for_each(|it| self.run(&it));
            }
            Step::Advance(ms) => broker.advance(ms),
            Step::Apply { succeeds } => broker.apply_next(succeeds),
            Step::Grow => {
                broker.catalog.set("t", T.as_u128(), partitions + 1);
                broker.coordinator.rebalance_subscribers(broker.now(), "t");
            }
            Step::Restart => broker.restart(),
            Step::Failover { keeps_journal } => {
                broker.coordinator.deactivate();
                (0..broker.journal.len()).for_each(|_| broker.apply_next(keeps_journal));
                broker.parked.clear();
                broker.coordinator.activate(broker.now());
            }
        }
        let owned = self.shares().concat();
        assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len(), "a partition has two owners: {owned:?}");
    }

    /// The first slot's clients are static members.
    fn replace(&mut self, slot: usize, says_goodbye: bool, is_modern: Option<bool>) {
        match self.clients[slot].take().filter(|_| says_goodbye) {
            Some(Client::Modern(mut client)) => client.leave(&mut self.broker),
            Some(Client::Classic(client)) if slot != 0 => _ = self.broker.leave(&client.joined.member_id),
            _ => {}
        }
        self.started += 1;
        let (mut modern, mut classic) = (Modern::new(&format!("m{}", self.started)), Classic::new(self.is_cooperative));
        modern.instance_id = (slot == 0).then(|| "i".to_owned());
        classic.instance_id.clone_from(&modern.instance_id);
        self.clients[slot] = is_modern.map(|it| if it { Client::Modern(modern) } else { Client::Classic(classic) });
    }

    /// What each member works on. One that has been evicted may not know it yet, and does not count.
    fn shares(&self) -> Vec<Vec<i32>> {
        let owners = self.clients.iter().flatten().map(|client| match client {
            Client::Modern(client) => (client.id.as_str(), &client.owned),
            Client::Classic(client) => (client.joined.member_id.as_str(), &client.owned),
        });
        let members = owners.filter(|(id, _)| self.broker.coordinator.membership(GROUP, id).is_some());
        members.map(|(_, owned)| owned.iter().copied().collect()).collect()
    }
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_partition_has_at_most_one_owner_and_in_the_end_exactly_one(
        steps in prop::collection::vec(step(), 0..200),
        is_cooperative in any::<bool>(),
    ) {
        let mut model = Model { broker: with_topic(5), clients: Default::default(), is_cooperative, started: 0 };
        model.broker.slow_disk = true;
        steps.iter().for_each(|step| model.run(step));

        // Long enough for the sessions of those that went without a word.
        model.broker.slow_disk = false;
        model.broker.flush();
        model.run(&Step::Grow);
        for _ in 0..25 {
            model.run(&Step::Round);
            model.run(&Step::Advance(2500));
        }
        let (shares, clients) = (model.shares(), model.clients.iter().flatten().count());
        prop_assert_eq!((shares.len(), model.broker.size()), (clients, clients));
        if clients > 0 {
            let sizes = || shares.iter().map(Vec::len);
            prop_assert_eq!(sizes().sum::<usize>(), model.partitions() as usize);
            prop_assert!(sizes().max().unwrap() - sizes().min().unwrap() <= 1);
            let is_modern = model.clients.iter().any(|client| matches!(client, Some(Client::Modern(_))));
            prop_assert_eq!(model.broker.coordinator.describe_consumer_group(GROUP).is_some(), is_modern);
            prop_assert_eq!(model.broker.state(), "Stable");
        }

        // A restart goes unnoticed.
        let written = model.broker.log.len();
        model.run(&Step::Restart);
        model.run(&Step::Round);
        prop_assert_eq!((model.shares(), model.broker.log.len()), (shares, written));

        // Once the clients fall silent the group empties, and its deletion leaves no key in a compacted log.
        let broker = &mut model.broker;
        broker.advance(5 * REBALANCE_MS);
        prop_assert_eq!((broker.parked.len(), broker.size(), broker.coordinator.next_deadline()), (0, 0, None));
        let _ = broker.delete_group();
        let compacted: std::collections::BTreeMap<_, _> = broker.log.iter().cloned().collect();
        prop_assert_eq!(compacted.into_values().flatten().count(), 0);
    }
}
