//! Compares two replies by their printed forms.

use ordlog_protocol::ErrorCode;

/// Their values are each broker's own choice.
const FREE: &[&str] = &[
    "error_message",
    "throttle_time_ms",
    "host",
    "port",
    "cluster_id",
    "log_dir",
    "total_bytes",
    "usable_bytes",
    "partition_size",
    "documentation",
    "batch_index_error_message",
    "heartbeat_interval_ms",
    "unknown_tagged_fields",
];
/// Only whether they are set can be compared.
const ISSUED: &[&str] =
    &["producer_id", "topic_id", "member_id", "leader", "session_id", "transaction_start_time_ms", "last_timestamp"];

/// Each field as its path and its value. A list also has its length.
fn flatten(printed: &str) -> Vec<(String, String)> {
    let (mut path, mut fields) = (Vec::<(&str, Option<usize>)>::new(), Vec::<(String, String)>::new());
    for line in printed.lines().map(|line| line.trim().trim_end_matches(',')) {
        if matches!(line, "}" | "]" | ")") {
            path.pop();
            continue;
        }
        let named = line
            .split_once(": ")
            .filter(|(name, _)| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'));
        let (name, value) = named.unwrap_or(("", line));
        if let Some((_, Some(list))) = path.last() {
            fields[*list].1.push('.');
        }
        let names: Vec<_> = path.iter().map(|(name, _)| *name).chain([name]).filter(|name| !name.is_empty()).collect();
        let (field, is_free) =
            (names.last().copied().unwrap_or_default(), names.iter().any(|name| FREE.contains(name)));
        let value = match value {
            _ if is_free => None,
            "[" | "[]" => Some("list".to_owned()),
            _ if value.ends_with(['{', '(']) => (value == "Some(").then(|| "some".to_owned()),
            _ if ISSUED.contains(&field) => {
                let is_unset = matches!(value, "-1" | "\"\"" | "None" | "00000000-0000-0000-0000-000000000000");
                Some(if is_unset || (field, value) == ("session_id", "0") { "unset" } else { "set" }.to_owned())
            }
            _ if field.ends_with("error_code") => {
                Some(ErrorCode::try_from_code(value.parse().unwrap()).map_or("ok".into(), |error| format!("{error:?}")))
            }
            _ => Some(value.chars().take(60).collect()),
        };
        let is_list = value.is_some() && line.ends_with('[');
        fields.extend(value.map(|value| (names.join("."), value)));
        if line.ends_with(['{', '[', '(']) {
            path.push((name, is_list.then(|| fields.len() - 1)));
        }
    }
    fields
}

/// As `path: ours / theirs`. A different error or shape hides what follows from it.
pub fn compare(ours: &str, theirs: &str) -> Vec<String> {
    let mut differences = Vec::new();
    let (ours, theirs) = (flatten(ours), flatten(theirs));
    let errors = |fields: &[(String, String)]| {
        Vec::from_iter(fields.iter().filter(|(path, _)| path.ends_with("error_code")).cloned())
    };
    let [ours, theirs] =
        match errors(&ours).iter().zip(&errors(&theirs)).any(|(one, other)| one.0 == other.0 && one.1 != other.1) {
            true => [errors(&ours), errors(&theirs)],
            false => [ours, theirs],
        };
    for ((path, one), (_, other)) in ours.iter().zip(&theirs).filter(|(one, other)| one != other) {
        differences.push(format!("{path}: {one} / {other}"));
        if [one, other].iter().any(|value| value.starts_with("list") || *value == "some") {
            break;
        }
    }
    differences
}

/// `*` stands for any text.
pub fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == text,
        Some((start, rest)) => {
            text.strip_prefix(start).is_some_and(|text| (0..=text.len()).any(|skipped| matches(rest, &text[skipped..])))
        }
    }
}

#[test]
fn it_finds_a_changed_value_error_or_length_and_passes_over_free_fields() {
    use ordlog_protocol::messages::metadata_response::{
        MetadataResponse, MetadataResponseBroker, MetadataResponseTopic,
    };
    let reply = |port, error_code, topics, is_internal| {
        let topic = MetadataResponseTopic::default().with_error_code(error_code).with_is_internal(is_internal);
        let brokers = vec![MetadataResponseBroker::default().with_port(port)];
        format!("{:#?}", MetadataResponse::default().with_brokers(brokers).with_topics(vec![topic; topics]))
    };
    let ours = reply(1, 0, 1, false);
    assert_eq!(compare(&ours, &reply(2, 0, 1, false)), [""; 0]);
    assert_eq!(compare(&ours, &reply(1, 0, 1, true)), ["topics.is_internal: false / true"]);
    assert_eq!(compare(&ours, &reply(1, 3, 1, true)), ["topics.error_code: ok / UnknownTopicOrPartition"]);
    assert_eq!(compare(&ours, &reply(1, 0, 2, false)), ["topics: list. / list.."]);
}
