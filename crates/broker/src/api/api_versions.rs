use ordlog_protocol::extension::{OrdlogRequest, SOFTWARE_NAME};
use ordlog_protocol::frame::{self, FrameError};
use ordlog_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use ordlog_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use ordlog_protocol::{ErrorCode, Request, StrBytes};

use super::{Client, SERVED};
use crate::net::{Fault, Outbox};

pub async fn handle(client: &mut Client<'_>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let software = request.client_software_name;
    client.is_ordlog = (!software.is_empty()).then(|| software == *SOFTWARE_NAME);
    let own = (client.is_ordlog == Some(true)).then(|| ApiVersion::default().with_api_key(OrdlogRequest::KEY));
    let has_transactions = client.cluster.has_transactions();
    let needs_them = |key| {
        [ApiKey::AddPartitionsToTxn, ApiKey::AddOffsetsToTxn, ApiKey::EndTxn, ApiKey::TxnOffsetCommit]
            .iter()
            .any(|it| *it as i16 == key)
    };
    let apis = advertised().filter(|api| has_transactions || !needs_them(api.api_key)).chain(own);
    let mut response = ApiVersionsResponse::default().with_api_keys(apis.collect());
    // Clients choose KIP-890's protocol by this. They take a list only if its epoch is newer than the last.
    let features = [("group.version", 1), ("transaction.version", 2)];
    for &(name, level) in features[..1 + usize::from(has_transactions)].iter().filter(|_| client.version >= 3) {
        let name = StrBytes::from_static_str(name);
        response.supported_features.push(
            SupportedFeatureKey::default().with_name(name.clone()).with_min_version(level).with_max_version(level),
        );
        response.finalized_features.push(
            FinalizedFeatureKey::default().with_name(name).with_min_version_level(level).with_max_version_level(level),
        );
        response.finalized_features_epoch = client.cluster.proposals.level().into();
    }
    response
}

/// Answers a version that is too new in the oldest layout, so that the client can step down.
pub fn refuse_version(frame: &[u8], outbox: &mut Outbox) -> Result<(), Fault> {
    let correlation_id = frame.get(4..).and_then(<[u8]>::first_chunk).ok_or(FrameError::NoHeader)?;
    let response = ApiVersionsResponse::default()
        .with_error_code(ErrorCode::UnsupportedVersion.code())
        .with_api_keys(advertised().filter(|api| api.api_key == ApiKey::ApiVersions as i16).collect());
    Ok(frame::encode_response(&mut outbox.buffer, i32::from_be_bytes(*correlation_id), 0, &response)?)
}

fn advertised() -> impl Iterator<Item = ApiVersion> {
    SERVED.iter().map(|(key, versions)| {
        // librdkafka before 2.11.1 stops compressing unless Produce 0 is listed. Kafka lists and refuses it too.
        let oldest = if *key == ApiKey::Produce { 0 } else { *versions.start() };
        ApiVersion::default().with_api_key(*key as i16).with_min_version(oldest).with_max_version(*versions.end())
    })
}
