//! Shows a topic's growths and a group's holds, and lifts them.

use std::collections::BTreeSet;

use clap::Args;
use ordlog_client::{Admin, GroupGate, GrowthReport, TopicGrowth};
use serde_json::{Value, json};

use crate::client::Outcome;
use crate::client::output::{Consent, Table, note, report};

pub const NOT_ORDLOG: &str = "This cluster is not ordlog: it holds no group back when a topic grows.";

/// As [`Admin::growths`], and says so if the cluster keeps none.
async fn growths(admin: &Admin, topic: Option<&str>) -> Outcome<Option<Vec<TopicGrowth>>> {
    let topics = admin.growths(topic).await?;
    if topics.is_none() {
        note(NOT_ORDLOG);
    }
    Ok(topics)
}

pub fn is_held(gate: &GroupGate) -> bool {
    !matches!(gate, GroupGate::Open(_))
}

pub fn explain(gate: Option<&GroupGate>) -> [Value; 2] {
    let (state, cause) = ordlog_insight::growth::explain(gate);
    [json!(state), json!(cause)]
}

/// A topic's growths, and the fetches outside any group that have passed their holds. `None` on Apache Kafka.
pub async fn of_topic(admin: &Admin, topic: &str) -> Outcome<Option<(Table<9>, u64)>> {
    let row = |growth: &GrowthReport| {
        let held = growth.groups.iter().filter(|group| is_held(&group.gate)).map(|group| &group.group);
        [
            json!(growth.number),
            json!(growth.from),
            json!(growth.to),
            json!(growth.is_multiple),
            json!(jiff::Timestamp::from_second(growth.started_ms / 1000).ok().map(|time| time.to_string())),
            json!(growth.stragglers),
            json!(growth.unverified_openings),
            json!(growth.forced_openings),
            json!(held.collect::<Vec<_>>()),
        ]
    };
    let columns = ["growth", "from", "to", "multiple", "started", "stragglers", "unverified", "forced", "held"];
    let found = growths(admin, Some(topic)).await?.and_then(|mut topics| topics.pop());
    Ok(found.map(|topic| (Table::new(columns, topic.growths.iter().map(row)), topic.ungated_crossings)))
}

/// The group's gate at each growth of its topics, if `is_wanted`. `None` on Apache Kafka.
pub async fn of_group(
    admin: &Admin,
    group: &str,
    topic: Option<&str>,
    is_wanted: impl Fn(Option<&GroupGate>) -> bool,
) -> Outcome<Option<Table<10>>> {
    let Some(topics) = growths(admin, topic).await? else { return Ok(None) };
    let committed: BTreeSet<_> = admin.committed(group).await?.into_keys().map(|id| id.topic).collect();
    let columns = ["topic", "growth", "from", "to", "stragglers", "unverified", "forced", "state", "seconds", "cause"];
    let mut table = Table::new(columns, []);
    for TopicGrowth { topic, growths, .. } in &topics {
        for growth in growths {
            let own = growth.groups.iter().find(|report| report.group == group);
            let gate = own.map(|own| &own.gate);
            if (own.is_some() || committed.contains(topic.as_str())) && is_wanted(gate) {
                let [state, cause] = explain(gate);
                table.rows.push([
                    json!(topic),
                    json!(growth.number),
                    json!(growth.from),
                    json!(growth.to),
                    json!(growth.stragglers),
                    json!(growth.unverified_openings),
                    json!(growth.forced_openings),
                    state,
                    json!(own.map(|own| own.age_ms / 1000)),
                    cause,
                ]);
            }
        }
    }
    Ok(Some(table))
}

#[derive(Args)]
pub struct Release {
    group: String,
    /// Only this topic [default: all]
    #[arg(short, long)]
    topic: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

impl Release {
    pub async fn run(self, admin: &Admin, json: bool) -> Outcome {
        let (group, topic) = (&self.group, self.topic.as_deref());
        admin.group(group).await?;
        let plan = of_group(admin, group, topic, |gate| gate.is_none_or(is_held)).await?;
        let Some(plan) = plan.filter(|plan| !plan.rows.is_empty()) else {
            return report(json, format!("Nothing holds {group}."), &json!({ "applied": false, "plan": [] }));
        };
        let action = async {
            admin.release(group, topic).await?;
            let shared = |gate: Option<&GroupGate>| matches!(gate, Some(GroupGate::SharesClientId { .. }));
            if let Some(left) = of_group(admin, group, topic, shared).await?.filter(|left| !left.rows.is_empty()) {
                note(format_args!("It still waits for another group, which must drain or be released too:\n{left}"));
            }
            Ok(())
        };
        let question = format!("Let {group} read keys' new records ahead of their old ones?");
        self.consent.act(json, &plan, &question, &format!("Released {group}."), action).await
    }
}
