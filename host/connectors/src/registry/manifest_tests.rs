//! How whole manifests are parsed, and the diagnostics for wrong ones. These tests are not in
//! `weir-manifest`, because they need the real connectors' keys.

use std::time::Duration;

use weir_manifest::{Document, Manifest, Severity};

use super::Connectors;
use crate::{common::source_keys, file::FileSourceConfig};

const SOURCE: &str = "[source]\ntype = 'file'\npath = 'in'\n";
const CHILD: &str = "[child]\ncomponent = 'c.wasm'\n";
const SINK: &str = "[[downstream]]\ntype = 'discard'\n";

fn parse(text: &str) -> Result<Manifest, String> {
    let lookup = |name: &str| match name {
        "SIZE" => Some("7".to_owned()),
        "EMPTY" => Some(String::new()),
        "SLY" => Some("a'\n[stop]\nmessages = 1 ${SIZE}".to_owned()),
        _ => None,
    };
    let mut document = Document::new("readings.toml", text);
    let parsed = document.parse::<Connectors>(&lookup);
    parsed.map_err(|problem| document.report(Severity::Error, &problem))
}

fn with(more: &str) -> Result<Manifest, String> {
    parse(&format!("{SOURCE}{CHILD}{SINK}{more}"))
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let Manifest {
        batch,
        child,
        errors,
        ..
    } = with("").unwrap();
    assert_eq!(
        (batch.size().0, batch.max_bytes.0, batch.ordered),
        (1000, 8 << 20, true)
    );
    assert_eq!(
        (batch.duration.0, child.as_ref().unwrap().timeout.0),
        (Duration::from_secs(1), Duration::from_secs(10))
    );
    assert_eq!((child.unwrap().memory.0, errors.attempts.0), (256 << 20, 3));
}

#[test]
fn a_variable_gives_a_value_and_never_a_key() {
    let path = |text: &str| {
        let manifest = parse(&format!(
            "{CHILD}{SINK}[source]\ntype = 'file'\npath = '{text}'"
        ))
        .unwrap();
        assert_eq!(manifest.stop.messages.0, 0);
        let file: &FileSourceConfig = source_keys(&manifest).unwrap();
        file.path.display().to_string()
    };
    assert_eq!(
        path("${SIZE}-${UNSET:-a}-${EMPTY:-b}-$${SIZE}-$x"),
        "7-a-b-${SIZE}-$x"
    );
    assert_eq!(path("${SLY}"), "a'\n[stop]\nmessages = 1 ${SIZE}");
    assert_eq!(with("[batch]\nsize = '${SIZE}'").unwrap().batch.size().0, 7);
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let text = format!("\u{feff}name = 'blå'\n{SOURCE}{CHILD}{SINK}").replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let mut document = Document::read(file.path()).unwrap();
        document.parse::<Connectors>(&|_| None).unwrap();
        assert_eq!(document.step_name(), "blå");
    }
}

#[test]
fn an_error_points_at_its_line_and_suggests_the_fix() {
    assert_eq!(
        with("[batch]\nduraton = '1s'").unwrap_err(),
        "error: step `readings`: unknown key `duraton`
 --> readings.toml:9:1
  |
9 | duraton = '1s'
  | ^^^^^^^ did you mean `duration`?"
    );
    for (more, line, fix) in [
        ("[batch]\nack = 'complete'", 9, "did you mean `completed`?"),
        ("[batch]\nduration = 5", 9, "a time with its unit"),
        ("[batch]\nsize = -1", 9, "a whole number"),
        ("[batch]\nconcurrency = 0", 9, "use 1 to 256"),
        (
            "[batch]\nsize = 0\nduration = 0\nmax_bytes = 0",
            8,
            "above 0",
        ),
        ("[fields]\na = 'strng'", 9, "did you mean `string`?"),
        (
            "[fields]\na = { pointr = '/a' }",
            9,
            "did you mean `pointer`?",
        ),
        ("[[downstream]]\ntype = 'amqb'", 9, "did you mean `amqp`?"),
        (
            "[[downstream]]\ntype = 'amqp'\nqueu = 'q'",
            10,
            "did you mean `queue`?",
        ),
        (
            "[[downstream]]\ntype = 'file'\nformt = 'csv'",
            10,
            "did you mean `format`?",
        ),
        (
            "[[downstream]]\ntype = 'discard'\nkep = []",
            10,
            "did you mean `keep`?",
        ),
        ("[[downstream]]\ntype = 'file'", 8, "add `path = ...`"),
        ("[[downstream]]\npath = 'out'", 8, "type = \"file\""),
        (
            "[[downstream]]\ntype = 'file'\npath = '${UNSET}'",
            10,
            "give a default",
        ),
        (
            "[[downstream]]\ntype = 'file'\npath = \"C:\\Users\"",
            10,
            "single quotes",
        ),
        ("[stop\n", 8, "expected `]`"),
    ] {
        let report = with(more).unwrap_err();
        let place = format!("readings.toml:{line}:");
        assert!(report.contains(&place) && report.contains(fix), "{report}");
    }
    let report = parse(&format!("{SOURCE}{CHILD}")).unwrap_err();
    assert!(
        report.contains("add a `[[downstream]]` section"),
        "{report}"
    );
}

#[test]
fn an_error_never_shows_a_secret() {
    for keys in [
        "password = 12345678",
        "password = \"12345678",
        "password = '${UNSET:-12345678}' x",
        "password = 'ab${12345678'",
        "uri = amqp:/me:12345678@host",
        "pasword = '12345678'",
        "uri = amqp://me:12345678@host",
        "tls = { password = '12345678', typo = 1 }",
    ] {
        let report = with(&format!("[[downstream]]\ntype = 'amqp'\n{keys}")).unwrap_err();
        assert!(!report.contains("12345678"), "{report}");
    }
    let child =
        format!("{SOURCE}{SINK}{CHILD}allow = {{ env = {{ TOKEN = '12345678' }}, dir = [] }}");
    let report = parse(&child).unwrap_err();
    assert!(!report.contains("12345678"), "{report}");
}

#[test]
fn a_grant_that_would_allow_more_than_it_seems_to_is_refused() {
    for (keys, cause) in [
        ("http = ['https://example.com/api']", "not an origin"),
        ("http = ['https://*.example.com']", "not an origin"),
        (
            "http = ['https://me:12345678@example.com']",
            "not an origin",
        ),
        ("http = ['example.com']", "not an origin"),
        ("http = ['ftp://example.com']", "not an origin"),
        ("http = ['https://a.test', 'https://A.test:443/']", "twice"),
        (
            "http = [{ origin = 'http://a.test', addresses = ['10.0.0.0/33'] }]",
            "not a network",
        ),
        ("dirs = ['a', '../a']", "another name with `as`"),
        (
            "dirs = [{ path = 'a', writ = true }]",
            "did you mean `write`?",
        ),
    ] {
        let report = with(&format!("[child.allow]\n{keys}")).unwrap_err();
        assert!(report.contains(cause), "{report}");
        assert!(!report.contains("12345678"), "{report}");
    }
}
