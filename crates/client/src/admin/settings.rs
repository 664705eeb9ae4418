use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::describe_configs_request::DescribeConfigsResource;
use ordlog_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use ordlog_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::Admin;
use crate::error::check_explained;
use crate::net::{Connection, text};
use crate::{ErrorCode, Result};

const SET: i8 = 0;
const DELETE: i8 = 1;
const SET_ON_TOPIC: i8 = 1;
const SET_ON_BROKER: i8 = 2;
const NOT_SET: i8 = 5;

/// Something that has settings.
#[derive(Debug, Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    Broker(i32),
}

impl Resource<'_> {
    /// Its type and name on the wire.
    fn identify(self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Broker(id) => (4, id.to_string().into()),
        }
    }

    /// The outer error is one to retry.
    fn check(self, code: i16, message: Option<StrBytes>) -> Result<Result<()>> {
        let subject = match self {
            Self::Topic(name) => format!("topic {name}"),
            Self::Broker(id) => format!("broker {id}"),
        };
        let result = check_explained(code, message, subject);
        if code == ErrorCode::UnknownTopicOrPartition.code() { Ok(result) } else { result.map(Ok) }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    pub name: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    /// Whether it was set on this very resource, rather than inherited.
    pub overridden: bool,
    /// Whether nobody has set it, here or for the brokers.
    pub is_default: bool,
}

impl Admin {
    /// Every setting, by name.
    pub async fn settings(&self, resource: Resource<'_>) -> Result<Vec<Setting>> {
        let (kind, name) = resource.identify();
        let wanted = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![wanted]);
        let describe = || async {
            let connection = self.keeper(resource).await?;
            let result = connection.call(&request).await?.results.pop().ok_or_else(|| connection.incomplete())?;
            Ok(resource.check(result.error_code, result.error_message)?.map(|()| result.configs))
        };
        let settings = self.retrying(describe).await??.into_iter().map(|setting| Setting {
            name: setting.name.to_string(),
            value: setting.value.map(|value| value.to_string()),
            overridden: matches!(setting.config_source, SET_ON_TOPIC | SET_ON_BROKER),
            is_default: setting.config_source == NOT_SET,
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(settings)
    }

    /// Sets each name to its value, or back to its default for `None`. Other settings stay as they are.
    pub async fn alter_settings(&self, resource: Resource<'_>, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let (kind, name) = resource.identify();
        let change = |&(name, value): &(&str, Option<&str>)| {
            let operation = if value.is_some() { SET } else { DELETE };
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(operation)
                .with_value(value.map(text))
        };
        let altered = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(name);
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![altered.with_configs(changes.iter().map(change).collect())]);
        self.retrying(|| async {
            let connection = self.keeper(resource).await?;
            let result = connection.call(&request).await?.responses.pop().ok_or_else(|| connection.incomplete())?;
            resource.check(result.error_code, result.error_message)
        })
        .await?
    }

    async fn keeper(&self, resource: Resource<'_>) -> Result<std::sync::Arc<Connection>> {
        match resource {
            Resource::Topic(_) => self.0.cluster.controller().await,
            Resource::Broker(id) => self.0.cluster.shared(id).await,
        }
    }
}
