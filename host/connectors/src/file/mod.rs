//! `type = "file"`: lines, JSON Lines and CSV, in files or on standard input and output.

mod encode;
mod header;
mod input;
mod lines;
mod redrive;
mod sink;
mod source;
mod table;

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use weir_manifest::{Key, Problem};

pub(crate) use self::{redrive::dead_letters, sink::sink, source::source};

#[derive(Clone)]
enum Place {
    /// Standard input or output.
    Standard,
    Path(PathBuf),
}

impl Place {
    fn new(path: &Path, folder: &Path) -> Self {
        match path == Path::new("-") {
            true => Self::Standard,
            false => Self::Path(folder.join(path)),
        }
    }

    fn describe(&self, standard: &str) -> String {
        match self {
            Self::Standard => format!("standard {standard}"),
            Self::Path(path) => format!("file `{}`", path.display()),
        }
    }
}

/// Has what is appended next start a line, even if a kill cut the last one short.
fn end_line(mut file: &File) -> io::Result<()> {
    let mut last = *b"\n";
    if let Some(at) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, at)?;
    }
    file.write_all(if last == *b"\n" { b"" } else { b"\n" })
}

fn delimiter(configured: Option<char>, is_csv: bool, key: &Key) -> Result<Option<u8>, Problem> {
    let key = key.join("delimiter");
    match configured {
        None => Ok(None),
        Some(_) if !is_csv => Err(key
            .problem("`delimiter` is for CSV")
            .fix("add `format = \"csv\"`")),
        Some(mark) if mark.is_ascii() && !matches!(mark, '"' | '\r' | '\n') => Ok(Some(mark as u8)),
        Some(_) => Err(key
            .problem("this cannot separate cells")
            .fix("use one ASCII character, such as \";\" or \"\\t\"")),
    }
}
