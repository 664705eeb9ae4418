use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::Process;
use crate::shell::Shell;

const SERVE: &str = "serve --nodes 3 --listen 127.0.0.1:0 --http off";

#[test]
fn a_local_cluster_keeps_its_records_and_one_of_its_folders_can_recover_them() {
    let (shell, folder) = (Shell::new(), TempDir::new().unwrap());
    let mut cluster = Process::start(folder.path(), SERVE, &[]);
    let brokers = format!("export ORDLOG_BROKERS={};", cluster.ready());
    let status = shell.out(&format!("{brokers} ordlog cluster status --wait"));
    assert!(status.matches(" up ").count() == 3 && status.contains("All 13 shards are in place"), "{status}");
    shell.out(&format!("{brokers} ordlog topic create events --partitions 6 && seq 100 | ordlog produce events"));
    shell.refuses(&format!("{brokers} ordlog cluster remove 2"), "Add another node first");
    shell.refuses(&format!("{brokers} ordlog cluster add 4=nowhere"), "expected host:port");
    assert!(shell.out(&format!("{brokers} ordlog cluster add 4=127.0.0.1:1")).contains("--node-id 4 --peers 1="));
    let awaiting = shell.run(&format!("{brokers} ordlog cluster status"));
    assert!(awaiting.status == 3 && awaiting.out.contains("awaited"), "{awaiting:?}");
    assert_eq!(shell.out(&format!("{brokers} ordlog cluster remove 4 --wait")), "Node 4 is removed.\n");
    assert_eq!(cluster.stop(Signal::TERM).code(), Some(0));

    let count = |brokers: String| shell.out(&format!("ordlog consume events -e -b {brokers} | wc -l"));
    let mut cluster = Process::start(folder.path(), SERVE, &[]);
    assert_eq!(count(cluster.ready()), "100\n");
    assert_eq!(cluster.stop(Signal::TERM).code(), Some(0));

    let recover = format!("ordlog cluster recover --data-dir {}/ordlog-data/node-2", folder.path().display());
    shell.refuses(&format!("{recover} --lost 1"), "no shard needs");
    let unconfirmed = shell.refuses(&format!("{recover} --lost 1,3"), "--yes");
    assert!(
        unconfirmed.err.contains("only the lost nodes had are lost") && unconfirmed.out.contains("goes on from here")
    );
    shell.out(&format!("{recover} --lost 1,3 --yes"));
    let alone = "serve --data-dir ordlog-data/node-2 --node-id 2 --peers 2=127.0.0.1:1 --peer-listen 127.0.0.1:0";
    let mut survivor = Process::start(folder.path(), &format!("{alone} --listen 127.0.0.1:0 --http off"), &[]);
    assert_eq!(count(survivor.ready()), "100\n");
}

#[test]
fn settings_that_do_not_fit_a_cluster_are_refused_with_their_cause() {
    let shell = Shell::new();
    for (flags, cause) in [
        ("--peers 1=a:1,2=b:1,3=c:1 --fsync off", "can lose the cluster's data"),
        ("--nodes 3 --fsync off --listen 127.0.0.1:0", "can lose the cluster's data"),
        ("--peers 2=b:1,3=c:1", "it must list this node"),
        ("--peers 1=a:1,1=b:1", "repeats an id or an address"),
        ("--peers a:1,b:1", "expected ID=HOST:PORT"),
        ("--peers 1=0.0.0.0:1", "by which other nodes reach"),
        ("--peer-listen :9093", "it needs --peers"),
        ("--peers 1=a:1 -X default.replication.factor=5", "a cluster keeps 3 copies"),
        ("-X offsets.topic.replication.factor=3", "a single broker keeps one copy"),
    ] {
        shell.refuses(&format!("ordlog serve --http off {flags}"), cause);
    }
    shell.refuses("ordlog cluster status", "runs on its own");
}
