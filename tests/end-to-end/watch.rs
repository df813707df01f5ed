//! `weir run --watch`.

use std::fs;

use weir_tests::{Project, Running, Signal, free_port, host::scrape};

use crate::{empty_folder, project, serve::metric};

#[track_caller]
fn until_printed(running: &mut Running, text: &str) {
    running.until(&format!("it prints `{text}`"), |it| {
        it.stdout().contains(text)
    });
}

#[test]
fn a_save_is_built_and_swapped_in_and_a_broken_one_leaves_the_last_build_running() {
    // Optimising would take most of this test's time.
    let child = (empty_folder().variable("CARGO_PROFILE_RELEASE_LTO", "off"))
        .variable("CARGO_PROFILE_RELEASE_OPT_LEVEL", 0);
    child.command("new --lang rust").exits(0);
    child.edit("step.toml", "readings.csv", "-");
    child.edit("step.toml", "[child]", "[batch]\nsize = 1\n[child]");
    let mut running = child.weir(&["run", "--watch"]);
    running.feed("sensor,celsius\nfirst,91\n");
    until_printed(&mut running, r#"{"sensor":"first","over":1.0}"#);

    child.edit("src/lib.rs", "= celsius -", "= celsius + typo -");
    running.until_logged("the build failed; waiting for a change");
    running.feed("second,91\n");
    until_printed(&mut running, r#"{"sensor":"second","over":1.0}"#);

    child.edit("src/lib.rs", "typo", "100.0");
    running.until_logged("swapped in the new build");
    running.feed("third,91\n");
    until_printed(&mut running, r#"{"sensor":"third","over":101.0}"#);
    let done = running.end_with(Signal::INT).exits(0);
    done.says("cannot find value `typo`")
        .says("read 3, emitted 3")
        .never_says("starting again");
}

fn replace_component(step: &Project, with: &str) {
    fs::copy(step.path(with), step.path("draft")).unwrap();
    fs::rename(step.path("draft"), step.path("child.wasm")).unwrap();
}

#[test]
fn a_step_that_has_ended_runs_again_when_its_manifest_or_its_component_changes() {
    let manifest = "[source]\ntype = 'file'\npath = 'one'\n[child]\ncomponent = 'child.wasm'\n\
                    [[downstream]]\ntype = 'file'\npath = '-'";
    let reading = r#"{"id":1,"sensor":"s","celsius":40,"site":"a","ts":1}"#;
    let step = project(manifest)
        .with("one", "first\n")
        .with("two", reading);
    replace_component(&step, "probe.wasm");
    let mut running = step.weir(&["run", "--watch"]);
    running.until_logged("waiting for a change");

    step.edit("step.toml", "path = 'one'", "pth = 'two'");
    running.until_logged("did you mean `path`?");
    step.edit("step.toml", "pth", "path");
    until_printed(&mut running, "celsius");
    replace_component(&step, "workload.wasm");
    until_printed(&mut running, "fahrenheit");
    running.end_with(Signal::INT).exits(0).shows("first");
}

#[test]
fn the_memory_metric_follows_the_child_that_was_swapped_in() {
    const FILL: f64 = 20e6;
    let step = project(&format!(
        "[source]\ntype = 'file'\npath = '-'\n[batch]\nsize = 1\nconcurrency = 1
        [child]\ncomponent = 'child.wasm'\ninstance = 'reuse'
        parameters = {{ does = 'fill', bytes = {FILL} }}
        [[downstream]]\ntype = 'file'\npath = '-'"
    ));
    replace_component(&step, "probe.wasm");
    let address = format!("127.0.0.1:{}", free_port());
    let memory = || metric(&scrape(&address), r#"weir_step_memory_bytes{step="step"}"#);
    let mut running = step.weir(&["run", "--watch", "--metrics", &address]);
    running.feed("first\nsecond\n");
    until_printed(&mut running, "second");
    assert!(memory() > 2.0 * FILL);

    // A custom section gives the same child another digest.
    let probe = fs::read(step.path("probe.wasm")).unwrap();
    step.write("other.wasm", [&probe[..], b"\x00\x02\x01x"].concat());
    replace_component(&step, "other.wasm");
    running.until_logged("swapped in the new build");
    running.feed("third\n");
    until_printed(&mut running, "third");
    assert!((FILL..2.0 * FILL).contains(&memory()));
}
