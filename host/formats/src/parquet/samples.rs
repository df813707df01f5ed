//! Gathers a source's columns from some of its files.

use std::collections::{HashMap, HashSet};

use weir_core::records::Field;
use weir_manifest::Manifest;

use super::file::{FileColumn, ParquetFile};
use crate::framing::{LINE_NUMBER, MESSAGE};

#[derive(Default)]
pub struct Samples {
    pub(super) columns: Vec<FileColumn>,
    /// Each column's place, by its name in lower case.
    places: HashMap<String, usize>,
    /// The first column that cannot be read.
    pub(super) unsupported: Option<String>,
    pub(super) has_file: bool,
    /// Why the first unreadable file is so.
    pub(super) error: Option<String>,
    /// What `[fields]` names and no file has had so far, in lower case.
    missing: HashSet<String>,
}

impl Samples {
    /// How many of the newest files, and of the oldest, are tried for a readable one.
    pub const CANDIDATES: usize = 8;

    /// How many of the newest files are searched for a column that those two lack.
    pub const MAX_SEARCHED: usize = 1000;

    /// `metadata` are the source's fields about a file.
    pub fn new(metadata: &[Field], manifest: &Manifest) -> Self {
        let is_column = |name: &&str| {
            let mut others = metadata
                .iter()
                .map(|it| &*it.name)
                .chain([MESSAGE, LINE_NUMBER]);
            !others.any(|it| it == name.trim_start_matches("weir_"))
        };
        let origins =
            (manifest.fields.iter()).map(|(name, rule)| rule.origin(name, manifest.body()));
        Self {
            missing: origins.filter(is_column).map(str::to_lowercase).collect(),
            ..Self::default()
        }
    }

    /// Returns whether the file called `name` was readable. The first file in which a column has a type
    /// decides that.
    pub fn add(&mut self, name: &str, opened: Result<ParquetFile, String>) -> bool {
        let file = match opened {
            Ok(file) => file,
            Err(cause) => {
                self.error.get_or_insert(format!("{name}: {cause}"));
                return false;
            }
        };
        self.has_file = true;
        self.unsupported = (self.unsupported.take()).or(file.unsupported.into_iter().next());
        let earlier = self.columns.len();
        for column in file.columns {
            let name = column.field.name.to_lowercase();
            self.missing.remove(&name);
            match *self.places.entry(name).or_insert(self.columns.len()) {
                at if at >= earlier => self.columns.push(column),
                at if !self.columns[at].has_type => {
                    self.columns[at].field.kind = column.field.kind;
                    self.columns[at].has_type = column.has_type;
                }
                _ => {}
            }
        }
        true
    }

    /// Whether `[fields]` names a column that the files so far lack.
    pub fn lack_a_column(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Adds the file only if it has such a column.
    pub fn search(&mut self, opened: Result<ParquetFile, String>) {
        let is_missing = |it: &FileColumn| self.missing.contains(&it.field.name.to_lowercase());
        if (opened.as_ref()).is_ok_and(|it| it.columns.iter().any(is_missing)) {
            self.add("", opened);
        }
    }
}
