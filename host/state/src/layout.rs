//! The keys of a shard's entries. Users store them, so [`VERSION`](crate::metadata) covers them.
//!
//! A key is a letter for its table, the length and name of the child that owns the table, and then:
//!
//! | Table | Rest of the key | Value |
//! |---|---|---|
//! | `w` | a window's end, a key | the window's state |
//! | `s` | a key | its sessions |
//! | `k` | a key | its state and timer, without windows |
//! | `t` | a time, a key | nothing: the key's timer or session is due then, or later |
//! | `e` | a time, a key | nothing: the key's last row was then, or later |
//! | `d` | a `[dedupe]` key | when it was first seen |
//! | `x` | that time, the key | nothing |
//! | `r` | a ticket | nothing; see `ticket` |
//!
//! The step's own child has the empty name, so that its component may be renamed.

use weir_core::Bytes;

/// The key of a shard's [`Metadata`](crate::Metadata).
pub const METADATA_KEY: &[u8] = b"m";

/// The key of what only the local store holds: the source's position, or the changelog's.
pub const POSITION_KEY: &[u8] = b"p";

pub const MAX_NAME_BYTES: usize = u8::MAX as usize;
pub const MAX_KEY_BYTES: usize = 16 << 10;
pub const MAX_VALUE_BYTES: usize = 1 << 20;

const TIME_BYTES: usize = size_of::<i64>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum TableKind {
    Windows = b'w',
    Sessions = b's',
    Keys = b'k',
    Timers = b't',
    Expiry = b'e',
    Seen = b'd',
    SeenByTime = b'x',
    Tickets = b'r',
}

impl TableKind {
    fn holds(self, key: &[u8]) -> bool {
        key.first() == Some(&(self as u8))
    }
}

/// The entries whose keys share a prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table(Vec<u8>);

impl Table {
    /// `child` has at most [`MAX_NAME_BYTES`].
    pub fn new(kind: TableKind, child: &str) -> Self {
        Self([&[kind as u8, child.len() as u8], child.as_bytes()].concat())
    }

    /// The table of `key`, if that table is ordered by time.
    pub(crate) fn timed_of(key: &[u8]) -> Option<&[u8]> {
        use TableKind::{Expiry, SeenByTime, Timers, Windows};
        let is_timed = [Windows, Timers, Expiry, SeenByTime].iter();
        let length = *key.get(1)? as usize;
        (key.get(..2 + length)).filter(|_| is_timed.into_iter().any(|it| it.holds(key)))
    }

    pub(crate) fn from_prefix(prefix: &[u8]) -> Self {
        Self(prefix.to_vec())
    }

    /// No key of the table is lower.
    pub fn start(&self) -> &[u8] {
        &self.0
    }

    /// Every key of the table is lower.
    pub fn end(&self) -> Vec<u8> {
        [&self.0[..], &[u8::MAX; TIME_BYTES + 1]].concat()
    }

    pub fn key(&self, rest: &[u8]) -> Bytes {
        Bytes::fused(&self.0, rest)
    }

    pub fn timed_key(&self, time: i64, rest: &[u8]) -> Bytes {
        let mut key = Vec::with_capacity(self.0.len() + TIME_BYTES + rest.len());
        self.write_key(Some(time), rest, &mut key);
        key[..].into()
    }

    /// Replaces the content of `out`.
    pub(crate) fn write_key(&self, time: Option<i64>, rest: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&self.0);
        if let Some(time) = time {
            out.extend_from_slice(&ordered_bytes(time));
        }
        out.extend_from_slice(rest);
    }

    /// What follows the prefix in one of this table's keys.
    pub fn rest<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        key.get(self.0.len()..).unwrap_or_default()
    }

    /// The time and the rest of one of this table's keys. A damaged key gives the earliest time.
    pub fn split<'a>(&self, key: &'a [u8]) -> (i64, &'a [u8]) {
        let parts = self.rest(key).split_first_chunk();
        parts.map_or((i64::MIN, &[]), |(time, rest)| {
            (from_ordered_bytes(*time), rest)
        })
    }
}

/// Whether the entry is a key's state, and not an index or the like.
pub fn is_state(key: &[u8]) -> bool {
    use TableKind::{Keys, Seen, Sessions, Windows};
    [Windows, Sessions, Keys, Seen]
        .iter()
        .any(|it| it.holds(key))
}

/// Bytes that sort as the numbers do.
pub(crate) fn ordered_bytes(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

pub(crate) fn from_ordered_bytes(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}
