//! A hash map from bytes to bytes that keeps its entries in one buffer.
//!
//! An entry costs its bytes, their two lengths, and 6 to 12 bytes of index.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use weir_core::Bytes;

use crate::encoding::{bytes_at, write_bytes};

/// Less garbage than this is not worth a compaction.
const MIN_GARBAGE: usize = 4096;

/// The most bytes that the two lengths of an entry take.
const MAX_LENGTHS: usize = 10;

/// A smaller map is mostly in the processor's cache already.
const MIN_PREFETCHED_BYTES: usize = 1 << 19;

/// How many keys to give [`ByteMap::prefetch`] at once.
pub(crate) const PREFETCHED_KEYS: usize = 128;

/// Its user must keep [`Self::size`] under 3 GiB, so that offsets fit their 32 bits.
#[derive(Default)]
pub struct ByteMap {
    /// Each key and then its value, both after their lengths.
    entries: Vec<u8>,
    /// The offset of each live entry.
    index: HashTable<u32>,
    /// The bytes of the entries that were replaced or removed.
    garbage: usize,
    hasher: RandomState,
}

#[inline]
fn key_at(entries: &[u8], offset: u32) -> &[u8] {
    bytes_at(entries, offset).0
}

/// The value of the entry at `offset`, and the entry's length.
#[inline]
fn value_at(entries: &[u8], offset: u32) -> (&[u8], usize) {
    let (value, end) = bytes_at(entries, bytes_at(entries, offset).1);
    (value, (end - offset) as usize)
}

impl ByteMap {
    pub fn count(&self) -> usize {
        self.index.len()
    }

    /// The memory of the live entries. Garbage adds at most a quarter.
    pub fn size(&self) -> usize {
        self.entries.len() - self.garbage + self.index.allocation_size()
    }

    /// All of its memory, with garbage and room to grow.
    pub(crate) fn allocated(&self) -> usize {
        self.entries.capacity() + self.index.allocation_size()
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let is_match = |&at: &u32| key_at(&self.entries, at) == key;
        let offset = self.index.find(self.hasher.hash_one(key), is_match)?;
        Some(value_at(&self.entries, *offset).0)
    }

    /// Brings the entries of `keys` into the processor's cache. Lookups wait for memory one after the
    /// other, whereas these short loops wait for many addresses at once.
    pub(crate) fn prefetch<K: AsRef<[u8]>>(&self, keys: impl Iterator<Item = K>) {
        if self.entries.len() < MIN_PREFETCHED_BYTES {
            return;
        }
        let hashes = Vec::from_iter(keys.map(|it| self.hasher.hash_one(it.as_ref())));
        let offsets = hashes.iter().map(|&it| self.index.iter_hash(it).next());
        let offsets = Vec::from_iter(offsets);
        let offsets = Vec::from_iter(offsets.iter().map(|it| *it.unwrap_or(&0) as usize));
        // An entry may well end in the next cache line.
        let bytes = offsets
            .iter()
            .flat_map(|it| [*it, it + 32])
            .filter_map(|at| self.entries.get(at));
        std::hint::black_box(bytes.fold(0, |all, byte| all ^ byte));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let entries = &self.entries;
        (self.index.iter()).map(|&at| (key_at(entries, at), value_at(entries, at).0))
    }

    /// The keys and values, as views of one buffer and in its order, which makes them quick to read.
    pub(crate) fn into_entries(self) -> impl Iterator<Item = (Bytes, Bytes)> {
        let (buffer, mut offsets) = (Bytes::new(&self.entries), Vec::from_iter(self.index));
        offsets.sort_unstable();
        offsets.into_iter().map(move |key_offset| {
            let view = |offset| {
                let (bytes, end) = bytes_at(&buffer, offset);
                (buffer.slice(end as usize - bytes.len()..end as usize), end)
            };
            let (key, value_offset) = view(key_offset);
            (key, view(value_offset).0)
        })
    }

    /// Returns the length of the value that it replaces.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> Option<usize> {
        let Self {
            entries, hasher, ..
        } = self;
        let (hash, offset) = (hasher.hash_one(key), entries.len() as u32);
        let mut replaced = None;
        if let Some(at) = self.index.find_mut(hash, |&at| key_at(entries, at) == key) {
            let (old, length) = value_at(entries, *at);
            replaced = Some(old.len());
            if old.len() == value.len() {
                let end = *at as usize + length;
                entries[end - value.len()..end].copy_from_slice(value);
                return replaced;
            }
            (*at, self.garbage) = (offset, self.garbage + length);
        } else {
            let rehash = |&at: &u32| hasher.hash_one(key_at(entries, at));
            self.index.insert_unique(hash, offset, rehash);
        }
        // Doubling would leave up to half of a large buffer unused.
        let needed = key.len() + value.len() + MAX_LENGTHS;
        if entries.capacity() - entries.len() < needed {
            entries.reserve_exact(needed + entries.len() / 2);
        }
        write_bytes(key, entries);
        write_bytes(value, entries);
        self.compact_if_due();
        replaced
    }

    pub fn remove(&mut self, key: &[u8]) {
        let is_match = |&at: &u32| key_at(&self.entries, at) == key;
        if let Ok(entry) = self.index.find_entry(self.hasher.hash_one(key), is_match) {
            self.garbage += value_at(&self.entries, entry.remove().0).1;
            self.compact_if_due();
        }
    }

    /// Moves the live entries to the front, in place, so that the map is never held twice.
    fn compact_if_due(&mut self) {
        if self.garbage < MIN_GARBAGE.max(self.entries.len() / 5) {
            return;
        }
        let (mut read, mut written) = (0, 0);
        while read < self.entries.len() {
            let length = value_at(&self.entries, read as u32).1;
            let hash = self.hasher.hash_one(key_at(&self.entries, read as u32));
            if let Some(at) = self.index.find_mut(hash, |&at| at as usize == read) {
                *at = written as u32;
                self.entries.copy_within(read..read + length, written);
                written += length;
            }
            read += length;
        }
        self.entries.truncate(written);
        self.entries.shrink_to(2 * written);
        let rehash = |&at: &u32| self.hasher.hash_one(key_at(&self.entries, at));
        self.index.shrink_to(2 * self.index.len(), rehash);
        self.garbage = 0;
    }
}

#[test]
fn it_agrees_with_a_plain_map_and_its_garbage_stays_bounded() {
    let (mut random, mut map) = (fastrand::Rng::with_seed(16), ByteMap::default());
    let mut plain = std::collections::HashMap::new();
    for _ in 0..50_000 {
        let key = random.u16(..500).to_string().into_bytes();
        if random.u8(..4) == 0 {
            map.remove(&key);
            plain.remove(&key);
        } else {
            let value = vec![random.u8(..2); random.usize(..200)];
            let replaced = map.insert(&key, &value);
            assert_eq!(replaced, plain.insert(key, value).map(|it| it.len()));
        }
        let key = random.u16(..500).to_string().into_bytes();
        assert_eq!(map.get(&key), plain.get(&key).map(Vec::as_slice));
        assert_eq!(map.count(), plain.len());
        assert!(map.entries.len() <= map.size() / 4 * 5 + MIN_GARBAGE);
    }
}
