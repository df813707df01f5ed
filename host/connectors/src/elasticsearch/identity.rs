//! Detects by its UUID that an index has replaced an earlier one with the same name.

use std::collections::BTreeMap;

use http::Method;
use serde_json::Value as Json;
use weir_core::{ConnectorError, lock};

use super::{
    cluster::{ErrorCause, printable},
    position::{IndexIdentity, IndexPosition},
    reader::DocumentReader,
};
use crate::common::poll::{PageSender, Watermark, fingerprint};

/// By name.
pub(super) type Uuids = BTreeMap<String, String>;

impl DocumentReader {
    /// Empty if the server does not reveal them, as for a remote cluster or a search-only login.
    pub(super) async fn uuids(&mut self) -> Result<Uuids, ConnectorError> {
        let (cluster, path) = (&self.indices.cluster, &self.indices.path);
        if !self.may_see_settings {
            return Ok(Uuids::new());
        }
        let request = cluster.request(Method::GET, &format!("{path}/_settings/index.uuid"));
        let (status, body) = cluster.send(request).await?;
        let found: Json = match status.as_u16() {
            200 => cluster.parse(&body)?,
            401 | 408 | 429 | 500.. => {
                return Err(cluster
                    .http
                    .status_error(status, &ErrorCause::of(&body).name()));
            }
            other => {
                self.may_see_settings = other == 404;
                Json::Null
            }
        };
        let uuid = |(name, it): (&String, &Json)| {
            Some((
                name.clone(),
                it["settings"]["index"]["uuid"].as_str()?.to_owned(),
            ))
        };
        Ok(found
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(uuid)
            .collect())
    }

    /// Forgets what was read from indices that have been replaced, and returns true if there were
    /// any. If no known index is left, the source starts over, and clears the poller's `goal`.
    pub(super) async fn detect_replaced_indices(
        &mut self,
        uuids: &Uuids,
        goal: &mut Option<i64>,
        pages: &PageSender<IndexPosition>,
    ) -> Result<bool, ConnectorError> {
        let known = &self.sent.indices;
        let is_same =
            |(name, uuid): (&String, &String)| known.get(name).is_some_and(|it| it.uuid == *uuid);
        if uuids.iter().all(is_same) {
            return Ok(false);
        }
        let starts_over = !known.is_empty() && !uuids.iter().any(is_same);
        let is_replaced =
            |it: &(&String, &String)| !is_same(*it) && (starts_over || known.contains_key(it.0));
        let replaced = Vec::from_iter(uuids.iter().filter(is_replaced).map(|it| it.0));
        if !starts_over && !replaced.is_empty() {
            let older = self.count_older().await?;
            if let Some(name) = replaced.iter().find(|it| older.contains_key(it.as_str())) {
                return Err(ConnectorError::Permanent(format!(
                    "index `{}` has been made again, with documents from before those that the \
                     checkpoint remembers; run `weir checkpoint reset` to read all indices again",
                    printable(name)
                )));
            }
        }
        for name in &replaced {
            let cause = format!("index `{}` has replaced another", printable(name));
            self.positions.start_over(&cause)?;
            tracing::warn!("{cause}, and is read from its start");
        }
        if starts_over {
            if goal.take().is_some() {
                let what = "an index was replaced while documents in it waited for `late`";
                self.gaps.report(None, what);
            }
            *lock(&self.indices.watermark) = Watermark::new(self.indices.config.late.0);
        }
        let current = uuids.clone();
        let update = move |position: &mut IndexPosition| {
            if starts_over {
                let since = std::mem::take(position).history.since;
                position.init(since);
            }
            record_uuids(position, &current);
        };
        pages.update(&mut self.sent, update).await;
        Ok(!replaced.is_empty())
    }

    /// Call this only after a search has confirmed that none of their documents is left.
    pub(super) async fn forget_deleted_indices(
        &mut self,
        uuids: Uuids,
        pages: &PageSender<IndexPosition>,
    ) {
        if !uuids.is_empty() && uuids.len() < self.sent.indices.len() {
            let forget = move |position: &mut IndexPosition| {
                position.indices.retain(|name, _| uuids.contains_key(name));
            };
            pages.update(&mut self.sent, forget).await;
        }
    }
}

fn record_uuids(position: &mut IndexPosition, uuids: &Uuids) {
    for (name, uuid) in uuids {
        let salt = match position.indices.get(name) {
            // No salt, because some of its documents may already be recorded without one.
            None => 0,
            Some(known) if known.uuid == *uuid => continue,
            Some(_) => {
                position.history.forget(name);
                fingerprint([uuid])
            }
        };
        let uuid = uuid.clone();
        position
            .indices
            .insert(name.clone(), IndexIdentity { uuid, salt });
    }
}
