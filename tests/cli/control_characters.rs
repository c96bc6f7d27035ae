//! No JSON holds a raw control character, and every value still parses to what it was.

use std::io::Read;

use base64::Engine;
use serde_json::Value;

use crate::support::Lab;

for_each_recorder!([perf: PERF] json_escapes_them_and_keeps_its_values);

/// A C1 control, an override, a mark and DEL. It fits the 15 bytes of a thread's name.
const NAME: &str = "a\u{9b}\u{202e}\u{200f}\u{7f}z";

fn holds_name(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(NAME),
        Value::Array(items) => items.iter().any(holds_name),
        Value::Object(fields) => fields.values().any(holds_name),
        _ => false,
    }
}

#[track_caller]
fn assert_escaped(what: &str, json: &str) {
    assert!(!json.contains(['\u{9b}', '\u{202e}', '\u{200f}', '\u{7f}']), "{what}: {json:.2000}");
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>().map(Result::unwrap);
    assert!(values.any(|value| holds_name(&value)), "{what} lacks the name: {json:.2000}");
}

fn json_escapes_them_and_keeps_its_values(lab: &Lab) {
    let source =
        "#include <unistd.h>\nint main(void) { for (volatile int i = 0; i < 50000000; i++); return !getppid(); }";
    let program = lab.compile(NAME, source, &[]);
    lab.record(&["--syscalls", "--", &program]).succeeds();
    for command in [
        "report --json",
        "report --json --tree",
        "info --json",
        "script",
        "annotate main --json",
        "diff wallprof.data wallprof.data --json",
        "trace -i wallprof.data --json",
        "trace -i wallprof.data --json -c",
        "export -f firefox",
    ] {
        assert_escaped(command, &lab.wallprof(&Vec::from_iter(command.split(' '))).succeeds().stdout);
    }
    assert_escaped("trace", &lab.trace(&["--json", "-o", "-", "--", &program]).succeeds().stdout);
    lab.wallprof(&["stat", "--json", "-o", "stat.json", "--", &program]).succeeds();
    assert_escaped("stat", &lab.read("stat.json"));

    let page = lab.wallprof(&["export", "-f", "html"]).succeeds().stdout;
    let pieces = page.split(r#"<script type="application/gzip">"#).skip(1);
    let packed = String::from_iter(pieces.map(|piece| piece.split_once('<').unwrap().0));
    let (packed, mut data) = (base64::engine::general_purpose::STANDARD.decode(packed).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut data).unwrap();
    assert_escaped("the page", String::from_utf8_lossy(&data).lines().next().unwrap());
}
