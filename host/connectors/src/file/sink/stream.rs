//! Writes to standard output, a pipe or a device.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt},
    },
    path::Path,
};

use rustix::{
    fs::{OFlags, fcntl_setfl},
    io::Errno,
};
use weir_core::{Folder, OpenOptions};

use crate::file::file_io::write_counting;

pub(super) struct Stream {
    file: File,
    is_standard: bool,
    /// Standard output was redirected to a regular file, which could later be deleted.
    is_redirected_to_file: bool,
}

impl Stream {
    pub fn standard() -> io::Result<Self> {
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let found = file.metadata()?;
        Ok(Self {
            file,
            is_standard: true,
            is_redirected_to_file: found.is_file() && found.nlink() > 0,
        })
    }

    /// `None` for a named pipe that has no reader yet.
    pub fn open(folder: &Folder, path: &Path) -> io::Result<Option<Self>> {
        let is_pipe = || {
            let found = folder.handle(path).and_then(|it| it.metadata());
            found.is_ok_and(|it| it.file_type().is_fifo())
        };
        let file = match folder.nonblocking(path, OpenOptions::new().append(true)) {
            Err(it) if Errno::from_io_error(&it) == Some(Errno::NXIO) && is_pipe() => {
                return Ok(None);
            }
            opened => opened?,
        };
        fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Some(Self {
            file,
            is_standard: false,
            is_redirected_to_file: false,
        }))
    }

    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        // Other steps in this process may write to standard output too.
        let _lock = self.is_standard.then(|| io::stdout().lock());
        let (count, written) = write_counting(&self.file, bytes);
        if written.is_err() && count > 0 && self.file.metadata()?.is_file() {
            self.roll_back(count as u64)?;
        }
        if self.is_redirected_to_file && self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::other(
                "the file that it leads to was removed or replaced; name that file in `path`",
            ));
        }
        written
    }

    /// Truncates the `count` bytes of a failed write, unless another program has appended since.
    fn roll_back(&self, count: u64) -> io::Result<()> {
        let mut file = &self.file;
        let end = file.stream_position()?;
        if let Some(start) = end.checked_sub(count)
            && file.metadata()?.len() == end
        {
            file.set_len(start)?;
            file.seek(SeekFrom::Start(start))?;
        }
        Ok(())
    }
}
