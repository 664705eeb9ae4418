use ordlog_protocol::compression::Codec;
use proptest::prelude::*;

use super::topic::TOPIC_SETTINGS;
use super::*;

fn overrides(pairs: &[(&str, &str)]) -> Overrides {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn started_with(pairs: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    for (name, value) in pairs {
        settings.set(name, value).unwrap();
    }
    settings
}

fn topic_with(settings: &Settings, pairs: &[(&str, &str)]) -> TopicSettings {
    let unset = &Overrides::new();
    settings.topic(Layers { topic: &overrides(pairs), broker: unset, cluster: unset })
}

#[test]
fn a_topic_has_kafkas_defaults() {
    let expected = TopicSettings {
        min_insync_replicas: 1,
        delete: true,
        compact: false,
        retention_ms: Some(604_800_000),
        retention_ms_is_default: true,
        retention_bytes: None,
        segment_bytes: 1 << 30,
        segment_ms: 604_800_000,
        max_message_bytes: 1_048_588,
        log_append_time: false,
        timestamp_before_max_ms: i64::MAX,
        timestamp_after_max_ms: 3_600_000,
        delete_retention_ms: 86_400_000,
        min_compaction_lag_ms: 0,
        max_compaction_lag_ms: i64::MAX,
        min_cleanable_dirty_ratio: 0.5,
        compression: None,
        ordered_growth: true,
        partitioner: Partitioner::Any,
    };
    assert_eq!(topic_with(&Settings::default(), &[]), expected);
}

#[test]
fn every_default_is_accepted_and_reads_back() {
    for setting in broker::all() {
        let Some(default) = (setting.get)(&Settings::default()) else { continue };
        assert_eq!((setting.get)(&started_with(&[(setting.names[0], &default)])), Some(default));
    }
    for setting in TOPIC_SETTINGS {
        assert!(check_topic_setting(setting.name, setting.default).is_ok(), "{}", setting.name);
    }
}

#[test]
fn the_highest_level_wins() {
    let settings = started_with(&[("log.retention.hours", "1")]);
    let unset = &Overrides::new();
    let topic = &overrides(&[("retention.ms", "1")]);
    let (broker, cluster) = (&overrides(&[("log.retention.ms", "2")]), &overrides(&[("log.retention.ms", "3")]));
    let retention = |topic, broker, cluster| settings.topic(Layers { topic, broker, cluster }).retention_ms;
    assert_eq!(retention(topic, broker, cluster), Some(1));
    assert_eq!(retention(unset, broker, cluster), Some(2));
    assert_eq!(retention(unset, unset, cluster), Some(3));
    assert_eq!(retention(unset, unset, unset), Some(3_600_000));
}

#[test]
fn names_of_one_setting_keep_their_rank_in_any_order() {
    let mut settings = started_with(&[("log.retention.hours", "1"), ("log.retention.ms", "5"), ("log.dirs", "a")]);
    let outranked = Warning::Outranked { name: "log.retention.minutes".to_owned(), by: "log.retention.ms" };
    assert_eq!(settings.set("log.retention.minutes", "2").unwrap(), Some(outranked));
    assert_eq!(topic_with(&settings, &[]).retention_ms, Some(5));
    assert!(settings.set("log.dir", "b").unwrap().is_some());
    assert_eq!(settings.data_dir, Path::new("a"));
}

#[test]
fn retention_that_equals_the_default_still_counts_as_set() {
    assert!(!topic_with(&started_with(&[("log.retention.hours", "168")]), &[]).retention_ms_is_default);
    assert_eq!(topic_with(&started_with(&[("log.retention.hours", "-1")]), &[]).retention_ms, None);
}

#[test]
fn topic_values_are_trimmed_and_unreadable_ones_passed_over() {
    let pairs = [("cleanup.policy", " compact , delete"), ("compression.type", "uncompressed "), ("retention.ms", "?")];
    let topic = topic_with(&Settings::default(), &pairs);
    assert!(topic.compact && topic.delete);
    assert_eq!((topic.compression, topic.retention_ms), (Some(Codec::None), Some(604_800_000)));
}

#[test]
fn listeners_give_an_address() {
    for (listeners, address) in [
        ("PLAINTEXT://:9092,CONTROLLER://:9093", "0.0.0.0:9092"),
        ("plaintext://[::1]:1", "[::1]:1"),
        ("localhost:0", "localhost:0"),
    ] {
        assert_eq!(started_with(&[("listeners", listeners)]).listeners[0].address(), address);
    }
    assert_eq!(started_with(&[("advertised.listeners", "[::1]:1")]).advertised[0].host, "::1");
}

#[test]
fn refusals_name_the_setting_and_the_cause() {
    for (name, value, cause) in [
        ("num.partition", "1", "correct its name"),
        ("num.partitions", "0", "from 1 to"),
        ("delete.topic.enable", "yes", "true or false"),
        ("log.dirs", "\"a\"", "quotes"),
        ("log.dirs", "a,b", "one folder"),
        ("listeners", "PLAINTEXT://:1,PLAINTEXT://:2", "a name of its own"),
        ("listeners", "localhost", "host:port"),
        ("advertised.listeners", "0.0.0.0:9092", "clients reach"),
        ("listener.security.protocol.map", "OUTSIDE:TLS", "SASL_SSL"),
        ("offsets.topic.replication.factor", "0", "at least 1"),
        ("controller.quorum.voters", "1@a:1,2@b:1", "--peers"),
        ("ssl.keystore.type", "JKS", "PEM"),
        ("listener.name.a.ssl.client.auth", "yes", "required"),
        ("listener.name.a.plain.sasl.jaas.config", "x", "ordlog user add"),
        ("super.users", "User:a,User:b", "with ;"),
        ("retention.ms", "1", "log.retention.ms"),
        ("log.retention.hours", "0", "-1 to keep"),
        ("log.cleanup.policy", "Compact", "delete, compact"),
    ] {
        let message = Settings::default().set(name, value).unwrap_err().to_string();
        assert!(message.starts_with(name) && message.contains(cause), "{message}");
    }
}

#[test]
fn a_listeners_own_settings_beat_the_general_ones() {
    use ordlog_security::tls::ClientAuth;
    let mut settings = started_with(&[
        ("listeners", "INSIDE://:1,SASL_SSL://:2,SSL://:3"),
        ("listener.security.protocol.map", "inside:SSL"),
        ("ssl.client.auth", "required"),
        ("listener.name.ssl.ssl.client.auth", "none"),
    ]);
    let asked = ["INSIDE", "SASL_SSL", "SSL"].map(|name| settings.protection(name).unwrap().client_auth);
    assert_eq!(asked, [ClientAuth::Required, ClientAuth::None, ClientAuth::None]);
    assert!(settings.check().is_ok() && settings.checks_acls() && !Settings::default().checks_acls());
    settings.set("listener.name.insde.ssl.client.auth", "required").unwrap();
    assert!(settings.check().unwrap_err().to_string().contains("no listener has that name"));
    assert!(started_with(&[("listeners", "OUTSIDE://:1")]).check().unwrap_err().to_string().contains("protocol.map"));
}

#[test]
fn a_refusal_does_not_quote_a_secret() {
    for name in ["sasl.static.users", "ssl.key.password", "sasl.jaas.config", "listener.name.a.ssl.keystore.key"] {
        let message = Settings::default().set(name, "ann=hunter2").unwrap_err().to_string();
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn only_topic_defaults_are_dynamic() {
    assert!(check_dynamic_setting("log.retention.ms", "1").is_ok());
    assert!(matches!(check_dynamic_setting("log.retention.hours", "1"), Err(SettingError::ReadOnly { .. })));
    assert!(matches!(check_dynamic_setting("node.id", "1"), Err(SettingError::ReadOnly { .. })));
    assert!(matches!(check_dynamic_setting("retention.ms", "1"), Err(SettingError::Unknown { .. })));
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md")).unwrap();
    let assert_listed = |words: &[&str]| {
        let listed = manual.lines().any(|line| words.iter().all(|word| line.contains(&format!("`{word}`"))));
        assert!(listed, "docs/configuration.md has no line with {words:?}");
    };
    for setting in broker::all() {
        let default = (setting.get)(&Settings::default());
        assert_listed(&[setting.names, default.as_deref().as_slice()].concat());
    }
    for setting in TOPIC_SETTINGS {
        let mut words: Vec<_> = setting.broker_names.iter().map(|broker| broker.name).collect();
        words.push(setting.name);
        words.extend(setting.works().then_some(setting.default));
        assert_listed(&words);
    }
    for name in foreign::TUNING.iter().chain(foreign::CONDITIONAL.iter().map(|setting| &setting.name)) {
        assert_listed(&[name]);
    }
}

proptest! {
    #[test]
    fn a_refused_value_changes_nothing(
        setting in 0..broker::all().count(),
        value in prop_oneof![".*", "-?[0-9]{1,20}", "(PLAINTEXT://)?[\\[\\]:a0-9,]{0,12}"],
    ) {
        let mut settings = Settings::default();
        if settings.set(broker::all().nth(setting).unwrap().names[0], &value).is_err() {
            prop_assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::default()));
        }
    }
}
