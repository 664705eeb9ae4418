use crate::shell::Shell;

#[test]
fn topics_are_managed_and_a_deletion_needs_consent() {
    let shell = Shell::new();
    assert_eq!(shell.out("ordlog topic create t -p 2 -c retention.ms=60000"), "Created t with 2 partitions.\n");
    shell.out("seq 5 | ordlog produce t -p 1 && ordlog topic alter t -p 4 -c segment.ms=70000 --unset retention.ms");
    assert_eq!(shell.out("ordlog topic list --json"), "[{\"topic\":\"t\",\"partitions\":4,\"replicas\":1}]\n");
    let described = shell.out("ordlog topic describe t");
    assert!(
        described.contains("0      0\n\nSETTING     VALUE\nsegment.ms  70000\n\n") && described.contains("0      5\n"),
        "{described}"
    );
    shell.refuses("ordlog topic alter t -p 2", "InvalidPartitions");

    let preview = "TOPIC  PARTITIONS  RECORDS\nt      4           5\n";
    assert_eq!(shell.refuses("ordlog topic delete t", "pass --yes").out, preview);
    shell.refuses("ordlog topic delete t typo --yes", "topic typo: it does not exist");
    assert_eq!(shell.out("ordlog topic delete t --dry-run"), preview);
    assert_eq!(
        shell.out("ordlog topic delete t -y && ordlog topic list --json"),
        format!("{preview}Deleted 1 topic.\n[]\n")
    );
}

#[test]
fn groups_show_their_lag_and_move_only_when_stopped_and_with_consent() {
    let shell = Shell::new();
    shell.out("seq 10 | ordlog produce t && ordlog consume t -g g -c 4");
    assert_eq!(shell.out("ordlog group list"), "GROUP  STATE  LAG\ng      Empty  6\n");
    assert!(shell.out("ordlog group describe g").ends_with("t      0          4          10   6    -\n"));
    let preview = shell.refuses("ordlog group seek g --to -1", "pass --yes").out;
    assert_eq!(preview, "TOPIC  PARTITION  FROM  TO  REPLAYED  SKIPPED\nt      0          4     9   0         5\n");
    shell.refuses("ordlog group seek g --to 11 --yes", "t[0] runs from offset 0 to 10");
    assert_eq!(shell.out("ordlog group seek g --to 2 --yes >/dev/null && ordlog consume t -g g -c 1"), "3\n");
    assert_eq!(shell.out("ordlog group seek new -t t --to -1 -y >/dev/null && ordlog consume t -g new -e"), "10\n");

    let _member = shell.start("exec ordlog consume t -g new");
    shell.out("until ordlog group describe new | grep Stable; do sleep 0.01; done");
    shell.refuses("ordlog group seek new --to beginning --yes", "stop its consumers first");
    shell.refuses("ordlog group delete g new --yes", "stop its consumers first");
    shell.out("ordlog group delete g --yes");
    shell.refuses("ordlog group describe g", "group g: it does not exist");
}

#[test]
fn flags_beat_the_file_and_an_unreachable_broker_is_one_line() {
    let shell = Shell::new();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = closed.local_addr().unwrap();
    shell.write("client.properties", format!("bootstrap.servers={closed}\n"));
    shell.out("ordlog topic list --config client.properties");
    let done = shell.refuses(
        "ORDLOG_BROKERS= ordlog topic list --config client.properties",
        &format!("no broker answered: tried {closed} ("),
    );
    assert_eq!(done.err.lines().count(), 1);
    shell.refuses("ordlog group list -X lingr.ms=1", "\"lingr.ms\" is not a setting");
    assert!(shell.out("ordlog completions bash").contains("--key-delimiter"));

    let serve = format!("serve --data-dir other --listen 127.0.0.1:0 --advertise {closed}");
    let mut hidden = crate::process::Process::start(shell.folder.path(), &serve, &[]);
    hidden.ready();
    let address = hidden.stdout().split_once("ready on ").unwrap().1.split_once(',').unwrap().0.to_owned();
    shell.refuses(
        &format!("echo x | ordlog produce t -b {address}"),
        &format!("addresses that it advertises: tried {closed}"),
    );
}
