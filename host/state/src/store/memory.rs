//! A store for `weir test`, which keeps nothing.

use std::{collections::BTreeMap, sync::Mutex};

use weir_core::{Bytes, ShardChanges, ShardId, lock};

use super::{Entry, MAX_SCAN_BYTES, Store};

#[derive(Default)]
pub struct MemoryStore(Mutex<BTreeMap<(ShardId, Vec<u8>), Bytes>>);

impl Store for MemoryStore {
    fn get(&self, shard: ShardId, key: &[u8]) -> Result<Option<Bytes>, String> {
        Ok(lock(&self.0).get(&(shard, key.to_vec())).cloned())
    }

    fn scan(
        &self,
        shard: ShardId,
        from: &[u8],
        to: &[u8],
        limit: usize,
    ) -> Result<Vec<Entry>, String> {
        let (entries, mut bytes) = (lock(&self.0), 0);
        let found = (entries.range((shard, from.to_vec())..).take(limit))
            .take_while(|((of, key), _)| *of == shard && key[..] < *to)
            .take_while(|((_, key), value)| {
                let has_room = bytes < MAX_SCAN_BYTES;
                bytes += key.len() + value.len();
                has_room
            })
            .map(|((_, key), value)| (key[..].into(), value.clone()));
        Ok(found.collect())
    }

    fn write(&self, changes: &[ShardChanges]) -> Result<(), String> {
        let mut entries = lock(&self.0);
        for ShardChanges { shard, changes } in changes {
            for change in changes {
                let key = (*shard, change.key.to_vec());
                match &change.value {
                    Some(value) => entries.insert(key, value.clone()),
                    None => entries.remove(&key),
                };
            }
        }
        Ok(())
    }

    fn sync(&self) -> Result<(), String> {
        Ok(())
    }

    fn clear(&self, shard: ShardId) -> Result<(), String> {
        lock(&self.0).retain(|(of, _), _| *of != shard);
        Ok(())
    }
}
