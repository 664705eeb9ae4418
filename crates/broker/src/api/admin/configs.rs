//! What the requests about settings share: finding whose settings are meant, checking them, and storing them.

use std::sync::Arc;

use foldhash::HashSet;
use ordlog_protocol::{ErrorCode, StrBytes};

use super::existing_topic;
use crate::api::Client;
use crate::cluster::{Topic, check_topic_name};
use crate::error::Refusal;
use crate::settings::{Description, Layers, Overrides, SettingError, check_dynamic_setting, check_topic_setting};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

/// The owner of some settings.
pub enum Resource {
    Topic(Arc<Topic>),
    Broker(i32),
    /// The defaults of all brokers.
    Cluster,
}

impl Resource {
    pub fn find(client: &Client, resource_type: i8, name: &str) -> Result<Self, Refusal> {
        let node = client.cluster.settings.node_id;
        match (resource_type, name) {
            (TOPIC, _) => check_topic_name(name).and_then(|()| existing_topic(client, name)).map(Self::Topic),
            (BROKER, "") => Ok(Self::Cluster),
            // Compared as text, or "01", "001" and so on would each earn a full reply.
            (BROKER, _) if name == node.to_string() => Ok(Self::Broker(node)),
            (BROKER, _) => Err(invalid_request(format!("This is broker {node}, not '{name}'."))),
            _ => Err(invalid_request("Only topics and brokers have settings.")),
        }
    }

    fn own(client: &Client) -> Self {
        Self::Broker(client.cluster.settings.node_id)
    }

    fn overrides(&self, client: &Client) -> Overrides {
        match self {
            Self::Topic(topic) => topic.overrides.clone(),
            Self::Broker(node) => client.cluster.defaults(Some(*node)),
            Self::Cluster => client.cluster.defaults(None),
        }
    }

    pub fn describe(&self, client: &Client) -> Vec<Description> {
        let settings = &client.cluster.settings;
        match self {
            Self::Topic(topic) => describe_topic(client, &topic.overrides),
            Self::Broker(_) => settings.describe_broker(&self.overrides(client), &Self::Cluster.overrides(client)),
            Self::Cluster => settings.describe_cluster(&self.overrides(client)),
        }
    }

    fn check(&self, client: &Client, overrides: &Overrides) -> Result<(), Refusal> {
        let (broker, cluster) = match self {
            Self::Topic(topic) if topic.is_internal() => return check_offsets_topic(client, overrides),
            Self::Topic(topic) if starts_compacting_after_growth(client, topic, overrides) => {
                let message = "The topic may still have records from before it grew, and under compaction a key's old value \
                               would outlive its tombstone in another partition. Use `ordlog topic migrate`.";
                return Err(Refusal::new(ErrorCode::PolicyViolation, message));
            }
            Self::Topic(_) => return check_topic(client, overrides),
            Self::Broker(_) => (overrides, &Self::Cluster.overrides(client)),
            Self::Cluster => (&Self::own(client).overrides(client), overrides),
        };
        // Kafka answers a bad broker setting with INVALID_REQUEST, and only a topic's with INVALID_CONFIG.
        overrides.iter().try_for_each(|(name, value)| check_dynamic_setting(name, value)).map_err(invalid_request)?;
        let layers = Layers { topic: &Overrides::new(), broker, cluster };
        client.cluster.settings.topic(layers).check().map_err(invalid_request)
    }
}

/// Replaces a resource's own settings with what `edit` makes of them, entirely or not at all.
pub async fn alter(
    client: &Client<'_>,
    (resource_type, name): (i8, &str),
    validate_only: bool,
    edit: impl FnOnce(Overrides) -> Result<Overrides, Refusal>,
) -> Result<(), Refusal> {
    if (resource_type, name) == (TOPIC, "") {
        return Err(invalid_request("Defaults for all topics are broker settings, such as log.retention.ms."));
    }
    let controller = client.cluster.controller().await?;
    // The request may have been passed on by the node that it names.
    let is_named = |node: &i32| resource_type == BROKER && node.to_string() == name;
    let other = client.cluster.roster().nodes.keys().copied().find(is_named).map(Resource::Broker);
    let resource = other.map_or_else(|| Resource::find(client, resource_type, name), Ok)?;
    let overrides = edit(resource.overrides(client))?;
    resource.check(client, &overrides)?;
    match resource {
        // Tools that reconcile settings send the same ones again and again.
        _ if validate_only || overrides == resource.overrides(client) => Ok(()),
        Resource::Topic(topic) => controller.configure_topic(&topic, overrides).await,
        Resource::Broker(node) => controller.set_defaults(Some(node), overrides).await,
        Resource::Cluster => controller.set_defaults(None, overrides).await,
    }
}

fn starts_compacting_after_growth(client: &Client, topic: &Topic, overrides: &Overrides) -> bool {
    let settings = client.cluster.topic_settings(overrides);
    settings.compact
        && settings.ordered_growth
        && !topic.settings.compact
        && client.node.warden.views.get(topic.id).is_some()
}

pub fn describe_topic(client: &Client, topic: &Overrides) -> Vec<Description> {
    let (broker, cluster) = (&Resource::own(client).overrides(client), &Resource::Cluster.overrides(client));
    client.cluster.settings.describe_topic(Layers { topic, broker, cluster })
}

pub fn check_topic(client: &Client, overrides: &Overrides) -> Result<(), Refusal> {
    let invalid = |error: SettingError| Refusal::new(ErrorCode::InvalidConfig, error);
    overrides.iter().try_for_each(|(name, value)| check_topic_setting(name, value)).map_err(invalid)?;
    client.cluster.topic_settings(overrides).check().map_err(invalid)
}

/// AlterConfigs resets what it does not name, so without this one careless request would let commits expire.
fn check_offsets_topic(client: &Client, overrides: &Overrides) -> Result<(), Refusal> {
    check_topic(client, overrides)?;
    if overrides.get("cleanup.policy").is_some_and(|policy| policy == "compact") {
        return Ok(());
    }
    Err(Refusal::new(ErrorCode::InvalidConfig, "The topic of group offsets must keep cleanup.policy=compact."))
}

pub fn check_named_once<'a>(mut names: impl Iterator<Item = &'a StrBytes>) -> Result<(), Refusal> {
    let mut seen = HashSet::default();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(invalid_request(format!("The request names {name} more than once."))),
        None => Ok(()),
    }
}

/// A setting's value as it is stored. The requests differ in the `code` with which they refuse a null.
pub fn value_of(name: &str, value: Option<&StrBytes>, code: ErrorCode) -> Result<String, Refusal> {
    value.map(|value| value.trim().to_owned()).ok_or_else(|| Refusal::new(code, format!("{name} needs a value.")))
}

pub fn invalid_request(message: impl ToString) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}
