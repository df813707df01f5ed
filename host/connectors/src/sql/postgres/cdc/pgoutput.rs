//! Parses the replication stream, and the messages of `pgoutput` version 1 in it. Values stay in the
//! buffer that they arrived in.

use bytes::{Buf, Bytes};
use weir_core::ConnectorError;

use super::position::Lsn;
use crate::sql::postgres::types::EPOCH_MICROS;

pub(super) fn malformed() -> ConnectorError {
    ConnectorError::Permanent("the server sent a message that breaks PostgreSQL's protocol".into())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that the log does not repeat, because the update left it alone.
    Unchanged,
    Text(&'a [u8]),
}

impl Cell<'_> {
    pub fn text(self) -> Option<String> {
        match self {
            Self::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
            _ => None,
        }
    }
}

/// The values of a row, which are known to be well-formed.
#[derive(Clone)]
pub(super) struct Tuple {
    bytes: Bytes,
    /// Each value begins with its kind, as in a change, unlike in the result of a query.
    is_tagged: bool,
    pub width: usize,
    pub has_unchanged: bool,
}

impl Tuple {
    /// From the body of a `DataRow`.
    pub fn of_row(mut body: Bytes) -> Option<Self> {
        Self::split(&mut body, false)
    }

    fn split(body: &mut Bytes, is_tagged: bool) -> Option<Self> {
        let width = body.try_get_u16().ok()?.into();
        let (mut rest, mut has_unchanged) = (&body[..], false);
        for _ in 0..width {
            has_unchanged |= matches!(next_cell(&mut rest, is_tagged)?, Cell::Unchanged);
        }
        let bytes = body.split_to(body.len() - rest.len());
        Some(Self {
            bytes,
            is_tagged,
            width,
            has_unchanged,
        })
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || next_cell(&mut rest, self.is_tagged))
    }

    pub fn cell(&self, at: usize) -> Cell<'_> {
        self.cells().nth(at).unwrap_or(Cell::Null)
    }
}

#[inline]
fn next_cell<'a>(rest: &mut &'a [u8], is_tagged: bool) -> Option<Cell<'a>> {
    if is_tagged {
        match rest.split_off_first()? {
            b'n' => return Some(Cell::Null),
            b'u' => return Some(Cell::Unchanged),
            b't' => {}
            _ => return None,
        }
    }
    match usize::try_from(rest.try_get_i32().ok()?) {
        Ok(length) => rest.split_off(..length).map(Cell::Text),
        Err(_) => Some(Cell::Null),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Transaction {
    /// Where its commit record starts.
    pub lsn: Lsn,
    /// When it committed, in microseconds since 1970.
    pub time: i64,
    pub id: u32,
}

#[derive(PartialEq)]
pub(super) struct LoggedColumn {
    pub name: String,
    pub type_id: u32,
    /// It is a part of the replica identity.
    pub is_identity: bool,
}

pub(super) enum Event {
    /// Every transaction that committed before this place has been sent.
    Keepalive(Lsn),
    Begin(Transaction),
    /// It has the end of the commit record.
    Commit(Lsn),
    /// The columns of the table's following changes.
    Relation {
        table: u32,
        is_identity_full: bool,
        columns: Vec<LoggedColumn>,
    },
    /// An insert has only `new`, and a delete only `old`.
    Row {
        table: u32,
        old: Option<Tuple>,
        /// Otherwise `old` has only the replica identity.
        is_old_whole: bool,
        new: Option<Tuple>,
        is_update: bool,
    },
    Truncate(Vec<u32>),
    Other,
}

/// Parses the body of a `CopyData`. `None` if it is malformed.
pub(super) fn parse(mut body: Bytes) -> Option<Event> {
    let body = &mut body;
    match body.try_get_u8().ok()? {
        b'k' => return lsn(body).map(Event::Keepalive),
        // Two places in the log and a time come first.
        b'w' => skip(body, 24)?,
        _ => return None,
    }
    Some(match body.try_get_u8().ok()? {
        b'B' => Event::Begin(Transaction {
            lsn: lsn(body)?,
            time: body.try_get_i64().ok()?.saturating_add(EPOCH_MICROS),
            id: body.try_get_u32().ok()?,
        }),
        b'C' => skip(body, 9).and_then(|()| lsn(body)).map(Event::Commit)?,
        b'R' => relation(body)?,
        kind @ (b'I' | b'U' | b'D') => row(body, kind)?,
        b'T' => {
            let count = body.try_get_u32().ok()?;
            skip(body, 1)?;
            let tables = (0..count).map(|_| body.try_get_u32().ok());
            Event::Truncate(tables.collect::<Option<_>>()?)
        }
        b'O' | b'Y' | b'M' => Event::Other,
        _ => return None,
    })
}

fn row(body: &mut Bytes, kind: u8) -> Option<Event> {
    let table = body.try_get_u32().ok()?;
    let (mut old, mut new, mut is_old_whole) = (None, None, false);
    while let Ok(part) = body.try_get_u8() {
        let tuple = Some(Tuple::split(body, true)?);
        match part {
            b'N' => new = tuple,
            b'K' | b'O' => (old, is_old_whole) = (tuple, part == b'O'),
            _ => return None,
        }
    }
    let is_complete = if kind == b'D' {
        old.is_some() && new.is_none()
    } else {
        new.is_some()
    };
    let is_update = kind == b'U';
    is_complete.then_some(Event::Row {
        table,
        old,
        is_old_whole,
        new,
        is_update,
    })
}

fn relation(body: &mut Bytes) -> Option<Event> {
    let table = body.try_get_u32().ok()?;
    let (_schema, _name) = (name(body)?, name(body)?);
    let is_identity_full = body.try_get_u8().ok()? == b'f';
    let columns = (0..body.try_get_u16().ok()?).map(|_| {
        let column = LoggedColumn {
            is_identity: body.try_get_u8().ok()? & 1 == 1,
            name: name(body)?,
            type_id: body.try_get_u32().ok()?,
        };
        // The type's length or precision.
        skip(body, 4).map(|()| column)
    });
    let columns = columns.collect::<Option<_>>()?;
    Some(Event::Relation {
        table,
        is_identity_full,
        columns,
    })
}

fn lsn(body: &mut Bytes) -> Option<Lsn> {
    body.try_get_u64().ok().map(Lsn)
}

fn name(body: &mut Bytes) -> Option<String> {
    let name = body.split_to(memchr::memchr(0, body)?);
    body.advance(1);
    String::from_utf8(name.into()).ok()
}

fn skip(body: &mut Bytes, count: usize) -> Option<()> {
    (body.len() >= count).then(|| body.advance(count))
}
