//! Builds the source from its manifest keys.

use std::path::Path;

use weir_core::{Folder, MetadataExt, Source, SourceDescriptor, TableSource};
use weir_manifest::{Key, Problem};

use super::{build, config::FileSourceConfig, pattern::Pattern, rotation, table};
use crate::{
    common::{BuildContext, SourceConfig},
    file::location::is_standard,
};

impl FileSourceConfig {
    /// Whether the source would read a file at `path`, which need not exist yet.
    pub(in crate::file) fn reads(&self, path: &Path, folder: &Folder) -> bool {
        let identity = |path| folder.metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let Some(pattern) = self.pattern(folder).filter(|_| !is_standard(path)) else {
            return false;
        };
        let takes_rotations = self.poll.is_some() || pattern.only_name().is_none();
        let is_rotation = |name: &str| rotation::originals(name).any(|it| pattern.matches(it));
        identity(path).is_some_and(|it| Some(it) == identity(&self.path))
            || (pattern.name_of(path, folder))
                .is_some_and(|it| pattern.matches(&it) || (takes_rotations && is_rotation(&it)))
    }

    fn pattern(&self, folder: &Folder) -> Option<Pattern> {
        let pattern = Pattern::plan(&self.path, folder, &Key::new("source"));
        pattern.ok().filter(|_| !is_standard(&self.path))
    }
}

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
