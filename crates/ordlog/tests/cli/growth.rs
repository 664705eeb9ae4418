use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shell::Shell;

/// A member of group `g` that never gets to commit, as nothing reads its output.
const STUCK: &str = "mkfifo stuck; exec ordlog consume t -g g -X auto.commit.interval.ms=20 1<>stuck";

fn json(shell: &Shell, command: &str) -> Value {
    serde_json::from_str(shell.out(&format!("ordlog {command} --json")).lines().last().unwrap()).unwrap()
}

fn until(shell: &Shell, command: &str, text: &str) {
    shell.out(&format!("until {command} | grep '{text}'; do sleep 0.05; done"));
}

fn with_keys(partitions: i32, options: &str) -> Shell {
    let shell = Shell::new();
    shell.out(&format!("ordlog topic create t -p {partitions} -c retention.ms=7000000"));
    shell.out(&format!("seq -f 'key-%g:{}' 4000 | ordlog produce t -K : {options}", "v".repeat(100)));
    shell
}

#[test]
fn a_hold_is_shown_with_its_cause_and_lifted_only_with_consent() {
    let shell = with_keys(2, "");
    shell.out("ordlog consume t -g g -c 1");
    assert_eq!(shell.out("ordlog group release g"), "Nothing holds g.\n");
    shell.refuses("ordlog group release typo --yes", "group typo: it does not exist");
    shell.refuses("ordlog group release g -t typo --yes", "topic typo");
    let _stuck = shell.start(STUCK);
    until(&shell, "ordlog group describe g", "Stable");
    let mut growing = shell.start("exec ordlog topic grow t --to 3 --execute");
    until(&shell, "ordlog group describe g", "held .* earlier records to commit, the most in partition");
    assert_eq!(json(&shell, "topic describe t")["growths"][0]["held"], json!(["g"]));

    assert!(shell.refuses("ordlog group release g", "pass --yes").out.contains("earlier records to commit"));
    assert_eq!(json(&shell, "group describe g")["holds"][0]["state"], "held");
    assert!(shell.out("ordlog group release g --topic t --yes").ends_with("Released g.\n"));
    let hold = &json(&shell, "group describe g")["holds"][0];
    assert_eq!([&hold["state"], &hold["forced"], &hold["to"]], [&json!("released"), &json!(1), &json!(3)]);
    assert!(growing.exit().success());
    assert!(growing.stdout().contains("t has 3 partitions: 0 groups held, 0 stragglers."), "{}", growing.stdout());
}

#[test]
fn a_preview_measures_the_real_keys_and_changes_nothing() {
    let shell = with_keys(12, "-X partitioner=crc32");
    shell.out("ordlog consume t -g slow -c 1000");
    let _members =
        ["a", "b"].map(|group| shell.start(&format!("exec ordlog consume t -g {group} -X client.id=app >/dev/null")));
    until(&shell, "ordlog group describe a", "Stable");
    until(&shell, "ordlog group describe b", "Stable");
    let preview = json(&shell, "topic grow t --to 16");
    let facts = ["sampled_keys", "partitioner", "explained_percent", "guarantee", "recommended", "refusal"];
    assert_eq!(json!(facts.map(|name| &preview[name])), json!([4000, "crc32", 100.0, "any_count", 24, null]));
    for (row, (count, moved)) in [(12, 0.0), (16, 75.0), (24, 50.0)].into_iter().enumerate() {
        let row = &preview["counts"][row];
        assert!(
            row["partitions"] == count && (row["keys_moved_percent"].as_f64().unwrap() - moved).abs() < 3.0,
            "{row}"
        );
        assert!((1.0..1.3).contains(&row["skew"].as_f64().unwrap()), "{row}");
    }
    assert_eq!(preview["groups"][0]["shares_client_id_with"], json!(["b"]));
    assert_eq!(
        [&preview["groups"][2]["lag"], &preview["groups"][2]["outlook"]],
        [&json!(3000), &json!("waits for its lag")]
    );
    let small = json(&shell, "topic grow t --to 24 --sample 600");
    assert!((600..=612).contains(&small["sampled_records"].as_u64().unwrap()) && small["guarantee"] == "multiple");
    shell.refuses("ordlog topic grow t --to 12", "ordlog topic migrate");

    shell.out("ordlog topic alter t -c cleanup.policy=compact");
    assert!(shell.out("ordlog topic grow t --to 24").contains("The broker refuses: topic t: Topic 't' is compacted"));
    shell.refuses("ordlog topic grow t --to 24 --execute", "PolicyViolation");
    assert_eq!(json(&shell, "topic list")[0]["partitions"], 12);
}

#[test]
fn a_migration_waits_for_producers_and_groups_and_resumes() {
    let shell = with_keys(4, "");
    shell.out("ordlog consume t -g done -e && ordlog consume t -g slow -c 1000");
    let migrate = "ordlog topic migrate t new --partitions 2 --quiet 2";
    let mut first = shell.start(&format!("exec {migrate} >first"));
    until(&shell, "cat first", "done  *0  *waiting for producers");
    shell.out("echo late:1 | ordlog produce t -K :");
    until(&shell, "cat first", "Producers wrote to t");
    shell.out("ordlog consume t -g done -e");
    until(&shell, "cat first", "done  *0  *may switch");
    until(&shell, "cat first", "slow  *3001  *must drain");
    assert_eq!(first.stop(Signal::INT).code(), Some(1));
    assert_eq!(
        json(&shell, "topic describe new")["settings"],
        json!([{ "setting": "retention.ms", "value": "7000000" }])
    );
    shell.refuses("ordlog topic migrate t new --partitions 3", "new exists with 2 partitions, not 3");
    shell.refuses(&format!("{migrate} -g typo"), "group typo does not read t");

    shell.out("echo a:1 | ordlog produce new -K : && ordlog consume new -g done -e && ordlog consume new -g slow -e");
    let mut second = shell.start(&format!("exec {migrate} --json >second"));
    until(&shell, "cat second", "switched too early");
    shell.out("ordlog consume t -g slow -e");
    assert!(second.exit().success());
    let switched = |group| json!({ "group": group, "remaining": 0, "state": "switched" });
    assert_eq!(
        serde_json::from_str::<Value>(&shell.out("tail -1 second")).unwrap(),
        json!({ "producers": "left", "groups": [switched("done"), switched("slow")], "done": true })
    );
}
