//! What `weir new` and `weir build` say when they cannot go ahead.

use crate::empty_folder;

#[test]
fn new_overwrites_nothing() {
    let folder = empty_folder().with("child/step.toml", "mine");
    folder
        .command("new child")
        .exits(2)
        .says("has a `step.toml` already");
    assert_eq!(folder.path("child").read_dir().unwrap().count(), 1);
    folder.command("new other --lang python").exits(0);
    folder
        .command("new other --lang js")
        .exits(2)
        .says("holds a project already");
}

#[test]
fn new_makes_a_usable_name_of_any_folder() {
    let folder = empty_folder();
    for (name, component) in [
        ("My Alerts", "my-alerts.wasm"),
        ("2nd", "child-2nd.wasm"),
        ("weir", "child-weir.wasm"),
        ("警報", "child.wasm"),
    ] {
        folder.weir(&["new", name]).finish().exits(0);
        assert!(
            folder
                .read(&format!("{name}/step.toml"))
                .contains(&format!("\"{component}\""))
        );
    }
}

#[test]
fn new_writes_a_template_in_one_language() {
    let folder = empty_folder();
    let done = folder.command("new --template window --lang python");
    done.exits(0).shows(
        ":\n  pyproject.toml\n  child.py\n  clicks.csv\n  step.toml\n  tests/visits.json\n  .gitignore\nnext",
    );
    assert!(folder.read("child.py").contains("@weir.keyed"));
    assert!(folder.path(".weir/wit/keyed/keyed.wit").exists());
    let done = folder.command("new other --template window --step step.toml");
    done.exits(2).says("cannot be used with");
}

#[test]
fn build_names_the_tool_that_is_missing() {
    let folder = empty_folder().variable("PATH", "");
    for (language, tool) in [("rust", "rustc"), ("python", "python3"), ("js", "node")] {
        folder
            .command(&format!("new {language} --lang {language}"))
            .exits(0);
        let done = folder.command(&format!("build {language}")).exits(1);
        done.says(&format!("`{tool}` is not on the PATH; install"));
    }
}

#[test]
fn a_command_run_too_early_names_its_prerequisite() {
    let folder = empty_folder();
    folder.command("build").exits(2).says("`weir new`");
    folder.command("new").exits(0);
    for command in ["test", "bench", "inspect", "run"] {
        folder.command(command).exits(2).says("`weir build`");
    }
}
