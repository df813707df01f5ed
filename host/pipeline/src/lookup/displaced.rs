//! The rows of a topic that a later record, with another message key, hides behind the same lookup key.
//!
//! One is used again once that record is replaced. Otherwise a table would depend on the order in
//! which its partitions were read, and on whether the old record was compacted yet.

use std::collections::BTreeMap;

use super::table::Row;

/// About what a row costs in the two maps, beside its bytes.
const ROW_OVERHEAD: usize = 200;

#[derive(Default)]
pub(super) struct DisplacedRows {
    /// By lookup key, and then in the order of their displacement.
    rows: BTreeMap<(Vec<u8>, u64), Vec<u8>>,
    /// The place in that order, by lookup key and owner.
    numbers: BTreeMap<(Vec<u8>, Vec<u8>), u64>,
    pushed: u64,
    pub size: usize,
}

impl DisplacedRows {
    /// The row's owner has no other displaced row with this key.
    pub fn push(&mut self, key: &[u8], row: &[u8]) {
        self.pushed += 1;
        self.size += size(key, row);
        let owner = Row::parse(row).owner.to_vec();
        self.numbers.insert((key.to_vec(), owner), self.pushed);
        self.rows.insert((key.to_vec(), self.pushed), row.to_vec());
    }

    pub fn remove(&mut self, key: &[u8], owner: &[u8]) -> Option<Vec<u8>> {
        let number = self.numbers.remove(&(key.to_vec(), owner.to_vec()))?;
        let row = self.rows.remove(&(key.to_vec(), number))?;
        self.size -= size(key, &row);
        Some(row)
    }

    /// Takes the row with this key that was displaced last.
    pub fn pop(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        let all = (key.to_vec(), 0)..(key.to_vec(), u64::MAX);
        let (_, row) = self.rows.range(all).next_back()?;
        let owner = Row::parse(row).owner.to_vec();
        self.remove(key, &owner)
    }
}

fn size(key: &[u8], row: &[u8]) -> usize {
    ROW_OVERHEAD + 2 * key.len() + Row::parse(row).owner.len() + row.len()
}
