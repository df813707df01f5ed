//! `[dedupe]`: finds the rows whose key has been seen.

use std::time::Duration;

use weir_core::{
    Bytes, ShardId,
    records::{Field, Records},
};

use crate::{
    encoding::{Reader, damaged},
    key::encode_key,
    layout::{Table, TableKind, ordered_bytes},
    live::{LiveState, Put},
    plan::Staged,
    schedule::Schedule,
    shard::Shard,
    time::micros,
    windows::move_in_index,
};

#[derive(Clone, Debug)]
pub struct Deduplicator {
    pub key: Vec<Field>,
    within: i64,
    seen: Table,
    by_time: Table,
}

/// What becomes of each of some rows.
#[derive(Default)]
pub struct Deduplicated {
    /// The rows whose key is new.
    pub fresh: Vec<u32>,
    /// Each duplicate, with its original if that is among the rows.
    pub duplicates: Vec<(u32, Option<u32>)>,
    pub rejected: Vec<(u32, String)>,
    /// The changes that remember each row of `fresh`.
    puts: Vec<(u32, Put)>,
}

impl Deduplicated {
    /// Remembers the keys of the fresh rows, except those that failed.
    pub fn stage(self, has_failed: impl Fn(u32) -> bool) -> Staged {
        let puts = self.puts.into_iter().filter(|(row, _)| !has_failed(*row));
        Staged {
            puts: puts.map(|(_, put)| put).collect(),
            clocks: None,
        }
    }
}

impl Deduplicator {
    /// With no time at all, it only lets the keys of a former `[dedupe]` expire.
    pub fn new(key: Vec<Field>, within: Duration) -> Self {
        Self {
            key,
            within: micros(within),
            seen: Table::new(TableKind::Seen, ""),
            by_time: Table::new(TableKind::SeenByTime, ""),
        }
    }

    /// `rows` are rows of `keys`, each with its shard. It changes nothing.
    pub fn check(
        &self,
        state: &mut LiveState,
        keys: &Records,
        rows: impl Iterator<Item = (u32, ShardId)>,
        now: i64,
    ) -> Result<Deduplicated, String> {
        let (mut result, mut loaded) = (Deduplicated::default(), Schedule::default());
        let (mut key, mut originals, mut puts) = (Vec::new(), Vec::new(), Vec::new());
        for (row, shard) in rows {
            if let Err(reason) = encode_key(&self.key, keys, row as usize, &mut key) {
                result
                    .rejected
                    .push((row, format!("for `[dedupe]`, {reason}")));
                continue;
            }
            let (index, is_first) = loaded.load(state.shard(shard)?, &self.seen, None, &key)?;
            if is_first {
                let entry = &loaded.entries[index];
                let seen_at = entry.value.as_deref().map(Self::seen_at).transpose()?;
                let is_fresh = seen_at.is_none_or(|it| it <= now - self.within);
                originals.push(is_fresh.then_some(row));
                if is_fresh {
                    self.remember((shard, &key), [seen_at, Some(now)], &mut puts);
                    result.puts.extend(puts.drain(..).map(|put| (row, put)));
                    result.fresh.push(row);
                    continue;
                }
            }
            result.duplicates.push((row, originals[index]));
        }
        Ok(result)
    }

    /// Forgets up to about `limit` expired keys. Returns whether more have expired.
    pub fn expire(&self, state: &mut LiveState, now: i64, limit: usize) -> Result<bool, String> {
        let (until, share) = (now - self.within, limit.div_ceil(state.shards.len().max(1)));
        let mut has_more = false;
        for shard in state
            .shards
            .values_mut()
            .filter(|it| it.metadata.dedupe.is_some())
        {
            for listed in shard.take_due(&self.by_time, until, share)? {
                let key = self.seen.key(self.by_time.split(&listed).1);
                shard.get(&key)?;
                shard.put(key, None);
                shard.put(listed, None);
            }
            let next = shard.first_time(&self.by_time)?;
            has_more |= next.is_some_and(|it| it <= until);
            if next.is_none() && self.within == 0 {
                (shard.metadata.dedupe, shard.is_changed) = (None, true);
            }
        }
        Ok(has_more)
    }

    /// Stores a key from `encode_key`, as an import does.
    pub fn insert(&self, shard: &mut Shard, key: &[u8], seen_at: i64) -> Result<(), String> {
        let old = shard.get(&self.seen.key(key))?;
        let (old, mut puts) = (old.as_deref().map(Self::seen_at).transpose()?, Vec::new());
        self.remember((shard.id(), key), [old, Some(seen_at)], &mut puts);
        puts.into_iter()
            .for_each(|(_, key, value)| shard.put(key, value));
        Ok(())
    }

    /// Reads the value of an entry in the table [`TableKind::Seen`].
    pub fn seen_at(value: &[u8]) -> Result<i64, String> {
        Reader(value).integer().ok_or_else(damaged)
    }

    fn remember(&self, owner: (ShardId, &[u8]), times: [Option<i64>; 2], puts: &mut Vec<Put>) {
        let value = times[1].map(|it| Bytes::new(&ordered_bytes(it)));
        puts.push((owner.0, self.seen.key(owner.1), value));
        move_in_index(&self.by_time, owner, times, puts);
    }
}
