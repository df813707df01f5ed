//! Scrolls through documents, and sends those that have not been sent before.

use std::{ops::RangeInclusive, sync::Arc};

use serde_json::{Value as Json, json};
use weir_core::{ConnectorError, GapReporter, PositionStore, records::Field};

use super::{
    cluster::printable,
    digest::Digester,
    fields::{BodyField, Document},
    indices::{Indices, Mappings, between},
    position::IndexPosition,
    search::{Hit, Scroll},
};
use crate::common::{
    message::Message,
    poll::{FingerprintSet, MAX_FINGERPRINTS, PageSender, PollOptions},
};

/// Elasticsearch omits vectors from a document unless this option is false. Other servers reject
/// it.
const EXCLUDE_VECTORS: &str = "exclude_vectors";

/// A time in milliseconds since 1970, and its document.
type TimedHit = (Option<i64>, Hit);

pub(super) struct DocumentReader {
    pub indices: Arc<Indices>,
    /// What has been sent. It runs ahead of the stored position.
    pub sent: IndexPosition,
    pub gaps: GapReporter,
    pub positions: PositionStore,
    pub digester: Digester,
    pub is_only_poll: bool,
    /// False once the server has refused to show the indices' UUIDs.
    pub may_see_settings: bool,
    may_exclude_vectors: bool,
    fields: Vec<Field>,
    /// How many documents have been sent.
    count: u64,
}

impl DocumentReader {
    pub fn new(indices: Arc<Indices>, options: PollOptions<IndexPosition>) -> Self {
        Self {
            indices,
            sent: options.position,
            gaps: options.gaps,
            positions: options.positions,
            fields: options.fields,
            is_only_poll: options.is_only_poll,
            digester: Digester { has_sequence: true },
            may_see_settings: true,
            may_exclude_vectors: true,
            count: 0,
        }
    }

    /// Always requests the whole `_source`, because a server that filters it rounds its numbers.
    async fn scroll(
        &mut self,
        filter: Json,
        order: Json,
        has_body: bool,
    ) -> Result<Scroll, ConnectorError> {
        let Indices {
            cluster,
            path,
            config,
            ..
        } = &*self.indices;
        let search = json!({
            "size": config.page_size.0,
            "query": self.indices.matching(filter),
            "sort": [order],
            "seq_no_primary_term": self.digester.has_sequence,
        });
        let start = |source: Json| {
            let mut search = search.clone();
            search["_source"] = source;
            Scroll::start(cluster, path, search, config.scroll.0, false)
        };
        if has_body && self.may_exclude_vectors {
            match start(json!({ EXCLUDE_VECTORS: false })).await {
                Err(ConnectorError::Permanent(cause)) if cause.contains(EXCLUDE_VECTORS) => {
                    self.may_exclude_vectors = false;
                }
                scroll => return scroll,
            }
        }
        start(has_body.into()).await
    }

    /// Scrolls in the order of the date `field`.
    pub async fn scroll_dated(
        &mut self,
        field: &str,
        filter: Json,
        has_body: bool,
    ) -> Result<Scroll, ConnectorError> {
        // Sort values are in milliseconds, whether an index has `date` or `date_nanos`.
        let order = json!({ field: { "order": "asc", "mode": "max", "numeric_type": "date", "unmapped_type": "date" } });
        self.scroll(filter, order, has_body).await
    }

    /// Pairs the hits of a dated scroll with their times, and keeps those within `times`. A
    /// document with several times counts at its latest.
    pub fn with_times(
        &self,
        hits: Vec<Hit>,
        times: &RangeInclusive<Option<i64>>,
    ) -> Result<Vec<TimedHit>, ConnectorError> {
        let timed = (hits.into_iter()).map(|it| Some((Some(it.sort.first()?.as_i64()?), it)));
        let http = &self.indices.cluster.http;
        let timed: Option<Vec<_>> = timed.collect();
        let mut timed =
            timed.ok_or_else(|| http.unexpected_response("documents in the order of `cursor`"))?;
        timed.retain(|(time, _)| times.contains(time));
        Ok(timed)
    }

    fn needs_body(&self) -> bool {
        self.fields.iter().any(|it| it.name == "message")
    }

    pub async fn read_undated(
        &mut self,
        pages: &PageSender<IndexPosition>,
    ) -> Result<(), ConnectorError> {
        let mappings = self.indices.mappings().await?;
        if let (Some(field), false) = (&self.indices.config.cursor, mappings.has_cursor) {
            return Err(ConnectorError::Permanent(format!(
                "no index has a field `{}`; check `cursor`",
                printable(field)
            )));
        }
        let (filter, has_body) = (self.indices.undated(), self.needs_body());
        let mut scroll = self.scroll(filter, json!("_doc"), has_body).await?;
        let (mut present, mut is_all_recorded) = (FingerprintSet::default(), true);
        while let Some(hits) = scroll.next().await? {
            is_all_recorded &=
                (hits.iter()).all(|it| present.insert(self.sent.key_of(it, None).fingerprint));
            if !is_all_recorded && !self.is_only_poll {
                return Err(too_many("no time"));
            }
            let hits = hits.into_iter().map(|it| (None, it)).collect();
            self.send(hits, &mappings, pages).await?;
        }
        if is_all_recorded {
            self.prune_undated(present, pages).await;
        }
        Ok(())
    }

    /// Forgets the delivered documents without a time that are not `present` any more.
    pub async fn prune_undated(
        &mut self,
        present: FingerprintSet,
        pages: &PageSender<IndexPosition>,
    ) {
        if !self.sent.undated.is_subset(&present) {
            let forget = move |position: &mut IndexPosition| position.undated.prune(&present);
            pages.update(&mut self.sent, forget).await;
        }
    }

    /// Reads the documents from the cursor up to the time `until`.
    pub async fn read_until(
        &mut self,
        until: i64,
        pages: &PageSender<IndexPosition>,
    ) -> Result<(), ConnectorError> {
        let Some(field) = &self.indices.config.cursor else {
            return Ok(());
        };
        let filter = between(field, self.sent.time, (until < i64::MAX).then_some(until));
        let times = self.sent.time..=Some(until);
        self.read_dated(filter, &times, pages).await
    }

    pub async fn read_dated(
        &mut self,
        filter: Json,
        times: &RangeInclusive<Option<i64>>,
        pages: &PageSender<IndexPosition>,
    ) -> Result<(), ConnectorError> {
        let indices = self.indices.clone();
        let Some(field) = &indices.config.cursor else {
            return Ok(());
        };
        let (mappings, has_body) = (indices.mappings().await?, self.needs_body());
        let mut scroll = self.scroll_dated(field, filter, has_body).await?;
        while let Some(hits) = scroll.next().await? {
            let hits = self.with_times(hits, times)?;
            self.send(hits, &mappings, pages).await?;
        }
        Ok(())
    }

    /// Sends a page, without the documents that were sent before.
    async fn send(
        &mut self,
        hits: Vec<TimedHit>,
        mappings: &Mappings,
        pages: &PageSender<IndexPosition>,
    ) -> Result<(), ConnectorError> {
        let (indices, needs_body) = (self.indices.clone(), self.needs_body());
        let body_field = (indices.config.body.as_deref()).map(|name| BodyField {
            name,
            is_binary: mappings.is_binary,
        });
        let (mut documents, mut keys) = (Vec::new(), Vec::new());
        for (time, hit) in hits {
            let key = self.sent.key_of(&hit, time);
            if self.sent.contains(&key) {
                continue;
            }
            if !self.sent.insert(&key) && !self.is_only_poll {
                return Err(too_many(match time {
                    None => "no time",
                    _ if time < self.sent.time => "appeared late",
                    _ => "one time",
                }));
            }
            if needs_body && hit.source.is_none() {
                let index = printable(&hit.index);
                return Err(ConnectorError::Permanent(format!(
                    "index `{index}` keeps no `_source`; leave it out of `index`"
                )));
            }
            self.count += 1;
            documents.push(Document::new(hit, time, self.count, body_field.as_ref()));
            keys.push(key);
        }
        let mut done = 0;
        let advance = move |count: usize, position: &mut IndexPosition| {
            for key in &keys[std::mem::replace(&mut done, count)..count] {
                position.insert(key);
            }
        };
        if !documents.is_empty() {
            pages
                .send(Document::columns(&documents, &self.fields), advance)
                .await;
        }
        Ok(())
    }
}

/// `which` completes "more than so many documents have".
pub(super) fn too_many(which: &str) -> ConnectorError {
    ConnectorError::Permanent(format!(
        "more than {MAX_FINGERPRINTS} documents have {which}, and cannot be kept track of; set `cursor` to a date that tells them apart, narrow `query`, or run `weir checkpoint reset`"
    ))
}
