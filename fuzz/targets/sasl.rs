//! Both sides of SASL, stored credentials, and the rules that name a certificate's user. The input is a byte for which
//! of these, a byte for the mechanism, and the text.

#![no_main]

use std::sync::LazyLock;

use ordlog_fuzz::{memory, plant};
use ordlog_security::sasl::{Challenge, Credential, Hash, Login, Mechanism, Verdict};
use ordlog_security::tls::PrincipalRules;

const USER: &str = "ann,=";
const PASSWORD: &str = "pencil";

static CREDENTIALS: LazyLock<[Credential; 2]> = LazyLock::new(|| Hash::ALL.map(|hash| Credential::new(hash, PASSWORD)));

libfuzzer_sys::fuzz_target!(init: plant("sasl", seeds()), |input: &[u8]| memory::within(32 << 20, || check(input)));

fn check(input: &[u8]) {
    let &[part, choice, ref rest @ ..] = input else { return };
    let (mechanism, hash) = (Mechanism::ALL[usize::from(choice % 4)], Hash::ALL[usize::from(choice % 2)]);
    match (part, str::from_utf8(rest)) {
        (0, _) => stranger(mechanism, rest),
        (1, _) => impostor(hash, rest),
        (2, _) => meddler(hash, rest),
        (3, Ok(text)) => {
            if let Ok(credential) = text.parse::<Credential>() {
                assert_eq!(credential.encode().parse(), Ok(credential));
            }
        }
        (4, Ok(text)) => principal(text),
        _ => {}
    }
}

fn find(user: &str, hash: Hash) -> Option<Credential> {
    (user == USER).then(|| CREDENTIALS[hash as usize].clone())
}

/// Sends the broker each line, with its nonce in place of `#`. Only the password gets in.
fn stranger(mechanism: Mechanism, lines: &[u8]) {
    // One round of hashing, to be quick.
    let quick = |user: &str, hash: Hash| {
        let password: &[u8] = if user == USER { PASSWORD.as_bytes() } else { &ordlog_security::random::<16>() };
        (!user.is_empty())
            .then(|| Credential::from_salted(hash, &hash.salt_password(password, b"s", 1), b"s".into(), 1))
    };
    let (mut challenge, mut nonce) = (Challenge::new(mechanism), Vec::new());
    for line in lines.split(|&byte| byte == b'\n') {
        let message = line.splitn(3, |&byte| byte == b'#').collect::<Vec<_>>().join(&nonce[..]);
        match challenge.hear(&message, quick) {
            Ok((Verdict::Continue(next), answer)) => {
                (challenge, nonce) = (next, answer[2..].iter().copied().take_while(|&byte| byte != b',').collect());
            }
            Ok((Verdict::Admit(user), _)) => {
                return assert!(user == USER && message.ends_with(format!("\0{USER}\0{PASSWORD}").as_bytes()));
            }
            Err(_) => return,
        }
    }
}

/// Answers a client with each line, with its nonce in place of `#`. It never believes them.
fn impostor(hash: Hash, lines: &[u8]) {
    let (bearer, _) = Login::bearer(&"token".into(), &[]).unwrap();
    assert_eq!(bearer.hear(lines).is_ok(), lines.is_empty());

    let (mut login, first) = Login::scram(hash, USER, &PASSWORD.into());
    let nonce = &first[first.len() - 24..];
    for line in lines.split(|&byte| byte == b'\n') {
        let Ok(next) = login.hear(&line.splitn(2, |&byte| byte == b'#').collect::<Vec<_>>().join(nonce)) else {
            return;
        };
        login = next.expect("the client trusts a broker that does not know the password").0;
    }
}

/// Changes one message of a true login: which, how far from its end, how many bytes go, and what comes instead.
fn meddler(hash: Hash, edit: &[u8]) {
    let &[which, from_end, removed, ref inserted @ ..] = edit else { return };
    let (mut turn, mut is_changed) = (0, false);
    let mut pass = |message: Vec<u8>| {
        let (mut passed, at) = (message.clone(), message.len().saturating_sub(from_end.into()));
        if turn == which % 4 {
            passed.splice(at..message.len().min(at + usize::from(removed)), inserted.iter().copied());
            // The last message may have extensions, which nothing signs.
            let is_extended = passed.starts_with(&[&message[..], b","].concat()) && str::from_utf8(&passed).is_ok();
            is_changed = passed != message && !(turn == 3 && is_extended);
        }
        turn += 1;
        passed
    };
    let mut log_in = || {
        let (login, first) = Login::scram(hash, USER, &PASSWORD.into());
        let (verdict, salt) = Challenge::new(Mechanism::Scram(hash)).hear(&pass(first), find).ok()?;
        let Verdict::Continue(challenge) = verdict else { panic!("one message was enough") };
        let (login, proof) = login.hear(&pass(salt)).ok()?.unwrap();
        let (verdict, signature) = challenge.hear(&pass(proof), find).ok()?;
        assert!(matches!(verdict, Verdict::Admit(user) if user == USER));
        login.hear(&pass(signature)).ok().map(drop)
    };
    let has_passed = log_in().is_some();
    assert_eq!(has_passed, !is_changed);
}

/// A subject on the first line, and then the rules.
fn principal(text: &str) {
    let (subject, rules) = text.split_once('\n').unwrap_or(("", text));
    if let Ok(rules) = rules.parse::<PrincipalRules>() {
        std::hint::black_box(rules.name(subject));
    }
    // A pattern matches the whole subject or nothing.
    if let Ok(rule) = format!("RULE:{}/$0/", rules.replace('/', "")).parse::<PrincipalRules>() {
        assert!(rule.name(subject).is_none_or(|name| name == subject));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let credential = format!("\x03\0{}", CREDENTIALS[0].encode());
    let seeds = [
        "\0\x02\0ann,=\0pencil",
        "\0\0n,,n=ann=2C=3D,r=abc\nc=biws,r=#,p=AAAA",
        "\0\x01y,a=bo,n=bo,r=abc,x=1\nc=eSxhPWJvLA==,r=abc#,p=AAAA",
        "\x01\0r=#abc,s=c2FsdA==,i=4096\nv=AAAA",
        "\x02\0\0\0\0",
        "\x02\0\x01\x04\x01a",
        "\x02\0\x02\x01\x01A",
        "\x02\x01\x03\0\0,x=1",
        &credential,
        "\x04\0CN=Ann,O=a/b\nRULE:^CN=(.*?),OU=Jobs.*$/$1_job/, RULE:CN=([^,]*),O=a\\/b/$1/L,DEFAULT",
        "\x04\0CN=Ann,O=b\n(CN=A)|(CN=[A-Z]n{2})(?i:,o=\\w+)",
    ];
    seeds.map(Vec::from).into()
}
