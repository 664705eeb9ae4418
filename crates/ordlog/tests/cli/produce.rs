use rustix::process::Signal;

use crate::shell::Shell;

/// What a file leaves in a topic of its own.
fn stored(shell: &Shell, name: &str, contents: impl AsRef<[u8]>, flags: &str) -> String {
    shell.write(name, contents);
    let topic = format!("topic-{}", fastrand::u64(..));
    shell.out(&format!("ordlog produce {topic} {name} {flags} >/dev/null && ordlog consume {topic} -e -Z -K ' '"))
}

#[test]
fn lines_give_the_same_records_with_any_line_ends() {
    let shell = Shell::new();
    for text in ["a\t1\nb\t2\tx\nc\t\n", "\u{feff}a\t1\r\n\r\nb\t2\tx\r\nc\t", "a\t1\rb\t2\tx\rc\t\r"] {
        assert_eq!(stored(&shell, "in.txt", text, r"-K '\t' -Z"), "a 1\nb 2\tx\nc NULL\n");
    }
}

#[test]
fn csv_gives_the_same_records_however_it_was_saved() {
    let shell = Shell::new();
    let expected = "acme:007 {\"tenant\":\"acme\",\"order\":\"007\",\"note\":\"1,50 €\"}\n\
                    zoë:8 {\"tenant\":\"zoë\",\"order\":\"8\",\"note\":\"say \\\"hi\\\"\\nbye\"}\n";
    let clean = "tenant,order,note\nacme,007,\"1,50 €\"\nzoë,8,\"say \"\"hi\"\"\nbye\"\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        format!("Orders in March,,\n\n{clean},,\n\n"),
        "sep=;\ntenant;order;note;\nacme;007;1,50 €;\n\nzoë;8;\"say \"\"hi\"\"\nbye\";".to_owned(),
        "tenant\torder\tnote\nacme\t007\t1,50 €\ntenant\torder\tnote\nzoë\t8\t\"say \"\"hi\"\"\nbye\"".to_owned(),
        "tenant, order, note\nacme, 007, \"1,50 €\"\nzoë, 8, \"say \"\"hi\"\"\nbye\"\n".to_owned(),
    ];
    for contents in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(stored(&shell, "in.CSV", &contents, "--key '{Tenant}:{order}'"), expected);
    }
    let legacy = encoding_rs::WINDOWS_1252.encode(clean).0;
    assert_eq!(stored(&shell, "in.csv", legacy, "--key '{tenant}:{order}' --encoding windows-1252"), expected);
    shell.refuses("ordlog produce t in.csv --dry-run", "line 2: it is not UTF-8");
}

#[test]
fn unclear_input_is_refused_by_line() {
    let shell = Shell::new();
    for (name, contents, flags, cause) in [
        ("a.csv", "a,b\n1,\"x\n2,y\n", "", "line 2: a quote is opened and never closed"),
        ("a.csv", "a,b\n1,\"x\n2,\"y\"\n", "", "line 2: text follows a closing quote"),
        ("a.csv", "a,b\n1,2\n\n3\n4,5\n", "", "line 4: it has 1 cell, and the header on line 1 has 2"),
        ("a.csv", "a,b;c\nx,y;z\n", "", "choose with --delimiter"),
        ("a.csv", "acme,1\nzeta,2\n", "", "line 1: \"1\" does not look like a column's name"),
        ("a.csv", "\"na\"me,city\nAda,Paris\nBo,Rome\n", "", "line 1: text follows a closing quote"),
        ("a.csv", "a,a\nx,y\n", "", "two columns named \"a\""),
        ("a.csv", "a,b\nx,y\n", "--key {c}", "line 1: the key needs the field \"c\""),
        ("a.csv", "a,b\nx,y\n,z\n", "--key {a}", "line 3: the key's field \"a\" is empty"),
        ("a.jsonl", "{\"a\":1}\n{\"a\":null}\n", "--key {a}", "line 2: the key's field \"a\" must be text"),
        ("a.jsonl", "[{\"a\":1}]\n", "", "line 1: it is not a JSON object"),
        ("a.txt", "{\"key\":\"k\"}\n", "--format records", "missing field `value`"),
    ] {
        shell.write(name, contents);
        shell.refuses(&format!("ordlog produce t {name} --dry-run {flags}"), cause);
    }
    assert_eq!(shell.out("ordlog topic list --json"), "[]\n");
}

#[test]
fn json_lines_keep_their_text_and_give_keys_from_nested_fields() {
    let line = r#"{"z": 1.10, "id": 12345678901234567890123, "customer": {"name": "Zo\u00eb"}}"#;
    let stored = stored(&Shell::new(), "in.jsonl", format!("{line}\r\n\r\n"), "--key '{{{customer.name}}}/{id}'");
    assert_eq!(stored, format!("{{Zoë}}/12345678901234567890123 {line}\n"));
}

#[test]
fn a_bad_row_stops_the_load_and_the_summary_tells_how_to_go_on() {
    let shell = Shell::new();
    shell.write("in", "a:1\na:2\noops\na:4\n");
    let done = shell.run("ordlog topic create t >/dev/null; ordlog produce t in -K :");
    assert_eq!((done.status, &*done.err), (3, "error: line 3: it has no \":\" after its key\n"));
    assert_eq!(done.out, "Wrote 2 records to t.\nNothing from line 3 on was sent: go on with --from-line 3.\n");
    shell.write("in", "a:1\na:2\na:3\noops\na:5\n");
    let done = shell.run("ordlog produce t in -K : --from-line 3 --skip-bad-rows");
    assert_eq!((done.status, &*done.out), (3, "Wrote 2 records to t.\nSkipped 1 bad row.\n"));
    assert!(done.err.starts_with("skipped line 4"));
    assert_eq!(shell.out("ordlog consume t -e"), "1\n2\n3\n5\n");
}

#[test]
fn lines_that_the_broker_refuses_are_listed() {
    let shell = Shell::new();
    shell.write("in", format!("a:1\na:{}\na:3\nb:4\na:5\n", "x".repeat(3000)));
    let done = shell.run("ordlog topic create t -c max.message.bytes=1000 >/dev/null; ordlog produce t in -K : --json");
    let summary: serde_json::Value = serde_json::from_str(&done.out).unwrap();
    assert_eq!(
        (done.status, summary["written"].as_u64(), summary["not_written"].to_string()),
        (3, Some(2), "[[2,3],[5,5]]".into())
    );
    assert!(done.err.starts_with("error: line 2: not written to t[0]"), "{done:?}");
    assert_eq!(shell.out("ordlog consume t -e"), "1\n4\n");
}

#[test]
fn a_line_is_sent_while_input_stays_open_and_an_interruption_is_summed_up() {
    let shell = Shell::new();
    shell.out("ordlog topic create t; mkfifo pipe");
    let mut producer = shell.start("exec 3<>pipe; echo early >&3; exec ordlog produce t pipe");
    assert_eq!(shell.out("ordlog consume t -c 1"), "early\n");
    assert_eq!(producer.stop(Signal::INT).code(), Some(3));
    assert!(producer.stdout().starts_with("Wrote 1 record to t.\nNothing from line 2 on"));
}
