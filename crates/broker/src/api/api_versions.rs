use ordlog_protocol::extension::{OrdlogRequest, SOFTWARE_NAME};
use ordlog_protocol::frame::{self, FrameError};
use ordlog_protocol::messages::api_versions_response::ApiVersion;
use ordlog_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use ordlog_protocol::{ErrorCode, Request};

use super::{Client, SERVED};
use crate::net::{Fault, Outbox};

pub async fn handle(client: &mut Client<'_>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let software = request.client_software_name;
    client.is_ordlog = (!software.is_empty()).then(|| software == *SOFTWARE_NAME);
    let own = (client.is_ordlog == Some(true)).then(|| ApiVersion::default().with_api_key(OrdlogRequest::KEY));
    ApiVersionsResponse::default().with_api_keys(advertised().chain(own).collect())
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
