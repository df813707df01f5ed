//! Which of a bucket's objects a source reads.

use std::sync::Arc;

use weir_core::ConnectorError;
use weir_formats::parquet::{ParquetFields, is_data_file};

use super::{
    bucket::Bucket,
    config::{S3SourceConfig, SourceFormat},
    listing::{Listing, Object},
    position::BucketPosition,
};
use crate::common::poll::{MAX_FINGERPRINTS, fingerprint};

/// The longest that an upload in one request can take, with a margin for clock skew.
const MAX_SINGLE_UPLOAD_MICROS: i64 = 3_600_000_000;

/// Whether the source would read an object with this key in its bucket.
pub(super) fn selects(config: &S3SourceConfig, key: &str) -> bool {
    let delimiter = config.delimiter.as_deref().filter(|it| !it.is_empty());
    let is_listed = |rest: &str| {
        delimiter.is_none_or(|it| !rest.contains(it))
            && (config.format != SourceFormat::Parquet || is_data_file(rest))
    };
    key.strip_prefix(&config.prefix).is_some_and(is_listed) && key.ends_with(&config.suffix)
}

#[derive(Clone)]
pub(super) struct Selection {
    pub bucket: Arc<Bucket>,
    pub config: Arc<S3SourceConfig>,
    /// Microseconds since 1970.
    pub since: Option<i64>,
    /// For Parquet, once they are discovered.
    pub parquet: Option<Arc<ParquetFields>>,
}

impl Selection {
    pub fn with_since(&self, since: Option<i64>) -> Self {
        Self {
            since,
            ..self.clone()
        }
    }

    pub fn listing(&self) -> Listing {
        Listing::new(self.config.delimiter.as_deref())
    }

    /// The selected objects of the next page. An object's time is when its upload began, so this
    /// keeps an object from before `since` if its upload may have ended later.
    pub async fn next_page(
        &self,
        listing: &mut Listing,
    ) -> Result<Option<Vec<Object>>, ConnectorError> {
        let is_skipped =
            |it: &Object| it.size == 0 && (self.config.skip_empty || it.key.ends_with('/'));
        let ended_before_since = |it: &Object| {
            let latest_end = it.modified.map(|it| it + MAX_SINGLE_UPLOAD_MICROS);
            !it.is_multipart() && latest_end.is_some() && latest_end < self.since
        };
        let mut page = listing.next(&self.bucket).await?;
        if let Some(objects) = &mut page {
            objects.retain(|it| {
                selects(&self.config, &it.key) && !is_skipped(it) && !ended_before_since(it)
            });
        }
        Ok(page)
    }

    pub fn predates_since(&self, object: &Object) -> bool {
        object.modified.is_some() && object.modified < self.since
    }

    /// Changes with any manifest key that decides which objects are selected, apart from `since`.
    pub fn fingerprint(&self) -> u64 {
        let config = &self.config;
        let delimiter = config.delimiter.as_deref().unwrap_or_default();
        let skip_empty = if config.skip_empty { "skip" } else { "" };
        fingerprint([&config.prefix, delimiter, &config.suffix, skip_empty])
    }

    /// Marks as done the objects from before `since` that exist now. An old object that appears
    /// after this baseline was still being uploaded, and so is read.
    pub async fn record_baseline(
        &self,
        position: &mut BucketPosition,
    ) -> Result<(), ConnectorError> {
        let mut listing = self.listing();
        while let Some(objects) = self.next_page(&mut listing).await? {
            let old = objects.iter().filter(|it| self.predates_since(it));
            for version in old.map(Object::version) {
                let is_pending = position.lines.contains_key(&version.fingerprint)
                    || position.denied.contains(version.fingerprint);
                if !is_pending && !position.finish(version) {
                    return Err(self.too_many_objects());
                }
            }
        }
        position.baseline = Some(self.fingerprint());
        Ok(())
    }

    /// Whether the bucket was recreated, and holds objects with the keys and content of delivered
    /// ones. The sign is that the bucket and all its objects are newer than the newest known object.
    pub async fn was_recreated(
        &self,
        first_page: &[Object],
        sent: &BucketPosition,
    ) -> Result<bool, ConnectorError> {
        let has_survivor = |objects: &[Object]| objects.iter().any(|it| it.modified <= sent.newest);
        if sent.newest.is_none() || first_page.is_empty() || has_survivor(first_page) {
            return Ok(false);
        }
        let (mut listing, mut has_known) = (self.listing(), false);
        while let Some(objects) = self.next_page(&mut listing).await? {
            if has_survivor(&objects) {
                return Ok(false);
            }
            has_known |= objects.iter().any(|it| sent.knows(it.fingerprint()));
        }
        if !has_known {
            return Ok(false);
        }
        let created = self.bucket.creation_time().await?;
        Ok(created.is_none() || created >= sent.newest)
    }

    pub fn too_many_objects(&self) -> ConnectorError {
        ConnectorError::Permanent(format!(
            "{} has more than {MAX_FINGERPRINTS} objects to keep track of; narrow `prefix`, or move \
             old objects away",
            self.bucket.description()
        ))
    }
}
