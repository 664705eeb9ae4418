use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::Process;

const SERVE: &str = "serve --listen 127.0.0.1:0 --http off";

/// The settings that Kafka's sample `server.properties` makes, with addresses and a folder fit for a test.
const KAFKA_SAMPLE: &str = include_str!("server.properties");

fn folder_with(properties: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("server.properties"), properties).unwrap();
    folder
}

#[test]
fn it_says_how_to_connect_and_stops_cleanly_on_either_signal() {
    let folder = TempDir::new().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut broker = Process::start(folder.path(), SERVE, &[]);
        let _idle_client = TcpStream::connect(broker.ready()).unwrap();
        assert!(folder.path().join("ordlog-data").is_dir());
        assert_eq!(broker.stop(signal).code(), Some(0));
        assert!(!broker.stderr().contains("WARN"), "{}", broker.stderr());
    }
}

#[test]
fn a_flag_beats_a_variable_and_a_variable_beats_the_file() {
    let folder = folder_with("advertised.listeners=PLAINTEXT://file:1");
    let (pair, named) = (("ORDLOG_SET", "node.id=2; advertised.listeners=pair:1"), ("ORDLOG_ADVERTISE", "named:1"));
    for (flags, variables, expected) in [
        ("", &[][..], "file:1"),
        ("", &[("ORDLOG_ADVERTISE", "")], "file:1"),
        ("-X node.id=2", &[pair], "pair:1"),
        ("", &[pair, named], "named:1"),
        ("-X advertised.listeners=x:1", &[pair, named], "x:1"),
        ("--advertise flag:1 -X advertised.listeners=x:1", &[named], "flag:1"),
    ] {
        let data = TempDir::new().unwrap();
        let arguments = format!("{SERVE} --config {}/server.properties {flags}", folder.path().display());
        assert_eq!(Process::start(data.path(), &arguments, variables).ready(), expected);
    }
}

#[test]
fn variables_alone_configure_it_and_unknown_ones_get_a_warning() {
    let folder = folder_with("num.io.threads=4");
    let variables = [
        ("ORDLOG_LISTEN", "127.0.0.1:0"),
        ("ORDLOG_DATA_DIR", "a,b"),
        ("ORDLOG_FSYNC", "off"),
        ("ORDLOG_CONFIG", "server.properties"),
        ("ORDLOG_LOG_LEVEL", "warn"),
        ("ORDLOG_LISTNE", "x"),
    ];
    let mut broker = Process::start(folder.path(), "serve", &variables);
    broker.ready();
    assert!(folder.path().join("a,b").is_dir());
    let log = broker.stderr();
    assert!(log.contains("ORDLOG_LISTNE is not") && log.contains("num.io.threads has no effect"), "{log}");
    assert_eq!(log.matches("ORDLOG_").count(), 1, "{log}");
    assert!(!log.contains("INFO"), "{log}");
}

#[test]
fn kafkas_sample_settings_start_it() {
    let folder = folder_with(KAFKA_SAMPLE);
    let mut broker = Process::start(folder.path(), "serve --config server.properties", &[]);
    assert_eq!(broker.ready(), "localhost:9092");
    assert!(folder.path().join("kafka-logs").is_dir());
    assert!(broker.stderr().contains("CONTROLLER listener"));
}

#[test]
fn a_file_saved_on_windows_is_read() {
    let folder = folder_with("\u{feff}log.dirs = données \r\n\r\n  fsync : OFF\t\r\ndelete.topic.enable=TRUE \r\n");
    Process::start(folder.path(), &format!("{SERVE} --config server.properties"), &[]).ready();
    assert!(folder.path().join("données").is_dir());
}

#[test]
fn bad_settings_stop_start_up_before_anything_is_written() {
    let folder = folder_with("# TLS\nssl.key.password=secret\n");
    fs::write(folder.path().join("latin1"), b"log.dirs=donn\xe9es\n").unwrap();
    for (flags, expected) in [
        ("-X num.partition=3", "-X: num.partition is not a setting"),
        ("-X num.partitions", "expected KEY=VALUE"),
        ("-X default.replication.factor=3", "default.replication.factor cannot be \"3\""),
        ("-X group.max.session.timeout.ms=1", "group.min.session.timeout.ms must not be greater"),
        ("--fsync maybe", "expected on or off"),
        ("--advertise 9092", "--advertise: "),
        ("--config missing", "cannot read missing"),
        ("--config server.properties", "server.properties, line 2: ssl.key.password is not supported"),
        ("--config latin1", "save the file as UTF-8"),
    ] {
        let error = Process::start(folder.path(), &format!("{SERVE} {flags}"), &[]).refusal();
        assert!(error.contains(expected) && !error.contains("secret"), "{error}");
    }
    assert!(!folder.path().join("ordlog-data").exists());
}

#[test]
fn a_second_broker_on_the_same_folder_is_refused_until_the_first_dies() {
    let folder = TempDir::new().unwrap();
    let mut first = Process::start(folder.path(), SERVE, &[]);
    let address = first.ready();
    let error = Process::start(folder.path(), SERVE, &[]).refusal();
    assert!(error.contains("ordlog-data"), "{error}");
    assert!(TcpStream::connect(address).is_ok());
    first.stop(Signal::KILL);
    Process::start(folder.path(), SERVE, &[]).ready();
}

#[test]
fn a_port_in_use_is_named() {
    let (folder, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let error = Process::start(folder.path(), &format!("serve --listen {address}"), &[]).refusal();
    assert!(error.contains(&address), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_open_file_limit_is_raised() {
    let folder = TempDir::new().unwrap();
    let script = format!("ulimit -Sn 128 && ulimit -Hn 512 && exec \"$0\" {SERVE}");
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_ordlog")]).env_clear().current_dir(folder.path());
    let mut broker = Process::spawn(&mut shell);
    broker.ready();
    let limits = fs::read_to_string(format!("/proc/{}/limits", broker.id())).unwrap();
    let open_files = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
    assert_eq!(open_files.matches("512").count(), 2, "{open_files}");
}

#[test]
fn the_manual_has_every_variable_that_help_shows() {
    let folder = TempDir::new().unwrap();
    let mut help = Process::start(folder.path(), "serve --help", &[]);
    assert!(help.exit().success());
    let help = help.stdout();
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md")).unwrap();
    let variables: Vec<_> = help.split([' ', '=', '\n']).filter(|word| word.starts_with("ORDLOG_")).collect();
    assert!(variables.len() >= 7 && help.contains("Examples:"), "{help}");
    for variable in variables {
        assert!(manual.contains(&format!("`{variable}`")), "{variable}");
    }
}

#[test]
fn the_console_reaches_its_broker_whatever_is_advertised_and_a_taken_address_is_refused() {
    let folder = TempDir::new().unwrap();
    let mut broker =
        Process::start(folder.path(), "serve --listen 127.0.0.1:0 --advertise 127.0.0.1:1 --http 127.0.0.1:0", &[]);
    broker.ready();
    let said = broker.stdout();
    let address = said.split_once("http://").unwrap().1.split_once('/').unwrap().0;
    let get = |path: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).map(|_| reply).unwrap()
    };
    broker.until(|_| get("/ready").starts_with("HTTP/1.1 200").then_some(()));
    assert!(get("/metrics").contains("kafka_broker_info{address=\"127.0.0.1:1\",id=\"1\"} 1\n"));

    let second = format!("serve --listen 127.0.0.1:0 --data-dir other --http {address}");
    assert!(Process::start(folder.path(), &second, &[]).refusal().starts_with("cannot serve HTTP on"));
}
