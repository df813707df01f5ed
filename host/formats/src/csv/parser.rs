//! Splits CSV into cells, and detects rows that break the quoting rules.
//!
//! The `csv` crate accepts any bytes as a row, and so would hide that a file uses other quoting.

use memchr::memmem;
use weir_core::records::append;
use weir_manifest::Decode;

use super::dialect::{Dialect, Quoting};

pub struct Parser {
    dialect: Dialect,
    escape: Option<u8>,
    /// A row suggested that backslashes escape quotes, although the manifest does not say so. Later
    /// rows are split that way, and those that contain an escape fail.
    suspects_backslash: bool,
    /// The bytes that interrupt a run of a cell's text.
    is_special: [bool; 256],
    row: Row,
}

#[derive(Default)]
struct Row {
    /// The text of all cells, and the offset at which each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// For an incomplete row: the offset at which to resume, and whether that is inside quotes.
    paused: Option<(usize, bool)>,
    spaces: usize,
    has_text_after_quote: bool,
    has_bare_quote: bool,
    has_escape: bool,
    is_too_wide: bool,
}

/// The length of the line breaks that `input` starts with.
pub fn leading_line_breaks(input: &[u8]) -> usize {
    input.iter().take_while(|&&it| is_break(it)).count()
}

fn is_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

impl Parser {
    pub fn new(dialect: Dialect) -> Self {
        let mut parser = Self {
            dialect,
            escape: None,
            suspects_backslash: false,
            is_special: [false; 256],
            row: Row::default(),
        };
        let Quoting { quote, escape, .. } = dialect.quoting;
        parser.restart_with(escape.filter(|_| escape != quote));
        parser
    }

    /// Makes room for a row of this size.
    pub(super) fn reserve(&mut self, bytes: usize, cells: usize) {
        self.row.bytes.reserve(bytes);
        self.row.ends.reserve(cells);
    }

    fn restart_with(&mut self, escape: Option<u8>) {
        let Dialect {
            delimiter, quoting, ..
        } = self.dialect;
        (self.escape, self.row.paused) = (escape, None);
        self.is_special.fill(false);
        let special = [delimiter, b'\r', b'\n'].into_iter().chain(quoting.quote);
        for byte in special.chain(escape) {
            self.is_special[usize::from(byte)] = true;
        }
    }

    /// Reads the first row of `input`, which must be whole lines, and returns its length without
    /// the line break.
    ///
    /// `None` means that the row is incomplete. Unless `is_last`, call again with the same input
    /// and more lines.
    pub fn read_row(&mut self, input: &[u8], is_last: bool) -> Option<usize> {
        if input.is_empty() {
            return None;
        }
        let length = self.scan(input);
        let is_irregular = match length {
            Some(_) => self.row.has_text_after_quote || self.row.has_bare_quote,
            None => is_last,
        };
        let quoting = self.dialect.quoting;
        if is_irregular
            && let (None, None, Some(quote)) = (self.escape, quoting.escape, quoting.quote)
            && memmem::find(&input[..length.unwrap_or(input.len())], &[b'\\', quote]).is_some()
        {
            self.suspects_backslash = true;
            self.restart_with(Some(b'\\'));
            return self.scan(input);
        }
        length
    }

    /// The cells of the last row read.
    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        let Row { bytes, ends, .. } = &self.row;
        let starts = [&0].into_iter().chain(ends);
        starts.zip(ends).map(|(&start, &end)| &bytes[start..end])
    }

    /// The cells of the last row read as text, or `None` if one is not UTF-8.
    pub(super) fn text_cells(&self) -> Option<Vec<&str>> {
        let text = str::from_utf8(&self.row.bytes).ok()?;
        let (mut cells, mut start) = (Vec::with_capacity(self.row.ends.len()), 0);
        for &end in &self.row.ends {
            cells.push(text.get(start..end)?);
            start = end;
        }
        Some(cells)
    }

    /// How many delimiters of the last row were followed by a space that belongs to them.
    pub(super) fn spaces(&self) -> usize {
        self.row.spaces
    }

    /// Fails if the last row's cells may not be what its writer meant.
    pub fn check(&self) -> Result<(), String> {
        let Quoting { section, quote, .. } = self.dialect.quoting;
        if self.row.is_too_wide {
            Err(format!("it has more than {} cells", Decode::MAX_COLUMNS))
        } else if self.suspects_backslash && self.row.has_escape {
            // Setting `escape` to the quote itself means that quotes are doubled.
            let doubled = match quote.map_or('"', char::from) {
                '\'' => "\"'\"".to_owned(),
                other => format!("'{other}'"),
            };
            Err(format!(
                "it has a backslash that seems to escape what follows it; if it does, set \
                 `{section}.escape = '\\'`, and if it does not, `{section}.escape = {doubled}`"
            ))
        } else if self.row.has_text_after_quote {
            Err(format!(
                "a cell goes on after its closing quote; double each quote inside a quoted cell, or \
                 set `{section}.escape`, or if no cell is quoted `{section}.quote = \"\"`"
            ))
        } else {
            Ok(())
        }
    }

    fn scan(&mut self, input: &[u8]) -> Option<usize> {
        let (mut at, mut is_quoted) = match self.row.paused.take() {
            Some(paused) => paused,
            None => {
                self.row.clear();
                self.open_cell(input, 0)
            }
        };
        loop {
            let rest = &input[at..];
            let run = rest.iter().position(|&it| self.is_special[usize::from(it)]);
            let run = run.unwrap_or(rest.len());
            append(&rest[..run], &mut self.row.bytes);
            at += run;
            let Some(&byte) = input.get(at) else {
                self.row.paused = Some((at, is_quoted));
                return None;
            };
            at += 1;
            let is_quote = Some(byte) == self.dialect.quoting.quote;
            match input.get(at) {
                Some(&next) if Some(byte) == self.escape && self.is_special[usize::from(next)] => {
                    self.row.has_escape = true;
                    self.row.bytes.push(next);
                    at += 1;
                }
                Some(&next) if is_quoted && is_quote && next == byte => {
                    self.row.bytes.push(next);
                    at += 1;
                }
                _ if is_quoted && is_quote => {
                    is_quoted = false;
                    let end = self.end_of_padding(input, at);
                    self.row.has_text_after_quote |= end.is_none();
                    at = end.unwrap_or(at);
                }
                _ if !is_quoted && is_break(byte) => {
                    self.row.end_cell();
                    return Some(at - 1);
                }
                _ if !is_quoted && byte == self.dialect.delimiter => {
                    self.row.end_cell();
                    let is_spaced = self.dialect.is_spaced && input.get(at) == Some(&b' ');
                    self.row.spaces += usize::from(is_spaced);
                    (at, is_quoted) = self.open_cell(input, at + usize::from(is_spaced));
                }
                _ => {
                    self.row.has_bare_quote |= is_quote;
                    self.row.bytes.push(byte);
                }
            }
        }
    }

    /// Returns where the text of the cell at `at` starts, and whether it is quoted. Spaces may
    /// precede an opening quote if it is closed on the same line.
    #[inline]
    fn open_cell(&self, input: &[u8], at: usize) -> (usize, bool) {
        let first = at + self.padding(input, at);
        match self.dialect.quoting.quote {
            Some(quote)
                if input.get(first) == Some(&quote)
                    && (first == at || self.closes_on_its_line(input, first + 1, quote)) =>
            {
                (first + 1, true)
            }
            _ => (at, false),
        }
    }

    fn closes_on_its_line(&self, input: &[u8], mut at: usize, quote: u8) -> bool {
        while let Some(&byte) = input.get(at).filter(|&&it| !is_break(it)) {
            let is_doubled = byte == quote && input.get(at + 1) == Some(&quote);
            if byte == quote && !is_doubled {
                return self.end_of_padding(input, at + 1).is_some();
            }
            at += 1 + usize::from(is_doubled || Some(byte) == self.escape);
        }
        false
    }

    /// Returns where the cell ends, if only spaces remain in it.
    fn end_of_padding(&self, input: &[u8], at: usize) -> Option<usize> {
        let end = at + self.padding(input, at);
        let next = *input.get(end)?;
        (is_break(next) || next == self.dialect.delimiter).then_some(end)
    }

    fn padding(&self, input: &[u8], at: usize) -> usize {
        let is_padding = |&&it: &&u8| it == b' ' && it != self.dialect.delimiter;
        input[at..].iter().take_while(is_padding).count()
    }
}

impl Row {
    fn clear(&mut self) {
        let Self {
            mut bytes,
            mut ends,
            ..
        } = std::mem::take(self);
        bytes.clear();
        ends.clear();
        (self.bytes, self.ends) = (bytes, ends);
    }

    fn end_cell(&mut self) {
        match self.ends.len() < Decode::MAX_COLUMNS {
            true => self.ends.push(self.bytes.len()),
            false => self.is_too_wide = true,
        }
    }
}

#[test]
fn what_the_csv_crate_writes_is_read_back_a_line_at_a_time() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut cell =
        || Vec::from_iter((0..random.usize(..6)).map(|_| b"a ,\"\\\r\n"[random.usize(..7)]));
    for escape in [None, Some('\\')].into_iter().cycle().take(4000) {
        let cells = [cell(), cell(), cell()];
        let written = cells.clone().map(|cell| match escape {
            Some(_) => Vec::from_iter(cell.split(|&it| it == b'\\')).join(&br"\\"[..]),
            None => cell,
        });
        let style = escape.map_or(csv::QuoteStyle::Necessary, |_| csv::QuoteStyle::Always);
        let mut writer = (csv::WriterBuilder::new().quote_style(style))
            .double_quote(escape.is_none())
            .from_writer(Vec::new());
        writer.write_record(written).unwrap();
        let text = writer.into_inner().unwrap();

        let mut parser = Parser::new(Dialect {
            delimiter: b',',
            is_spaced: false,
            quoting: Quoting::plan("source", None, escape, None).unwrap(),
        });
        let mut ends = (0..text.len()).filter(|&at| is_break(text[at]));
        let length = ends.find_map(|end| parser.read_row(&text[..=end], false));
        assert_eq!((length, parser.check()), (Some(text.len() - 1), Ok(())));
        assert!(parser.cells().eq(&cells), "{text:?}");
    }
}
