//! Sets, deletes, appends to or subtracts from single settings, and leaves the others alone.

use indexmap::IndexSet;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use ordlog_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use ordlog_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::{configs, once_each, verdict};
use crate::api::Client;
use crate::error::Refusal;
use crate::settings::{Overrides, items, list_default};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(client: &Client<'_>, request: IncrementalAlterConfigsRequest) -> IncrementalAlterConfigsResponse {
    let mut responses = Vec::new();
    for (wanted, mut outcome) in once_each(request.resources, |each| (each.resource_type, each.resource_name.clone())) {
        if outcome.is_ok() {
            let resource = (wanted.resource_type, &*wanted.resource_name);
            let edit = |current| edited(current, &wanted.configs);
            outcome = configs::alter(client, resource, request.validate_only, edit).await;
        }
        let mut response = AlterConfigsResourceResponse::default();
        (response.error_code, response.error_message) = verdict(&outcome);
        responses.push(response.with_resource_type(wanted.resource_type).with_resource_name(wanted.resource_name));
    }
    IncrementalAlterConfigsResponse::default().with_responses(responses)
}

fn edited(mut overrides: Overrides, edits: &[AlterableConfig]) -> Result<Overrides, Refusal> {
    configs::check_named_once(edits.iter().map(|edit| &edit.name))?;
    for AlterableConfig { name, config_operation, value, .. } in edits {
        let current = overrides.remove(name.as_str());
        let value = || configs::value_of(name, value.as_ref(), ErrorCode::InvalidRequest);
        let value = match *config_operation {
            SET => value()?,
            DELETE => continue,
            operation @ (APPEND | SUBTRACT) => edited_list(name, current.as_deref(), operation, &value()?)?,
            other => return Err(configs::invalid_request(format!("Operation {other} is unknown."))),
        };
        overrides.insert(name.to_string(), value);
    }
    Ok(overrides)
}

fn edited_list(name: &str, current: Option<&str>, operation: i8, operand: &str) -> Result<String, Refusal> {
    let invalid = |message: String| Refusal::new(ErrorCode::InvalidConfig, message);
    let default = list_default(name).ok_or_else(|| invalid(format!("{name} is not a setting that holds a list.")))?;
    // Judged before it is split, as a set of its items takes many times its size.
    if operand.len() > crate::settings::MAX_VALUE_BYTES {
        return Err(invalid(format!("The value for {name} is too long.")));
    }
    let (current, operand): (IndexSet<_>, IndexSet<_>) =
        (items(current.unwrap_or(default)).collect(), items(operand).collect());
    let list = if operation == APPEND { &current | &operand } else { &current - &operand };
    Ok(Vec::from_iter(list).join(","))
}
