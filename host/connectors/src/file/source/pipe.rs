//! Reads a pipe. Bytes cannot be put back, so it reads only messages that the step will process,
//! and stops at a message boundary.

use std::{
    fs::File,
    io::{self, ErrorKind, Read},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use weir_formats::framing::{ByteSource, Chunk, InputEnd};

/// A pipe's capacity. It is no larger, because a stopping step must finish all that was read ahead.
const READ_BYTES: usize = 64 << 10;

/// How often a waiting reader checks whether the step is stopping.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long a stopping step waits for more of a partly read message.
const PARTIAL_MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

/// How many more messages the step accepts. It is zero once the step is stopping.
#[derive(Clone)]
pub(in crate::file) struct MessageQuota(Arc<AtomicUsize>);

impl MessageQuota {
    pub fn new(limit: Option<usize>) -> Self {
        Self(Arc::new(limit.unwrap_or(usize::MAX).into()))
    }

    pub fn reduce(&self, count: usize) {
        let less = |it: usize| Some(it.saturating_sub(count));
        self.0.fetch_update(Relaxed, Relaxed, less).ok();
    }

    pub fn exhaust(&self) {
        self.0.store(0, Relaxed);
    }

    fn remaining(&self) -> usize {
        self.0.load(Relaxed)
    }
}

pub(super) struct Pipe {
    file: File,
    quota: MessageQuota,
    /// Remembered because a terminal reports the end of its input only once.
    has_ended: bool,
}

impl Pipe {
    pub fn new(file: File, quota: MessageQuota) -> Self {
        let has_ended = false;
        Self {
            file,
            quota,
            has_ended,
        }
    }

    fn is_ready(&self, timeout: Duration) -> io::Result<bool> {
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match poll(
            &mut [PollFd::new(&self.file, PollFlags::IN)],
            Some(&timeout),
        ) {
            Err(Errno::INTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }

    /// Reads what is available, but at most `lines` lines. Each line has at least one byte, so a
    /// read of one byte for each remaining line cannot go too far.
    fn read_lines(&mut self, into: &mut [u8], mut lines: usize) -> io::Result<usize> {
        let mut filled = 0;
        while !self.has_ended
            && lines > 0
            && filled < into.len()
            && self.is_ready(Duration::ZERO)?
        {
            let room = lines.min(into.len() - filled);
            let count = match self.file.read(&mut into[filled..][..room]) {
                Err(it) if matches!(it.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
                    break;
                }
                read => read?,
            };
            lines -= memchr::memchr_iter(b'\n', &into[filled..][..count]).count();
            filled += count;
            self.has_ended = count == 0;
        }
        Ok(filled)
    }
}

impl ByteSource for Pipe {
    fn read(&mut self, into: &mut [u8], is_mid_message: bool) -> io::Result<Chunk> {
        let mut stopping_since = None;
        loop {
            let remaining = self.quota.remaining();
            if remaining == 0 {
                let waited = stopping_since.get_or_insert_with(Instant::now).elapsed();
                // The signal that stops the step may also have killed the writer in mid-message.
                if !is_mid_message || self.has_ended || waited > PARTIAL_MESSAGE_TIMEOUT {
                    return Ok(Chunk::End(InputEnd::Truncated));
                }
            }
            if self.has_ended {
                return Ok(Chunk::End(InputEnd::Complete));
            }
            // Read the last message byte by byte. Only the caller knows where it ends, since in
            // UTF-16 a byte 10 need not end a line.
            let max = if remaining > 1 { READ_BYTES } else { 1 };
            if self.is_ready(POLL_INTERVAL)?
                && let count @ 1.. = self.read_lines(&mut into[..max], remaining.max(1))?
            {
                return Ok(Chunk::Bytes(count));
            }
        }
    }
}
