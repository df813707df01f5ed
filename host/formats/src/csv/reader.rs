//! Splits a CSV stream into messages, one for each row.

use weir_core::{
    Messages, RowFailure,
    records::{ColumnBuilder, Field, FieldType, Records, Value, write_json_object},
};
use weir_manifest::{Size, suggest};

use super::{
    dialect::Quoting,
    header::{Header, SAMPLE_ROWS},
    parser::{Parser, leading_line_breaks},
};
use crate::framing::{
    Input, InputEnd,
    reader::{
        CHUNK_ROWS, LINE_NUMBER, MESSAGE, MessageReader, TRUNCATED_REASON, not_text, too_long,
    },
};

/// The most cells that one call returns. Even a one-byte bad row takes a null in every column.
const CHUNK_CELLS: usize = 1 << 20;

#[derive(Clone)]
pub struct CsvReadOptions {
    pub delimiter: Option<u8>,
    pub quoting: Quoting,
    /// The columns that the manifest names.
    pub wanted: Vec<String>,
    pub skip_blank: bool,
    pub max_size: Size,
}

pub struct CsvReader {
    input: Input,
    header: Header,
    options: CsvReadOptions,
    parser: Parser,
    /// The offset of the next row in the input's buffer.
    start: usize,
    /// The offset at which the buffer's whole lines end.
    lines_end: usize,
    /// The line feeds before `start`.
    line_feeds: u64,
    last_line: u64,
    /// A line feed has followed the last row.
    is_on_new_line: bool,
    rows_seen: usize,
    /// Where each requested field gets its value.
    origins: Vec<FieldOrigin>,
    /// Reported by the next call, once the rows before it have been returned.
    error: Option<String>,
}

#[derive(Clone, Copy)]
enum FieldOrigin {
    Cell(usize),
    WholeRow,
    LineNumber,
    Unreadable,
}

/// Reads more input. If that completes a line, returns where the whole lines now end.
fn fill(input: &mut Input) -> Result<Option<usize>, String> {
    let known = input.buffer.len();
    input.fill()?;
    input.end_last_line();
    Ok(memchr::memrchr2(b'\n', b'\r', &input.buffer[known..]).map(|at| known + at + 1))
}

fn line_feeds(bytes: &[u8]) -> u64 {
    match bytes {
        // The usual end of a row, for which a search would cost more.
        [] => 0,
        [byte] => (*byte == b'\n').into(),
        _ => memchr::memchr_iter(b'\n', bytes).count() as u64,
    }
}

impl CsvReader {
    /// Reads as far as the header. `None` for an empty input.
    pub fn open(mut input: Input, options: CsvReadOptions) -> Result<Option<Self>, String> {
        let mut lines_end = 0;
        let header = loop {
            if input.buffer.len() > options.max_size.0 {
                return Err(too_long(1, options.max_size));
            }
            match fill(&mut input)? {
                Some(end) => lines_end = end,
                None if input.end.is_none() => continue,
                None => {}
            }
            let sample = &input.buffer[..lines_end];
            let enough = input.end.is_some() || line_feeds(sample) > SAMPLE_ROWS as u64;
            match Header::find(sample, options.delimiter, options.quoting, &options.wanted) {
                // The real header may be yet to come.
                Some(it) if it.is_tentative && input.end.is_some_and(InputEnd::may_grow) => {
                    return Ok(None);
                }
                Some(header) if enough || !header.is_tentative => break header,
                None if input.end.is_some() && sample.trim_ascii().is_empty() => {
                    return Ok(None);
                }
                None if enough => {
                    return Err(format!("its first {SAMPLE_ROWS} rows hold no header"));
                }
                _ => {}
            }
        };
        (header.check()).map_err(|cause| format!("its header cannot be read: {cause}"))?;
        Ok(Some(Self {
            parser: Parser::new(header.dialect),
            input,
            header,
            options,
            start: 0,
            lines_end,
            line_feeds: 0,
            last_line: 0,
            is_on_new_line: false,
            rows_seen: 0,
            origins: Vec::new(),
            error: None,
        }))
    }

    /// Goes on with `input`, which starts after this many lines of the same file.
    pub fn jump(self, input: Input, lines: u64) -> Self {
        Self {
            input,
            lines_end: 0,
            line_feeds: lines,
            last_line: lines,
            is_on_new_line: true,
            rows_seen: self.header.row + 1,
            ..self
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    fn origin(&self, field: &Field) -> Result<FieldOrigin, String> {
        match (self.header.column(&field.name)?, field.name.as_str()) {
            (_, LINE_NUMBER) if field.kind == FieldType::Integer => Ok(FieldOrigin::LineNumber),
            _ if field.kind == FieldType::Binary => Ok(FieldOrigin::Unreadable),
            (Some(column), _) => Ok(FieldOrigin::Cell(column)),
            (None, MESSAGE) => Ok(FieldOrigin::WholeRow),
            (None, name) => Err(format!(
                "it has no column `{name}`; {}",
                suggest(name, &self.header.names)
            )),
        }
    }

    /// Reads until it has some rows, or the input has ended.
    fn read_rows(&mut self, rows: &mut RowsBuilder) -> Result<(), String> {
        let max_rows = (CHUNK_CELLS / self.origins.len().max(1)).clamp(1, CHUNK_ROWS);
        loop {
            let before = self.line_feeds;
            self.advance(leading_line_breaks(&self.input.buffer[self.start..]));
            self.is_on_new_line |= self.line_feeds > before;
            if rows.positions.len() == max_rows {
                break;
            }
            let lines = &self.input.buffer[self.start..self.lines_end];
            let length = self.parser.read_row(lines, self.input.end.is_some());
            if length.unwrap_or(self.input.buffer.len() - self.start) > self.options.max_size.0 {
                let too_long = too_long(self.line(), self.options.max_size);
                return Err(format!("{too_long}, or close its quote"));
            }
            match (length, self.input.end) {
                (Some(length), _) => self.take_row(length, rows),
                (None, Some(end)) => return self.take_remainder(end, rows),
                (None, None) if !rows.positions.is_empty() => break,
                (None, None) => {
                    self.input.buffer.drain(..self.start);
                    self.lines_end -= std::mem::take(&mut self.start);
                    self.lines_end = fill(&mut self.input)?.unwrap_or(self.lines_end);
                }
            }
        }
        Ok(())
    }

    fn advance(&mut self, length: usize) {
        self.line_feeds += line_feeds(&self.input.buffer[self.start..][..length]);
        self.start += length;
    }

    /// The line on which the next row begins. Rows that end in a lone carriage return get distinct
    /// numbers too, because checkpoints rely on that.
    fn line(&self) -> u64 {
        self.line_feeds.max(self.last_line) + 1
    }

    fn take_row(&mut self, length: usize, rows: &mut RowsBuilder) {
        let line = self.line();
        self.rows_seen += 1;
        if self.rows_seen == self.header.row + 1 && self.header.titles > 0 {
            tracing::info!("line {line} is the header; what stands above it is passed over");
        }
        let is_blank = || {
            self.parser.cells().all(|it| it.trim_ascii().is_empty()) && self.parser.check().is_ok()
        };
        if self.rows_seen > self.header.row + 1 && !(self.options.skip_blank && is_blank()) {
            let text = &self.input.buffer[self.start..][..length];
            self.push(text, self.cells(text), rows);
        }
        (self.last_line, self.is_on_new_line) = (line, false);
        self.advance(length);
    }

    /// Handles a partial row at the end of the input.
    fn take_remainder(&mut self, end: InputEnd, rows: &mut RowsBuilder) -> Result<(), String> {
        let (rest, line) = (&self.input.buffer[self.start..], self.line());
        match end {
            _ if rest.is_empty() => {}
            InputEnd::Complete => {
                let fix = self.options.quoting.open_quote_fix();
                return Err(format!("a quote on line {line} is never closed; {fix}"));
            }
            InputEnd::Unfinished | InputEnd::Idle => {}
            InputEnd::Truncated => self.push(rest, Err(TRUNCATED_REASON.to_owned()), rows),
        }
        self.input.buffer.clear();
        (self.start, self.lines_end) = (0, 0);
        Ok(())
    }

    fn cells(&self, text: &[u8]) -> Result<Vec<&str>, String> {
        let cells = (self.parser.text_cells())
            .ok_or_else(|| not_text(self.input.transcoder.charset().name()))?;
        let checked = (self.parser.check()).and_then(|()| self.header.check_width(&cells));
        checked
            .map(|()| cells)
            .map_err(|cause| match line_feeds(text) {
                0 => cause,
                more => format!("{cause} (the row runs to line {})", self.line() + more),
            })
    }

    /// `text` is the unparsed row.
    fn push(&self, text: &[u8], cells: Result<Vec<&str>, String>, rows: &mut RowsBuilder) {
        let cells = cells.unwrap_or_else(|reason| {
            let row = rows.positions.len();
            rows.defects.push(RowFailure::new(row, reason));
            Vec::new()
        });
        let cell = |at: usize| cells.get(at).map_or(Value::Null, |it| Value::String(it));
        for (origin, column) in self.origins.iter().zip(&mut rows.columns) {
            match *origin {
                FieldOrigin::Cell(at) => column.push(cell(at)),
                FieldOrigin::LineNumber => column.push(Value::Integer(self.line() as i64)),
                FieldOrigin::Unreadable if cells.is_empty() => {
                    let line = [text, b"\n"].concat();
                    let original = self.input.transcoder.original_if_invalid(&line);
                    column.push(Value::Binary(&original.unwrap_or(line)));
                }
                FieldOrigin::Unreadable => column.push(Value::Null),
                FieldOrigin::WholeRow if cells.is_empty() => column.push(Value::Null),
                FieldOrigin::WholeRow => {
                    let (mut json, names) = (Vec::new(), self.header.names.iter().enumerate());
                    write_json_object(names.map(|(at, it)| (it.as_str(), cell(at))), &mut json);
                    column.push(Value::String(str::from_utf8(&json).expect("JSON is UTF-8")));
                }
            }
        }
        rows.positions.push(self.line());
    }
}

struct RowsBuilder {
    columns: Vec<ColumnBuilder>,
    positions: Vec<u64>,
    defects: Vec<RowFailure>,
}

impl MessageReader for CsvReader {
    fn next(&mut self, fields: &[Field]) -> Result<Option<Messages>, String> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        if self.origins.len() != fields.len() {
            let origins = fields.iter().map(|field| self.origin(field));
            self.origins = origins.collect::<Result<_, _>>()?;
        }
        if self.input.buffer.is_empty() && self.input.end.is_some() {
            return Ok(None);
        }
        let builders = fields.iter().map(|it| ColumnBuilder::new(it.kind, 0));
        let mut rows = RowsBuilder {
            columns: builders.collect(),
            positions: Vec::new(),
            defects: Vec::new(),
        };
        self.error = self.read_rows(&mut rows).err();
        let columns = rows.columns.into_iter().map(ColumnBuilder::finish);
        Ok(Some(Messages {
            records: Records::new(rows.positions.len(), columns.collect()),
            positions: rows.positions.into_iter().map(Into::into).collect(),
            deadlines: Vec::new(),
            defects: rows.defects,
        }))
    }

    fn lines_done(&self) -> Option<u64> {
        let is_below_header = self.rows_seen > self.header.row;
        (is_below_header && self.is_on_new_line && self.last_line <= self.line_feeds)
            .then_some(self.line_feeds)
    }
}
