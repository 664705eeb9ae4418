//! `ordlog topic grow`

use std::collections::BTreeSet;

use clap::Args;
use ordlog_client::{Admin, Client, ErrorCode, Resource};
use serde::Serialize;
use serde_json::json;

use super::holds::{explain, is_held};
use super::readers::{self, Extents, Reader};
use super::sample::Sample;
use super::{Progress, follow};
use crate::client::output::{Table, counted, printable, report};
use crate::client::topic::extents;
use crate::client::{Outcome, refuse};

/// A hash that explains fewer of the keys than this is probably not the one that placed them.
const GOOD_FIT: f64 = 0.9;

const EXAMPLES: &str = "\
Examples:
  ordlog topic grow orders --to 16
  ordlog topic grow orders --to 24 --execute";

/// Preview what more partitions would do to a topic's keys and groups, and add them
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Grow {
    topic: String,
    /// The new number of partitions
    #[arg(long, value_name = "N")]
    to: i32,
    /// Grow, which cannot be taken back, and follow the groups until none is held
    #[arg(long)]
    execute: bool,
    /// How many of the newest records to sample
    #[arg(long, value_name = "RECORDS", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Guarantee {
    Multiple,
    AnyCount,
    SwitchedOff,
    None,
}

impl Guarantee {
    fn explain(self) -> &'static str {
        match self {
            Self::Multiple => {
                "each key stays in order for groups that commit after processing, while any producer writes"
            }
            Self::AnyCount => {
                "each key stays in order for groups that commit after processing, while only ordlog's own producer \
                 writes: start others afterwards"
            }
            Self::SwitchedOff => "none, as the topic has ordered.growth=false",
            Self::None => {
                "none, as this cluster is not ordlog: a group that lags reads moved keys out of order. \
                 `ordlog topic migrate` keeps them in order"
            }
        }
    }

    fn holds_groups(self) -> bool {
        matches!(self, Self::Multiple | Self::AnyCount)
    }
}

impl Grow {
    pub async fn run(self, client: &Client, json: bool) -> Outcome {
        let (admin, name, to) = (client.admin(), self.topic.as_str(), self.to);
        let extents = extents(&admin, &*admin.topic(name).await?).await?;
        let from = extents.len() as i32;
        if to <= from {
            return refuse(format!(
                "{name} has {}: to have fewer, use `ordlog topic migrate`",
                counted(from, "partition")
            ));
        }
        let refusal = match admin.check_partitions(name, to).await {
            Err(error) if error.code() == Some(ErrorCode::PolicyViolation) => Some(error.to_string()),
            checked => checked.map(|()| None)?,
        };
        let (growths, settings) = tokio::try_join!(admin.growths(Some(name)), admin.settings(Resource::Topic(name)))?;
        let is_set =
            |name: &str, value| settings.iter().any(|it| it.name == name && it.value.as_deref() == Some(value));
        let hashes = !is_set("key.partitioner", "custom");
        let guarantee = match growths {
            None => Guarantee::None,
            Some(_) if is_set("ordered.growth", "false") => Guarantee::SwitchedOff,
            Some(_) if hashes && to % from == 0 => Guarantee::Multiple,
            Some(_) => Guarantee::AnyCount,
        };
        let recommended = (to / from + 1).checked_mul(from).filter(|_| hashes && to % from != 0);

        let earlier = growths.iter().flatten().flat_map(|topic| &topic.growths).map(|growth| growth.from);
        let sample = Sample::take(client, &extents, self.sample).await?;
        let hash = sample.likeliest_hash(&earlier.chain([from]).collect::<Vec<_>>()).filter(|_| hashes);
        let mut counts = Table::new(["partitions", "keys_moved_percent", "records_moved_percent", "skew"], []);
        let mut text =
            vec![format!("Sampled {} with {}.", counted(sample.records, "record"), counted(sample.keys(), "key"))];
        if let Some((name, hash, fit)) = &hash {
            counts.rows.extend([from, to].into_iter().chain(recommended).map(|count| {
                let forecast = sample.forecast(hash, from, count);
                let skew = (forecast.skew * 100.0).round() / 100.0;
                [json!(count), json!(percent(forecast.keys_moved)), json!(percent(forecast.records_moved)), json!(skew)]
            }));
            let doubt = if *fit < GOOD_FIT { " The figures hold only if producers use it." } else { "" };
            text[0] += &format!(" {name} explains where {}% of them are.{doubt}", percent(*fit));
            text.push(counts.to_string());
        }

        let [readers] = readers::of(&admin, [name]).await?;
        let groups = groups(&readers, &extents, guarantee);
        text.extend((!groups.rows.is_empty()).then(|| groups.to_string()));
        let mut advice = vec![format!("Guarantee: {}.", guarantee.explain())];
        if guarantee.holds_groups() && readers.iter().any(|one| readers.iter().any(|other| one.shares_client_id(other)))
        {
            advice.push("Groups that share a client id wait for each other: give each its own client.id.".into());
        }
        advice.extend(recommended.map(|count| {
            format!("Recommended: {count}, a multiple of {from}, under which no key moves between the old partitions.")
        }));
        advice.extend(refusal.as_ref().map(|refusal| format!("The broker refuses: {}", printable(refusal))));
        advice.extend(
            (!self.execute && refusal.is_none()).then(|| "Nothing was changed: pass --execute to grow.".into()),
        );
        text.push(advice.join("\n"));
        let value = json!({
            "topic": name, "from": from, "to": to, "sampled_records": sample.records, "sampled_keys": sample.keys(),
            "partitioner": hash.as_ref().map(|hash| hash.0), "explained_percent": hash.as_ref().map(|hash| percent(hash.2)),
            "counts": counts, "groups": groups, "guarantee": guarantee, "recommended": recommended, "refusal": refusal,
        });
        let shown = report(json, text.join("\n\n"), &value);
        if !self.execute {
            return shown;
        }
        // A closed pipe would otherwise end the command with success and nothing done.
        shown.or_else(|cause| refuse(format!("nothing was changed: {cause}")))?;
        admin.add_partitions(name, to).await?;
        let aftermath = format!("{name} has grown, and `ordlog topic describe {name}` shows the groups that are held");
        follow(json, &aftermath, async || self.progress(&admin).await).await
    }

    async fn progress(&self, admin: &Admin) -> Outcome<Progress> {
        let topics = admin.growths(Some(&self.topic)).await?.into_iter().flatten();
        let growth = topics.flat_map(|topic| topic.growths).find(|growth| growth.to == self.to);
        let (gates, stragglers) = growth.map_or_else(Default::default, |growth| (growth.groups, growth.stragglers));
        let rows = gates.iter().map(|report| {
            let [state, cause] = explain(Some(&report.gate));
            [json!(report.group), state, cause]
        });
        let groups = Table::new(["group", "state", "cause"], rows);
        let held = gates.iter().filter(|report| is_held(&report.gate)).count();
        let summary = format!(
            "{} has {} partitions: {} held, {}.",
            self.topic,
            self.to,
            counted(held, "group"),
            counted(stragglers, "straggler")
        );
        Ok(Progress {
            text: if gates.is_empty() { summary } else { format!("{summary}\n{groups}") },
            value: json!({ "partitions": self.to, "stragglers": stragglers, "groups": groups, "done": held == 0 }),
            is_done: held == 0,
        })
    }
}

fn percent(share: f64) -> f64 {
    (share * 1000.0).round() / 10.0
}

fn groups(readers: &[Reader], extents: &Extents, guarantee: Guarantee) -> Table<5> {
    let lag = |reader: &Reader| readers::size(&reader.unread(extents));
    let row = |reader: &Reader| {
        let sharing = || readers.iter().filter(|other| reader.shares_client_id(other));
        let outlook = match (guarantee.holds_groups(), lag(reader) > 0) {
            (false, true) => "may read keys out of order",
            (false, false) => "does not wait",
            (true, true) => "waits for its lag",
            (true, false) if sharing().any(|other| lag(other) > 0) => "waits for another group",
            (true, false) if guarantee == Guarantee::Multiple => "waits about ten seconds",
            (true, false) => "waits for its next commit at most",
        };
        let others: BTreeSet<_> = sharing().map(|other| &other.group).collect();
        [json!(reader.group), json!(reader.members.len()), json!(lag(reader)), json!(others), json!(outlook)]
    };
    Table::new(["group", "members", "lag", "shares_client_id_with", "outlook"], readers.iter().map(row))
}
