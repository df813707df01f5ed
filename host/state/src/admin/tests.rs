use std::{io::Cursor, path::Path, sync::Mutex};

use tempfile::{TempDir, tempdir};
use tokio::sync::mpsc::Sender;
use weir_core::{
    Change, Changelog, ChangelogPosition, CommitFuture, Restored, ShardChanges, lock,
    records::{ColumnBuilder, FieldType, Value},
};

use super::*;
use crate::{
    ChildMetadata, EventTime, MemoryStore, PendingChanges, Shard, SourcePosition, StateMemory,
    StoredField, Ticket, TicketStatus, Windows,
};

const FIXTURE: &str = include_str!("../../../../tests/fixtures/state-export-v1.jsonl");
const EMPTY: &str = "{\"weir_state_export\":1}\n{\"end_of_export\":true}\n";
const MINUTE: i64 = 60_000_000;

fn fields(fields: &[(&str, FieldType)]) -> Vec<StoredField> {
    let field = |&(name, kind): &(&str, FieldType)| StoredField {
        name: name.to_owned(),
        kind,
    };
    fields.iter().map(field).collect()
}

/// That of the fixture. An integer's default is 9, and any other is null.
fn shape() -> StateShape {
    use FieldType::{Binary, Boolean, Decimal, Integer, Json, Number, Pairs, String, Timestamp};
    let (user, clicks) = (fields(&[("user", String)]), fields(&[("clicks", Integer)]));
    let typed = fields(&[
        ("flag", Boolean),
        ("ratio", Number),
        ("at", Timestamp),
        ("price", Decimal),
        ("name", String),
        ("bytes", Binary),
        ("extra", Json),
        ("tags", Pairs),
    ]);
    let (size, every, gap) = (MINUTE, MINUTE, 30 * MINUTE);
    let (mut metadata, mut defaults) = (Metadata::default(), BTreeMap::new());
    metadata.dedupe = Some(fields(&[("id", String)]));
    for (name, key, windows, state) in [
        ("", user.clone(), Windows::Fixed { size, every }, &clicks),
        ("sessions", user, Windows::Sessions { gap }, &clicks),
        (
            "typed",
            fields(&[("site", Integer), ("path", Json)]),
            Windows::None,
            &typed,
        ),
    ] {
        let columns = state.iter().map(|it| match it.kind {
            Integer => ColumnBuilder::collect(Integer, [Value::Integer(9)]),
            kind => ColumnBuilder::collect(kind, [Value::Null]),
        });
        defaults.insert(name.to_owned(), Records::new(1, columns.collect()));
        let (state, time) = (state.clone(), EventTime::default());
        let child = ChildMetadata {
            key,
            windows,
            state,
            time,
        };
        metadata.children.insert(name.to_owned(), child);
    }
    StateShape { metadata, defaults }
}

fn import_of(file: impl Into<Vec<u8>>) -> Replacement {
    Replacement::Import(Box::new(Cursor::new(file.into())), shape())
}

fn imported(file: &str) -> TempDir {
    let folder = tempdir().unwrap();
    import_of(file).apply_to_store(folder.path(), None).unwrap();
    folder
}

fn text(state: CommittedState, query: &StateQuery) -> Result<String, AdminError> {
    Ok(state.read(query)?.map(Result::unwrap).collect())
}

fn read(path: &Path, query: &StateQuery) -> Result<String, AdminError> {
    let store = Arc::new(DiskStore::open(path, StateMemory::ADMIN).unwrap()).snapshot();
    let state = CommittedState::of_store(store).unwrap();
    text(state.unwrap_or_else(CommittedState::empty), query)
}

fn export(path: &Path) -> String {
    read(path, &StateQuery::Export).unwrap()
}

fn entries(key: Option<&str>, child: Option<&str>, count: Option<usize>) -> StateQuery {
    let [key, child] = [key, child].map(|it| it.map(str::to_owned));
    StateQuery::Entries { key, child, count }
}

/// Counted from 1.
fn fixture_lines(numbers: &[usize]) -> String {
    let lines = Vec::from_iter(FIXTURE.split_inclusive('\n'));
    numbers.iter().map(|it| lines[it - 1]).collect()
}

#[test]
fn an_export_of_version_1_is_imported_and_exported_unchanged() {
    assert_eq!(export(imported(FIXTURE).path()), FIXTURE);
    let edited = format!("\u{FEFF}{}", FIXTURE.replace('\n', " \r\n\r\n"));
    assert_eq!(export(imported(edited.trim_end()).path()), FIXTURE);
}

#[test]
fn a_field_that_an_entry_leaves_out_gets_its_default() {
    let folder = imported(&FIXTURE.replace(r#"{"clicks":2}"#, "{}"));
    let expected = FIXTURE.replace(r#"{"clicks":2}"#, r#"{"clicks":9}"#);
    assert_eq!(export(folder.path()), expected);
}

#[test]
fn entries_are_found_by_key_and_by_child() {
    let folder = imported(FIXTURE);
    let find = |key, child, count| read(folder.path(), &entries(key, child, count));
    for (key, child, count, lines) in [
        (None, None, None, &[4, 5, 6, 7, 8, 9, 10, 11][..]),
        (None, None, Some(2), &[4, 5]),
        (Some("ada"), None, None, &[4, 6, 7, 8]),
        (Some(r#"{"user": "bob"}"#), None, None, &[5]),
        (Some("ada"), Some("sessions"), None, &[7, 8]),
        (
            Some(r#"{"site": 7, "path": "[1,\n 2]"}"#),
            None,
            None,
            &[10],
        ),
        (Some("3"), None, None, &[11]),
        (Some("nobody"), None, None, &[]),
    ] {
        assert_eq!(find(key, child, count), Ok(fixture_lines(lines)));
    }
    let invalid = |cause: &str| Err(AdminError::Invalid(cause.to_owned()));
    assert_eq!(
        find(Some("7"), Some("typed"), None),
        invalid(r#"write the key as {"site": ..., "path": ...}"#)
    );
    assert_eq!(
        find(None, Some("session"), None),
        invalid("no further child `session` has state; did you mean `sessions`?")
    );
}

#[test]
fn a_wrong_export_is_refused_with_its_line_and_changes_nothing() {
    let folder = imported(FIXTURE);
    let huge = |bytes| format!(r#""name":"{}"#, "x".repeat(bytes));
    #[rustfmt::skip]
    let cases = [
        ("export\":1", "export\":2", "line 1: the export is of version 2"),
        ("{\"weir_state_export\":1}\n", "", "line 1: it is not the first line"),
        ("{\"end_of_export\":true}\n", "", "the export is cut short"),
        ("true}\n", "true}\n{}", "line 13: it follows the end"),
        (FIXTURE, "\n", "the file is empty"),
        ("\"clicks\":2", "\"click\":2", "line 4: the state has no field `click`; did you mean `clicks`?"),
        ("\"clicks\":2", "\"clicks\":2.5", "line 4: `clicks` must be a whole number"),
        ("\"clicks\":2}", "\"clicks\":2", "line 4: EOF while parsing an object at column"),
        ("\"bob\"", "\"ada\"", "line 5: an earlier entry is for the same key"),
        ("\"bob\"", "null", "line 5: its key `user` is missing or null"),
        ("12:02:00Z", "12:03:00Z", "line 6: its `start`, `end` and `state` do not fit windows of 1m"),
        ("12:02:00Z", "12:02", "line 6: expected a time such as"),
        ("\"typed\"", "\"types\"", "line 10: no further child `types` has `state`; did you mean `typed`?"),
        ("\"timer\"", "\"timers\"", "line 10: unknown field `timers`"),
        ("\"timer\"", "\"seen\"", "line 10: `seen` does not belong on this line"),
        ("\"name\":\"", &huge(1 << 20), "line 10: its state is larger than 1 MiB"),
        ("\"name\":\"", &huge(16 << 20), "line 10: it is longer than 16 MiB"),
    ];
    for (old, new, expected) in cases {
        let refused = import_of(FIXTURE.replacen(old, new, 1)).apply_to_store(folder.path(), None);
        let is_right = matches!(&refused, Err(AdminError::Invalid(it)) if it.starts_with(expected));
        assert!(is_right, "{expected}: {refused:?}");
        assert_eq!(export(folder.path()), FIXTURE);
    }
}

fn add_ticket(store: Arc<dyn Store>) -> Ticket {
    let mut shard = Shard::open(store.clone(), 0, &shape().metadata).unwrap();
    let (ticket, mut pending) = (
        Ticket::issue(&mut shard, false).unwrap(),
        PendingChanges::default(),
    );
    pending.add(shard.finish());
    store.write(&pending.take()).unwrap();
    ticket
}

fn status(ticket: Ticket, store: Arc<dyn Store>) -> TicketStatus {
    let mut shard = Shard::open(store, 0, &shape().metadata).unwrap();
    ticket.status(&mut shard).unwrap()
}

#[test]
fn a_ticket_that_was_never_committed_counts_only_if_its_source_is_volatile() {
    for (is_volatile, expected) in [(false, TicketStatus::Void), (true, TicketStatus::Open)] {
        let store = Arc::new(MemoryStore::default());
        add_ticket(store.clone());
        let open = || Shard::open(store.clone(), 0, &shape().metadata).unwrap();
        let written = Ticket::issue(&mut open(), is_volatile).unwrap().to_string();
        let (ticket, mut shard) = (written.parse::<Ticket>().unwrap(), open());
        assert_eq!(ticket.status(&mut shard), Ok(expected));
        ticket.redeem(&mut shard);
        assert_eq!(ticket.status(&mut shard), Ok(TicketStatus::Void));
    }
}

#[test]
fn both_keep_the_tickets_and_only_an_import_keeps_the_position() {
    let folder = imported(FIXTURE);
    let open = || Arc::new(DiskStore::open(folder.path(), StateMemory::ADMIN).unwrap());
    let ticket = add_ticket(open());
    let position = StorePosition::Source(SourcePosition {
        source: "file".to_owned(),
        position: 7.into(),
        has_checkpoint: true,
        ..SourcePosition::default()
    });
    let changes = vec![position.to_change()];
    open().write(&[ShardChanges { shard: 0, changes }]).unwrap();
    for (replacement, has_position, left) in [
        (import_of(FIXTURE), true, FIXTURE),
        (Replacement::Reset, false, EMPTY),
    ] {
        let replaced = replacement.apply_to_store(folder.path(), None).unwrap();
        assert_eq!(replaced.old.map(|it| it.keys), Some(7));
        assert_eq!(export(folder.path()), left);
        assert_eq!(status(ticket, open()), TicketStatus::Open);
        let position = StorePosition::load(&*open(), 0).unwrap();
        assert_eq!(position.is_some(), has_position);
    }
}

/// Fails once it has taken `commits_left` commits.
#[derive(Default)]
struct MemoryChangelog {
    store: Arc<MemoryStore>,
    commits_left: Mutex<usize>,
}

#[async_trait::async_trait]
impl Changelog for MemoryChangelog {
    async fn restore(
        &self,
        shard: ShardId,
        _: Option<ChangelogPosition>,
        parts: Sender<Restored>,
    ) -> Result<(), ConnectorError> {
        let entries = self.store.scan(shard, &[], &[u8::MAX], usize::MAX).unwrap();
        let changes = entries.into_iter().map(|(key, value)| Change {
            key,
            value: Some(value),
        });
        let part = Restored::Changes {
            changes: changes.collect(),
            position: ChangelogPosition(Vec::new()),
            remaining: 0,
        };
        parts.send(part).await.unwrap();
        Ok(())
    }

    fn resume(&self, _: ShardId) {}

    fn commit(&self, changes: Arc<Vec<ShardChanges>>) -> CommitFuture {
        let mut left = lock(&self.commits_left);
        if *left == 0 {
            return Box::pin(async { Err(ConnectorError::Permanent("it is down".to_owned())) });
        }
        *left -= 1;
        self.store.write(&changes).unwrap();
        Box::pin(async { Ok(Vec::new()) })
    }

    fn release(&self) {}
}

#[tokio::test]
async fn a_changelog_is_replaced_by_shard_and_is_unusable_while_that_is_unfinished() {
    let changelog = Arc::new(MemoryChangelog::default());
    let open = |commits| {
        *lock(&changelog.commits_left) = commits;
        OpenChangelog {
            changelog: changelog.clone(),
            shards: vec![0, 1],
        }
    };
    let export = async || {
        let state = CommittedState::of_changelog(&open(0)).await.unwrap();
        text(state, &StateQuery::Export)
    };
    let file = |keys: std::ops::Range<usize>| {
        let line = |n: usize| {
            let shard = n / 1100;
            format!(
                "{{\"shard\":{shard},\"dedupe\":{{\"id\":\"{n}\"}},\"seen\":\"2025-02-01T08:00:00Z\"}}\n"
            )
        };
        EMPTY.replacen('\n', &format!("\n{}", String::from_iter(keys.map(line))), 1)
    };
    let ticket = add_ticket(changelog.store.clone());

    let refused = import_of(FIXTURE).apply_to_changelog(open(0)).await;
    assert!(format!("{refused:?}").contains("line 2: it needs a `shard` below 2"));
    let small = file(1098..1102);
    (import_of(&*small).apply_to_changelog(open(1)).await).unwrap();
    assert_eq!(export().await, Ok(small.clone()));

    let large = file(1100..1200);
    (import_of(&*large).apply_to_changelog(open(2)).await).unwrap_err();
    for shard in [0, 1] {
        assert!(Shard::open(changelog.store.clone(), shard, &shape().metadata).is_err());
    }
    (import_of(&*large).apply_to_changelog(open(99)).await).unwrap();
    assert_eq!(export().await, Ok(large));

    let replaced = Replacement::Reset.apply_to_changelog(open(99)).await;
    assert_eq!(replaced.unwrap().old.map(|it| it.keys), Some(100));
    assert_eq!(export().await.as_deref(), Ok(EMPTY));
    assert_eq!(status(ticket, changelog.store.clone()), TicketStatus::Open);

    // State with one shard takes the entries of all.
    let merged = small
        .replace("\"shard\":0,", "")
        .replace("\"shard\":1,", "");
    assert_eq!(self::export(imported(&small).path()), merged);
}
