//! Reads an export into an empty store, in bounded memory.

use std::{
    collections::BTreeSet,
    io::{BufRead, Read},
    sync::Arc,
    time::Duration,
};

use weir_core::ShardId;
use weir_manifest::suggest;

use super::{
    AdminError, StateShape,
    line::{Line, Row, Times, VERSION, read_key, read_state},
};
use crate::{
    dedupe::Deduplicator,
    entry::StateEntry,
    key::encode_key,
    live::LiveState,
    memory::StateMemory,
    metadata::{ChildMetadata, EventTime, StoredField},
    pending::PendingChanges,
    shard::Shard,
    store::Store,
};

/// A state of 1 MiB takes up to six times that as JSON.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// Entries are written to the store after this many bytes of the file.
const BYTES_PER_WRITE: usize = 4 << 20;

const NOT_AN_EXPORT: &str =
    r#"it is not the first line of an export, which is {"weir_state_export":1} in UTF-8"#;

struct Import<'a> {
    shape: &'a StateShape,
    state: LiveState,
    /// Each shard and child whose event time has been read.
    timed: BTreeSet<(ShardId, String)>,
    has_begun: bool,
    has_ended: bool,
}

pub(super) fn import(
    mut file: impl BufRead,
    shape: &StateShape,
    store: &Arc<dyn Store>,
    shards: &[ShardId],
) -> Result<(), AdminError> {
    let mut import = Import {
        shape,
        state: LiveState::new(StateMemory(0)),
        timed: BTreeSet::new(),
        has_begun: false,
        has_ended: false,
    };
    for &id in shards {
        let mut shard = Shard::open(store.clone(), id, &shape.metadata)?;
        shard.is_changed = true;
        import.state.shards.insert(id, shard);
    }
    let (mut line, mut unwritten, mut writes) = (Vec::new(), 0, 0);
    for number in 1_u64.. {
        line.clear();
        let read = (file.by_ref().take(MAX_LINE_BYTES + 1)).read_until(b'\n', &mut line);
        let length = read.map_err(|it| format!("the export cannot be read: {it}"))?;
        (import.add_line(&line))
            .map_err(|it| AdminError::Invalid(format!("line {number}: {it}")))?;
        unwritten += length;
        if length == 0 || unwritten >= BYTES_PER_WRITE {
            let mut changes = PendingChanges::default();
            changes.add(import.state.finish());
            store.write(&changes.take())?;
            (unwritten, writes) = (0, writes + 1);
            import.state.begin(writes + 1, writes);
        }
        if length == 0 {
            break;
        }
    }
    let cause = match (import.has_begun, import.has_ended) {
        (_, true) => return Ok(()),
        (true, _) => r#"the export is cut short: its last line is not {"end_of_export":true}"#,
        (false, _) => "the file is empty; to delete the state, use `weir state reset`",
    };
    Err(AdminError::Invalid(cause.to_owned()))
}

impl Import<'_> {
    fn add_line(&mut self, bytes: &[u8]) -> Result<(), String> {
        let text = (bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)).trim_ascii_end();
        if bytes.len() as u64 > MAX_LINE_BYTES {
            return Err(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20));
        } else if text.is_empty() {
            return Ok(());
        } else if !std::mem::replace(&mut self.has_begun, true) {
            return check_version(text);
        } else if self.has_ended {
            return Err("it follows the end of the export; move it before that line".to_owned());
        }
        let mut line: Line = serde_json::from_slice(text).map_err(|error| {
            format!(
                "{:.500}",
                error.to_string().replace(" line 1 column", " column")
            )
        })?;
        if line.end_of_export.take() == Some(true) {
            self.has_ended = true;
        } else if let Some(time) = line.time.take() {
            self.add_time(line.shard, &line.child, time)?;
        } else if let Some(key) = line.dedupe.take() {
            self.add_dedupe_key(&key, &mut line)?;
        } else if let Some(key) = line.key.take() {
            self.add_entry(&key, &mut line)?;
        } else {
            return Err("it has no `key`, `time` or `dedupe`".to_owned());
        }
        // Every member that was used has been taken out.
        (line.shard, line.child) = Default::default();
        match serde_json::to_value(&line).unwrap_or_default().as_object() {
            Some(left) if let Some(name) = left.keys().next() => {
                Err(format!("`{name}` does not belong on this line"))
            }
            _ => Ok(()),
        }
    }

    fn add_time(&mut self, shard: Option<ShardId>, child: &str, time: Times) -> Result<(), String> {
        child_of(self.shape, child)?;
        let (shard, new) = (shard_of(&mut self.state, shard)?, EventTime::from(time));
        let is_first = self.timed.insert((shard.id(), child.to_owned()));
        if let Some(ChildMetadata { time, .. }) = shard.metadata.children.get_mut(child) {
            // Where several shards become one, the slowest still has windows open.
            time.watermark = match is_first {
                true => new.watermark,
                false => time.watermark.min(new.watermark),
            };
            time.latest = time.latest.max(new.latest);
            time.partitions.extend(new.partitions);
        }
        shard.is_changed = true;
        Ok(())
    }

    fn add_dedupe_key(&mut self, key: &Row, line: &mut Line) -> Result<(), String> {
        let stored = self.shape.metadata.dedupe.as_ref();
        let stored = stored.ok_or("the step has no `[dedupe]`; remove the lines with `dedupe`")?;
        let seen = line.seen.take().ok_or("it has no `seen`")?;
        let (fields, mut bytes) = (StoredField::to_fields(stored), Vec::new());
        encode_key(&fields, &read_key(stored, key)?, 0, &mut bytes)?;
        let shard = shard_of(&mut self.state, line.shard)?;
        Deduplicator::new(fields, Duration::ZERO).insert(shard, &bytes, seen.0)
    }

    fn add_entry(&mut self, key: &Row, line: &mut Line) -> Result<(), String> {
        let metadata = child_of(self.shape, &line.child)?;
        let defaults = self.shape.defaults.get(&line.child);
        let state = line.state.take().zip(defaults);
        let state = state.map(|(state, defaults)| read_state(&metadata.state, defaults, &state));
        let entry = StateEntry {
            key: read_key(&metadata.key, key)?,
            window: match (line.start.take(), line.end.take()) {
                (Some(start), Some(end)) => Some((start.0, end.0)),
                (None, None) => None,
                _ => return Err("it has only one of `start` and `end`".to_owned()),
            },
            state: state.transpose()?,
            timer: line.timer.take().map(|it| it.0),
            touched: line.touched.take().map(|it| it.0),
            closed_until: line.closed_until.take().map(|it| it.0),
        };
        shard_of(&mut self.state, line.shard)?.insert_entry(&line.child, &entry)
    }
}

fn check_version(line: &[u8]) -> Result<(), String> {
    let json: serde_json::Value = serde_json::from_slice(line).unwrap_or_default();
    match json["weir_state_export"].as_u64() {
        Some(VERSION) => Ok(()),
        Some(version) if version > VERSION => Err(format!(
            "the export is of version {version}, from a newer Weir; import it with that"
        )),
        _ => Err(NOT_AN_EXPORT.to_owned()),
    }
}

fn child_of<'a>(shape: &'a StateShape, name: &str) -> Result<&'a ChildMetadata, String> {
    let children = &shape.metadata.children;
    children.get(name).ok_or_else(|| match name {
        "" => "the step's own child has no `state`; give the line a `child`, or remove it".into(),
        name => {
            let name = format!("{name:.255}");
            let fix = suggest(&name, children.keys().filter(|it| !it.is_empty()));
            format!("no further child `{name}` has `state`; {fix}")
        }
    })
}

/// State with one shard takes the entries of any.
fn shard_of(state: &mut LiveState, id: Option<ShardId>) -> Result<&mut Shard, String> {
    let count = state.shards.len();
    let id = if count == 1 { Some(0) } else { id };
    id.and_then(|it| state.shards.get_mut(&it)).ok_or_else(|| {
        format!(
            "it needs a `shard` below {count}, which is the partition that its key's messages are in"
        )
    })
}
