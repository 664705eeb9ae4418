use ordlog_client::*;

use crate::protocols::under_each_group_protocol;
use crate::rig::*;

#[tokio::test]
async fn topics_are_created_grown_configured_and_deleted() {
    let rig = Rig::with_topic(|topic| topic.partitions(8).setting("retention.ms", "86400000")).await;
    let (admin, name) = (rig.client.admin(), rig.topic.name());
    assert_eq!(admin.create_topic(&NewTopic::new(name)).await.unwrap_err().code(), Some(ErrorCode::TopicAlreadyExists));
    assert_eq!(admin.add_partitions(name, 16).await.unwrap().partitions.len(), 16);
    let error = admin.add_partitions(name, 8).await.unwrap_err();
    assert!(error.code() == Some(ErrorCode::InvalidPartitions) && error.to_string().contains("16"), "{error}");
    assert!(admin.topics().await.unwrap().iter().any(|topic| &*topic.name == name));

    let overrides = async || {
        let settings =
            admin.settings(Resource::Topic(name)).await.unwrap().into_iter().filter(|setting| setting.overridden);
        settings.map(|setting| format!("{}={}", setting.name, setting.value.unwrap())).collect::<Vec<_>>()
    };
    assert_eq!(overrides().await, ["retention.ms=86400000"]);
    admin
        .alter_settings(Resource::Topic(name), &[("retention.ms", None), ("segment.ms", Some("70000"))])
        .await
        .unwrap();
    eventually(async || overrides().await == ["segment.ms=70000"]).await;
    let error = admin.alter_settings(Resource::Topic(name), &[("retention.ms", Some("soon"))]).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::InvalidConfig));
    let broker = Resource::Broker(admin.brokers().await.unwrap()[0].id);
    assert!(admin.settings(broker).await.unwrap().iter().any(|setting| setting.name == "num.partitions"));

    admin.delete_topic(name).await.unwrap();
    eventually(async || {
        admin.topic(name).await.is_err_and(|error| error.code() == Some(ErrorCode::UnknownTopicOrPartition))
    })
    .await;
}

under_each_group_protocol!(groups_are_listed_described_moved_and_deleted_with_their_lag);

async fn groups_are_listed_described_moved_and_deleted_with_their_lag(protocol: GroupProtocol) {
    let rig = Rig::speaking(protocol, 2).await;
    let (admin, group) = (rig.client.admin(), rig.group.as_str());
    rig.write(0, 0..50_000).await;
    rig.write(1, 0..7).await;
    assert_eq!(admin.group(group).await.unwrap_err().code(), Some(ErrorCode::GroupIdNotFound));
    admin.commit(group, [(rig.topic.partition(0), 45_000)]).await.unwrap();
    let lags = admin.lag(group).await.unwrap();
    assert!(lags.values().map(|lag| (lag.committed, lag.behind())).eq([(Some(45_000), 5000), (None, 7)]));
    assert!(admin.groups().await.unwrap().iter().any(|listed| listed.name == group && listed.state == "Empty"));

    let mut consumer = rig.consumer(|config| config);
    take(&mut consumer, 5007).await;
    let info = admin.group(group).await.unwrap();
    let assignor = if protocol == GroupProtocol::Classic { "cooperative-sticky" } else { "uniform" };
    assert_eq!((&*info.state, &*info.assignor, info.members[0].partitions.len()), ("Stable", assignor, 2));
    assert_eq!(info.members[0].client_id, format!("ordlog-{group}"));
    assert_eq!(admin.delete_group(group).await.unwrap_err().code(), Some(ErrorCode::NonEmptyGroup));
    assert_eq!(
        admin.commit(group, [(rig.topic.partition(0), 0)]).await.unwrap_err().code(),
        Some(ErrorCode::UnknownMemberId)
    );
    consumer.close().await.unwrap();
    assert!(admin.lag(group).await.unwrap().values().all(|lag| lag.behind() == 0));
    admin.delete_group(group).await.unwrap();
    assert!(admin.committed(group).await.unwrap().is_empty());
}
