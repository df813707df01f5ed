//! Appends whole records to a path, even while other programs rotate, truncate or append to it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, ErrorKind, Read, Seek, Write},
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use weir_core::{Folder, MetadataExt, OpenOptions};
use weir_formats::{
    Encoder, TextEncoder,
    csv::{Dialect, Parser, Quoting, leading_line_breaks},
    encoding::StreamEncoder,
};

use super::{
    encoder::FileEncoder,
    journal::{Entry, Journal},
};
use crate::file::file_io::{age, blank_out, has_bytes_at, write_counting};

/// How many times a write is tried while other programs keep changing the file.
const MAX_ATTEMPTS: usize = 10;

/// How long another program gets to finish a line that it has just begun.
const PARTIAL_LINE_TIMEOUT: Duration = Duration::from_secs(1);

/// How much of a write is read back, to check that it is still in the file.
const READ_BACK_BYTES: usize = 4096;

/// The most bytes of byte order mark and empty lines that may precede a header.
const MAX_LEADING_BYTES: u64 = 1024;

const BOM: &[u8] = "\u{feff}".as_bytes();

/// The first line of a CSV file.
pub(in crate::file) struct CsvHeader {
    pub line: Vec<u8>,
    pub delimiter: u8,
}

pub(in crate::file) struct Appender {
    folder: Folder,
    path: PathBuf,
    header: Option<CsvHeader>,
    /// For a binary format, which has no lines.
    stream: Option<Arc<StreamEncoder>>,
    /// A new file is readable only by its owner.
    is_private: bool,
    journal: Journal,
    /// Kept open between writes, because some tools treat a closed file as finished.
    file: Option<File>,
}

impl Appender {
    pub fn new(folder: &Folder, path: &Path, header: Option<CsvHeader>, is_private: bool) -> Self {
        Self {
            journal: Journal::new(folder, path, header.is_some()),
            folder: folder.clone(),
            path: path.to_owned(),
            header,
            stream: None,
            is_private,
            file: None,
        }
    }

    pub fn of(
        folder: &Folder,
        path: &Path,
        encoder: &FileEncoder,
        is_private: bool,
    ) -> io::Result<Self> {
        let (header, stream) = match encoder {
            FileEncoder::Text(text) => (CsvHeader::of(text)?, None),
            FileEncoder::Binary(stream) => (None, Some(stream.clone())),
        };
        Ok(Self {
            stream,
            ..Self::new(folder, path, header, is_private)
        })
    }

    /// Returns once `records` are synced to the file that is now at the path. With no records, it
    /// only creates or repairs that file, and writes its header.
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        self.with_lock(|this, file| Ok(this.try_append(file, records)?.then_some(())))
    }

    /// Locks the file at the path against other Weir processes, repairs any torn write, and runs
    /// `work`. If that returns `None`, it starts over.
    pub fn with_lock<T>(
        &mut self,
        mut work: impl FnMut(&Self, &File) -> io::Result<Option<T>>,
    ) -> io::Result<T> {
        for _ in 0..MAX_ATTEMPTS {
            let file = self.file.take().map_or_else(|| self.open(), Ok)?;
            // Not every file system has locks.
            file.lock().ok();
            if !self.is_at_path(&file)? {
                continue;
            }
            self.recover(&file)?;
            if let Some(done) = work(self, &file)? {
                file.unlock().ok();
                self.file = Some(file);
                return Ok(done);
            }
        }
        let cause = "another program keeps changing the file";
        Err(io::Error::new(ErrorKind::ResourceBusy, cause))
    }

    pub fn open(&self) -> io::Result<File> {
        let parent = (self.folder).create_dir(self.path.parent().unwrap_or(&self.path))?;
        let options = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .clone();
        let file = match self.is_private {
            true => self.folder.private_file(&self.path, &options)?,
            false => self.folder.file(&self.path, &options)?,
        };
        Folder::sync(&parent);
        Ok(file)
    }

    fn is_at_path(&self, file: &File) -> io::Result<bool> {
        let (own, found) = (file.metadata()?, self.folder.metadata(&self.path));
        Ok(found.is_ok_and(|it| (it.dev(), it.ino()) == (own.dev(), own.ino())))
    }

    fn recover(&self, file: &File) -> io::Result<()> {
        if self.stream.is_some() {
            self.journal.take_back(file)?;
        } else if !self.journal.recover(file)? && !is_line_start(file, file.metadata()?.len())? {
            return Err(unfinished("which may be half a record"));
        }
        self.journal.remove();
        Ok(())
    }

    /// Returns false if another program interfered, and the records must be written again.
    fn try_append(&self, file: &File, records: &[u8]) -> io::Result<bool> {
        let header = match &self.header {
            Some(header) if !header.is_in(file)? => &header.line[..],
            _ => &[],
        };
        let with_header = match &self.stream {
            Some(stream) => Some(stream.continuing(file, records)?),
            None => (!header.is_empty()).then(|| [header, records].concat()),
        };
        let bytes = with_header.as_deref().unwrap_or(records);
        if bytes.is_empty() {
            return Ok(true);
        }
        let length = match self.stream {
            Some(_) => file.metadata()?.len(),
            None => self.end_line(file)?,
        };
        let entry = self.journal.begin(length, bytes)?;
        // Only the journal can show where a binary file's last whole record ends.
        if self.stream.is_some() {
            let cause = "a binary file needs a journal beside it; make its folder writable";
            entry
                .as_ref()
                .ok_or_else(|| io::Error::other(cause))?
                .sync()?;
        }
        // Check as late as possible: records that go to a file that was just moved are duplicated.
        if !self.is_at_path(file)? {
            return Ok(false);
        }
        let (count, written) = write_counting(file, bytes);
        let end = { file }.stream_position()?;
        let start = end.saturating_sub(count as u64);
        // The file may have been emptied or appended to since it was checked.
        let is_in_place = match &self.header {
            Some(_) if !header.is_empty() => start == length && start <= MAX_LEADING_BYTES,
            Some(header) => header.is_in(file).unwrap_or(false) && start > 0,
            None => self.stream.is_none() || start == length,
        } && (self.stream.is_some() || is_line_start(file, start)?);
        if written.is_err() || !is_in_place {
            let rolled_back = roll_back(file, start, &bytes[..count]);
            if let (Err(_), Some(entry)) = (&rolled_back, entry) {
                entry.keep();
            }
            return written.and(rolled_back).map(|()| false);
        }
        let was_at_path = self.is_at_path(file)?;
        (entry.as_ref().filter(|_| self.stream.is_none())).map_or(Ok(()), Entry::mark_written)?;
        file.sync_data()?;
        let tail = &bytes[bytes.len().saturating_sub(READ_BACK_BYTES)..];
        let is_kept = self.is_at_path(file)? || (was_at_path && self.is_rotated(file)?);
        Ok(is_kept && has_bytes_at(file, end - tail.len() as u64, tail)?)
    }

    /// Whether the file was moved away with its records, rather than replaced by an edited copy.
    fn is_rotated(&self, file: &File) -> io::Result<bool> {
        let is_replaced = self
            .folder
            .metadata(&self.path)
            .is_ok_and(|it| it.len() > 0);
        Ok(file.metadata()?.nlink() > 0 && !is_replaced)
    }

    /// Ends a line that another program left unfinished, and returns the file's length.
    fn end_line(&self, mut file: &File) -> io::Result<u64> {
        let since = Instant::now();
        loop {
            let length = file.metadata()?.len();
            if is_line_start(file, length)? {
                return Ok(length);
            }
            if age(file)?.max(since.elapsed()) < PARTIAL_LINE_TIMEOUT {
                sleep(PARTIAL_LINE_TIMEOUT / 100);
                continue;
            }
            // Where no journal can be created, the line could be Weir's own torn record.
            if self.journal.begin(length, &[])?.is_none() {
                return Err(unfinished("which may be half a record"));
            }
            if self.header.is_some() && count_quotes(file)? % 2 == 1 {
                return Err(unfinished("whose quote may still be open"));
            }
            return file.write_all(b"\n").map(|()| length + 1);
        }
    }
}

pub(super) fn unfinished(why: &str) -> io::Error {
    let cause = format!("it ends with an unfinished line, {why}; end that line, or remove it");
    io::Error::new(ErrorKind::InvalidData, cause)
}

/// Whether a line may start at `offset`.
pub(super) fn is_line_start(file: &File, offset: u64) -> io::Result<bool> {
    Ok(offset == 0
        || has_bytes_at(file, offset - 1, b"\n")?
        || (offset == BOM.len() as u64 && has_bytes_at(file, 0, BOM)?))
}

fn count_quotes(mut file: &File) -> io::Result<usize> {
    file.rewind()?;
    let (mut reader, mut count) = (BufReader::new(file), 0);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        count += memchr::memchr_iter(b'"', chunk).count();
        reader.consume(length);
    }
    Ok(count)
}

/// Removes bytes that were just written at `start`, and nothing else.
fn roll_back(file: &File, start: u64, bytes: &[u8]) -> io::Result<()> {
    let end = start + bytes.len() as u64;
    match !bytes.is_empty() && has_bytes_at(file, start, bytes)? {
        false => Ok(()),
        true if file.metadata()?.len() == end => file.set_len(start),
        true => blank_out(file, start..end),
    }
}

impl CsvHeader {
    fn of(encoder: &TextEncoder) -> io::Result<Option<Self>> {
        Ok(match encoder {
            TextEncoder::Csv(csv) => Some(Self {
                line: csv.header()?,
                delimiter: csv.delimiter(),
            }),
            TextEncoder::Lines(_) => None,
        })
    }

    /// Returns false for an empty file, and fails for a file with a different header.
    fn is_in(&self, mut file: &File) -> io::Result<bool> {
        // Leave room in case another program saved the header with quotes around each name.
        let (max, mut start) = (MAX_LEADING_BYTES + 4 * self.line.len() as u64, Vec::new());
        file.rewind()?;
        let length = file.take(max).read_to_end(&mut start)? as u64;
        start.push(b'\n');
        let start = start.strip_prefix(BOM).unwrap_or(&start);
        let start = &start[leading_line_breaks(start)..];
        if start.is_empty() && length <= MAX_LEADING_BYTES {
            return Ok(false);
        }
        if start.starts_with(&self.line) || self.names(start) == self.names(&self.line) {
            return Ok(true);
        }
        let own = String::from_utf8_lossy(self.line.trim_ascii_end());
        let cause = format!("its header is not `{own}`; move it away, or write to another file");
        Err(io::Error::new(ErrorKind::InvalidData, cause))
    }

    fn names(&self, text: &[u8]) -> Option<Vec<Vec<u8>>> {
        let mut parser = Parser::new(Dialect {
            delimiter: self.delimiter,
            is_spaced: false,
            quoting: Quoting::STANDARD,
        });
        parser.read_row(text, true)?;
        Some(parser.cells().map(Vec::from).collect())
    }
}
