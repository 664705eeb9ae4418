//! Replaces all of a resource's settings: those that the request leaves out return to their defaults.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::alter_configs_request::AlterableConfig;
use ordlog_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use ordlog_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::{configs, once_each, verdict};
use crate::api::Client;
use crate::error::Refusal;
use crate::settings::Overrides;

pub async fn handle(client: &Client<'_>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut responses = Vec::new();
    for (wanted, mut outcome) in once_each(request.resources, |each| (each.resource_type, each.resource_name.clone())) {
        if outcome.is_ok() {
            let resource = (wanted.resource_type, &*wanted.resource_name);
            outcome = configs::alter(client, resource, request.validate_only, |_| replacement(&wanted.configs)).await;
        }
        let mut response = AlterConfigsResourceResponse::default();
        (response.error_code, response.error_message) = verdict(&outcome);
        responses.push(response.with_resource_type(wanted.resource_type).with_resource_name(wanted.resource_name));
    }
    AlterConfigsResponse::default().with_responses(responses)
}

fn replacement(settings: &[AlterableConfig]) -> Result<Overrides, Refusal> {
    configs::check_named_once(settings.iter().map(|setting| &setting.name))?;
    let entry = |AlterableConfig { name, value, .. }: &AlterableConfig| {
        Ok((name.to_string(), configs::value_of(name, value.as_ref(), ErrorCode::InvalidRequest)?))
    };
    settings.iter().map(entry).collect()
}
