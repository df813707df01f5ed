//! One connection of the source. Each poll lists the selection, and reads the objects that are new.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use http::Method;
use jiff::Timestamp;
use weir_core::{ConnectorError, GapReporter, PositionStore};

use super::{
    bucket::Bucket,
    config::SourceFormat,
    download::{Download, ReadError},
    listing::Object,
    object_reader::{ObjectReader, OpenObject},
    parquet,
    position::BucketPosition,
    selection::Selection,
};
use crate::common::{
    poll::{FingerprintSet, PageSender, PollOptions, PollOutcome, Poller},
    spawn,
};

const CONCURRENT_DOWNLOADS: usize = 8;

pub(super) struct BucketPoller {
    selection: Selection,
    reader: ObjectReader,
    /// What has been sent. It runs ahead of the stored position, which covers what is settled.
    sent: BucketPosition,
    gaps: GapReporter,
    positions: PositionStore,
    is_first_poll: bool,
    is_only_poll: bool,
}

#[async_trait]
impl Poller<BucketPosition> for BucketPoller {
    async fn change_token(&mut self) -> Result<u64, ConnectorError> {
        let (mut listing, mut token) = (self.selection.listing(), 0_u64);
        while let Some(objects) = self.selection.next_page(&mut listing).await? {
            let hash = |it: &Object| it.fingerprint() ^ it.modified.unwrap_or_default() as u64;
            token = objects.iter().map(hash).fold(token, u64::wrapping_add);
        }
        Ok(token)
    }

    async fn poll(
        &mut self,
        pages: &PageSender<BucketPosition>,
    ) -> Result<PollOutcome, ConnectorError> {
        // An unknown object from before `since` is a late upload only if it is not in the baseline,
        // and `since` has passed.
        let reads_old = self.sent.baseline.is_some()
            && self.selection.since <= Some(Timestamp::now().as_microsecond());
        let mut listing = self.selection.listing();
        let mut page = self.selection.next_page(&mut listing).await?;
        let first_page = page.as_deref().unwrap_or_default();
        if self.selection.was_recreated(first_page, &self.sent).await? {
            self.start_over(pages).await?;
        }
        let (mut present, mut tracks_all) = (FingerprintSet::default(), true);
        let mut outcome = PollOutcome::CaughtUp;
        while let Some(mut objects) = page {
            tracks_all &= objects.iter().all(|it| present.insert(it.fingerprint()));
            if !tracks_all && !self.is_only_poll {
                return Err(self.selection.too_many_objects());
            }
            self.retain_unread(&mut objects, reads_old, pages).await;
            if self.read_all(objects, pages).await? == PollOutcome::HeldBack && tracks_all {
                outcome = PollOutcome::HeldBack;
            }
            page = self.selection.next_page(&mut listing).await?;
        }
        self.is_first_poll = false;
        if tracks_all && !self.sent.is_subset(&present) {
            self.forget_missing(present, pages).await;
        }
        Ok(outcome)
    }
}

impl BucketPoller {
    pub fn new(selection: Selection, options: PollOptions<BucketPosition>) -> Self {
        Self {
            reader: ObjectReader::new(selection.clone(), options.fields),
            selection,
            sent: options.position,
            gaps: options.gaps,
            positions: options.positions,
            is_first_poll: true,
            is_only_poll: options.is_only_poll,
        }
    }

    async fn start_over(
        &mut self,
        pages: &PageSender<BucketPosition>,
    ) -> Result<(), ConnectorError> {
        let bucket = self.selection.bucket.description();
        let cause = format!("{bucket} has been made or filled again");
        self.positions.start_over(&cause)?;
        tracing::warn!("{cause}, and is read from its start");
        let forget = |position: &mut BucketPosition| {
            position.prune(&FingerprintSet::default());
            position.newest = None;
        };
        pages.update(&mut self.sent, forget).await;
        Ok(())
    }

    /// Forgets the objects that are no longer listed. One that was partly read is a gap.
    async fn forget_missing(
        &mut self,
        present: FingerprintSet,
        pages: &PageSender<BucketPosition>,
    ) {
        for (_, line) in self.sent.lines.iter().filter(|it| !present.contains(*it.0)) {
            let what = format!(
                "an object that was read up to line {line} has been deleted or replaced, or is no \
                 longer selected, so any further lines of it are not read"
            );
            self.gaps.report(None, &what);
        }
        let forget = move |position: &mut BucketPosition| position.prune(&present);
        pages.update(&mut self.sent, forget).await;
    }

    /// Keeps only the objects to read, and marks those that `since` excludes as done.
    async fn retain_unread(
        &mut self,
        objects: &mut Vec<Object>,
        reads_old: bool,
        pages: &PageSender<BucketPosition>,
    ) {
        let mut done = Vec::new();
        objects.retain(|it| {
            let version = it.version();
            let is_known = self.sent.objects.contains(version.fingerprint);
            let is_excluded = !reads_old && self.selection.predates_since(it);
            // An object that is rewritten with the same content stays known, but advances `newest`.
            if is_known && it.modified > self.sent.newest || is_excluded && !is_known {
                done.push(version);
            }
            let may_try = self.is_first_poll || !self.sent.denied.contains(version.fingerprint);
            !is_known && !is_excluded && may_try
        });
        if !done.is_empty() {
            let finish = move |position: &mut BucketPosition| {
                for version in &done {
                    position.finish(*version);
                }
            };
            pages.update(&mut self.sent, finish).await;
        }
    }

    /// Returns `HeldBack` if an object was replaced since it was listed, so that another poll reads
    /// its new content.
    async fn read_all(
        &mut self,
        objects: Vec<Object>,
        pages: &PageSender<BucketPosition>,
    ) -> Result<PollOutcome, ConnectorError> {
        let (bucket, method) = (self.selection.bucket.clone(), self.reader.method.clone());
        let is_parquet = self.selection.parquet.is_some();
        let start = move |object| {
            let method = match is_parquet && !parquet::is_small(&object) {
                true => Some(Method::HEAD),
                false => method.clone(),
            };
            prefetch(bucket.clone(), Arc::new(object), method)
        };
        let mut downloads = stream::iter(objects)
            .map(start)
            .buffered(CONCURRENT_DOWNLOADS);
        let mut outcome = PollOutcome::CaughtUp;
        while let Some((object, download)) = downloads.next().await {
            let mut open = OpenObject::new(object, &self.sent);
            let read = self.reader.read(&mut open, download, &mut self.sent, pages);
            let last = match read.await {
                Ok(last) => last,
                Err(ReadError::Unreadable(reason)) => self.reader.failed_message(&open, reason),
                Err(ReadError::Denied(reason)) => {
                    self.report_denied(&open, reason, pages).await;
                    continue;
                }
                Err(ReadError::Connector(error @ ConnectorError::Permanent(_))) => {
                    return Err(error.context(format!("{} cannot be read", open.object.name())));
                }
                Err(ReadError::Connector(error)) => return Err(error),
                Err(ReadError::Deleted) => {
                    self.report_gap(&open, "deleted", pages).await;
                    continue;
                }
                Err(ReadError::Replaced) => {
                    self.report_gap(&open, "replaced", pages).await;
                    outcome = PollOutcome::HeldBack;
                    continue;
                }
            };
            let version = open.version;
            self.sent.finish(version);
            let finish = move |_, position: &mut BucketPosition| {
                position.finish(version);
            };
            pages.send(last, finish).await;
        }
        Ok(outcome)
    }

    /// Sends a failed message only the first time that an object is denied.
    async fn report_denied(
        &mut self,
        open: &OpenObject,
        reason: String,
        pages: &PageSender<BucketPosition>,
    ) {
        let fingerprint = open.version.fingerprint;
        if !self.sent.denied.contains(fingerprint) {
            self.sent.denied.insert_before_pruning(fingerprint);
            let remember = move |_, position: &mut BucketPosition| {
                position.denied.insert_before_pruning(fingerprint);
            };
            let failed = self.reader.failed_message(open, reason);
            pages.send(failed, remember).await;
        }
    }

    async fn report_gap(
        &mut self,
        open: &OpenObject,
        change: &str,
        pages: &PageSender<BucketPosition>,
    ) {
        let (name, fingerprint) = (open.object.name(), open.version.fingerprint);
        let what = match open.line {
            0 => format!("{name} was {change} before it was read"),
            line => format!("{name} was {change} when it had been read up to line {line}"),
        };
        let missed = (self.selection.config.format == SourceFormat::Whole).then_some(1);
        self.gaps.report(missed, &what);
        let forget = move |position: &mut BucketPosition| {
            position.lines.remove(&fingerprint);
        };
        pages.update(&mut self.sent, forget).await;
    }
}

/// Starts a download in a task of its own, so that it goes on while an earlier object waits for room.
async fn prefetch(
    bucket: Arc<Bucket>,
    object: Arc<Object>,
    method: Option<Method>,
) -> (Arc<Object>, Result<Option<Download>, ReadError>) {
    let Some(method) = method else {
        return (object, Ok(None));
    };
    let download = spawn(Download::start(bucket, object.clone(), method)).await;
    let download = download.map_err(|panic| ConnectorError::Permanent(panic.to_string()).into());
    (object, download.flatten().map(Some))
}
