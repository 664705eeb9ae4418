use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::Value;

use crate::shell::Shell;

/// Answers one request, and gives its attempt and its record's value.
fn answer(listener: &TcpListener, status: u16) -> (String, Value) {
    let stream: TcpStream = listener.accept().unwrap().0;
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
    let body: Value = serde_json::from_reader(reader.take(header("content-length: ").parse().unwrap())).unwrap();
    assert_eq!((&*head[0], header("ordlog-version: ")), ("POST /hook HTTP/1.1", body["offset"].to_string()));
    write!(&stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 4\r\n\r\nnope").unwrap();
    (header("ordlog-attempt: "), body["value"].clone())
}

#[test]
fn only_a_2xx_reply_finishes_a_record() {
    let (shell, listener) = (Shell::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let command =
        format!("exec ordlog consume a -g g --post http://{}/hook --attempts 2", listener.local_addr().unwrap());
    shell.out("ordlog topic create a -p 1 && printf '%s\\n' k:one k:two | ordlog produce a -K :");
    let expect =
        |status, attempt: &str, value: &str| assert_eq!(answer(&listener, status), (attempt.into(), value.into()));

    let mut first = shell.start(&command);
    expect(503, "1", "one");
    expect(201, "2", "one");
    expect(302, "1", "two");
    expect(400, "2", "two");
    assert!(
        first
            .refusal()
            .contains("offset 1: giving up after 2 attempt(s): the endpoint answered 400 Bad Request: \"nope\"")
    );

    let mut second = shell.start(&command);
    expect(200, "1", "two");
    assert!(second.stop(Signal::TERM).success(), "{}", second.stderr());
    assert_eq!(shell.out("ordlog consume a -g g -e"), "");
}

#[test]
fn a_2xx_reply_finishes_a_record_although_its_body_stalls() {
    let (shell, listener) = (Shell::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    shell.out("ordlog topic create a -p 1 && printf '%s\\n' k:one k:two | ordlog produce a -K :");
    let address = listener.local_addr().unwrap();
    let _running = shell.start(&format!("exec ordlog consume a -g g --post http://{address}/hook --timeout 0.9"));
    let (stalled, _) = listener.accept().unwrap();
    (&stalled).read_exact(&mut [0]).unwrap();
    write!(&stalled, "HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\n").unwrap();
    assert_eq!(answer(&listener, 200), ("1".into(), "two".into()));
}

#[test]
fn options_that_would_be_ignored_are_refused() {
    let shell = Shell::new();
    for options in
        ["--post http://localhost/", "-g g --attempts 3", "-g g --post http://localhost/ -e", "-g g --post localhost"]
    {
        assert_eq!(shell.run(&format!("ordlog consume a {options}")).status, 2, "{options}");
    }
}
