//! Settings as admin tools see them. Those without effect are shown only where somebody set them.

use super::layers::Given;
use super::topic::{BrokerName, TOPIC_SETTINGS, TopicSetting};
use super::value::{Kind, number};
use super::{Layers, Overrides, Settings, Source};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
    /// It cannot be changed while the broker runs.
    pub read_only: bool,
    /// The type's number in a DescribeConfigs response.
    pub wire_type: i8,
    pub doc: &'static str,
    /// The values at every level, highest rank first.
    pub synonyms: Vec<Synonym>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

static UNSET: Overrides = Overrides::new();

impl Settings {
    pub fn describe_topic(&self, layers: Layers<'_>) -> Vec<Description> {
        TOPIC_SETTINGS
            .iter()
            .filter(|setting| setting.works() || layers.topic.contains_key(setting.name))
            .filter_map(|setting| describe(setting, setting.name, self.given(setting, layers)))
            .collect()
    }

    /// This broker's settings, given its own and the cluster's dynamic ones.
    pub fn describe_broker(&self, broker: &Overrides, cluster: &Overrides) -> Vec<Description> {
        let layers = Layers { topic: &UNSET, broker, cluster };
        let mut descriptions = self.describe_start_up_settings();
        for setting in TOPIC_SETTINGS {
            let Some((first, lesser)) = setting.broker_names.split_first() else { continue };
            if setting.works() || broker.contains_key(first.name) || cluster.contains_key(first.name) {
                descriptions.extend(describe(setting, first.name, self.given(setting, layers)));
            }
            if setting.works() {
                descriptions.extend(lesser.iter().map(|unit| self.describe_coarser(setting, unit)));
            }
        }
        descriptions.sort_by_key(|description| description.name);
        descriptions
    }

    /// The dynamic defaults that are set for every broker, and no others.
    pub fn describe_cluster(&self, cluster: &Overrides) -> Vec<Description> {
        let mut descriptions = self.describe_broker(&UNSET, cluster);
        descriptions.retain(|description| description.source == Source::Cluster);
        descriptions
    }

    /// A name such as `log.retention.hours`, which shows what was given under it rather than what is in force.
    fn describe_coarser(&self, setting: &TopicSetting, &BrokerName { name, scale }: &BrokerName) -> Description {
        let (value, source) = match self.given.get(name) {
            Some(value) => (value.clone(), Source::StartUp),
            None => ((number::<i64>(setting.default) / scale).to_string(), Source::Default),
        };
        Description {
            name,
            value: Some(value.clone()),
            source,
            read_only: true,
            wire_type: Kind::Int(0).wire_type(),
            doc: setting.doc(),
            synonyms: vec![Synonym { name, value, source }],
        }
    }

    fn describe_start_up_settings(&self) -> Vec<Description> {
        let defaults = Self::default();
        let mut descriptions = Vec::new();
        for setting in super::broker::all() {
            let (value, default) = ((setting.get)(self), (setting.get)(&defaults));
            // The fields are public, so a value may have changed without passing through `set`.
            let is_set = value != default || setting.names.iter().any(|name| self.given.contains_key(*name));
            for &name in setting.names {
                let levels = [(value.clone().filter(|_| is_set), Source::StartUp), (default.clone(), Source::Default)];
                let synonyms =
                    levels.into_iter().filter_map(|(value, source)| Some(Synonym { name, value: value?, source }));
                descriptions.push(Description {
                    name,
                    value: value.clone(),
                    source: if is_set { Source::StartUp } else { Source::Default },
                    read_only: true,
                    wire_type: setting.kind.wire_type(),
                    doc: setting.doc,
                    synonyms: synonyms.collect(),
                });
            }
        }
        descriptions
    }
}

fn describe<'a>(
    setting: &TopicSetting,
    name: &'static str,
    given: impl Iterator<Item = Given<'a>>,
) -> Option<Description> {
    let mut given = given.peekable();
    let winner = *given.peek()?;
    let synonym = |given: Given<'_>| Synonym { name: given.name, value: given.text.to_owned(), source: given.source };
    Some(Description {
        name,
        value: Some(winner.value(setting)),
        source: winner.source,
        read_only: false,
        wire_type: setting.kind.wire_type(),
        doc: setting.doc(),
        synonyms: given.map(synonym).collect(),
    })
}
