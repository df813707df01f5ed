//! Sorts chunks into files, and says when a sink must roll.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::Chunk;

/// These bound the memory of the index, whatever the size of the chunks is.
const MAX_PARTITIONS: usize = 100_000;
const MAX_CHUNKS: usize = 2_000_000;

/// `C` is a chunk, or where to find it.
pub(crate) struct Partitions<C> {
    file_size: usize,
    max_bytes: usize,
    by_path: IndexMap<String, Partition<C>>,
    bytes: usize,
    chunks: usize,
    has_full_file: bool,
}

struct Partition<C> {
    files: Vec<Vec<C>>,
    last_file_bytes: usize,
}

impl<C> Partitions<C> {
    /// `max_bytes` is the limit of all partitions together.
    pub fn new(file_size: usize, max_bytes: usize) -> Self {
        Self {
            file_size,
            max_bytes,
            by_path: IndexMap::new(),
            bytes: 0,
            chunks: 0,
            has_full_file: false,
        }
    }

    /// A file's spool is divided in this way again after a crash, so the rule is a part of its format.
    pub fn push(&mut self, path: String, bytes: usize, chunk: C) {
        let partition = self.by_path.entry(path).or_insert(Partition {
            files: Vec::new(),
            last_file_bytes: 0,
        });
        match partition.files.last_mut() {
            Some(file) if partition.last_file_bytes + bytes <= self.file_size => {
                file.push(chunk);
                partition.last_file_bytes += bytes;
            }
            last => {
                self.has_full_file |= last.is_some();
                partition.files.push(vec![chunk]);
                partition.last_file_bytes = bytes;
            }
        }
        self.has_full_file |= partition.last_file_bytes >= self.file_size;
        self.bytes += bytes;
        self.chunks += 1;
    }

    pub fn is_full(&self) -> bool {
        self.has_full_file
            || self.bytes >= self.max_bytes
            || self.by_path.len() >= MAX_PARTITIONS
            || self.chunks >= MAX_CHUNKS
    }

    /// If not, the sink rolls before it adds them, so that no small file takes the overflow.
    pub fn has_room_for(&self, chunks: &[Chunk]) -> bool {
        let mut added = HashMap::<&str, usize>::new();
        let fits = |chunk: &'_ Chunk, added: usize| {
            let partition = self.by_path.get(&chunk.partition);
            partition.is_none_or(|it| it.last_file_bytes + added <= self.file_size)
        };
        !self.is_full()
            && chunks.iter().all(|chunk| {
                let added = added.entry(&chunk.partition).or_default();
                *added += chunk.bytes.len();
                fits(chunk, *added)
            })
    }

    /// Each partition, with the chunks of each of its files.
    pub fn files_mut(&mut self) -> impl Iterator<Item = (&String, &mut Vec<Vec<C>>)> {
        (self.by_path.iter_mut()).map(|(path, it)| (path, &mut it.files))
    }
}
