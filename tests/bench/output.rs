//! Checks a program's output against that of the native code.

use std::{
    borrow::Cow,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;

use crate::bare;

/// Records are compared by value, because JavaScript writes 50.0 as 50.
#[derive(Debug, Deserialize, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Record<'a> {
    pub id: u64,
    #[serde(borrow)]
    sensor: Cow<'a, str>,
    fahrenheit: f64,
    #[serde(borrow)]
    site: Cow<'a, str>,
    ts: i64,
}

impl<'a> Record<'a> {
    pub fn parse(json: &'a [u8]) -> Self {
        serde_json::from_slice(json)
            .unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(json)))
    }
}

/// The number of records and the sum of their hashes, which their order does not affect.
#[derive(Debug, Default, PartialEq)]
pub struct Digest {
    pub records: usize,
    sum: u64,
}

impl Digest {
    /// The digest of the native code's output for `messages`.
    pub fn expected(messages: impl Iterator<Item = String>) -> Self {
        let mut digest = Self::default();
        expected(messages).for_each(|json| digest.add(&Record::parse(&json)));
        digest
    }

    pub fn add(&mut self, record: &Record<'_>) {
        let mut hasher = DefaultHasher::new();
        (record.id, record.fahrenheit.to_bits(), record.ts).hash(&mut hasher);
        (&record.sensor, &record.site).hash(&mut hasher);
        self.records += 1;
        self.sum = self.sum.wrapping_add(hasher.finish());
    }
}

fn expected(messages: impl Iterator<Item = String>) -> impl Iterator<Item = Vec<u8>> {
    messages.filter_map(|it| bare::convert(it.as_bytes()))
}

/// Asserts that the lines of `output` are the results for `messages`, in order.
pub fn check_lines(output: &str, messages: impl Iterator<Item = String>) {
    let mut lines = output.lines();
    for expected in expected(messages) {
        let found = lines.next().map(|it| Record::parse(it.as_bytes()));
        assert_eq!(found, Some(Record::parse(&expected)));
    }
    assert_eq!(lines.next(), None, "there are too many records");
}
