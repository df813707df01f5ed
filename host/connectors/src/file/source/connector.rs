//! Builds the source from its manifest keys.

use weir_core::{Source, SourceDescriptor, TableSource};
use weir_manifest::{Key, Problem};

use super::{build, config::FileSourceConfig, table};
use crate::{
    common::{BuildContext, SourceConfig},
    file::location::is_standard,
};

impl SourceConfig for FileSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        build::build(self, key, context)
    }

    /// It builds the source, because a CSV file's header may name the fields.
    fn offline_descriptor(&self, context: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        let source = self.build(&Key::new("source"), context)?;
        Ok(source.descriptor().clone())
    }

    fn table(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn TableSource>, Problem> {
        table::build(self, key, context)
    }

    fn reads_stdin(&self) -> bool {
        is_standard(&self.path)
    }
}
