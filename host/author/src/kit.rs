//! The contract, the SDKs and the templates that this binary carries.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{Language, text};

const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/kit.rs"));

/// The project's folder for what Weir puts there.
pub(crate) const FOLDER: &str = ".weir";

/// Each file's path below `folder`, and its text.
pub(crate) fn files(folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let prefix = format!("{folder}/");
    (FILES.iter()).filter_map(move |(path, text)| Some((path.strip_prefix(&prefix)?, *text)))
}

/// Leaves an SDK that is up to date untouched, so that nothing is built again for it.
pub(crate) fn unpack(project: &Path, language: Language) -> Result<()> {
    for part in ["wit", language.sdk()] {
        let folder = project.join(FOLDER).join(part);
        let is_there =
            |(path, text)| fs::read_to_string(folder.join(path)).is_ok_and(|it| it == text);
        if !files(part).all(is_there) {
            fs::remove_dir_all(&folder).ok();
            files(part).try_for_each(|(path, text)| text::write(&folder.join(path), text))?;
        }
    }
    text::write(&project.join(FOLDER).join(".gitignore"), "*\n")
}
