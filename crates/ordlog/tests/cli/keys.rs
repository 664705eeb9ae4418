use serde_json::{Value, json};

use crate::shell::Shell;

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Of 100,000 events, six in ten are one tenant's.
fn events() -> impl Iterator<Item = (String, u32)> {
    (0..100_000).map(|event| (if event % 10 < 6 { "big".into() } else { format!("t-{}", event % 200) }, event))
}

#[test]
fn where_gives_each_partitioners_partition() {
    let shell = Shell::new();
    let rows = parsed(&shell.out("ordlog key where acc-1 acc-2 acc-3 acc-42 --partitions 12 --json"));
    let column = |name: &str| rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect::<Value>();
    assert_eq!((column("murmur2"), column("crc32")), (json!([9, 8, 11, 1]), json!([5, 3, 5, 0])));
    shell.out("ordlog topic create t -p 16");
    assert_eq!(parsed(&shell.out("ordlog key where acc-42 -t t --json"))[0]["murmur2"], 13);
    let of =
        |arguments| parsed(&shell.out(&format!("ordlog key where {arguments} -p 1000 --json")))[0]["murmur2"].clone();
    assert!(of("123 --as int") != of("123") && of("123 --as int") == of("AAAAew== --as base64"));
    shell.refuses("ordlog key where 1.5 --as long -p 2", "\"1.5\" is not an 8-byte integer");
}

#[test]
fn moves_counts_each_key_once() {
    let shell = Shell::new();
    shell.out("seq -f acc-%.0f 0 99999 > keys && printf '\\n \\r\\n' > blank");
    for (to, moved) in [(16, "75162 of 100000 keys (75.2%)"), (24, "50302 of 100000"), (13, "92483 of 100000")] {
        let text = shell.out(&format!("cat keys blank keys | ordlog key moves --from 12 --to {to}"));
        assert!(text.starts_with(moved) && text.contains("of the 200000 records"), "{text}");
    }
    shell.out("ordlog topic create t -p 12 && sed s/$/:v/ keys | ordlog produce t -K :");
    assert_eq!(parsed(&shell.out("ordlog key moves --topic t --to 16 --json"))["keys_moved"], 75_162);
    shell.refuses("ordlog key moves keys --to 16", "give the number of partitions with --from");
}

#[test]
fn skew_compares_candidates_alike_from_csv_json_lines_and_a_topic() {
    let shell = Shell::new();
    let rows: String = events().map(|(tenant, event)| format!("{tenant};order-{event}\r\n")).collect();
    shell.write("orders.csv", format!("Orders\r\n\r\nTenant;Order\r\n{rows}"));
    let objects =
        events().map(|(tenant, event)| format!("{}\n", json!({ "tenant": tenant, "order": format!("order-{event}") })));
    shell.write("orders.jsonl", objects.collect::<String>());
    shell.out("ordlog topic create t -p 12 && ordlog produce t orders.jsonl --key '{tenant}'");
    let skew = |source| shell.out(&format!("ordlog key skew {source} --key '{{tenant}}' --key '{{tenant}}:{{order}}'"));

    let compared = parsed(&skew("orders.csv -p 12 --json"));
    let [wide, narrow] = [&compared[0], &compared[1]];
    assert_eq!([&wide["fullest"], &narrow["fullest"], &wide["keys"], &narrow["keys"]], [62_000, 8523, 81, 100_000]);
    assert_eq!((&wide["heaviest"][0]["key"], &wide["heaviest"][0]["records"]), (&json!("big"), &json!(60_000)));
    assert_eq!((&wide["salting"]["unordered_percent"], &narrow["salting"]), (&json!(60.0), &Value::Null));
    assert_eq!(
        [parsed(&skew("orders.jsonl -p 12 --json")), parsed(&skew("--topic t --json"))],
        [compared.clone(), compared.clone()]
    );
    let text = skew("orders.csv -p 12");
    assert!(text.contains(&format!("62000 {}", "█".repeat(24))) && text.contains("salting big over all"), "{text}");

    // The forecast is what the producer's salting does.
    shell.out(
        "ordlog topic create s -p 12 && ordlog produce s orders.jsonl --key '{tenant}' -X partitioner.salted.keys=big",
    );
    let described = parsed(&shell.out("ordlog topic describe s --json"));
    let ends = described["partitions"].as_array().unwrap().iter().map(|row| row["end"].as_u64());
    assert_eq!(ends.max().unwrap(), wide["salting"]["fullest"].as_u64());
    assert!(shell.out("ordlog doctor -t s").starts_with("Nothing found"));

    shell.refuses("ordlog key skew orders.csv -p 12", "no record has a key");
    shell.refuses("ordlog key skew --topic t --key '{customer}'", "the key needs the field \"customer\"");
}

#[test]
fn trace_follows_a_key_across_growths_whatever_its_timestamps() {
    let shell = Shell::new();
    shell.out("ordlog topic create t -p 12");
    for (step, count) in [(1, 16), (2, 24), (3, 0)] {
        let record = |key| json!({ "key": key, "value": step.to_string(), "timestamp": 1_700_000_000_000_i64 - step });
        shell.write("in", format!("{}\n{}\n", record("acc-3"), record("acc-2")));
        shell.out("ordlog produce t in --format records");
        shell.run(&format!("ordlog topic alter t -p {count}"));
    }
    let done = shell.run("ordlog key trace t acc-3 --json");
    let events: Vec<_> =
        done.out.lines().map(parsed).map(|event| json!([event["partition"], event["value"]])).collect();
    assert_eq!(json!(events), json!([[11, "1"], [15, "2"], [23, "3"]]));
    assert_eq!(done.err, "3 records with this key. It changed partition at 2 growths, where groups keep its order.\n");
    assert_eq!(parsed(&shell.out("ordlog topic describe t --json"))["ungated_crossings"], 0);
}

#[test]
fn size_needs_no_broker_and_says_why() {
    let shell = Shell::new();
    let text = shell.out("ordlog topic size --rate 5000 --consumer-rate 500 -b 127.0.0.1:1");
    assert!(
        text.starts_with("Choose 12 partitions.") && text.contains("10 consumers") && text.contains("take 24"),
        "{text}"
    );
    let sizing = parsed(&shell.out("ordlog topic size --rate 5000 --consumer-rate 500 --partition-rate 25 --json"));
    assert_eq!([&sizing["needed"], &sizing["partitions"]], [200, 240]);
    shell.refuses("ordlog topic size --rate 1e30 --consumer-rate 1", "over a million");
    assert_eq!(shell.run("ordlog topic size --rate 5 --consumer-rate 0").status, 2);
}
