//! What `weir check` promises, and what it refuses.

use super::step;

const FILE: &str = "type = 'file'\npath = 'in'";
const OUT: &str = "type = 'file'\npath = 'out'";
const TOPIC: &str = "type = 'kafka'\nbrokers = '127.0.0.1:1'\ntopics = ['in']";
const TO_TOPIC: &str = "type = 'kafka'\nbrokers = '127.0.0.1:1'\ntopic = 'out'";
const QUEUE: &str = "type = 'amqp'\nuri = 'amqp://127.0.0.1:1'\nqueue = 'q'";
const TO_TABLE: &str = "type = 'postgres'\nurl = 'postgres://u@127.0.0.1:1/shop'\ntable = 't'";
const DEDUPE: &str = "[dedupe]\nkey = 'message'\nwithin = '1h'";

fn check(source: &str, sink: &str, more: &str) -> weir_tests::Finished {
    let sections = format!(
        "[source]\n{source}\n[[downstream]]\n{sink}\n[child]\ncomponent = 'probe.wasm'\n{more}"
    );
    step(&sections).with("in", "").command("check step.toml")
}

#[test]
fn it_says_what_each_route_promises() {
    for (source, sink, more, promise) in [
        (
            TOPIC,
            TO_TOPIC,
            "",
            "Exactly once for `read_committed` readers",
        ),
        (
            TOPIC,
            TO_TABLE,
            "",
            "rows commit with the source's position, in the database 127.0.0.1:1/shop",
        ),
        (
            QUEUE,
            TO_TABLE,
            DEDUPE,
            "known by `[dedupe]`, and only within",
        ),
        (FILE, OUT, "", "Exactly once in each file"),
        (
            FILE,
            OUT,
            "allow.http = ['http://127.0.0.1:1']",
            "A child's HTTP requests are at least once.",
        ),
        (
            FILE,
            OUT,
            "allow.dirs = [{ path = '.', write = true }]",
            "own writes to files are at least once.",
        ),
    ] {
        check(source, sink, more).exits(0).shows(promise);
    }
}

#[test]
fn it_refuses_what_cannot_hold_and_says_what_would() {
    let dead = |sink: &str| format!("[dead_letter]\n{sink}");
    let other = |sink: &str, old, new| dead(&sink.replace(old, new).replace("'out'", "'dead'"));
    for (source, sink, more, cause) in [
        (
            TOPIC,
            TO_TOPIC,
            &*dead(OUT),
            "`kafka` and `file` cannot share a commit",
        ),
        (FILE, QUEUE, "", "weir_record_id"),
        (FILE, TO_TOPIC, "", "write to PostgreSQL or to files"),
        (
            TOPIC,
            TO_TOPIC,
            &other(TO_TOPIC, ":1", ":2"),
            "write the source's `brokers` here",
        ),
        (
            TOPIC,
            TO_TOPIC,
            &other(TO_TOPIC, "topic =", "compression = 'zstd'\ntopic ="),
            "one producer writes for all",
        ),
        (
            &format!("{TOPIC}\nread_committed = false"),
            TO_TOPIC,
            "",
            "aborted records would be repeats",
        ),
        (
            FILE,
            TO_TABLE,
            &other(TO_TABLE, "shop", "other"),
            "cannot span databases",
        ),
        (QUEUE, TO_TABLE, "", "add `[dedupe]`"),
        (
            "type = 'file'\npath = '-'",
            OUT,
            "",
            "cannot give a message again",
        ),
        (FILE, "type = 'file'\npath = '-'", "", "name a regular file"),
        (FILE, OUT, &dead(OUT), "another sink has this one"),
        (FILE, "type = 'discard'", "", "no sink"),
        (
            FILE,
            OUT,
            "[batch]\nordered = false",
            "must commit in order",
        ),
        (FILE, OUT, "[batch]\nack = 'received'", "a kill would lose"),
    ] {
        check(source, sink, more).exits(2).says(cause);
    }
}
