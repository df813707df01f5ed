//! S3, against MinIO, and against a scripted server for what MinIO does not do.

pub mod access;
mod credentials;
mod faults;
mod parquet;
mod rolled;
mod sink;
mod source;

use weir_tests::{Project, systems::Bucket};

use crate::{
    PROBE, TO_STDOUT,
    connectors::conformance::{connector, tests},
    project,
};

/// A step from a source with these keys to standard output. `more` extends `[child]`.
pub fn reader(source: &str, more: &str) -> Project {
    project(&format!(
        "[source]\n{source}\n[[downstream]]\n{TO_STDOUT}\n[child]\n{PROBE}\n{more}"
    ))
}

/// A step from the JSON Lines file `in` to a sink with these keys.
pub fn writer(sink: &str, more: &str) -> Project {
    project(&format!(
        "[source]\ntype = 'file'\npath = 'in'\nformat = 'jsonl'\n[[downstream]]\n{sink}\n[child]\n{PROBE}\n{more}"
    ))
}

/// Pipes `bytes` through a program that compresses or decompresses.
fn piped(bytes: &[u8], command: &str) -> Vec<u8> {
    let folder = crate::empty_folder().with("in", bytes);
    folder
        .shell(&format!("{command} <in >out"))
        .finish()
        .exits(0);
    std::fs::read(folder.path("out")).unwrap()
}

mod conformance {
    use super::*;

    connector!([Bucket::default()]);
    crate::connectors::conformance::outages!([Bucket::default()]);
}

mod full_chaos {
    use super::*;

    tests!(ignore = "run by make test-full", [Bucket::default()] a_short_chaos_run_loses_nothing);
}
