//! Tells whether a file source would read the files that a sink rolls.

use std::path::{Component, Path, PathBuf};

use globset::Glob;
use jiff::Timestamp;

use super::RolledFiles;
use crate::common::rolling::unique_name;

impl RolledFiles {
    /// `source` is a file, a folder or a glob. A field counts as having whatever value would match.
    pub fn may_be_read_by(&self, source: &Path) -> bool {
        let Some(outline) = self.encoder.template.outline() else {
            return false;
        };
        let root_names = self.encoder.template.root().matches('/').count();
        let root = self
            .resolved(&self.root.path)
            .into_iter()
            .map(|it| (it, false));
        let mut written = Vec::from_iter(root.chain(outline.into_iter().skip(root_names)));
        if let Some((name, varies)) = written.last_mut() {
            name.extend([&unique_name(Timestamp::now()), "-00000", &self.extension]);
            *varies = false;
        }
        let mut read = self.resolved(source);
        if self.folder().metadata(source).is_ok_and(|it| it.is_dir()) {
            read.extend(["**", "*"].map(str::to_owned));
        }
        matches(&read, &written)
    }

    /// The names in `path` from the top, without the links in as much of it as exists.
    fn resolved(&self, path: &Path) -> Vec<String> {
        let real = |part: &Path| {
            let open = self.folder().dir(part).ok()?;
            let real = std::fs::read_link(weir_core::Folder::alias(&open)).ok()?;
            Some(real.join(path.strip_prefix(part).ok()?))
        };
        let path: PathBuf = path.ancestors().find_map(real).unwrap_or(path.to_owned());
        let mut names = Vec::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => names.push(name.to_string_lossy().into_owned()),
                Component::ParentDir => drop(names.pop()),
                _ => {}
            }
        }
        names
    }
}

/// Each of `written` is the start of a name, and whether a value follows it.
fn matches(read: &[String], written: &[(String, bool)]) -> bool {
    // How many of the written names the patterns so far can have matched.
    let mut counts = vec![0];
    for pattern in read {
        counts = match (pattern.as_str(), counts.first()) {
            ("**", Some(&least)) => (least..=written.len()).collect(),
            _ => {
                let fits =
                    |&count: &usize| written.get(count).is_some_and(|it| may_match(pattern, it));
                counts
                    .into_iter()
                    .filter(fits)
                    .map(|count| count + 1)
                    .collect()
            }
        };
    }
    counts.contains(&written.len())
}

fn may_match(pattern: &str, (start, varies): &(String, bool)) -> bool {
    let fixed = pattern
        .split(['*', '?', '[', '{'])
        .next()
        .unwrap_or(pattern);
    match varies {
        true => fixed.starts_with(start) || (fixed != pattern && start.starts_with(fixed)),
        false => {
            pattern == start
                || Glob::new(pattern).is_ok_and(|it| it.compile_matcher().is_match(start))
        }
    }
}
