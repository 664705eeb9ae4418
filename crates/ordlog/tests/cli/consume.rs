use rustix::process::Signal;

use crate::shell::Shell;

#[test]
fn json_output_goes_back_into_produce_without_loss() {
    let shell = Shell::new();
    let records = [
        r#""timestamp":1700000000000,"key":{"base64":"/wA="},"value":"two\nlines","headers":[{"key":"h","value":null},{"key":"h","value":{"base64":"gA=="}}]}"#,
        r#""timestamp":1700000000001,"key":"","value":null,"headers":[]}"#,
        r#""timestamp":5,"key":null,"value":"","headers":[]}"#,
    ];
    let printed = |topic| {
        let line = |(offset, rest)| format!("{{\"topic\":\"{topic}\",\"partition\":2,\"offset\":{offset},{rest}\n");
        records.iter().enumerate().map(line).collect::<String>()
    };
    shell.write("dump.jsonl", printed("a"));
    shell.out(
        "ordlog topic create a -p 3 && ordlog topic create b -p 3 && ordlog produce a dump.jsonl --keep-partitions",
    );
    shell.out("ordlog consume a -e --json | ordlog produce b --keep-partitions -z zstd");
    assert_eq!(shell.out("ordlog consume b -e --json"), printed("b"));
}

#[test]
fn offsets_counts_and_formats_follow_kcat() {
    let shell = Shell::new();
    let line = |number: i64| {
        format!("{{\"timestamp\":{},\"key\":\"k\",\"value\":\"{number}\"}}\n", 1_700_000_000_000_i64 + number * 1000)
    };
    shell.write("in", (0..6).map(line).collect::<String>());
    shell.out("ordlog produce t in --format records -H a=b");
    for (flags, expected) in [
        ("-o -2 -e", "4\n5\n"),
        ("-o 1 -c 2", "1\n2\n"),
        ("-o end -e", ""),
        ("-o s@1700000001500 -o e@2023-11-14T22:13:24Z", "2\n3\n"),
        (r"-p 0 -c 1 -f '%t[%p]@%o %T %k(%K)=%s(%S) %h 5%%\x21\n'", "t[0]@0 1700000000000 k(1)=0(1) a=b 5%!\n"),
    ] {
        assert_eq!(shell.out(&format!("ordlog consume t {flags}")), expected, "{flags}");
    }
    shell.refuses("ordlog consume t -o 7", "t[0]: offset 7 is past the end");
    shell.refuses("ordlog consume t -p 1", "t[1] does not exist");
    shell.refuses("ordlog consume absent", "topic absent: it does not exist");
    assert!(shell.run("ordlog consume t -o s@1700000000").err.contains("milliseconds"));
}

#[test]
fn a_group_commits_exactly_what_was_printed() {
    let shell = Shell::new();
    shell.out("seq 10 | ordlog produce t");
    assert_eq!(shell.out("ordlog consume t -g g -c 3"), "1\n2\n3\n");
    shell.refuses("ordlog consume t -g g -e >/dev/full", "cannot write the output");
    assert_eq!(shell.out("ordlog consume t -X group.id=g -c 1 && ordlog consume t -g g -c 2"), "1\n4\n5\n");
    let mut follower = shell.start("exec ordlog consume t -g g >seen");
    shell.out("until grep -qs 10 seen; do sleep 0.01; done");
    assert!(follower.stop(Signal::TERM).success());
    assert_eq!(shell.out("ordlog consume t -g g -e"), "");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let shell = Shell::new();
    shell.out("seq 200000 | ordlog produce t");
    let done = shell.run("ordlog consume t | head -n 1");
    assert_eq!((done.status, &*done.out, &*done.err), (0, "1\n", ""));
}

/// Writes each of these values for each of 50 keys.
fn write_keys(shell: &Shell, values: std::ops::Range<u32>) {
    shell.write("in", values.flat_map(|value| (0..50).map(move |key| format!("{key}:{value}\n"))).collect::<String>());
    shell.out("ordlog produce t in -K :");
}

#[test]
fn keys_stay_in_order_through_growths_without_a_group() {
    let shell = Shell::new();
    shell.out("ordlog topic create t -p 2");
    write_keys(&shell, 0..400);
    for (count, values) in [(4, 400..450), (5, 450..460), (10, 460..470)] {
        shell.out(&format!("ordlog topic grow t --to {count} --execute"));
        write_keys(&shell, values);
    }
    for flags in ["-e", "-c 23500", "-o s@0 -o e@4000000000000"] {
        let mut next = [0; 50];
        for line in shell.out(&format!("ordlog consume t -K : -X max.partition.fetch.bytes=1000 {flags}")).lines() {
            let (key, value) = line.split_once(':').unwrap();
            let next = &mut next[key.parse::<usize>().unwrap()];
            assert_eq!(value, next.to_string(), "key {key} with {flags}");
            *next += 1;
        }
        assert_eq!(next, [470; 50], "{flags}");
    }
}

#[test]
fn following_from_a_place_reads_added_partitions() {
    let shell = Shell::new();
    shell.out("ordlog topic create t -p 1 && seq 5 | ordlog produce t");
    let mut follower = shell.start("exec ordlog consume t -o -1 -c 51 -X metadata.max.age.ms=200 >seen");
    shell.out("until grep -qs 5 seen; do sleep 0.01; done; ordlog topic grow t --to 2 --execute");
    write_keys(&shell, 7..8);
    assert!(follower.exit().success());
    assert_eq!(shell.out("uniq seen"), "5\n7\n");
}
