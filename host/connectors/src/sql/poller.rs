//! Polls a table for new rows, on one connection.
//!
//! Final rows are paged through once. Provisional rows are sent as soon as they appear, but every
//! poll selects them again, because late rows may appear among them.

use async_trait::async_trait;
use weir_core::{ConnectorError, Messages};

use super::{
    column::{Column, ColumnKind},
    dialect::Limit,
    identity::{IdentityCheck, IdentityReport, Sampler},
    page::PageBuilder,
    position::{FingerprintCounts, MAX_TIED, TablePosition},
    query::{Bound, End, Range},
    recount::Recount,
    scan::{Scan, ScanSummary, SentRows},
    session::Session,
    table::Table,
    time,
    watermark::TableWatermark,
};
use crate::common::poll::{PageSender, PollOptions, PollOutcome, Poller, fingerprint};

/// The most provisional rows that are sent. Further rows are held back until the watermark moves.
const MAX_PROVISIONAL: usize = 50_000;

pub(super) struct TablePoller {
    table: Table,
    session: Box<dyn Session>,
    page: PageBuilder,
    watermark: TableWatermark,
    identity_check: IdentityCheck,
    recount: Recount,
    is_only_poll: bool,
    is_exactly_once: bool,
    is_first_poll: bool,
    since: Option<String>,
    /// The sort key of the last final row that was sent.
    after: Vec<String>,
    sent: SentRows,
    /// The fingerprints of the provisional rows, as of their latest scan.
    provisional: Vec<u64>,
    /// The cursor at which a source that is read once ends, however fast the table grows.
    end: Option<String>,
    /// The watermark up to which final rows were last read.
    last_watermark: Option<String>,
    is_held_back: bool,
    /// The last logged reason why rows are held back.
    wait_reason: Option<String>,
}

impl TablePoller {
    pub async fn new(
        table: Table,
        mut session: Box<dyn Session>,
        options: PollOptions<TablePosition>,
    ) -> Result<Self, ConnectorError> {
        let (position, query) = (options.position, &table.query);
        let read = Range {
            since: position.since.as_deref(),
            through: if options.is_only_poll {
                &[]
            } else {
                &position.after
            },
            ..Range::default()
        };
        let recount = Recount::resume(position.spans, read, query, &mut *session).await?;
        let probes = session.probes(query).await?;
        Ok(Self {
            page: PageBuilder::new(table.schema.clone(), options.fields),
            watermark: TableWatermark::new(
                table.late,
                table.watermark.clone(),
                position.observation,
                &*session,
            ),
            identity_check: IdentityCheck::new(probes, position.identity),
            recount,
            is_only_poll: options.is_only_poll,
            is_exactly_once: options.positions.is_exactly_once(),
            is_first_poll: true,
            since: position.since,
            after: position.after,
            sent: SentRows {
                fingerprints: FingerprintCounts::of(&position.seen),
                is_by_key: position.is_seen_by_key,
            },
            provisional: position.seen,
            end: None,
            last_watermark: None,
            is_held_back: false,
            wait_reason: None,
            table,
            session,
        })
    }

    /// Checks that no unread row is behind the checkpoint, and returns the highest cursor.
    async fn check_table(
        &mut self,
        pages: &PageSender<TablePosition>,
    ) -> Result<Option<String>, ConnectorError> {
        let (query, session) = (&self.table.query, &mut *self.session);
        let before = (
            self.identity_check.identity.clone(),
            self.recount.spans.clone(),
        );
        let sampler = Sampler {
            session: &mut *session,
            query,
            selected: &self.page.selected,
        };
        let passed: &[String] = match self.provisional.is_empty() {
            true => &[],
            false => &self.after[..],
        };
        let IdentityReport {
            newest,
            discontinuity,
            has_shrunk,
        } = self.identity_check.check(sampler, passed).await?;
        if let Some(discontinuity) = discontinuity {
            // A column of another type makes every row look changed.
            self.table.check_columns(session).await?;
            let what =
                format!("the table {discontinuity}, so new rows may stand behind the checkpoint");
            self.table.report_behind(None, &what, "")?;
        }
        // Recount at once after a deletion. Otherwise new rows could offset it, and go unnoticed.
        if !self.is_only_poll && (self.recount.is_due() || has_shrunk) {
            let read = Range {
                since: self.since.as_deref(),
                through: &self.after,
                ..Range::default()
            };
            let rows = self.recount.surplus(read, query, session).await?;
            if rows > 0 {
                let what = match rows {
                    1 => "1 row has appeared behind the checkpoint".to_owned(),
                    _ => format!("{rows} rows have appeared behind the checkpoint"),
                };
                let fix = "raise `late` if rows come that late, and ";
                self.table.report_behind(Some(rows), &what, fix)?;
            }
        }
        let now = (
            self.identity_check.identity.clone(),
            self.recount.spans.clone(),
        );
        if std::mem::take(&mut self.is_first_poll) || now != before {
            let advance = move |_, it: &mut TablePosition| (it.identity, it.spans) = now.clone();
            pages.send(Messages::default(), advance).await;
        }
        Ok(newest)
    }

    async fn scan(
        &mut self,
        until: Option<&Bound>,
        limit: Option<Limit>,
        pages: &PageSender<TablePosition>,
    ) -> Result<ScanSummary, ConnectorError> {
        let query = &self.table.query;
        let range = Range {
            since: self.since.as_deref(),
            after: &self.after,
            until,
            through: &[],
        };
        let statement = query.rows(&self.page.selected, range, limit);
        let mut scan = Scan::provisional(query, &mut self.page, &mut self.sent, pages);
        // Rows are final if the statement cannot end between two that have the same sort key.
        if limit.is_none_or(|it| it.with_ties) {
            let counted = self.recount.spans.last().map_or(0, |it| it.rows);
            scan = scan.into_final(counted, self.is_exactly_once);
        }
        self.session.query(&statement, &mut scan).await?;
        Ok(scan.finish().await)
    }

    async fn read_final(
        &mut self,
        until: &Bound,
        pages: &PageSender<TablePosition>,
    ) -> Result<(), ConnectorError> {
        let limit = Limit {
            rows: self.table.page_size,
            with_ties: true,
        };
        loop {
            let ScanSummary { rows, last, .. } = self.scan(Some(until), Some(limit), pages).await?;
            if rows > 0 {
                self.recount.add(rows as u64, &last);
                self.after = last.clone();
                let spans = self.recount.spans.clone();
                let advance = move |_, it: &mut TablePosition| {
                    (it.after, it.spans, it.tied) = (last.clone(), spans.clone(), Vec::new());
                };
                pages.send(Messages::default(), advance).await;
            }
            if rows < limit.rows {
                return Ok(());
            }
        }
    }

    /// Reads all remaining rows with one statement.
    async fn read_rest(
        &mut self,
        pages: &PageSender<TablePosition>,
    ) -> Result<PollOutcome, ConnectorError> {
        match self.scan(None, None, pages).await {
            Err(ConnectorError::Transient(cause))
                if self.table.query.order.is_empty() && self.page.has_taken_page() =>
            {
                Err(ConnectorError::Permanent(format!(
                    "{cause}, and going on would repeat the rows that were read; set `key` to the \
                     columns that tell rows apart"
                )))
            }
            summary => summary.map(|_| PollOutcome::CaughtUp),
        }
    }

    /// Reads the rows below `watermark`. Those with exactly that cursor stay provisional, because
    /// more rows may get it. Returns true if the set of provisional rows may have changed.
    async fn advance_to(
        &mut self,
        watermark: String,
        newest: &str,
        pages: &PageSender<TablePosition>,
    ) -> Result<bool, ConnectorError> {
        let is_new = self.last_watermark.as_ref() != Some(&watermark);
        if !is_new && !self.is_held_back {
            return Ok(false);
        }
        let before = self.after.clone();
        let mut until = Bound {
            cursor: watermark,
            is_included: false,
        };
        self.read_final(&until, pages).await?;
        let has_moved = self.after != before;
        // If all provisional rows have the newest cursor, waiting would never make room.
        until.is_included = self.is_held_back && !has_moved && until.cursor == newest;
        if until.is_included {
            tracing::warn!(
                "{MAX_PROVISIONAL} rows or more have the newest `cursor`, so a later row that gets the \
                 same one fails the step unless its key is higher; prefer a finer `cursor`"
            );
            self.read_final(&until, pages).await?;
        }
        self.last_watermark = Some(until.cursor);
        Ok(is_new || has_moved || until.is_included)
    }

    async fn read_provisional(
        &mut self,
        until: &Bound,
        pages: &PageSender<TablePosition>,
    ) -> Result<(), ConnectorError> {
        let limit = Limit {
            rows: MAX_PROVISIONAL,
            with_ties: false,
        };
        let ScanSummary {
            rows,
            mut fingerprints,
            ..
        } = self.scan(Some(until), Some(limit), pages).await?;
        self.is_held_back = rows >= MAX_PROVISIONAL;
        // A sent row that the scan did not find is deleted, unless it is beyond the scan's limit.
        if self.is_held_back {
            fingerprints.extend(self.sent.fingerprints.iter().take(MAX_TIED));
        }
        let is_all_new = fingerprints.len() == rows;
        self.store_provisional(fingerprints, is_all_new, pages)
            .await;
        Ok(())
    }

    /// Stores the provisional rows' fingerprints. `is_all_new` says that the latest scan made them
    /// all.
    async fn store_provisional(
        &mut self,
        seen: Vec<u64>,
        is_all_new: bool,
        pages: &PageSender<TablePosition>,
    ) {
        let is_by_key = self.sent.is_by_key || (is_all_new && !self.table.query.key.is_empty());
        let fingerprints = FingerprintCounts::of(&seen);
        self.sent = SentRows {
            fingerprints,
            is_by_key,
        };
        if seen != self.provisional {
            self.provisional = seen.clone();
            let advance = move |_, it: &mut TablePosition| {
                (it.seen, it.is_seen_by_key) = (seen.clone(), is_by_key);
            };
            pages.send(Messages::default(), advance).await;
        }
    }

    /// When the clocks go back, later rows get lower local times. The watermark therefore stays out
    /// of the repeated hour, unless rows are held back and that hour is over.
    fn is_in_repeated_hour(&self, cursor: &Column, newest: &str) -> bool {
        let zone = &self.table.schema.zone;
        cursor.kind == Some(ColumnKind::Local)
            && time::repeats_until(newest, zone)
                .is_some_and(|end| !self.is_held_back || jiff::Timestamp::now() < end)
    }

    fn log_wait(&mut self) {
        let wait_reason = self.is_held_back.then(|| self.watermark.wait_reason());
        if let Some(cause) = wait_reason
            .as_ref()
            .filter(|_| wait_reason != self.wait_reason)
        {
            tracing::info!("further rows wait until {cause}, since earlier ones may still appear");
        }
        self.wait_reason = wait_reason;
    }
}

#[async_trait]
impl Poller<TablePosition> for TablePoller {
    async fn change_token(&mut self) -> Result<u64, ConnectorError> {
        let (query, session) = (&self.table.query, &mut *self.session);
        let mut state = session.texts(&query.count(Range::default())).await?;
        state.extend(self.identity_check.run_probes(session).await?.into_values());
        if query.cursor.is_some() {
            state.extend(session.texts(&query.end(&[], End::Last)).await?);
        }
        Ok(fingerprint(state))
    }

    async fn poll(
        &mut self,
        pages: &PageSender<TablePosition>,
    ) -> Result<PollOutcome, ConnectorError> {
        let Some(cursor) = self.table.query.cursor.clone() else {
            return self.read_rest(pages).await;
        };
        self.table.check_nulls(&cursor, &mut *self.session).await?;
        let Some(newest) = self.check_table(pages).await? else {
            self.store_provisional(Vec::new(), true, pages).await;
            return Ok(PollOutcome::CaughtUp);
        };
        let newest = match self.table.follows {
            true => newest,
            false => self.end.get_or_insert(newest).clone(),
        };
        let end = Bound {
            cursor: newest.clone(),
            is_included: true,
        };
        if self.is_only_poll {
            self.read_final(&end, pages).await?;
            // An update may have moved a row past the end, and no later run will look there.
            return self.read_rest(pages).await;
        }
        if !self.is_in_repeated_hour(&cursor, &newest) {
            self.watermark.observe(&newest, pages).await;
        }
        let has_moved = match self.watermark.current(&mut *self.session).await? {
            Some(watermark) => self.advance_to(watermark, &newest, pages).await?,
            None => false,
        };
        if has_moved || !self.is_held_back {
            self.read_provisional(&end, pages).await?;
        }
        self.log_wait();
        Ok(if self.is_held_back {
            PollOutcome::HeldBack
        } else {
            PollOutcome::CaughtUp
        })
    }
}
