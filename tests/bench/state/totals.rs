//! The plain reference for windows and sessions, and the check of a program's results against it.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use rdkafka::Message;
use serde::Deserialize;
use weir_tests::servers::kafka::Kafka;

use super::clicks::{Click, Kind, MINUTE};

#[derive(Clone, Copy, Hash)]
struct Window {
    start: i64,
    end: i64,
    clicks: i64,
}

/// The number of results, their clicks, and the sum of their hashes, which order does not affect.
#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    pub records: usize,
    clicks: i64,
    sum: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Record<'a> {
    user: &'a str,
    start: Time,
    end: Time,
    clicks: i64,
}

/// Weir writes RFC 3339, and the peers write milliseconds, which is cheaper.
#[derive(Deserialize)]
#[serde(untagged)]
enum Time {
    Milliseconds(i64),
    Text(String),
}

impl Time {
    fn milliseconds(&self) -> i64 {
        match self {
            Self::Milliseconds(it) => *it,
            Self::Text(it) => it.parse::<Timestamp>().unwrap().as_millisecond(),
        }
    }
}

impl Totals {
    /// The results once all windows of `clicks`, which are in the order of their times, have closed.
    pub fn expected(kind: Kind, clicks: impl Iterator<Item = Click>) -> Self {
        let mut totals = Self::default();
        let mut open: Vec<Option<Window>> = Vec::new();
        for Click { user, at } in clicks {
            open.resize(open.len().max(user + 1), None);
            if let Some(ended) = open[user].take_if(|it| at >= it.end) {
                totals.add(user, ended);
            }
            let start = match kind {
                Kind::Windows => at - at % MINUTE,
                Kind::Sessions => at,
            };
            let before = open[user];
            open[user] = Some(Window {
                start: before.map_or(start, |it| it.start),
                end: start + MINUTE,
                clicks: before.map_or(0, |it| it.clicks) + 1,
            });
        }
        for (user, window) in open.into_iter().enumerate() {
            window.into_iter().for_each(|it| totals.add(user, it));
        }
        totals
    }

    pub fn read(kafka: &Kafka, topic: &str) -> Self {
        let mut totals = Self::default();
        kafka.for_each(topic, |message| {
            let json = message.payload().unwrap();
            let record: Record<'_> = serde_json::from_slice(json)
                .unwrap_or_else(|error| panic!("{error} in {}", String::from_utf8_lossy(json)));
            let user = record.user.strip_prefix("user-").unwrap();
            let window = Window {
                start: record.start.milliseconds(),
                end: record.end.milliseconds(),
                clicks: record.clicks,
            };
            totals.add(user.parse().unwrap(), window);
        });
        totals
    }

    fn add(&mut self, user: usize, window: Window) {
        let mut hasher = DefaultHasher::new();
        (user, window).hash(&mut hasher);
        self.records += 1;
        self.clicks += window.clicks;
        self.sum = self.sum.wrapping_add(hasher.finish());
    }
}
