//! Builds the sinks from their manifest keys.

use weir_core::{Layout, Sink, Source, SourceOverlap, TransactionalSinks};
use weir_manifest::{Key, Problem, WriterSchema};

use super::{
    config::FileSinkConfig,
    encoder::FileEncoder,
    rolled::{RolledFiles, RolledSink},
    transactional::TransactionalFiles,
    writer::FileSink,
};
use crate::{
    common::{BuildContext, SinkConfig, rolling::refuse_for_dead_letters, source_keys},
    file::{FileSourceConfig, dead_letter, location::Location},
};

impl SinkConfig for FileSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        if let Some(files) = RolledFiles::plan(self, layout, key, context)? {
            return Ok(Box::new(RolledSink::new(files)));
        }
        let location = Location::new(&self.path, key, context)?;
        let encoder = FileEncoder::plan(self, layout, key)?;
        Ok(Box::new(FileSink::new(location, encoder)))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        refuse_for_dead_letters(
            &self.path.to_string_lossy(),
            self.roll,
            self.timezone.as_deref(),
            key,
        )?;
        let location = Location::new(&self.path, key, context)?;
        let encoder = FileEncoder::for_dead_letters(self, key)?;
        Ok(Box::new(FileSink::new(location, encoder).private()))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        dead_letter::source(&self.path, key, context)
    }

    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
        context: BuildContext<'_>,
    ) -> Result<TransactionalSinks, Problem> {
        let files = TransactionalFiles::plan(sinks, context.folder)?;
        Ok(TransactionalSinks::Files(Box::new(files)))
    }

    fn source_overlap(
        &self,
        key: &Key,
        layout: Option<&Layout>,
        context: BuildContext<'_>,
    ) -> Option<SourceOverlap> {
        let source: &FileSourceConfig = source_keys(context.manifest)?;
        let rolled = layout.and_then(|it| RolledFiles::plan(self, it, key, context).ok()?);
        let is_same = match rolled {
            Some(files) => files.may_be_read_by(&source.path),
            None => source.reads(&self.path, context.folder),
        };
        is_same.then(|| SourceOverlap {
            problem: key
                .join("path")
                .problem("the step would read what it writes, without end")
                .fix("write to another file than the source's"),
            allows_records: false,
        })
    }

    fn writes_files(&self) -> bool {
        true
    }
}
