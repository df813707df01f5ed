//! What an earlier release has stored opens whole.

use crate::project;

/// The fixture has three steps that were stopped after three rows each, with their `--state`.
#[test]
fn state_of_version_1_and_its_dead_letters_open_whole() {
    let folder = project("")
        .with_copy_of("tests/fixtures/state-v1")
        .variable("WEIR_STATE_DIR", "state");
    let list = folder.command("state export windows.toml").exits(0);
    assert_eq!(
        list.stdout.matches("\"id\":\"").count(),
        3,
        "{}",
        list.stdout
    );
    folder
        .command("redrive windows.toml")
        .exits(0)
        .says("read 2, emitted 1, filtered 0, failed 0");
    for name in ["windows", "sessions", "timers"] {
        let expected = folder.read(&format!("{name}.expected.jsonl"));
        folder
            .command(&format!("run {name}.toml"))
            .exits(0)
            .prints(&expected);
    }
}
