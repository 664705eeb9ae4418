use bytes::Bytes;
use ordlog_protocol::frame::*;
use ordlog_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ordlog_protocol::messages::*;
use proptest::prelude::*;

fn produce(partitions: Vec<PartitionProduceData>) -> (ProduceRequest, Bytes) {
    let topic = TopicProduceData::default().with_partition_data(partitions);
    let request = ProduceRequest::default().with_topic_data(vec![topic]);
    let mut frame = Vec::new();
    encode_request(&mut frame, 7, &"test".into(), 9, &request).unwrap();
    assert_eq!(frame[..LENGTH_BYTES], ((frame.len() - LENGTH_BYTES) as u32).to_be_bytes());
    (request, Bytes::from(frame).slice(LENGTH_BYTES..))
}

#[test]
fn payloads_do_not_count_as_fields() {
    let records = Bytes::from(vec![1; 2 * MAX_REQUEST_FIELDS]);
    let (sent, frame) = produce(vec![PartitionProduceData::default().with_records(Some(records))]);
    assert_eq!(peek_api(&frame).unwrap(), (ApiKey::Produce, 9));
    let (header, read) = decode_request::<ProduceRequest>(frame, 9).unwrap();
    assert!(header.correlation_id == 7 && read == sent);
}

#[test]
fn too_many_fields_are_refused() {
    let (_, frame) = produce(vec![PartitionProduceData::default(); MAX_REQUEST_FIELDS / 2]);
    let refusal = decode_request::<ProduceRequest>(frame, 9).unwrap_err().to_string();
    assert!(refusal.contains("more than 500000 fields"), "{refusal}");
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn a_cut_frame_is_an_error(cut in any::<prop::sample::Index>()) {
        let (_, frame) = produce(vec![PartitionProduceData::default(); 3]);
        let frame = frame.slice(..cut.index(frame.len()));
        prop_assert_eq!(peek_api(&frame).is_ok(), frame.len() >= 4);
        prop_assert!(decode_request::<ProduceRequest>(frame, 9).is_err());
    }
}
