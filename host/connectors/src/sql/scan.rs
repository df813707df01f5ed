//! Sends the rows of one statement as pages, each with the function that advances the position.

use std::mem::{replace, take};

use async_trait::async_trait;
use weir_core::{ConnectorError, Messages, records::Value};

use super::{
    column::ColumnKind,
    page::PageBuilder,
    position::{FingerprintCounts, MAX_TIED, TablePosition},
    query::Query,
    session::RowConsumer,
};
use crate::common::poll::{PageSender, fingerprint};

/// The encoded sort keys of a page's messages.
#[derive(Default)]
struct SortKeys {
    bytes: Vec<u8>,
    /// For each message, where its sort key ends in `bytes`. If no later row has the same sort key,
    /// also the number of rows that the statement has returned up to that point.
    ends: Vec<(usize, Option<u64>)>,
}

/// Ends each value of an encoded sort key. UTF-8 never has this byte.
const END_OF_TEXT: u8 = 0xff;

impl SortKeys {
    fn close_last(&mut self, rows: usize) {
        if let Some(last) = self.ends.last_mut() {
            last.1.get_or_insert(rows as u64);
        }
    }

    /// Finds the last of `messages` whose sort key no later row shares. Returns its index, its sort
    /// key, and the number of rows up to it.
    fn last_complete(
        &self,
        mut messages: std::ops::Range<usize>,
    ) -> Option<(usize, Vec<String>, u64)> {
        let last = messages.rfind(|&at| self.ends[at].1.is_some())?;
        let start = last.checked_sub(1).map_or(0, |it| self.ends[it].0);
        let (end, rows) = self.ends[last];
        Some((last, decode_sort_key(&self.bytes[start..end]), rows?))
    }
}

fn encode_sort_key(sort_key: &[Value<'_>], out: &mut Vec<u8>) -> Result<(), ConnectorError> {
    for value in sort_key {
        match value {
            Value::Null => {
                return Err(ConnectorError::Transient(
                    "a row has a null in its `key`".to_owned(),
                ));
            }
            Value::Binary(_) => {
                return Err(ConnectorError::Permanent(
                    "a row has invalid text in its `cursor` or `key`; correct it, or leave it out \
                     with `where`"
                        .to_owned(),
                ));
            }
            Value::String(text) => out.extend(text.as_bytes()),
            other => other.write_json(out),
        }
        out.push(END_OF_TEXT);
    }
    Ok(())
}

fn decode_sort_key(sort_key: &[u8]) -> Vec<String> {
    let texts = sort_key.utf8_chunks();
    texts.map(|it| it.valid().to_owned()).collect()
}

/// A row's sort key, in the form that a checkpoint stores.
pub(super) fn sort_key_texts(sort_key: &[Value<'_>]) -> Result<Vec<String>, ConnectorError> {
    let mut bytes = Vec::new();
    encode_sort_key(sort_key, &mut bytes).map(|()| decode_sort_key(&bytes))
}

/// The rows past the checkpoint that were already sent.
pub(super) struct SentRows {
    pub fingerprints: FingerprintCounts,
    /// See [`TablePosition::is_seen_by_key`].
    pub is_by_key: bool,
}

pub(super) struct Scan<'a> {
    page: &'a mut PageBuilder,
    pages: &'a PageSender<TablePosition>,
    sent: &'a mut SentRows,
    /// Whether the sort key identifies a row. Otherwise a row is identified by all its values.
    has_key: bool,
    /// Whether sort keys with different texts are sure to sort differently. Only the database knows
    /// whether `1.0` equals `1.00`, or two texts are equal in a collation. It never ends a
    /// statement between equal rows.
    has_exact_sort_keys: bool,
    /// The rows are below the watermark, so their sort key is enough to record them as delivered.
    is_final: bool,
    /// The encoded sort keys of the current row and of the previous one.
    sort_key: (Vec<u8>, Vec<u8>),
    sort_keys: SortKeys,
    /// The fingerprints of the open page's messages. Empty if their sort keys are enough.
    fingerprints: Vec<u64>,
    /// A closed page that [`RowConsumer::flush`] has yet to send.
    closed_page: Option<(Messages, SortKeys, Vec<u64>)>,
    summary: ScanSummary,
    /// The rows that the checkpoint's last span had before this statement.
    counted: u64,
    /// Fail rather than forget any of the rows that share a cursor.
    is_exactly_once: bool,
    /// How many rows in a row have had the current sort key.
    ties: usize,
}

#[derive(Default)]
pub(super) struct ScanSummary {
    pub rows: usize,
    /// The sort key of the last row.
    pub last: Vec<String>,
    /// The fingerprints of all rows, if they are provisional.
    pub fingerprints: Vec<u64>,
}

impl<'a> Scan<'a> {
    /// A scan of rows among which late ones may still appear.
    pub fn provisional(
        query: &Query,
        page: &'a mut PageBuilder,
        sent: &'a mut SentRows,
        pages: &'a PageSender<TablePosition>,
    ) -> Self {
        let (has_key, cursor) = (!query.key.is_empty(), query.order.first());
        let is_exact = |kind| {
            matches!(
                kind,
                ColumnKind::Integer | ColumnKind::Date | ColumnKind::Local
            )
        };
        Self {
            page,
            pages,
            sent,
            has_key,
            has_exact_sort_keys: has_key || cursor.and_then(|it| it.kind).is_some_and(is_exact),
            is_final: false,
            sort_key: Default::default(),
            sort_keys: SortKeys::default(),
            fingerprints: Vec::new(),
            closed_page: None,
            summary: ScanSummary::default(),
            counted: 0,
            is_exactly_once: false,
            ties: 0,
        }
    }

    /// Makes this a scan of final rows, which advance the checkpoint. The checkpoint's last span
    /// has `counted` rows so far.
    pub fn into_final(self, counted: u64, is_exactly_once: bool) -> Self {
        Self {
            is_final: true,
            counted,
            is_exactly_once,
            ..self
        }
    }

    /// Sends the last page. Call it when the statement has ended.
    pub async fn finish(mut self) -> ScanSummary {
        self.sort_keys.close_last(self.summary.rows);
        if !self.sort_keys.ends.is_empty() || !self.fingerprints.is_empty() {
            self.close_page();
            self.flush().await;
        }
        ScanSummary {
            last: decode_sort_key(&self.sort_key.0),
            ..self.summary
        }
    }

    fn close_page(&mut self) {
        self.closed_page = Some((
            self.page.take(),
            take(&mut self.sort_keys),
            take(&mut self.fingerprints),
        ));
    }

    fn set_sort_key(&mut self, sort_key: &[Value<'_>]) -> Result<(), ConnectorError> {
        let (this, before) = &mut self.sort_key;
        std::mem::swap(this, before);
        this.clear();
        encode_sort_key(sort_key, this)?;
        if self.has_exact_sort_keys && this != before {
            self.sort_keys.close_last(self.summary.rows);
            self.ties = 0;
        }
        self.ties += 1;
        if self.is_exactly_once && self.ties > MAX_TIED {
            return Err(ConnectorError::Permanent(format!(
                "more than {MAX_TIED} rows share a cursor, or are in one page of a cursor that is no \
                 whole number, date or local time, which is too many to deliver each once; set `key`"
            )));
        }
        Ok(())
    }

    fn fingerprint(&self, values: &[Value<'_>]) -> u64 {
        match self.has_key {
            true => fingerprint([&self.sort_key.0]),
            false => self.fingerprint_without_key(values),
        }
    }

    fn fingerprint_without_key(&self, values: &[Value<'_>]) -> u64 {
        let mut sort_key = self.sort_key.0.split_inclusive(|&it| it == END_OF_TEXT);
        let cursor = sort_key.next().unwrap_or_default();
        fingerprint(values.iter().map(|it| it.to_bytes()).chain([cursor.into()]))
    }

    fn was_sent(&mut self, fingerprint: u64, values: &[Value<'_>]) -> bool {
        if self.sent.fingerprints.remove(fingerprint) {
            return true;
        }
        if !self.has_key || self.sent.is_by_key || self.sent.fingerprints.is_empty() {
            return false;
        }
        let fingerprint = self.fingerprint_without_key(values);
        self.sent.fingerprints.remove(fingerprint)
    }
}

#[async_trait]
impl RowConsumer for Scan<'_> {
    fn push(&mut self, row: &[Value<'_>]) -> Result<bool, ConnectorError> {
        let (values, sort_key) = self.page.split(row)?;
        // Comparing even empty sort keys would take a twelfth of the time of an unordered read.
        if !sort_key.is_empty() {
            self.set_sort_key(sort_key)?;
        }
        self.summary.rows += 1;
        // A full page is closed only now, when it is known whether this row shares its last sort
        // key.
        if self.page.is_full() {
            self.close_page();
        }
        let is_remembered = !self.is_final || (!self.has_key && !sort_key.is_empty());
        let fingerprint =
            (is_remembered || !self.sent.fingerprints.is_empty()).then(|| self.fingerprint(values));
        self.summary
            .fingerprints
            .extend(fingerprint.filter(|_| !self.is_final));
        if !fingerprint.is_some_and(|it| self.was_sent(it, values)) {
            self.page.push(values);
            self.fingerprints
                .extend(fingerprint.filter(|_| is_remembered));
            if self.is_final {
                self.sort_keys.bytes.extend(&self.sort_key.0);
                self.sort_keys.ends.push((self.sort_keys.bytes.len(), None));
            }
        }
        Ok(self.closed_page.is_some())
    }

    async fn flush(&mut self) {
        let Some((messages, sort_keys, fingerprints)) = self.closed_page.take() else {
            return;
        };
        let (is_final, counted, mut done) = (self.is_final, self.counted, 0);
        let advance = move |count: usize, position: &mut TablePosition| {
            let mut settled = replace(&mut done, count)..count;
            if !is_final {
                return position.seen.extend(&fingerprints[settled]);
            }
            if let Some((last, sort_key, rows)) = sort_keys.last_complete(settled.clone()) {
                (position.after, settled.start) = (sort_key, last + 1);
                position.tied.clear();
                if let Some(span) = position.spans.last_mut() {
                    span.rows = counted + rows;
                }
            }
            position
                .tied
                .extend(fingerprints.get(settled).unwrap_or_default());
            position.tied.truncate(MAX_TIED);
        };
        self.pages.send(messages, advance).await;
    }
}
