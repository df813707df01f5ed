//! Makes a polled source of a bucket's objects.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::tz::TimeZone;
use weir_core::{
    ConnectorError, DiscoveryError, ReadOptions, RowFailure, Source, SourceDescriptor,
    SourceReader,
    records::{Field, Records, Value},
};
use weir_formats::{framing::MESSAGE, parquet::ParquetFields};
use weir_manifest::{Key, Manifest, Problem, Size, within};

use super::{
    bucket::Bucket,
    config::{S3SourceConfig, SourceFormat},
    fields::{dead_letter_fields, object_fields, source_fields},
    parquet,
    poller::BucketPoller,
    position::BucketPosition,
    selection::Selection,
};
use crate::common::{
    BuildContext,
    poll::{
        PollOptions, Pollable, Poller, PollingSource, Schedule, identity_since, parse_since,
        pin_since,
    },
};

pub(super) struct S3Source {
    inner: PollingSource<Selection>,
    /// For Parquet, whose fields depend on the objects.
    manifest: Option<Manifest>,
}

impl S3Source {
    pub fn plan(
        config: &S3SourceConfig,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let schedule = Schedule::plan(config.poll, config.quiet, key, &context.manifest.stop)?;
        let sizes = Size(1)..=Size::mebibytes(1024);
        within(key, "max_message_size", config.max_message_size, sizes)?;
        let since = config.since.as_deref();
        let time = since.map(|it| parse_since(it, &TimeZone::UTC, key));
        // Rounded down, because a server may give an object's time in whole seconds.
        let micros = time.transpose()?.map(|it| it.as_second() * 1_000_000);
        let bucket = Arc::new(Bucket::plan(&config.shared(), key, context)?);
        let descriptor = SourceDescriptor {
            description: bucket.description(),
            dead_letter_fields: dead_letter_fields(config, context.manifest),
            ..source_fields(config)
        };
        // Fingerprints cover whole keys, so a checkpoint stays valid when `prefix` changes.
        let identity = identity_since(format!("s3:{}", bucket.name), since);
        let selection = Selection {
            bucket,
            config: Arc::new(config.clone()),
            since: micros,
            parquet: None,
        };
        let is_parquet = config.format == SourceFormat::Parquet;
        if is_parquet && config.compression.is_some() {
            let problem = key
                .join("compression")
                .problem("Parquet names its own compression");
            return Err(problem.fix("remove this key"));
        }
        Ok(Self {
            inner: PollingSource::new(selection, descriptor, identity, schedule, context),
            manifest: is_parquet.then(|| context.manifest.clone()),
        })
    }
}

#[async_trait]
impl Source for S3Source {
    fn descriptor(&self) -> &SourceDescriptor {
        self.inner.descriptor()
    }

    async fn discover_fields(&mut self) -> Result<(), DiscoveryError> {
        if let Some(manifest) = &self.manifest {
            let samples = parquet::samples(&self.inner.pollable, manifest).await?;
            let fields = ParquetFields::plan(&samples, &object_fields(), manifest)?;
            fields.describe(&mut self.inner.descriptor);
            self.inner.pollable.parquet = Some(Arc::new(fields));
        }
        Ok(())
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        self.inner.connect(options).await
    }

    fn restore_fields(&self, stored: &Records, fields: &[Field]) -> (Records, Vec<RowFailure>) {
        if let Some(parquet) = &self.inner.pollable.parquet {
            return parquet.restore(stored, fields);
        }
        let records = self.descriptor().pick(stored, fields);
        let body = fields.iter().position(|it| it.name == MESSAGE);
        let lacks_body =
            |&row: &usize| body.is_some_and(|at| records.value(at, row) == Value::Null);
        let reason = "its letter has no body; copy the object to a new key to have it read again";
        let rows = (0..records.rows()).filter(lacks_body);
        let defects = rows.map(|row| RowFailure::new(row, reason)).collect();
        (records, defects)
    }
}

#[async_trait]
impl Pollable for Selection {
    type Position = BucketPosition;

    fn init_position(&self, position: &mut BucketPosition) -> bool {
        pin_since(&mut position.since, &self.since)
    }

    async fn init_from_server(
        &self,
        options: &mut PollOptions<BucketPosition>,
    ) -> Result<bool, ConnectorError> {
        let position = &mut options.position;
        let will_list_again = !options.is_only_poll || self.config.quiet.is_some();
        let needs_baseline = position.since.is_some()
            && will_list_again
            && position.baseline != Some(self.fingerprint());
        if needs_baseline {
            let selection = self.with_since(position.since);
            selection.record_baseline(position).await?;
        }
        Ok(needs_baseline)
    }

    async fn open(
        &self,
        options: PollOptions<BucketPosition>,
    ) -> Result<Box<dyn Poller<BucketPosition>>, ConnectorError> {
        // List one page now, so that an unreachable bucket counts as a failure to connect.
        self.next_page(&mut self.listing()).await?;
        let selection = self.with_since(options.position.since);
        Ok(Box::new(BucketPoller::new(selection, options)))
    }
}
