//! TLS and logins, against embedded brokers.

use std::path::PathBuf;

use ordlog_broker::{Broker, LocalCluster, Settings, StartError};
use ordlog_client::acl::{Acl, Filter, Operation, ResourceType};
use ordlog_client::*;
use ordlog_security::sasl::Credential;
use ordlog_security::tls::Authority;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use crate::rig::{Numbers, eventually, soon, take};

struct Keys {
    folder: TempDir,
    authority: Authority,
}

impl Keys {
    fn new() -> Self {
        let (authority, certificate) = Authority::generate().unwrap();
        let keys = Self { folder: TempDir::new().unwrap(), authority };
        std::fs::write(keys.path("ca"), certificate).unwrap();
        keys.issue("node", &["127.0.0.1".into()]);
        keys
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn issue(&self, name: &str, hosts: &[String]) -> PathBuf {
        std::fs::write(self.path(name), self.authority.issue(name, hosts).unwrap().expose()).unwrap();
        self.path(name)
    }

    fn settings(&self, more: &[(&str, &str)]) -> Settings {
        let (mut settings, [node, ca]) =
            (Settings::default(), ["node", "ca"].map(|it| self.path(it).display().to_string()));
        let admin = format!("admin={}", Credential::new(Hash::Sha512, "admin's").encode());
        let usual = [
            ("listeners", "SASL_SSL://:0,SSL://:0"),
            ("ssl.keystore.location", &node),
            ("ssl.truststore.location", &ca),
            ("ssl.client.auth", "required"),
            ("sasl.static.users", &admin),
            ("super.users", "User:admin"),
            ("offsets.topic.num.partitions", "2"),
        ];
        usual.iter().chain(more).for_each(|(name, value)| _ = settings.set(name, value).unwrap());
        settings
    }

    fn config(&self, address: &str, protocol: SecurityProtocol) -> Config {
        Config::new(address).security_protocol(protocol).truststore(Some(self.path("ca")))
    }

    fn login(&self, address: &str, user: &str, password: &str) -> Config {
        self.config(address, SecurityProtocol::SaslSsl).username(Some(user.into())).password(Some(password.into()))
    }
}

async fn refusal(config: Config) -> String {
    match soon(Client::new(config)).await {
        Err(Error::Authentication { cause, .. } | Error::Certificate { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_mechanism_works_on_a_cluster_with_only_the_usual_rights() {
    let keys = Keys::new();
    let settings = keys.settings(&[("ssl.principal.mapping.rules", "RULE:CN=(.*)/$1/")]);
    let cluster = LocalCluster::temporary(settings, 3).await.unwrap();
    let (address, topic) = (cluster.bootstrap_servers(), Topic::<String, String>::new("orders"));
    let admin = Client::new(keys.login(&address, "admin", "admin's")).await.unwrap().admin();
    admin.create_topic(&NewTopic::new("orders").partitions(6)).await.unwrap();
    admin.set_password("a,n=n", &"päss word".into()).await.unwrap();
    let rights = [
        (Operation::Write, ResourceType::Topic),
        (Operation::Read, ResourceType::Topic),
        (Operation::Read, ResourceType::Group),
    ];
    let acls: Vec<_> = ["a,n=n", "bob"]
        .iter()
        .flat_map(|user| rights.map(|(right, on)| Acl::allow(user, right, on, "orders")))
        .collect();
    admin.create_acls(&acls).await.unwrap();
    assert_eq!(admin.acls(&Filter::default()).await.unwrap().len(), 6);

    let by_password =
        Mechanism::ALL[..3].iter().map(|&it| keys.login(&address, "a,n=n", "päss word").sasl_mechanism(Some(it)));
    let by_certificate = keys.config(&cluster.brokers()[2].ports()[1].advertised, SecurityProtocol::Ssl);
    for config in by_password.chain([by_certificate.keystore(Some(keys.issue("bob", &[])))]) {
        let client = Client::new(config).await.unwrap();
        let (producer, large) = (client.producer(&topic).unwrap(), "x".repeat(700_000));
        for key in 0..6 {
            soon(producer.send(&key.to_string(), &large)).await.unwrap();
        }
        let (mut consumer, mut count) = (client.consumer(&topic, "orders").unwrap(), 0);
        while count < 6 {
            for record in &soon(consumer.poll()).await.unwrap() {
                count += usize::from(record.value().unwrap() == large);
                record.finish();
            }
        }
        consumer.close().await.unwrap();
        let created = client.admin().create_topic(&NewTopic::new("other")).await;
        assert_eq!(created.unwrap_err().code(), Some(ErrorCode::TopicAuthorizationFailed));
    }
    cluster.stop().await.unwrap();
}

#[tokio::test]
async fn a_refusal_by_either_side_names_its_cause_at_once() {
    let (keys, strangers) = (Keys::new(), Keys::new());
    let broker = Broker::temporary_with(keys.settings(&[])).await.unwrap();
    let [logins, mutual] = [0, 1].map(|index| broker.ports()[index].advertised.clone());
    assert!(refusal(keys.login(&logins, "admin", "wrong")).await.contains("password is wrong"));
    assert!(refusal(strangers.login(&logins, "admin", "admin's")).await.contains("certificate"));
    let bearer = keys.config(&logins, SecurityProtocol::SaslSsl).token_source(|| async { Ok::<_, String>("token") });
    assert!(refusal(bearer).await.contains("not OAUTHBEARER"));

    let by_name = keys.login(&logins.replace("127.0.0.1", "localhost"), "admin", "admin's");
    assert!(refusal(by_name.clone()).await.contains("not valid for name"));
    Client::new(by_name.clone().host_name_check(HostNameCheck::Off)).await.unwrap();
    assert!(
        refusal(by_name.host_name_check(HostNameCheck::Off).truststore(Some(strangers.path("ca"))))
            .await
            .contains("certificate")
    );

    for keystore in [None, Some(strangers.issue("admin", &[]))] {
        assert!(soon(Client::new(keys.config(&mutual, SecurityProtocol::Ssl).keystore(keystore))).await.is_err());
    }
    let text = |name| Some(std::fs::read_to_string(name).unwrap().replace('\n', " ").into());
    let inline = Config::new(&mutual).security_protocol(SecurityProtocol::Ssl).truststore_pem(text(keys.path("ca")));
    Client::new(inline.keystore_pem(text(keys.issue("bob", &[])))).await.unwrap();
}

#[tokio::test]
async fn a_new_certificate_is_used_without_a_restart_and_a_broken_one_is_not() {
    let (old, new) = (Keys::new(), Keys::new());
    let broker = Broker::temporary_with(old.settings(&[])).await.unwrap();
    let connect = async |keys: &Keys| Client::new(keys.login(&broker.bootstrap_servers(), "admin", "admin's")).await;
    let (client, topic) = (connect(&old).await.unwrap(), Numbers::new("numbers"));
    let (producer, mut reader) = (client.producer(&topic).unwrap(), client.reader(&topic).unwrap());
    producer.send("key", 1).await.unwrap();
    assert_eq!(take(&mut reader, 1).await, [1]);

    std::fs::write(old.path("node"), "half a file").unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    connect(&old).await.unwrap();
    std::fs::copy(new.path("node"), old.path("node")).unwrap();
    eventually(async || connect(&new).await.is_ok()).await;
    assert!(connect(&old).await.is_err());
    producer.send("key", 2).await.unwrap();
    assert_eq!(take(&mut reader, 1).await, [2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_a_nodes_certificate_opens_the_port_between_nodes() {
    use ordlog_security::tls::{Connector, Material, Pem};
    let (keys, strangers) = (Keys::new(), Keys::new());
    let cluster = LocalCluster::temporary(keys.settings(&[]), 2).await.unwrap();
    let admin = Client::new(keys.login(&cluster.bootstrap_servers(), "admin", "admin's")).await.unwrap().admin();
    let address = admin.cluster().await.unwrap().unwrap().nodes.remove(0).peer_address;
    for (chain, is_greeted) in [
        (Some(keys.path("node")), true),
        (Some(keys.issue("bob", &[])), false),
        (Some(strangers.path("node")), false),
        (None, false),
    ] {
        let material = Material { chain: chain.map(Pem::File), key: None, trust: Some(Pem::File(keys.path("ca"))) };
        let socket = tokio::net::TcpStream::connect(&address).await.unwrap();
        let mut stream = Connector::new(material, true).unwrap().connect(socket, &address).await.unwrap();
        assert_eq!(soon(stream.input.read_u8()).await.is_ok(), is_greeted);
    }
    cluster.stop().await.unwrap();
}

#[tokio::test]
async fn no_port_without_authentication_is_opened_beyond_loopback() {
    let keys = Keys::new();
    let peers = [("peers", "1=127.0.0.1:1"), ("peer.listen", ":0"), ("security.inter.broker.protocol", "PLAINTEXT")];
    for exposure in [
        &[("listeners", ":0")][..],
        &[("listeners", "SSL://:0"), ("ssl.client.auth", "requested")],
        &[("listeners", "SASL_SSL://127.0.0.1:0"), peers[0], peers[1], peers[2]],
    ] {
        let mut settings = keys.settings(exposure);
        settings.data_dir = keys.path("data");
        assert!(matches!(Broker::start(settings).await, Err(StartError::Exposed(_))), "{exposure:?}");
    }
}

#[tokio::test]
async fn a_pause_for_a_quota_does_not_count_against_a_requests_time() {
    let broker = Broker::temporary().await.unwrap();
    let client = Client::connect(broker.bootstrap_servers()).await.unwrap();
    client.admin().set_quotas("ANONYMOUS", Quotas { produce: Some(10_000), fetch: None }).await.unwrap();
    let impatient = client.with(|config| config.request_timeout(std::time::Duration::from_secs(2)).retries(0));
    let (producer, value) = (impatient.producer(&Topic::<String, String>::new("t")).unwrap(), "x".repeat(40_000));
    for offset in 0..2 {
        assert_eq!(producer.send("key", &value).await.unwrap().offset, offset);
    }
}
