//! `ordlog doctor`

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use clap::builder::PossibleValuesParser;
use ordlog_insight::doctor::{self, Finding, Report, Rule, Severity};
use ordlog_insight::groups::WINDOW;
use ordlog_insight::words::list;
use ordlog_insight::{Scope, Survey};

use super::output::{counted, note, printable, report};
use super::{Common, Outcome};

const EXAMPLES: &str = "\
Exit status, as monitors such as Nagios expect:
  0 nothing found   1 warnings   2 something critical   3 it could not check

Examples:
  ordlog doctor
  ordlog doctor -b kafka-1:9092 --topic orders --json
  ordlog doctor --ignore idle-members";

/// Find what breaks order or makes lag grow, with the evidence, the culprit and the cure
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Doctor {
    /// Only this topic and the groups that read it; it may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Only this group and the topics that it reads; it may be repeated
    #[arg(short, long = "group", value_name = "GROUP", conflicts_with = "topics")]
    groups: Vec<String>,
    /// Leave out what this rule finds; it may be repeated
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Rule::ALL.iter().map(|rule| rule.name())))]
    ignore: Vec<String>,
    #[command(flatten)]
    window: Window,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Window {
    /// How far back trends look; a partition is stuck after this long without progress
    #[arg(long, value_name = "SECONDS", default_value = WINDOW.as_secs().to_string(), value_parser = window)]
    pub window: Duration,
}

fn window(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
    seconds.map(Duration::from_secs).ok_or("expected whole seconds, from 1 to 86400")
}

impl Doctor {
    pub async fn run(self) -> ExitCode {
        let found = match self.examine().await {
            Ok(found) => found,
            Err(error) => {
                note(format_args!("error: {error}"));
                return 3.into();
            }
        };
        // The exit status must tell what was found, even to a caller that has closed the pipe.
        if let Err(cause) = report(self.common.json, describe(&found), &found) {
            tracing::debug!("{cause}");
        }
        ExitCode::from(match found.findings.first().map(|finding| finding.severity) {
            Some(Severity::Critical) => 2,
            Some(Severity::Warning) => 1,
            None if found.unchecked.is_empty() => 0,
            None => 3,
        })
    }

    async fn examine(&self) -> Outcome<Report> {
        let client = self.common.connect().await?;
        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        let scope = match (&topics[..], &self.groups[..]) {
            ([], []) => Scope::All,
            ([], groups) => Scope::Groups(groups),
            (topics, _) => Scope::Topics(topics),
        };
        for group in &self.groups {
            client.admin().group(group).await?;
        }
        let survey = Survey::take(&client, scope).await?;
        let mut found = doctor::examine(&client, &survey, self.window.window).await?;
        found.findings.retain(|finding| !self.ignore.iter().any(|rule| rule == finding.rule.name()));
        Ok(found)
    }
}

/// The first line is what a monitor shows.
fn describe(report: &Report) -> String {
    let verdict = match report.findings.len() {
        0 => "Nothing found".into(),
        count => counted(count, "finding"),
    };
    let (topics, groups) = (counted(report.topics, "topic"), counted(report.groups, "group"));
    let mut lines =
        vec![format!("{verdict} in {topics}, {groups} and {}.", counted(report.sampled_records, "sampled record"))];
    lines.extend(report.unchecked.iter().map(|what| format!("Not checked: {what}")));
    for Finding { rule, severity, summary, evidence, culprits, cure, .. } in &report.findings {
        let severity = if *severity == Severity::Critical { "CRITICAL" } else { "WARNING" };
        lines.extend([String::new(), format!("{severity:9} {summary} [{}]", rule.name())]);
        lines.extend(evidence.iter().map(|evidence| format!("evidence  {evidence}")));
        lines.extend((!culprits.is_empty()).then(|| format!("culprit   {}", list(culprits))));
        lines.push(format!("cure      {cure}"));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
