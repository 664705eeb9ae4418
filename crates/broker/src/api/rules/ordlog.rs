//! ordlog's own request, which tells nothing that its user could not learn from Kafka's.

use ordlog_protocol::extension::{Cause, GroupGate, OrdlogRequest, OrdlogResponse, TopicGrowth};
use ordlog_security::acl::Operation::*;

use super::{amend, rules};
use crate::access::Resource::{Cluster, Group, Topic};
use crate::access::Rights;

rules! {
    OrdlogRequest: |request, rights| {
        use OrdlogRequest::*;
        let need = match request {
            DescribeGrowth { topic: Some(topic) } => rights.need(Describe, Topic(topic)),
            DescribeRebalances { group: Some(group), .. } => rights.need(Describe, Group(group)),
            DescribeGrowth { topic: None } | DescribeRebalances { group: None, .. } | DescribeProducers { .. } => Ok(()),
            // A commit would lift the hold too.
            Release { group, topic: Some(topic) } => rights.need(Read, Group(group)).and(rights.need(Read, Topic(topic))),
            Release { topic: None, .. } | AddNode { .. } | RemoveNode { .. } => rights.need(Alter, Cluster),
            DescribeNode | DescribeCluster => rights.need(Describe, Cluster),
            // With it, Kafka's brokers copy everything from each other.
            Backup(_) => rights.need(ClusterAction, Cluster),
        };
        match need {
            Ok(()) => amend(censor),
            Err(error) => Err(OrdlogResponse::Refused { error_code: error.code(), message: String::new() }.into()),
        }
    };
}

fn censor(reply: &mut OrdlogResponse, rights: &Rights) {
    use OrdlogResponse::*;
    match reply {
        Growth(topics) => {
            topics.retain(|it| rights.may(Describe, Topic(&it.topic)));
            topics.iter_mut().for_each(|topic| censor_growth(topic, rights));
        }
        Producers(reports) => reports.retain(|it| rights.may(Read, Topic(&it.topic))),
        Rebalances(groups) => {
            groups.retain(|(group, _)| rights.may(Describe, Group(group)));
            for report in groups.iter_mut().flat_map(|(_, reports)| reports) {
                report.moves.retain(|it| rights.may(Describe, Topic(&it.topic)));
                for trigger in report.triggers.iter_mut().filter(|it| it.member.is_none()) {
                    if trigger.cause != Cause::TopicGrew || !rights.may(Describe, Topic(&trigger.detail)) {
                        trigger.detail.clear();
                    }
                }
            }
        }
        Refused { .. } | Released(_) | Node(_) | Cluster(_) | Backup(_) => {}
    }
}

fn censor_growth(topic: &mut TopicGrowth, rights: &Rights) {
    topic.stock_producers.retain(|_| rights.may(Read, Topic(&topic.topic)) || rights.may(Alter, Topic(&topic.topic)));
    for growth in &mut topic.growths {
        growth.groups.retain(|it| rights.may(Describe, Group(&it.group)));
        for report in &mut growth.groups {
            if let GroupGate::SharesClientId { group, .. } = &mut report.gate
                && !rights.may(Describe, Group(group))
            {
                *group = "(hidden)".into();
            }
        }
    }
}
