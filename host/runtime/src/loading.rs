//! Finds step manifests, and parses them with the variables of this process.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use weir_connectors::{Connectors, reads_stdin};
use weir_core::Folder;
use weir_manifest::{Document, Key, Manifest, Problem, Severity};

/// TOML files of other tools, which are often in the same folder as a child's manifest.
const OTHER_TOML: [&str; 6] = [
    "Cargo.toml",
    "clippy.toml",
    "pyproject.toml",
    "ruff.toml",
    "rust-toolchain.toml",
    "rustfmt.toml",
];

/// Whether a file with this name, in a folder of steps, is a step manifest.
pub fn is_manifest(name: &Path) -> bool {
    let name = name.to_string_lossy();
    name.to_lowercase().ends_with(".toml")
        && !name.starts_with('.')
        && !OTHER_TOML.contains(&&*name)
}

/// Returns the valid manifests at `paths`, and an error report for each of the others.
pub fn load_manifests(paths: &[PathBuf]) -> (Vec<(Document, Manifest)>, Vec<String>) {
    let (mut manifests, mut errors) = (Vec::new(), Vec::new());
    for path in paths {
        let files =
            find_manifests(path).map_err(|error| errors.push(unreadable_report(path, error)));
        for file in files.unwrap_or_default() {
            match load(&file, &manifests) {
                Ok(loaded) => manifests.push(loaded),
                Err(report) => errors.push(report),
            }
        }
    }
    (manifests, errors)
}

fn load(file: &Path, earlier: &[(Document, Manifest)]) -> Result<(Document, Manifest), String> {
    let mut document = Document::read(file).map_err(|error| unreadable_report(file, error))?;
    let parsed = document.parse::<Connectors>(&|name| env::var(name).ok());
    let checked = parsed.and_then(|manifest| {
        let folder = Folder::unconfined(document.folder());
        manifest.load_schemas(|path| folder.open_file(path))?;
        check_conflicts(&document, manifest, earlier)
    });
    let manifest = checked.map_err(|problem| document.report(Severity::Error, &problem))?;
    Ok((document, manifest))
}

/// The error report for a manifest, or a folder of them, that cannot be read.
pub fn unreadable_report(path: &Path, error: io::Error) -> String {
    format!("error: cannot read `{}`: {error}", path.display())
}

/// The manifests directly in the folder `path`, sorted, or `path` itself if it is not a folder.
pub fn find_manifests(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        if is_manifest(entry.file_name().as_ref()) {
            files.push(entry.path());
        }
    }
    files.sort();
    match files.is_empty() {
        true => Err(io::Error::other("it holds no step manifest (`*.toml`)")),
        false => Ok(files),
    }
}

/// Steps in one process cannot share a name or standard input.
fn check_conflicts(
    document: &Document,
    manifest: Manifest,
    earlier: &[(Document, Manifest)],
) -> Result<Manifest, Problem> {
    for (other, other_manifest) in earlier {
        let path = other.path().display();
        if other.step_name() == document.step_name() {
            let problem = Key::new("name").problem(format!("`{path}` has the same name"));
            return Err(problem.fix("give each step its own `name`"));
        }
        if reads_stdin(&manifest) && reads_stdin(other_manifest) {
            let key = Key::new("source").join("path");
            let problem = key.problem(format!("`{path}` reads standard input too"));
            return Err(problem.fix("run them one by one"));
        }
    }
    Ok(manifest)
}
