//! Requests and responses of every API and version. The input is a byte for the kind of message, an API key, a version,
//! and the rest of the frame.

#![no_main]

use bytes::Bytes;
use ordlog_fuzz::{memory, plant};
use ordlog_protocol::extension::{Era, OrdlogRequest};
use ordlog_protocol::frame::{self, FrameError, LENGTH_BYTES, MAX_REQUEST_FIELDS};
use ordlog_protocol::messages::*;
use ordlog_protocol::{Decodable, Encodable, Request};

const REQUEST: u8 = 0;
const RESPONSE: u8 = 1;
const SUBSCRIPTION: u8 = 2;
const ASSIGNMENT: u8 = 3;

/// Decodes and encodes again, without the length. `None` if the input is refused.
type Recode = fn(Bytes, i16) -> Option<Result<Bytes, FrameError>>;

macro_rules! apis {
    ($($request:ident)*) => {
        &[$(($request::KEY, request::<$request> as Recode, response::<$request> as Recode)),*]
    };
}

const APIS: &[(i16, Recode, Recode)] = apis! {
    ProduceRequest FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
    FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest SyncGroupRequest DescribeGroupsRequest
    ListGroupsRequest SaslHandshakeRequest ApiVersionsRequest CreateTopicsRequest DeleteTopicsRequest
    DeleteRecordsRequest InitProducerIdRequest OffsetForLeaderEpochRequest AddPartitionsToTxnRequest
    AddOffsetsToTxnRequest EndTxnRequest WriteTxnMarkersRequest TxnOffsetCommitRequest DescribeAclsRequest
    CreateAclsRequest DeleteAclsRequest DescribeConfigsRequest AlterConfigsRequest AlterReplicaLogDirsRequest
    DescribeLogDirsRequest SaslAuthenticateRequest CreatePartitionsRequest CreateDelegationTokenRequest
    RenewDelegationTokenRequest ExpireDelegationTokenRequest DescribeDelegationTokenRequest DeleteGroupsRequest
    ElectLeadersRequest IncrementalAlterConfigsRequest AlterPartitionReassignmentsRequest
    ListPartitionReassignmentsRequest OffsetDeleteRequest DescribeClientQuotasRequest AlterClientQuotasRequest
    DescribeUserScramCredentialsRequest AlterUserScramCredentialsRequest VoteRequest BeginQuorumEpochRequest
    EndQuorumEpochRequest DescribeQuorumRequest AlterPartitionRequest UpdateFeaturesRequest EnvelopeRequest
    FetchSnapshotRequest DescribeClusterRequest DescribeProducersRequest BrokerRegistrationRequest
    BrokerHeartbeatRequest UnregisterBrokerRequest DescribeTransactionsRequest ListTransactionsRequest
    AllocateProducerIdsRequest ConsumerGroupHeartbeatRequest ConsumerGroupDescribeRequest ControllerRegistrationRequest
    GetTelemetrySubscriptionsRequest PushTelemetryRequest AssignReplicasToDirsRequest ListConfigResourcesRequest
    DescribeTopicPartitionsRequest ShareGroupHeartbeatRequest ShareGroupDescribeRequest ShareFetchRequest
    ShareAcknowledgeRequest AddRaftVoterRequest RemoveRaftVoterRequest UpdateRaftVoterRequest
    InitializeShareGroupStateRequest ReadShareGroupStateRequest WriteShareGroupStateRequest
    DeleteShareGroupStateRequest ReadShareGroupStateSummaryRequest StreamsGroupHeartbeatRequest
    StreamsGroupDescribeRequest DescribeShareGroupOffsetsRequest AlterShareGroupOffsetsRequest
    DeleteShareGroupOffsetsRequest StreamsGroupTopologyDescriptionUpdateRequest UnregisterControllerRequest
    OrdlogRequest
};

libfuzzer_sys::fuzz_target!(init: plant("frames", seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let &[kind, key_high, key_low, high, low, ref rest @ ..] = input else { return };
    let (key, version) = (i16::from_be_bytes([key_high, key_low]), i16::from_be_bytes([high, low]));
    let api = APIS.iter().find(|api| api.0 == key);
    let peeked = frame::peek_api(&input[1..]).ok().map(|(key, version)| (key as i16, version));
    assert_eq!(peeked, api.filter(|_| key != OrdlogRequest::KEY).map(|_| (key, version)));

    let (recode, bytes): (Recode, _) = match (kind, api) {
        (REQUEST, Some(api)) => (api.1, &input[1..]),
        (RESPONSE, Some(api)) => (api.2, rest),
        (SUBSCRIPTION, _) => (embedded::<ConsumerProtocolSubscription>, rest),
        (ASSIGNMENT, _) => (embedded::<ConsumerProtocolAssignment>, rest),
        _ => return assert_eq!(Era::encode(&Era::decode(rest).collect::<Vec<_>>()), rest[..rest.len() / 12 * 12]),
    };
    // Arrays nest, and each may reserve an item for every byte that is left.
    let recoded = memory::within((64 << 10) + 1024 * bytes.len(), || recode(Bytes::copy_from_slice(bytes), version));
    // The library reads some messages that it will not write. It also counts a tag of 2^31 or more, and then leaves it out.
    let may_have_huge_tag = || bytes.array_windows().any(|&[a, b, c, d, last]| a & b & c & d >= 0x80 && last & 8 != 0);
    if let Some(Ok(once)) = recoded {
        let twice = recode(once.clone(), version).and_then(Result::ok);
        assert!(twice == Some(once) || may_have_huge_tag(), "a message changes when it is encoded and decoded");
    }
}

fn request<R: Request>(bytes: Bytes, version: i16) -> Option<Result<Bytes, FrameError>> {
    let ((header, request), mut out) = (frame::decode_request::<R>(bytes, version).ok()?, Vec::new());
    let client_id = header.client_id.unwrap_or_default();
    Some(frame::encode_request(&mut out, header.correlation_id, &client_id, version, &request).map(|()| unframed(out)))
}

fn response<R: Request>(bytes: Bytes, version: i16) -> Option<Result<Bytes, FrameError>> {
    let ((id, response), mut out) = (frame::decode_response::<R::Response>(bytes, version).ok()?, Vec::new());
    Some(frame::encode_response(&mut out, id, version, &response).map(|()| unframed(out)))
}

fn embedded<M: Decodable + Encodable>(mut bytes: Bytes, version: i16) -> Option<Result<Bytes, FrameError>> {
    let (message, mut out) = (frame::decode::<M>(&mut bytes, version, MAX_REQUEST_FIELDS).ok()?, Vec::new());
    message.encode(&mut out, version).unwrap();
    Some(Ok(out.into()))
}

fn unframed(frame: Vec<u8>) -> Bytes {
    assert_eq!(frame[..LENGTH_BYTES], ((frame.len() - LENGTH_BYTES) as u32).to_be_bytes());
    Bytes::from(frame).slice(LENGTH_BYTES..)
}

/// For each version, filler that reads as empty arrays or as short ones. For the extension, each variant.
fn seeds() -> Vec<Vec<u8>> {
    let seed = |kind, key: i16, version: i16, rest: &[u8]| {
        [&[kind], &key.to_be_bytes()[..], &version.to_be_bytes(), rest].concat()
    };
    let mut seeds = Vec::new();
    for key in ApiKey::iter() {
        for version in key.valid_versions().min..=key.valid_versions().max {
            let is_flexible = key.request_header_version(version) == 2;
            let fillers = if is_flexible { [[1, 1, 1, 0], [2, 2, 0, 2]] } else { [[0; 4], [0, 0, 0, 1]] };
            for body in fillers.map(|filler| filler.repeat(24)) {
                let header = |bytes| vec![0; bytes + usize::from(is_flexible)];
                seeds.push(seed(REQUEST, key as i16, version, &[header(6), body.clone()].concat()));
                seeds.push(seed(RESPONSE, key as i16, version, &[header(4), body].concat()));
            }
        }
    }
    for variant in 0..8 {
        let body = [&[0, 0, 0, 65, variant][..], &[1; 64]].concat();
        seeds.push(seed(REQUEST, OrdlogRequest::KEY, 0, &[&[0; 7], &body[..]].concat()));
        seeds.push(seed(RESPONSE, OrdlogRequest::KEY, 0, &[&[0; 5], &body[..]].concat()));
        seeds.push(seed(SUBSCRIPTION + variant % 2, 0, (variant / 2).into(), &[0; 32]));
    }
    seeds
}
