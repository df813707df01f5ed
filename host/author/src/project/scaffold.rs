//! `weir new`: writes a child, its manifest, sample input and a test.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use weir_core::records::Field;

use super::{
    embedded,
    language::Language,
    names::package_name,
    passthrough::{self, ProjectFiles},
};
use crate::files;

/// The child that a new project starts with.
#[derive(Clone, Copy, Debug)]
pub enum Template<'a> {
    /// Filters and maps rows.
    Alerts,
    /// Counts each key's rows in windows.
    Window,
    /// Passes these fields through.
    Passthrough(&'a [Field]),
}

/// Creates a project in `folder`, and returns the names of its files. If any of the files exists
/// already, nothing is written.
pub fn scaffold(folder: &Path, language: Language, template: Template<'_>) -> Result<Vec<String>> {
    let name = package_name(folder)?;
    let files_of = |folder: &str| -> ProjectFiles {
        embedded::files_under(&format!("guests/templates/{folder}"))
            .map(|(path, text)| (path.to_owned(), text.replace("{{name}}", &name)))
            .collect()
    };
    let mut files = files_of(language.template());
    let mut take = |name: &str| {
        let at = files.iter().position(|(path, _)| path == name);
        at.map(|at| files.remove(at).1)
            .context("the template is incomplete")
    };
    let (source, syntax) = (take("passthrough.in")?, take("fields.json")?);
    // These are added to the language's files, and replace those of the same name.
    let own = match template {
        Template::Alerts => files_of("alerts"),
        Template::Window => {
            let mut own = files_of("window");
            own.retain(|(path, _)| {
                !(Language::ALL.iter()).any(|it| Path::new(path).starts_with(it.template()))
            });
            [files_of(&format!("window/{}", language.template())), own].concat()
        }
        Template::Passthrough(fields) => passthrough::files(&name, &source, &syntax, fields)?,
    };
    files.retain(|(path, _)| !own.iter().any(|(other, _)| other == path));
    files.extend(own);
    for (path, _) in &mut files {
        path.truncate(path.trim_end_matches(".in").len());
    }

    let path = folder.display();
    ensure!(
        Language::found_in(folder).is_empty(),
        "`{path}` holds a project already; name a new folder"
    );
    for (name, _) in &files {
        let is_free = folder.join(name).symlink_metadata().is_err();
        ensure!(
            is_free,
            "`{path}` has a `{name}` already; name a new folder"
        );
    }
    if !folder.join(".gitignore").exists() {
        let built = "*.wasm\n/profile.json\n/target/\n__pycache__/\nnode_modules/\n";
        files.push((".gitignore".to_owned(), built.to_owned()));
    }
    for (name, content) in &files {
        files::write(&folder.join(name), content)?;
    }
    embedded::unpack(folder, language)?;
    Ok(files.into_iter().map(|(name, _)| name).collect())
}
