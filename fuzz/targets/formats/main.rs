//! What the command line reads and prints. The input is a byte each for the format, for options and for repeats, a line
//! with the format's argument, and the text.

#![no_main]

extern crate self as ordlog_client;

mod client;
mod reading;
mod record;

use client::cells::Splitter;
use client::envelope::Envelope;
use client::escapes::Delimiter;
use client::layout::Layout;
use client::lines::Parser;
use client::template::KeyTemplate;
use client::{csv, formats, statement};
use ordlog_fuzz::plant;
use reading::read;
use record::{Record, TopicPartition, processor};

libfuzzer_sys::fuzz_target!(init: plant("formats", seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let &[format, options, repeats, ref rest @ ..] = input else { return };
    let (argument, text) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(0));
    let (argument, text) = (String::from_utf8_lossy(argument), text.get(1..).unwrap_or_default());
    let keys = || argument.parse::<KeyTemplate>().into_iter().filter(|key| key.fields().next().is_some()).collect();
    let plain = || {
        let delimiter = argument.parse::<Delimiter>().ok().map(|it| memchr::memmem::Finder::new(&it.0).into_owned());
        Box::new(formats::Plain { delimiter, empty_is_null: options & 2 != 0, is_key: options & 4 != 0 })
    };
    let parser = || -> Box<dyn Parser> {
        match format {
            0 => Box::new(formats::UnlessEnvelopes { other: plain(), found: None }),
            1 => Box::new(formats::JsonLines(keys())),
            2 => Box::new(formats::Envelopes),
            _ => {
                let delimiter = [None, Some(','), Some(' '), Some('é')][usize::from(options >> 1 & 3)];
                Box::new(csv::Csv::new(keys(), delimiter, Some(u64::from(options >> 3 & 3)).filter(|&line| line > 0)))
            }
        }
    };
    match format {
        0..=3 if repeats == u8::MAX => reading::read_long(text, &mut *parser()),
        0..=3 => {
            let whole = read(text, usize::MAX, &mut *parser(), options & 1 != 0);
            let dripped = read(text, usize::from(repeats) + 1, &mut *parser(), options & 1 != 0);
            assert_eq!(whole, dripped, "the rows depend on how the input arrives");
            for row in whole.rows.iter().filter(|_| format == 1 || format == 3) {
                formats::json_keys(row.value.as_ref().unwrap(), &[]).expect("the value is a JSON object");
            }
        }
        4 => print(&argument, text),
        5 => quote(&String::from_utf8_lossy(text)),
        6 => number(&String::from_utf8_lossy(rest)),
        _ => {}
    }
}

/// What `consume` prints, `produce` reads back.
fn print(layout: &str, text: &[u8]) {
    let (mut parts, source) = (text.split(|&byte| byte == b'|'), TopicPartition { topic: "t".into(), partition: 3 });
    let [key, value, name, header] = std::array::from_fn(|_| parts.next());
    let record = Record { source: &source, key, value, header: (name.unwrap_or_default(), header) };

    let json = serde_json::to_vec(&Envelope::of(&record)).unwrap();
    assert!(Envelope::is_printed(&json));
    let rows = read(&json, usize::MAX, &mut formats::Envelopes, false).rows;
    let expected = str::from_utf8(record.header.0).ok().map(|name| (key, value, name, header));
    let found = rows
        .first()
        .map(|row| (row.key.as_deref(), row.value.as_deref(), row.headers[0].0.as_str(), row.headers[0].1.as_deref()));
    assert_eq!(found, expected);

    let mut out = Vec::new();
    if let Ok(parsed) = layout.parse::<Layout>() {
        parsed.write(&record, b"NULL", &mut out);
        assert!(out.len() <= layout.len() * (text.len() + 20));
        assert!(layout.contains('%') || out == layout.parse().map_or(Vec::new(), |Delimiter(bytes)| bytes));
    }
    let escaped: String = text.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    assert_eq!(escaped.parse().map_or(Vec::new(), |Delimiter(bytes)| bytes), text);
}

/// Any cells come back from their quoted form.
fn quote(text: &str) {
    let (cells, mut splitter): (Vec<_>, _) = (text.split('|').collect(), Splitter::new(','));
    let written = cells.iter().map(|cell| format!("\"{}\"", cell.replace('"', "\"\""))).collect::<Vec<_>>().join(",");
    assert_eq!(written.split('\n').filter_map(|line| splitter.feed(line).unwrap()).collect::<Vec<_>>(), [cells]);
}

/// Nothing changes in a statement but its parameters.
fn number(mut sql: &str) {
    let Ok((text, fields)) = statement::numbered(sql) else { return };
    let mut text = text.as_str();
    for (field, number) in fields.iter().zip(1..) {
        let same = sql.bytes().zip(text.bytes()).take_while(|(one, other)| one == other).count();
        sql = sql[same..].strip_prefix(&format!(":{field:?}").to_lowercase()).unwrap();
        text = text[same..].strip_prefix(&format!(" ${number}")).unwrap();
    }
    assert_eq!(sql, text);
}

fn seeds() -> Vec<Vec<u8>> {
    let envelope = r#"{"topic":"t","partition":0,"offset":1,"timestamp":2,"key":{"base64":"/w=="},"value":null,"headers":[{"key":"a","value":"b"}]}"#;
    let seeds = [
        (0, "\\t", "a\t1\r\n\r\nb\t\rc"),
        (0, "", envelope),
        (1, "{{{a.b}}}/{C}", "{\"a\": {\"b\": \"Zo\\u00eb\"}, \"c\": 1.10}\n[]\n"),
        (2, "", envelope),
        (3, "{id}", "Title,,\n\nid,note,\n007,\"say \"\"hi\"\"\nbye\"\nid,note,\n8,x\n"),
        (3, "", "sep=;\na; b\n1; 2\n"),
        (3, "", "name\nx\n"),
        (4, "%k=%s %S %R %K %t %p %o %T %h %% \\x41\\n", "key|value|name|header"),
        (5, "", "a|b\"c|\n,"),
        (6, "", "SELECT :key, :value::json, E'\\':key', $a$ :offset $a$, l[a:b] /* /* */ */ -- :partition"),
    ];
    let seed = |(format, argument, text): (u8, &str, &str), repeats| {
        [&[format, 1, repeats], argument.as_bytes(), b"\n", text.as_bytes()].concat()
    };
    seeds.into_iter().flat_map(|parts| [seed(parts, 0), seed(parts, u8::MAX)]).collect()
}
