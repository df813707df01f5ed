//! `type = "file"`: lines, JSON Lines and CSV, in files or on standard input and output.

mod encode;
mod header;
mod input;
mod lines;
mod sink;
mod source;
mod table;

use std::path::{Path, PathBuf};

use weir_manifest::{Key, Problem};

pub(crate) use self::{sink::sink, source::source};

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
