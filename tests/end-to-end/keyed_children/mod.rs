//! Keyed children in the sandbox and under the author's commands, with the child `tally`.

mod cases;
mod contract;
mod replay;

use weir_tests::Project;

use crate::file_step;

const BY_MINUTE: &str = "window = { size = '1m' }";

/// From the file `in` through `tally` to standard output. `child` extends `[child]`, and `state`
/// extends `[child.state]`. The child reads neither the key nor the time.
fn tally(child: &str, state: &str) -> Project {
    let child = format!(
        "component = 'tally.wasm'\n{child}\n[child.state]\nkey = 'user'\ntime = 'at'\n{state}"
    );
    file_step("", &child).with("in", clicks(&[("a", 1), ("b", 2), ("a", 3)]))
}

/// This many seconds after noon.
fn time(second: u32) -> String {
    format!("2025-01-31T12:{:02}:{:02}Z", second / 60, second % 60)
}

fn click(user: &str, second: u32) -> serde_json::Value {
    serde_json::json!({ "user": user, "at": time(second) })
}

fn clicks(rows: &[(&str, u32)]) -> String {
    let lines = rows.iter().map(|&(user, second)| click(user, second));
    lines.map(|it| format!("{it}\n")).collect()
}
