use ordlog_client::*;

use crate::rig::*;

#[tokio::test]
async fn a_commit_stops_at_the_first_unfinished_record() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..10).await;
    let (mut consumer, mut held) = (rig.consumer(|config| config.auto_commit(false)), Vec::new());
    while held.iter().flatten().count() < 10 {
        held.push(soon(consumer.poll()).await.unwrap());
    }
    let finish = |wanted: fn(i64) -> bool| {
        held.iter().flatten().filter(|record| wanted(record.offset())).for_each(|record| record.finish())
    };
    finish(|offset| offset != 3 && offset != 7);
    consumer.commit().await.unwrap();
    assert_eq!(rig.committed(0).await, Some(3));
    finish(|offset| offset == 3);
    consumer.commit_in_background().unwrap().await.unwrap();
    assert_eq!(rig.committed(0).await, Some(7));
    finish(|offset| offset == 7);
    consumer.close().await.unwrap();
    assert_eq!(take(&mut rig.consumer(|config| config), 3).await, all(7..10));
}

#[tokio::test]
async fn automatic_commits_cover_finished_work_and_nothing_that_was_only_fetched() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..10).await;
    let mut consumer = rig.consumer(|config| config.max_poll_records(1).auto_commit_interval(millis(20)));
    take(&mut consumer, 4).await;
    for _ in 0..3 {
        soon(consumer.poll()).await.unwrap();
    }
    eventually(async || rig.committed(0).await == Some(4)).await;
    consumer.close().await.unwrap();
    assert_eq!(rig.committed(0).await, Some(4));
}

#[tokio::test]
async fn a_dropped_consumer_commits_and_leaves_and_groups_are_independent() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..10).await;
    take(&mut rig.consumer(|config| config), 10).await;
    eventually(async || rig.client.admin().group(&rig.group).await.unwrap().members.is_empty()).await;
    assert_eq!(rig.committed(0).await, Some(10));
    assert_eq!(take(&mut rig.client.consumer(&rig.topic, &unique("other")).unwrap(), 10).await, all(0..10));
}

#[tokio::test]
async fn work_from_before_a_seek_cannot_move_the_commit() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..10).await;
    let mut consumer = rig.consumer(|config| config);
    let before = soon(consumer.poll()).await.unwrap();
    consumer.seek(&rig.topic.partition(0), Offset::At(0)).unwrap();
    soon(consumer.poll()).await.unwrap();
    before.finish();
    consumer.close().await.unwrap();
    assert_eq!(rig.committed(0).await, Some(0));
}

#[tokio::test]
async fn an_assigned_consumer_keeps_given_offsets_and_their_metadata_in_its_group() {
    let rig = Rig::new(2).await;
    rig.write(0, 0..10).await;
    let (client, partition) =
        (rig.client.with(|config| config.group_id(Some(rig.group.clone())).auto_commit(false)), rig.topic.partition(0));
    let consumer: NumberConsumer = client.assign([partition.clone()]).unwrap();
    let mut commit = Commit::from(8);
    commit.metadata = "note".into();
    consumer.commit_offsets([(partition.clone(), commit.clone())]).await.unwrap();
    assert_eq!(client.admin().committed(&rig.group).await.unwrap()[&partition], commit);
    assert_eq!(
        consumer.commit_offsets([(rig.topic.partition(1), 1)]).await,
        Err(Error::NotAssigned(rig.topic.partition(1)))
    );
    assert_eq!(take(&mut client.assign([partition]).unwrap(), 2).await, [8, 9]);
    assert!(matches!(rig.client.reader(&rig.topic).unwrap().commit().await, Err(Error::Config(_))));
}
