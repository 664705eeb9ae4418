//! Version 3 adds each setting's type and, on request, its documentation.

use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::describe_configs_response::*;
use ordlog_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::configs::Resource;
use super::verdict;
use crate::api::{Client, distinct};
use crate::settings::{Description, Synonym};

pub async fn handle(client: &Client<'_>, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let mut results = Vec::new();
    let resources = std::mem::take(&mut request.resources);
    for wanted in distinct(resources, |each| (each.resource_type, each.resource_name.clone())) {
        let found = Resource::find(client, wanted.resource_type, &wanted.resource_name);
        let mut result = DescribeConfigsResult::default();
        (result.error_code, result.error_message) = verdict(&found);
        let names = wanted.configuration_keys.unwrap_or_default();
        let is_wanted = |setting: &Description| names.is_empty() || names.iter().any(|name| name == setting.name);
        let settings = found.map(|resource| resource.describe(client)).unwrap_or_default();
        result.configs = settings.into_iter().filter(is_wanted).map(|setting| entry(&request, setting)).collect();
        results.push(result.with_resource_type(wanted.resource_type).with_resource_name(wanted.resource_name));
    }
    DescribeConfigsResponse::default().with_results(results)
}

fn entry(request: &DescribeConfigsRequest, setting: Description) -> DescribeConfigsResourceResult {
    let synonym = |Synonym { name, value, source }| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_static_str(name))
            .with_value(Some(value.into()))
            .with_source(source as i8)
    };
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(setting.name))
        .with_value(setting.value.map(Into::into))
        .with_read_only(setting.read_only)
        .with_config_source(setting.source as i8)
        .with_config_type(setting.wire_type)
        .with_synonyms(setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(synonym).collect())
        .with_documentation(request.include_documentation.then(|| StrBytes::from_static_str(setting.doc)))
}
