//! A growth's holds, while leaders, coordinators and the controller change.

use super::nodes::Nodes;
use crate::group::Group;
use crate::growth::{CUSTOM, commit, grow};
use crate::records::{base_offsets, values};
use crate::topic::{FETCH, Topic, fetched};
use crate::wire::eventually;

#[test]
fn a_group_stays_held_while_each_node_is_lost_in_turn() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 2, CUSTOM);
    let group = Group::named("billing", &topic);
    let coordinator = |nodes: &Nodes| nodes.connect(nodes.reach.coordinator("billing", 1).unwrap());
    let member = group.found(&mut coordinator(&nodes));
    (0..2).for_each(|index| _ = nodes.reach.produce(&topic, index, &values(&["old"])));
    commit(&mut coordinator(&nodes), &group, &member, &topic, 0, 1);
    grow(&mut nodes.connect(2), &topic, 3).unwrap();
    (0..3).for_each(|index| _ = nodes.reach.produce(&topic, index, &values(&["new"])));
    let served = |nodes: &Nodes, index| {
        let mut offsets = Vec::new();
        eventually("a leader answers", || {
            let leader = Some(nodes.reach.leader(&topic, index)).filter(|&leader| nodes.is_running(leader));
            let ask =
                |leader| fetched(nodes.connect(leader).call(FETCH, &topic.fetch_request(&[(index, 0)]))).remove(0);
            let reply = leader.map(ask).filter(|reply| reply.error_code == 0);
            reply.map(|reply| offsets = base_offsets(&reply)).is_some()
        });
        offsets
    };

    for lost in 1..=3 {
        nodes.crash(lost);
        assert_eq!([0, 1, 2].map(|index| served(&nodes, index)), [vec![0], vec![0], vec![]]);
        nodes.start_all();
    }
    commit(&mut coordinator(&nodes), &group, &member, &topic, 1, 1);
    eventually("the gate opens", || [0, 1, 2].map(|index| served(&nodes, index)) == [vec![0, 1], vec![0, 1], vec![0]]);
}
