//! The last hour's throughput and lag, in memory.

use std::collections::{BTreeMap, VecDeque};

use ordlog_insight::Survey;

pub const KEPT_MS: i64 = 3600 * 1000;
/// For each series, and for all groups' together.
const MOST_POINTS: usize = 600;
const MOST_GROUP_POINTS: usize = 1_000_000;

/// Times in milliseconds since 1970, each with a value.
#[derive(Default, Clone, serde::Serialize)]
pub struct Series(VecDeque<(i64, i64)>);

impl Series {
    fn push(&mut self, at_ms: i64, value: i64, most: usize) {
        self.0.retain(|point| point.0 > at_ms - KEPT_MS);
        // The older half is thinned, so that a full series still reaches back.
        if self.0.len() >= most {
            let mut index = 0..;
            self.0.retain(|_| index.next().is_some_and(|index| index % 2 == 1 || index > most / 2));
        }
        self.0.push_back((at_ms, value));
    }
}

#[derive(Default)]
pub struct Past {
    pub throughput: Series,
    pub lags: BTreeMap<String, Series>,
}

impl Past {
    pub fn note(&mut self, survey: &Survey, records_per_second: Option<f64>) {
        records_per_second.inspect(|rate| self.throughput.push(survey.at_ms, rate.round() as i64, MOST_POINTS));
        self.lags.retain(|name, _| survey.groups.contains_key(name));
        let most = (MOST_GROUP_POINTS / survey.groups.len().max(1)).clamp(4, MOST_POINTS);
        for group in survey.groups.values() {
            self.lags.entry(group.name.clone()).or_default().push(survey.at_ms, survey.lag(group), most);
        }
    }
}
