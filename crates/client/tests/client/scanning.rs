use ordlog_client::*;

use crate::rig::*;

#[tokio::test]
async fn a_scan_reads_just_its_extents_whatever_the_batch_size_and_passes_deleted_records() {
    let rig = Rig::new(3).await;
    for partition in 0..3 {
        rig.write(partition, 0..20_000).await;
        rig.write(partition, 20_000..20_010).await;
    }
    rig.client.admin().delete_records(&rig.topic.partition(2), 20_005).await.unwrap();
    let extents = [(0, 19_998..20_002), (1, 7..i64::MAX), (2, 0..i64::MAX)];
    let extents = extents.map(|(partition, offsets)| (rig.topic.partition(partition), offsets));
    let mut seen = [vec![], vec![], vec![]];
    let visit = |record: &Record| {
        seen[record.partition() as usize].push(record.offset());
        if record.offset() == 8 { Step::Skip } else { Step::Next }
    };
    soon(rig.client.scan(extents.into(), visit)).await.unwrap();
    assert_eq!(seen, [all(19_998..20_002), all(7..9), all(20_005..20_010)]);
    assert!(rig.client.admin().group(&rig.group).await.is_err());
}
