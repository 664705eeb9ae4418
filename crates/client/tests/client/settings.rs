use ordlog_client::*;

use crate::rig::*;

fn load(text: &str) -> Result<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Config::default().load(&file).map(|config| format!("{config:?}"))
}

#[test]
fn a_properties_file_gives_what_the_builder_gives() {
    let built = Config::new("a:1,b:2").client_id(Some("kasse-ö".into())).linger(millis(20)).compression(Codec::Lz4);
    let built = format!("{:?}", built.assignors(vec![Assignor::RoundRobin, Assignor::CooperativeSticky]));
    let clean = "bootstrap.servers=a:1,b:2\nclient.id=kasse-ö\nlinger.ms=20\ncompression.type=lz4\n\
                 partition.assignment.strategy=roundrobin,cooperative-sticky\n";
    let as_typed = "\u{feff}# Kafka\r\n\r\nBootstrap.Servers = a:1,b:2 \r\nclient.id: kasse-ö\r\nlinger.ms 20\r\ncompression.type=LZ4\r\n\
                    security.protocol=PLAINTEXT\r\nkey.serializer=x\r\npartition.assignment.strategy=\\\r\n  \
                    org.apache.kafka.clients.consumer.RoundRobinAssignor, org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
    assert_eq!((load(clean).unwrap(), load(as_typed).unwrap()), (built.clone(), built));
}

#[test]
fn a_wrong_setting_is_named() {
    for (text, message) in [
        ("linger=5", "\"linger\" is not a setting"),
        ("linger.ms=5s", "linger.ms is \"5s\", but must be a whole number"),
        ("acks=2", "one of all, -1, 1, 0"),
        ("security.protocol=TLS", "one of PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL"),
    ] {
        let error = load(text).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn idempotence_is_never_given_up_silently() {
    let rig = Rig::new(1).await;
    for client in
        [rig.client.with(|config| config.acks(Acks::Leader)), rig.client.with(|config| config.max_in_flight(6))]
    {
        assert!(client.producer(&rig.topic).err().unwrap().to_string().contains("enable.idempotence=false"));
    }
}

#[tokio::test]
async fn an_assignor_that_the_protocol_would_ignore_is_refused() {
    let rig = Rig::new(1).await;
    for (protocol, name, value) in
        [("consumer", "partition.assignment.strategy", "range"), ("classic", "group.remote.assignor", "uniform")]
    {
        let client =
            rig.client.with(|config| config.set("group.protocol", protocol).unwrap().set(name, value).unwrap());
        assert!(client.consumer(&rig.topic, &rig.group).err().unwrap().to_string().contains(name));
    }
}
