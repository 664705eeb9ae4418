//! Version 0 lists only subscriptions to client metrics, of which there are none. From 1, no types means all.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::list_config_resources_response::ConfigResource;
use ordlog_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::configs::{BROKER, TOPIC};
use crate::api::Client;

/// With broker loggers, client metrics and groups, which have no settings here.
const KNOWN_TYPES: [i8; 5] = [TOPIC, BROKER, 8, 16, 32];

pub async fn handle(client: &Client<'_>, request: ListConfigResourcesRequest) -> ListConfigResourcesResponse {
    let types = request.resource_types;
    if !types.iter().all(|wanted| KNOWN_TYPES.contains(wanted)) {
        return ListConfigResourcesResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    let is_wanted = |kind| client.version > 0 && (types.is_empty() || types.contains(&kind));
    let resource = |kind, name| ConfigResource::default().with_resource_type(kind).with_resource_name(name);
    let mut resources = Vec::new();
    if is_wanted(BROKER) {
        resources.push(resource(BROKER, client.cluster.settings.node_id.to_string().into()));
    }
    if is_wanted(TOPIC) {
        resources.extend(client.cluster.topics().iter().map(|topic| resource(TOPIC, topic.name.clone())));
    }
    ListConfigResourcesResponse::default().with_config_resources(resources)
}
