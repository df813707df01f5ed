//! Which files the source's `path` names.

use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use weir_core::Folder;
use weir_manifest::{Key, Problem};

const ANY_FOLDERS: &str = "**";

#[derive(Clone)]
pub(super) struct Pattern {
    /// The folder that holds every match. Files are named by their path below it.
    pub base: PathBuf,
    selects: Selects,
}

#[derive(Clone)]
enum Selects {
    File(String),
    /// `parts` has a matcher for each component of `whole`.
    Glob {
        whole: GlobMatcher,
        parts: Vec<GlobMatcher>,
    },
}

fn is_glob(part: Component<'_>) -> bool {
    (part.as_os_str().to_string_lossy()).contains(['*', '?', '[', '{'])
}

fn text(matcher: &GlobMatcher) -> &str {
    matcher.glob().glob()
}

impl Pattern {
    /// A path that exists stands for itself, whatever characters it has.
    pub fn plan(path: &Path, folder: &Folder, key: &Key) -> Result<Self, Problem> {
        let found = folder.metadata(path).ok();
        let ends_in_slash = path.to_string_lossy().ends_with('/');
        if found.as_ref().map_or(ends_in_slash, |it| it.is_dir()) {
            return Self::glob(path.to_owned(), "**/*".as_ref(), key);
        }
        let mut base = PathBuf::new();
        let mut parts = path.components().peekable();
        while let Some(part) =
            parts.next_if(|it| !is_glob(*it) || folder.metadata(&base.join(it)).is_ok())
        {
            base.push(part);
        }
        if parts.peek().is_some() {
            return Self::glob(base, &PathBuf::from_iter(parts), key);
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        base.pop();
        let selects = Selects::File(name.into_owned());
        Ok(Self { base, selects })
    }

    fn glob(base: PathBuf, rest: &Path, key: &Key) -> Result<Self, Problem> {
        let invalid = |cause: &dyn std::fmt::Display| {
            let problem = format!("no file has this name, and it is not a glob: {cause}");
            let fix = "write a glob such as `logs/**/*.log`; `[*]` is a literal `*`";
            key.join("path").problem(problem).fix(fix)
        };
        if rest.components().any(|it| it == Component::ParentDir) {
            return Err(invalid(&"`..` follows a wildcard"));
        }
        let compile = |text: &str| match GlobBuilder::new(text).literal_separator(true).build() {
            Ok(glob) => Ok(glob.compile_matcher()),
            Err(error) => Err(invalid(error.kind())),
        };
        let rest = rest.to_string_lossy();
        let selects = Selects::Glob {
            whole: compile(&rest)?,
            parts: rest.split('/').map(compile).collect::<Result<_, _>>()?,
        };
        Ok(Self { base, selects })
    }

    /// The file's name, unless this is a glob or a folder.
    pub fn only_name(&self) -> Option<&str> {
        match &self.selects {
            Selects::File(name) => Some(name),
            Selects::Glob { .. } => None,
        }
    }

    /// Whether the file with this path below `base` is selected.
    pub fn matches(&self, name: &str) -> bool {
        match &self.selects {
            Selects::File(only) => name == only,
            // A file with a wildcard in its name may have been missing when the step started.
            Selects::Glob { whole, .. } => whole.is_match(name) || name == text(whole),
        }
    }

    /// Whether an entry of a folder is passed over. Only a part that starts with a dot matches a name
    /// that does.
    pub fn hides(&self, entry: &str) -> bool {
        entry.starts_with('.')
            && match &self.selects {
                Selects::File(only) => !only.starts_with('.'),
                Selects::Glob { parts, .. } => !parts.iter().any(|it| {
                    text(it).starts_with('.') && it.is_match(super::rotation::family(entry))
                }),
            }
    }

    /// Whether matches may be in the folder `entry`, which is `depth` folders below `base`. `**` does not
    /// follow links, since they can form a loop.
    pub fn enters(&self, entry: &str, depth: usize, is_link: bool) -> bool {
        let Selects::Glob { parts, .. } = &self.selects else {
            return false;
        };
        match (parts.iter().take(depth + 1)).any(|it| text(it) == ANY_FOLDERS) {
            true => !is_link,
            false => depth + 1 < parts.len() && parts[depth].is_match(entry),
        }
    }

    /// The path of `path` below `base`, if it is there and is not hidden. Neither needs to exist.
    pub fn name_of(&self, path: &Path, folder: &Folder) -> Option<String> {
        let (path, base) = (resolve(path, folder), resolve(&self.base, folder));
        let name = path.strip_prefix(base).ok()?.to_string_lossy();
        (!name.split('/').any(|it| self.hides(it))).then(|| name.into_owned())
    }
}

/// The absolute path, with the links resolved in the part of it that exists.
fn resolve(path: &Path, folder: &Folder) -> PathBuf {
    let path = Path::new(".").join(path);
    let resolved = path.ancestors().find_map(|existing| {
        let handle = folder.handle(existing).ok()?;
        let real = std::fs::read_link(Folder::alias(&handle)).ok()?;
        Some(real.join(path.strip_prefix(existing).ok()?))
    });
    resolved.unwrap_or(path).components().collect()
}
