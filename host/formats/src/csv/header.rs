//! Finds a CSV text's header, below any title rows, and detects its delimiter.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::OnceLock,
};

use csv::ByteRecord;
use weir_core::records::is_decimal;

use super::{
    dialect::{Dialect, Quoting},
    parser::{Parser, leading_line_breaks},
};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// How many rows are searched for the header.
pub(super) const SAMPLE_ROWS: usize = 30;

type ColumnIndex = HashMap<String, Vec<usize>>;

#[derive(Clone, Debug)]
pub struct Header {
    pub names: Vec<String>,
    pub(super) dialect: Dialect,
    /// How many rows precede the header.
    pub(super) row: usize,
    /// How many of those are not empty.
    pub(super) titles: usize,
    /// A further row could still show that this one is only a title.
    pub(super) is_tentative: bool,
    error: Option<String>,
    /// The columns by exact name, and by lower-case name.
    columns: OnceLock<[ColumnIndex; 2]>,
}

impl Header {
    pub(super) fn new(names: Vec<String>, dialect: Dialect) -> Self {
        Self {
            names,
            dialect,
            row: 0,
            titles: 0,
            is_tentative: false,
            error: None,
            columns: OnceLock::new(),
        }
    }

    /// `sample` is whole lines from the start of the file, and `wanted` the columns that the
    /// manifest names.
    pub(super) fn find(
        sample: &[u8],
        delimiter: Option<u8>,
        quoting: Quoting,
        wanted: &[String],
    ) -> Option<Self> {
        let wanted = Vec::from_iter(wanted.iter().map(|it| it.to_lowercase()));
        // Excel's way to state the delimiter.
        let declared = match sample {
            [b's', b'e', b'p', b'=', mark, b'\r' | b'\n', ..] => Some(*mark),
            _ => None,
        };
        let known = delimiter.or(declared).map(|mark| [mark]);
        let delimiters = known.as_ref().map_or(&DELIMITERS[..], |one| one);
        let candidates = delimiters.iter().filter_map(|&delimiter| {
            let read = |is_spaced| {
                let dialect = Dialect {
                    delimiter,
                    is_spaced,
                    quoting,
                };
                Sample::new(sample, dialect, declared.is_some()).header(&wanted)
            };
            let may_be_spaced =
                delimiter != b' ' && memchr::memmem::find(sample, &[delimiter, b' ']).is_some();
            let both = read(false)
                .into_iter()
                .chain(may_be_spaced.then(|| read(true)).flatten());
            // A tie goes to the spaced dialect.
            both.max_by_key(|&((found, agreeing, _), _)| (found, agreeing))
        });
        // A tie goes to the first delimiter, so that a single column is read with commas.
        let best = candidates.min_by_key(|(score, _)| Reverse(*score));
        best.map(|(_, header)| header)
    }

    /// Fails for a header that cannot be trusted.
    pub(super) fn check(&self) -> Result<(), String> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Finds a column by its exact name, or else ignoring case. Fails if the name is ambiguous.
    pub fn column(&self, name: &str) -> Result<Option<usize>, String> {
        let [exact, lower] = self.columns.get_or_init(|| {
            [str::to_owned as fn(&str) -> String, str::to_lowercase].map(|spell| {
                let mut columns = ColumnIndex::new();
                for (at, name) in self.names.iter().enumerate() {
                    columns.entry(spell(name)).or_default().push(at);
                }
                columns
            })
        });
        let found = exact.get(name).or_else(|| lower.get(&name.to_lowercase()));
        match found.map(Vec::as_slice) {
            None => Ok(None),
            Some(&[at]) => Ok(Some(at)),
            Some(_) => Err(format!("its header has `{name}` twice; rename one of them")),
        }
    }

    /// A row may have more cells than the header only if those are empty.
    pub(super) fn check_width(&self, cells: &[&str]) -> Result<(), String> {
        let (
            width,
            Dialect {
                delimiter, quoting, ..
            },
        ) = (self.names.len(), self.dialect);
        let extra = cells.get(width..);
        if extra.is_some_and(|all| all.iter().all(|cell| cell.trim().is_empty())) {
            return Ok(());
        }
        let (delimiter, section) = (char::from(delimiter).escape_default(), quoting.section);
        let has = |is: fn(&&str) -> bool| quoting.is_default() && cells.iter().any(is);
        let fix = if has(|it| it.starts_with('\'') && !it.ends_with('\'')) {
            format!("if its cells are in single quotes, set `{section}.quote = \"'\"`")
        } else if has(|it| it.ends_with('\\')) {
            format!("if a backslash escapes what follows it, set `{section}.escape = '\\'`")
        } else if extra.is_some() {
            format!("a cell that holds `{delimiter}` needs quotes")
        } else {
            format!("an empty cell needs its `{delimiter}` too")
        };
        let count = match cells.len() {
            1 => "1 cell".to_owned(),
            count => format!("{count} cells"),
        };
        Err(format!("it has {count}, and the header {width}; {fix}"))
    }
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// The first rows of the text, as one dialect splits them.
struct Sample {
    dialect: Dialect,
    /// Only the rows that are not empty.
    rows: Vec<Row>,
}

struct Row {
    /// Counts empty rows too.
    index_in_file: usize,
    cells: ByteRecord,
    width: usize,
    /// Whether a space follows each of its delimiters.
    is_spaced: bool,
    error: Option<String>,
}

impl Sample {
    fn new(mut sample: &[u8], dialect: Dialect, skip_first: bool) -> Self {
        let (mut parser, mut rows) = (Parser::new(dialect), Vec::new());
        for index_in_file in 0..SAMPLE_ROWS {
            sample = &sample[leading_line_breaks(sample)..];
            let Some(length) = parser.read_row(sample, true) else {
                break;
            };
            sample = &sample[length..];
            let cells = ByteRecord::from_iter(parser.cells());
            let width = width(&cells);
            if width > 0 && !(skip_first && index_in_file == 0) {
                rows.push(Row {
                    index_in_file,
                    cells,
                    width,
                    is_spaced: (2..=parser.spaces() + 1).contains(&width),
                    error: parser.check().err(),
                });
            }
        }
        Self { dialect, rows }
    }

    /// Picks the likeliest header, and scores it: the `wanted` names in it, the rows of the same
    /// width, and that width. `wanted` is in lower case.
    fn header(&self, wanted: &[String]) -> Option<((usize, usize, usize), Header)> {
        let rows = || self.rows.iter();
        let matches = |row: &Row| {
            let names: HashSet<String> = row.names().map(|it| it.to_lowercase()).collect();
            wanted.iter().filter(|it| names.contains(*it)).count()
        };
        let common_width = rows()
            .map(|it| it.width)
            .max_by_key(|&it| (rows().filter(|row| row.width == it).count(), it))?;
        let by_name = rows().filter(|_| !wanted.is_empty()).map(matches);
        let by_name = by_name.enumerate().filter(|(_, count)| *count > 0);
        let by_name = by_name.min_by_key(|&(_, count)| Reverse(count));
        let by_shape =
            || rows().position(|it| it.cells.len() >= common_width && 2 * it.width > common_width);
        let (index, found) = by_name.or_else(|| Some((by_shape()?, 0)))?;

        let row = &self.rows[index];
        let width = row.cells.len();
        let agreeing = rows().filter(|it| width > 1 && it.cells.len() == width);
        let header = Header {
            row: row.index_in_file,
            titles: index,
            is_tentative: found < wanted.len().max(1) && self.rows.len() < index + 2,
            error: self.error(index, found > 0),
            ..Header::new(row.names().collect(), self.dialect)
        };
        (row.is_spaced == self.dialect.is_spaced)
            .then(|| ((found, agreeing.count(), width), header))
    }

    /// Why this row cannot be trusted as the header.
    fn error(&self, index: usize, is_named: bool) -> Option<String> {
        let (row, quoting) = (&self.rows[index], self.dialect.quoting);
        let section = quoting.section;
        let cells = || row.cells.iter().take(row.width).map(<[u8]>::trim_ascii);
        let is_number = |cell: &&[u8]| str::from_utf8(cell).is_ok_and(is_decimal);
        let is_data = |above: &Row| match cells().filter(is_number).count() {
            0 => false,
            numbers => numbers == row.width || above.width > 1,
        };
        if cells().any(|it| str::from_utf8(it).is_err() || it.contains(&0)) {
            Some(format!("it is not valid text; check `{section}.charset`"))
        } else if quoting.is_default() && cells().all(|it| matches!(it, [b'\'', .., b'\''])) {
            Some(format!(
                "its names are in single quotes; set `{section}.quote = \"'\"`"
            ))
        } else if !is_named && self.rows[..index].last().is_some_and(is_data) {
            let fix = "give the header a name for each cell, or name a column in `[fields]`";
            Some(format!(
                "the first row that is as wide as most holds numbers, as data does; {fix}"
            ))
        } else {
            row.error.clone()
        }
    }
}

impl Row {
    fn names(&self) -> impl Iterator<Item = String> {
        let name = |(index, cell)| match str::from_utf8(cell).map_or("", str::trim) {
            "" => format!("column_{}", index + 1),
            name => name.to_owned(),
        };
        self.cells.iter().take(self.width).enumerate().map(name)
    }
}

/// Counts a row's cells, without the empty ones that spreadsheets pad it with.
fn width(row: &ByteRecord) -> usize {
    let last = row
        .iter()
        .rev()
        .position(|cell| !cell.trim_ascii().is_empty());
    last.map_or(0, |empty| row.len() - empty)
}
