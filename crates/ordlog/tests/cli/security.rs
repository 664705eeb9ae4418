use std::os::unix::fs::PermissionsExt;

use crate::process::Process;
use crate::shell::Shell;

/// A broker as `ordlog secure` sets it up, and the start of a script that talks to it as its administrator.
fn secured(shell: &Shell) -> (Process, String) {
    shell.out("ordlog secure etc --hosts 127.0.0.1");
    let flags = "--listen SASL_SSL://127.0.0.1:0 --data-dir data --http off --log-level trace";
    shell.out("sed -i /^advertised/d etc/127.0.0.1.properties");
    let mut broker =
        Process::start(shell.folder.path(), &format!("serve --config etc/127.0.0.1.properties {flags}"), &[]);
    let start = format!("export ORDLOG_BROKERS={} ORDLOG_CLIENT_CONFIG=etc/admin.properties;", broker.ready());
    (broker, start)
}

#[test]
fn users_get_the_rights_that_they_are_given_and_no_secret_gets_out() {
    let shell = Shell::new();
    let (broker, admin) = secured(&shell);
    let shop = format!(
        "{admin} export ORDLOG_CLIENT_CONFIG=etc/client.properties ORDLOG_USER=shop ORDLOG_PASSWORD=hunter2222;"
    );
    let as_admin = |script: &str| shell.out(&format!("{admin} {script}"));
    as_admin(
        r"printf '\xef\xbb\xbfhunter2222\r\n' | ordlog user add shop && ordlog topic create orders --partitions 2",
    );
    shell.refuses(&format!("{admin} echo another-one | ordlog user add shop"), "exists");
    shell.refuses(&format!("{admin} echo short | ordlog user add other"), "8 characters");
    shell.refuses(&format!("{shop} echo a | ordlog produce orders"), "no ACL allows");
    shell.refuses(&format!("{admin} ordlog acl allow shop --producer --topic 'ord*'"), "--prefixed");
    as_admin("ordlog acl allow shop --producer --consumer --topic ord --group shop --prefixed");
    let script = "echo a | ordlog produce orders >&2 && ordlog consume orders -g shop-1 -e --log-level trace";
    let done = shell.run(&format!("{shop} {script} && ordlog topic describe orders >&2"));
    assert_eq!((done.status, &*done.out), (0, "a\n"), "{done:?}");
    assert_eq!(as_admin("ordlog acl list --topic orders --json").matches("User:shop").count(), 2);
    as_admin("ordlog acl deny '*' --operation write --topic orders");
    shell.refuses(&format!("{shop} echo a | ordlog produce orders"), "no ACL allows");
    assert_eq!(as_admin("ordlog acl remove shop --json").matches("User:shop").count(), 3);
    as_admin("ordlog user quota shop --produce 5000 && ordlog user quota shop --fetch 7000");
    assert!(as_admin("ordlog user list --json").contains(r#""produce_quota":5000,"fetch_quota":7000"#));
    as_admin("ordlog backup copy && ordlog user delete shop");
    shell.refuses(&format!("{shop} ordlog topic list"), "password is wrong");

    let password = shell.out("cat etc/admin.password");
    let said = [broker.stdout(), broker.stderr(), done.err].concat();
    assert!(!said.contains("hunter2222") && !said.contains(password.trim()) && !said.contains("$4096"));
    assert_eq!(shell.run("grep -r hunter2222 data copy").status, 1);
    for file in shell.out("find etc data copy").lines() {
        assert_eq!(shell.folder.path().join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
}

#[test]
fn secrets_are_not_taken_as_arguments() {
    let shell = Shell::new();
    for script in [
        "ordlog topic list -X sasl.password=hunter2",
        "ordlog topic list -X SASL.jaas.config=hunter2",
        "ordlog serve -X sasl.static.users=a=hunter2",
        "ordlog sink t --sql x --to postgres://app:hunter2@127.0.0.1:1/db",
    ] {
        assert!(!shell.refuses(script, "list of processes").err.contains("hunter2"));
    }
}

#[test]
fn the_refusal_of_an_open_port_says_how_to_secure_it() {
    let shell = Shell::new();
    for flags in ["--listen :0 --http off", "--listen 127.0.0.1:0 --http :0"] {
        let refusal =
            shell.refuses(&format!("ordlog serve --data-dir other {flags}"), "ordlog secure /etc/ordlog --hosts");
        assert!(refusal.err.contains("--insecure"));
    }
    shell.refuses("ordlog console --http :0", "--insecure");
}

#[test]
fn securing_again_renews_certificates_and_keeps_the_rest() {
    let shell = Shell::new();
    let digests = |files: &str| shell.out(&format!("ordlog secure etc --hosts a,b,c >&2 && cd etc && md5sum {files}"));
    assert_eq!(digests("ca.* *.properties admin.password"), digests("ca.* *.properties admin.password"));
    assert_ne!(digests("a.pem"), digests("a.pem"));
    shell.refuses("rm etc/ca.key; ordlog secure etc --hosts a", "ca.key");
}
