use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::tempdir;
use walkdir::WalkDir;

use super::{writer::CLEARING_KEY, *};
use crate::MemoryStore;

const MEMORY: StateMemory = StateMemory::DEFAULT;

fn open(path: &Path) -> Result<DiskStore, String> {
    DiskStore::open(path, MEMORY)
}

fn change(key: impl AsRef<[u8]>, value: Option<&[u8]>) -> Change {
    let (key, value) = (key.as_ref().into(), value.map(Bytes::from));
    Change { key, value }
}

fn put(store: &dyn Store, shard: ShardId, key: &str, value: &str) {
    let changes = vec![change(key, Some(value.as_bytes()))];
    store.write(&[ShardChanges { shard, changes }]).unwrap();
}

fn flush(store: &DiskStore) {
    store.with_writer(Writer::flush).unwrap();
}

fn entries(store: &dyn Store, shard: ShardId) -> Result<Vec<Entry>, String> {
    let (mut all, mut from) = (Vec::new(), Vec::new());
    loop {
        let page = store.scan(shard, &from, &[0xFF], 1000)?;
        let Some((last, _)) = page.last() else {
            return Ok(all);
        };
        from = [last, &[0][..]].concat();
        all.extend(page);
    }
}

fn text(store: &dyn Store, shard: ShardId) -> Result<String, String> {
    let pair = |(key, value): Entry| format!("{}={}", key.escape_ascii(), value.escape_ascii());
    Ok(Vec::from_iter(entries(store, shard)?.into_iter().map(pair)).join(" "))
}

fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    let files = entries.flatten().filter(|it| it.file_type().is_file());
    Vec::from_iter(files.map(|it| (it.path().to_owned(), fs::read(it.path()).unwrap())))
}

/// Shard 0 then holds [`SAMPLE`], partly in a table and partly in the journal.
fn write_sample(path: &Path) {
    let store = open(path).unwrap();
    for key in ["a", "b", "c"] {
        put(&store, 0, key, "1");
    }
    put(&store, 7, "a", "other");
    flush(&store);
    put(&store, 0, "b", "2");
    let changes = vec![change("c", None), change("d", Some(b""))];
    store.write(&[ShardChanges { shard: 0, changes }]).unwrap();
    store.sync().unwrap();
}

const SAMPLE: &str = "a=1 b=2 d=";

#[test]
fn it_agrees_with_the_memory_store_through_merges_clears_and_restarts() {
    let (folder, model) = (tempdir().unwrap(), MemoryStore::default());
    let mut store = open(folder.path()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let shards = [0, 1, ShardId::MAX];
    for round in 0..400 {
        let shard = shards[random.usize(..3)];
        // The longest make a write that skips the journal.
        let longest = if round % 7 == 0 { 100_000 } else { 300 };
        let changes = Vec::from_iter((0..random.usize(..60)).map(|_| {
            let value = vec![random.u8(..); random.usize(..longest)];
            let key = "k".repeat(random.usize(..3)) + &random.u8(..).to_string();
            change(key, (random.u8(..4) > 0).then_some(&value[..]))
        }));
        let changes = [ShardChanges { shard, changes }];
        store.write(&changes).unwrap();
        model.write(&changes).unwrap();
        match random.u8(..40) {
            0 => drop((store.clear(shard).unwrap(), model.clear(shard))),
            1..3 => {
                drop(store);
                store = open(folder.path()).unwrap();
            }
            3..10 => flush(&store),
            _ => {}
        }
        let [from, to] = [(); 2].map(|()| random.u8(..).to_string().into_bytes());
        assert_eq!(store.get(shard, &from), model.get(shard, &from), "{round}");
        let scan = |store: &dyn Store| store.scan(shard, &from, &to, 20);
        assert_eq!(scan(&store), scan(&model), "{round}");
    }
    for shard in shards {
        assert_eq!(entries(&store, shard), entries(&model, shard));
    }
    assert!(store.tree.level_table_count(6) > Some(0));
}

#[test]
fn it_takes_the_largest_entries_and_bounds_a_scan() {
    let store = DiskStore::temporary(MEMORY).unwrap();
    let value = "v".repeat(1 << 20);
    for n in 0..6 {
        put(&store, 0, &n.to_string().repeat(17 << 10), &value);
    }
    assert_eq!(store.scan(0, b"", b"9", 100).unwrap().len(), 4);
    assert_eq!(entries(&store, 0).unwrap().len(), 6);
    let changes = vec![change(vec![0; MAX_KEY_BYTES + 1], None)];
    let error = store.write(&[ShardChanges { shard: 0, changes }]);
    assert!(error.unwrap_err().contains("up to 32 KiB"));
}

#[test]
fn rewriting_a_few_keys_takes_little_space() {
    let folder = tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    for n in 0..2000 {
        put(&store, 0, &(n % 3).to_string(), &"v".repeat(10_000));
    }
    drop(store);
    let bytes: usize = files(folder.path()).iter().map(|it| it.1.len()).sum();
    assert!(bytes < 2 << 20, "{bytes}");
}

#[test]
fn deletions_of_keys_that_never_come_again_give_their_space_back() {
    let folder = tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let keys = (0..1000).map(|n| format!("{n:04}").repeat(4000));
    let changes = keys.map(|key| change(key, None)).collect();
    store.write(&[ShardChanges { shard: 0, changes }]).unwrap();
    tree::compact(&store.tree, &false.into()).unwrap();
    assert!(store.tree.disk_space() < 1 << 20);
}

#[test]
fn a_crash_undoes_only_whole_writes_that_were_not_synced() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("data/journal");
    write_sample(folder.path());
    let synced = fs::read(&path).unwrap().len();
    let changes = vec![change("a", None), change("e", Some(b"3"))];
    let store = open(folder.path()).unwrap();
    store.write(&[ShardChanges { shard: 0, changes }]).unwrap();
    drop(store);
    let journal = fs::read(&path).unwrap();
    for length in synced..journal.len() {
        fs::write(&path, &journal[..length]).unwrap();
        put(&open(folder.path()).unwrap(), 0, "f", "4");
        let store = open(folder.path()).unwrap();
        assert_eq!(text(&store, 0).unwrap(), format!("{SAMPLE} f=4"));
    }
}

#[test]
fn records_that_a_crash_brings_back_after_a_flush_are_not_applied() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("data/journal");
    let store = open(folder.path()).unwrap();
    put(&store, 0, "a", "old");
    let journal = fs::read(&path).unwrap();
    put(&store, 0, "a", "new");
    flush(&store);
    drop(store);
    fs::write(&path, journal).unwrap();
    let store = open(folder.path()).unwrap();
    assert_eq!(text(&store, 0).unwrap(), "a=new");
}

#[test]
fn a_clear_that_a_crash_interrupted_is_finished() {
    let folder = tempdir().unwrap();
    write_sample(folder.path());
    let store = open(folder.path()).unwrap();
    let begun = vec![change(CLEARING_KEY, Some(&[0; 4]))];
    (store.with_writer(|it| it.write(begun))).unwrap();
    drop(store);
    put(&open(folder.path()).unwrap(), 0, "z", "1");
    let store = open(folder.path()).unwrap();
    assert_eq!(text(&store, 0).unwrap(), "z=1");
    assert_eq!(text(&store, 7).unwrap(), "a=other");
}

#[test]
fn damage_to_any_file_is_reported_or_harmless_and_changes_nothing() {
    let folder = tempdir().unwrap();
    write_sample(folder.path());
    let read = || text(&open(folder.path())?, 0);
    assert_eq!(read().unwrap(), SAMPLE);
    for (path, bytes) in files(&folder.path().join("data")) {
        let flipped = (0..bytes.len()).map(|at| {
            let mut bytes = bytes.clone();
            bytes[at] ^= 0x40;
            Some(bytes)
        });
        let cut = [0, bytes.len() / 2].map(|it| Some(bytes[..it].to_vec()));
        for damaged in flipped.chain(cut).chain([None]) {
            match &damaged {
                Some(bytes) => fs::write(&path, bytes).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            let before = files(folder.path());
            match read() {
                Ok(text) => assert_eq!(text, SAMPLE, "{path:?}"),
                Err(error) => assert!(error.contains("is damaged"), "{path:?}: {error}"),
            }
            assert!(files(folder.path()) == before, "{path:?}");
        }
        fs::write(&path, bytes).unwrap();
    }
}

#[test]
fn a_store_that_has_lost_its_data_is_not_taken_for_a_new_one() {
    let folder = tempdir().unwrap();
    write_sample(folder.path());
    fs::remove_dir_all(folder.path().join("data")).unwrap();
    let error = open(folder.path()).err().unwrap();
    assert!(error.contains("`data` is missing"), "{error}");
}

#[test]
fn a_newer_store_is_refused() {
    let folder = tempdir().unwrap();
    write_sample(folder.path());
    fs::write(folder.path().join("data/version"), "2\n").unwrap();
    let error = open(folder.path()).err().unwrap();
    assert!(error.contains("version 2, from a newer Weir"), "{error}");
}

#[test]
fn a_store_of_version_1_is_read() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/store-v1");
    let folder = tempdir().unwrap();
    for (path, bytes) in files(&fixture) {
        let path = folder.path().join(path.strip_prefix(&fixture).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let store = open(folder.path()).unwrap();
    assert_eq!(text(&store, 0).unwrap(), SAMPLE);
    assert_eq!(text(&store, 7).unwrap(), "a=other");
}

#[test]
fn a_store_is_private_and_has_one_user_at_a_time() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("stores/step");
    let store = open(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let error = open(&path).err().unwrap();
    assert!(error.contains("this step is running"), "{error}");
    drop(store);
    open(&path).unwrap();
}

#[test]
fn a_replacement_is_whole_or_changes_nothing() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    let read = || text(&open(path).unwrap(), 0).unwrap();
    write_sample(path);
    let refused = DiskStore::replace(path, |_, new| {
        put(&**new, 0, "x", "1");
        Err::<(), _>("refused".to_owned())
    });
    assert_eq!(refused, Err("refused".to_owned()));
    assert_eq!(read(), SAMPLE);

    // As after a kill between the two renames.
    fs::rename(path.join("data"), path.join("old")).unwrap();
    fs::create_dir(path.join("new")).unwrap();
    assert_eq!(read(), SAMPLE);

    let old = DiskStore::replace(path, |old, new| {
        put(&**new, 0, "x", "1");
        text(&**old.unwrap(), 0)
    });
    assert_eq!(old.unwrap(), SAMPLE);
    assert_eq!(read(), "x=1");

    fs::write(path.join("data/journal"), "").unwrap();
    assert_eq!(
        DiskStore::replace(path, |old, _| Ok::<_, String>(old.is_ok())),
        Ok(false)
    );
    assert_eq!(read(), "");
}

#[test]
fn a_temporary_store_is_removed_when_dropped_or_after_a_kill() {
    let store = DiskStore::temporary(MEMORY).unwrap();
    let path = store.folder.path.clone();
    let abandoned = PathBuf::from(format!("{}-killed", path.display()));
    write_sample(&abandoned);
    drop(DiskStore::temporary(MEMORY).unwrap());
    assert!(path.exists() && !abandoned.exists());
    drop(store);
    assert!(!path.exists());
}

#[test]
fn a_snapshot_keeps_its_entries_through_writes_and_merges() {
    let folder = tempdir().unwrap();
    write_sample(folder.path());
    let store = Arc::new(open(folder.path()).unwrap());
    let snapshot = store.clone().snapshot();
    for n in 0..100 {
        put(&*store, 0, "b", &n.to_string());
        flush(&store);
    }
    store.clear(0).unwrap();
    drop(store);
    assert_eq!(text(&*snapshot, 0).unwrap(), SAMPLE);
    assert_eq!(snapshot.get(0, b"b"), Ok(Some(b"2"[..].into())));
    assert_eq!(snapshot.get(0, b"c"), Ok(None));
}

#[test]
fn a_damaged_cache_is_emptied() {
    let folder = tempdir().unwrap();
    let read = || text(&DiskStore::open_cache(folder.path(), MEMORY).unwrap(), 0).unwrap();
    write_sample(folder.path());
    assert_eq!(read(), SAMPLE);
    fs::write(folder.path().join("data/journal"), "").unwrap();
    assert_eq!(read(), "");
}
