//! Groups and their offsets.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::*;
use ordlog_security::acl::Operation::*;

use super::refusals::denied;
use super::{Refusable, amend, each, each_under, rules, take_refused, whole};
use crate::access::Resource::{Cluster, Group, Topic, Transaction};

const TRANSACTION: i8 = 1;

rules! {
    FindCoordinatorRequest: |request, rights, version| {
        let is_transaction = request.key_type == TRANSACTION;
        let need = |key: &str| rights.need(Describe, if is_transaction { Transaction(key) } else { Group(key) });
        if version < 4 {
            let ruling = whole!(need(&request.key));
            return ruling.map_err(|it| it.with_node_id((-1).into()).with_port(-1).with_error_message(denied()).into());
        }
        each(&mut request.coordinator_keys, |key| need(key), |reply| &mut reply.coordinators)
    };
    JoinGroupRequest: |request, rights, version| whole!(rights.need(Read, Group(&request.group_id)))
        .map_err(|reply| reply.with_protocol_name((version < 7).then(Default::default)).into());
    SyncGroupRequest: |request, rights| whole!(rights.need(Read, Group(&request.group_id)));
    HeartbeatRequest: |request, rights| whole!(rights.need(Read, Group(&request.group_id)));
    LeaveGroupRequest: |request, rights| whole!(rights.need(Read, Group(&request.group_id)));
    ConsumerGroupHeartbeatRequest: |request, rights| {
        let mut topics = request.subscribed_topic_names.iter().flatten();
        whole!(rights.need(Read, Group(&request.group_id)).and(topics.try_for_each(|name| rights.need(Describe, Topic(name)))))
    };

    OffsetCommitRequest: |request, rights| each_under(
        rights.need(Read, Group(&request.group_id)),
        &mut request.topics,
        |it| rights.need(Read, Topic(&it.name)),
        |reply| &mut reply.topics,
    );
    OffsetDeleteRequest: |request, rights| match rights.need(Delete, Group(&request.group_id)) {
        Ok(()) => each(&mut request.topics, |it| rights.need(Read, Topic(&it.name)), |reply| &mut reply.topics),
        denied => whole!(denied),
    };
    OffsetFetchRequest: |request, rights, version| {
        if version >= 8 {
            let refusals = take_refused(&mut request.groups, |it| rights.need(Describe, Group(&it.group_id)));
            let mut hidden = foldhash::HashMap::default();
            for (id, topics) in request.groups.iter_mut().filter_map(|it| Some((&it.group_id, it.topics.as_mut()?))) {
                hidden.insert(id.clone(), take_refused(topics, |it| rights.need(Describe, Topic(&it.name))));
            }
            return amend(move |reply: &mut Self::Response, rights| {
                for group in reply.groups.iter_mut().filter(|group| group.error_code == 0) {
                    group.topics.retain(|it| rights.may(Describe, Topic(&it.name)));
                    group.topics.extend(hidden.remove(&group.group_id).into_iter().flatten());
                }
                reply.groups.extend(refusals);
            });
        }
        let to_group = rights.need(Describe, Group(&request.group_id));
        // Version 1 can refuse only by partition.
        if to_group.is_err() && version >= 2 {
            return whole!(to_group);
        }
        let wanted = request.topics.as_mut();
        let refusals = wanted.map(|all| take_refused(all, |it| to_group.and(rights.need(Describe, Topic(&it.name)))));
        amend(move |reply: &mut Self::Response, rights| {
            reply.topics.retain(|it| to_group.is_ok() && rights.may(Describe, Topic(&it.name)));
            reply.topics.extend(refusals.into_iter().flatten());
        })
    };

    ListGroupsRequest: |_, _| amend(|reply: &mut Self::Response, rights| {
        reply.groups.retain(|it| rights.may(Describe, Cluster) || rights.may(Describe, Group(&it.group_id)));
    });
    DescribeGroupsRequest: |request, rights|
        each(&mut request.groups, |id| rights.need(Describe, Group(id)), |reply| &mut reply.groups);
    ConsumerGroupDescribeRequest: |request, rights| {
        let refusals = take_refused(&mut request.group_ids, |id| rights.need(Describe, Group(id)));
        amend(|reply: &mut Self::Response, rights| {
            for group in &mut reply.groups {
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                if assignments.flat_map(|it| &it.topic_partitions).any(|it| !rights.may(Describe, Topic(&it.topic_name))) {
                    *group = group.group_id.refused(ErrorCode::TopicAuthorizationFailed);
                }
            }
            reply.groups.extend(refusals);
        })
    };
    DeleteGroupsRequest: |request, rights|
        each(&mut request.groups_names, |id| rights.need(Delete, Group(id)), |reply| &mut reply.results);
}
