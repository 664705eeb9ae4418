use ordlog_client::{Client, Options, Topic, TopicPartition};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::shell::Shell;

/// Two brokers. The source has topic `t`.
struct Move {
    old: Shell,
    new: Shell,
    /// The command, for the destination's shell.
    copy: String,
}

impl Move {
    fn new(options: &str) -> Self {
        let (old, new) = (Shell::new(), Shell::new());
        old.out(&format!("ordlog topic create t {options}"));
        Self { copy: format!("ordlog topic copy t --from {} --quiet 0.5", old.address), old, new }
    }

    /// The first line and the last.
    fn run(&self, options: &str) -> (Value, Value) {
        let lines = lines(&self.new.out(&format!("{} --json {options}", self.copy)));
        (lines[0].clone(), lines[lines.len() - 1].clone())
    }

    fn write(&self, first: u32, last: u32) {
        self.old.out(&format!("seq {first} {last} | sed -E 's/.*(..)$/\\1:&/; s/^.$/0&:&/' | ordlog produce t -K :"));
    }

    /// Compares what `consume` with these options prints on each side, and gives the number of records.
    fn assert_same(&self, options: &str) -> usize {
        let (old, mut new) = (records(&self.old, options), records(&self.new, options));
        assert_eq!(old.len(), new.len());
        for (old, new) in old.iter().zip(&mut new) {
            let stamp = new["headers"].as_array_mut().unwrap().pop().unwrap();
            assert_eq!(stamp["key"], "ordlog.copy");
            assert!(stamp["value"].as_str().unwrap().ends_with(&format!(":{}:{}", old["offset"], new["offset"])));
            new["offset"] = old["offset"].clone();
            assert_eq!(old, new);
        }
        old.len()
    }
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn records(shell: &Shell, options: &str) -> Vec<Value> {
    let mut records = lines(&shell.out(&format!("ordlog consume t -e --json {options}")));
    records.sort_by_key(|record| record["partition"].as_i64());
    records
}

fn until(shell: &Shell, command: &str, text: &str) {
    shell.out(&format!("for _ in $(seq 600); do {command} | grep '{text}' && exit; sleep 0.05; done; false"));
}

fn states(report: &Value) -> Vec<&str> {
    report["groups"].as_array().unwrap().iter().map(|group| group["state"].as_str().unwrap()).collect()
}

#[test]
fn records_arrive_as_they_are_and_harmful_settings_wait() {
    let it = Move::new("-p 3 -c segment.ms=7000000");
    let headers = json!([{ "key": "h", "value": "1" }, { "key": "h", "value": null }, { "key": "h", "value": "" }]);
    let samples = [
        json!({ "partition": 2, "timestamp": 1000, "key": "a", "value": "old", "headers": headers }),
        json!({ "partition": 2, "timestamp": 5, "key": "a", "value": null }),
        json!({ "partition": 0, "timestamp": 0, "key": "a", "value": "" }),
        json!({ "partition": 0, "timestamp": 7, "key": null, "value": { "base64": "/wA=" } }),
    ];
    it.old.write("samples", samples.map(|sample| format!("{sample}\n")).concat());
    it.old.out("ordlog produce t samples --format records --keep-partitions");
    it.old.out("head -c 3000000 /dev/zero | tr '\\0' x | ordlog produce t -p 0 -z lz4 -X max.request.size=4000000");
    it.old.out("ordlog topic alter t -c message.timestamp.type=LogAppendTime -c key.partitioner=crc32");

    let (first, last) = it.run("");
    assert_eq!(last, json!({ "copied": 5, "remaining": 0, "groups": [], "final": true }));
    let state = "set it after the cut-over";
    let waiting = |name, old, new| json!({ "setting": name, "source": old, "destination": new, "state": state });
    let differences = [
        waiting("key.partitioner", "crc32", "any"),
        waiting("message.timestamp.type", "LogAppendTime", "CreateTime"),
        waiting("retention.ms", "604800000", "-1"),
    ];
    assert_eq!(first, json!({ "from": "t", "to": "t", "partitions": 3, "created": true, "differences": differences }));
    assert_eq!(it.assert_same(""), 5);
    assert!(it.new.out("ordlog topic describe t").contains("7000000"));
    assert!(it.new.out(&it.copy).contains("Copied 0 records. The source has no more."));

    let onward = format!("ordlog topic copy t --from {} --to u --quiet 0.1", it.new.address);
    assert!(it.old.out(&onward).contains("Copied 5 records"));
    assert!(it.old.out(&onward).contains("Copied 0 records"));
    it.new
        .out("ordlog topic create brief -p 3 && ordlog topic create late -p 3 -c message.timestamp.type=LogAppendTime");
    it.new.refuses(&format!("{} --to brief", it.copy), "would delete the oldest records on arrival");
    it.new.refuses(&format!("{} --to late", it.copy), "would replace the records' timestamps");
}

#[test]
fn it_resumes_after_kills_while_the_source_is_written_to() {
    let it = Move::new("-p 4");
    it.write(1, 20_000);
    it.old.out("ordlog consume t -g g -c 7000");
    let feed = "for round in $(seq 1200); do [ -e enough ] && break; seq -f \"%g:$round\" 100; sleep 0.05; done";
    let mut writer = it.old.start(&format!("{feed} | ordlog produce t -K :"));
    let ends = || it.new.run("ordlog topic describe t --json | grep -o '\"end\":[1-9][0-9]*'").out;
    for signal in [Signal::KILL, Signal::KILL, Signal::KILL, Signal::INT] {
        let mut copy = it.new.start(&format!("exec {} --follow", it.copy));
        copy.until(|copy| copy.stdout().contains("partitions").then_some(()));
        let before = ends();
        copy.until(|_| (ends() != before).then_some(()));
        assert_eq!(copy.stop(signal).success(), signal == Signal::INT, "{}", copy.stderr());
    }
    assert_eq!(states(&it.run("").1), ["translated"]);
    it.old.write("enough", "");
    assert!(writer.exit().success());
    assert_eq!(it.run("").1["remaining"], 0);
    assert_eq!(it.assert_same("") - 7000, it.assert_same("-g g"));
}

#[test]
fn positions_are_translated_over_the_gaps_of_transactions() {
    let (it, runtime, topic) = (Move::new("-p 2"), Runtime::new().unwrap(), Topic::<String, String>::new("t"));
    let client = runtime.block_on(Client::connect(&it.old.address)).unwrap();
    let mut producer = runtime.block_on(client.transactional_producer("teller")).unwrap();
    let open = runtime.block_on(async {
        // In each partition a round takes four offsets: three records and a marker.
        for round in 0..30 {
            let transaction = producer.begin().await.unwrap();
            for number in 0..6 {
                let (options, value) =
                    (Options { partition: Some(number % 2), ..Options::default() }, round.to_string());
                transaction.enqueue_with(&topic, "k", &value, &options).await.unwrap().await.unwrap();
            }
            if round % 3 == 1 { transaction.abort().await } else { transaction.commit().await }.unwrap();
        }
        let (open, options) = (producer.begin().await.unwrap(), Options { partition: Some(0), ..Options::default() });
        open.enqueue_with(&topic, "k", "open", &options).await.unwrap().await.unwrap();
        let admin = client.admin();
        admin.delete_records(&topic.partition(1), 9).await.unwrap();
        for (group, first, second) in [("a", 0, 9), ("b", 3, 50), ("c", 53, 119), ("d", 120, 120), ("e", 121, 62)] {
            admin.commit(group, [(topic.partition(0), first), (topic.partition(1), second)]).await.unwrap();
        }
        open
    });
    let (_, last) = it.run("");
    assert_eq!(states(&last), ["translated", "translated", "translated", "translated", "ahead of the copy"]);
    assert_eq!([&last["copied"], &last["remaining"]], [116, 1]);
    runtime.block_on(open.commit()).unwrap();
    assert_eq!(states(&it.run("").1), ["translated"; 5]);
    assert_eq!(["a", "b", "c", "d", "e"].map(|group| it.assert_same(&format!("-g {group}"))), [117, 92, 34, 1, 28]);
}

#[test]
fn groups_that_have_moved_are_left_where_they_are() {
    let it = Move::new("-p 2");
    it.write(1, 100);
    it.old.out("for group in active further lagging; do ordlog consume t -g $group -c 10; done");
    it.new.refuses(&format!("{} -g typo", it.copy), "group typo has no commit in t");
    assert_eq!(states(&it.run("-g further").1), ["translated"]);
    it.new.out("ordlog consume t -g further -e && ordlog topic create other");
    let _member = it.new.start("exec ordlog consume other -g active");
    until(&it.new, "ordlog group describe active", "Stable");

    let mut copy = it.new.start(&format!("exec {} --follow --json >out", it.copy));
    until(&it.new, "cat out", "translated");
    it.write(101, 200);
    it.old.out("ordlog consume t -g lagging -c 150");
    until(&it.new, "ordlog group describe lagging --json", "\"lag\":40[,}]");
    assert!(copy.stop(Signal::TERM).success());
    let last = &lines(&it.new.out("tail -1 out"))[0];
    assert_eq!(states(last), ["left alone: active at the destination", "further at the destination", "translated"]);
    assert_eq!(it.assert_same("-g lagging"), 40);
    assert_eq!(records(&it.new, "-g further").len(), 100);
}

#[test]
fn a_refused_record_leaves_no_hole() {
    let it = Move::new("-p 1");
    it.write(1, 500);
    it.old.out("head -c 30000 /dev/urandom | base64 -w0 | ordlog produce t && seq 300 | ordlog produce t");
    it.write(501, 1000);
    it.new.refuses(&format!("{} -c max.message.bytes=20000", it.copy), "raise max.message.bytes");
    assert_eq!(records(&it.new, "").len(), 500);
    it.new.out("ordlog topic alter t --unset max.message.bytes");
    it.run("");
    assert_eq!(it.assert_same(""), 1301);
}

#[test]
fn a_destination_that_is_not_this_copy_is_refused() {
    let it = Move::new("-p 1");
    it.write(1, 10);
    it.new.out("ordlog topic create wide -p 2 && ordlog topic create used -p 1 && echo x | ordlog produce used");
    it.new.refuses(&format!("{} --to wide", it.copy), "wide exists with 2 partitions, not 1");
    it.new.refuses(&format!("{} --to used", it.copy), "used[0] has records that are not this copy's");
    it.new.refuses(&format!("{} -c retention.typo=1", it.copy), "retention.typo");
    it.new.refuses(&it.copy.replace(" t ", " typo "), "at the source: topic typo");
    it.old.refuses(&it.copy, "cannot be copied onto itself");
    it.run("--to earlier");

    let mut copy = it.new.start(&format!("exec {} --follow", it.copy));
    until(&it.new, "ordlog consume t -e", "10");
    it.new.out("echo intruder | ordlog produce t");
    it.write(11, 20);
    assert!(copy.refusal().contains("not this copy's"));
    it.new.refuses(&it.copy, "not this copy's");

    it.old.out("ordlog topic delete t --yes && ordlog topic create t -p 1");
    it.write(1, 30);
    it.new.refuses(&format!("{} --to earlier", it.copy), "not this copy's");
}

#[test]
fn it_stops_when_records_are_deleted_or_the_source_grows() {
    let (it, runtime) = (Move::new("-p 1"), Runtime::new().unwrap());
    let cut = |shell: &Shell, topic: &str, offset| {
        let admin = runtime.block_on(Client::connect(&shell.address)).unwrap().admin();
        runtime.block_on(admin.delete_records(&TopicPartition::new(topic, 0), offset)).unwrap();
    };
    it.write(1, 10);
    it.run("");
    it.run("--to emptied");
    cut(&it.new, "emptied", 10);
    it.new.refuses(&format!("{} --to emptied", it.copy), "nothing tells how far it was copied");
    it.write(11, 20);
    cut(&it.old, "t", 15);
    it.new.refuses(&it.copy, "offsets 10 to 14 were deleted before they were copied");
    assert_eq!(it.run("--skip-lost").1["copied"], 5);

    let mut copy = it.new.start(&format!("exec {} --follow", it.copy));
    copy.until(|copy| copy.stdout().contains("Found").then_some(()));
    it.old.out("ordlog topic alter t -p 2");
    assert!(copy.refusal().contains("grew from 1 to 2 partitions"));
    it.new.refuses(&format!("{} --to again", it.copy), "ordlog topic migrate");
}
