//! What it costs to follow files that do not change.

use std::{thread::sleep, time::Duration};

use weir_tests::{Project, Signal};

use crate::{
    measure::{cpu_seconds, met_or_missed},
    setup::{WEIR, message},
};

const FILES: usize = 1000;
const IDLE_TIME: Duration = Duration::from_secs(30);
const TARGET_PERCENT: f64 = 2.0;

/// The share of one core, in percent.
fn measure(poll: &str) -> f64 {
    let manifest = format!(
        "[source]\ntype = 'file'\npath = 'logs/*.log'\npoll = '{poll}'\n\
         [[downstream]]\ntype = 'file'\npath = '-'"
    );
    let project = Project::new(WEIR, &manifest);
    for id in 0..FILES {
        project.write(&format!("logs/{id}.log"), message(id) + "\n");
    }
    let mut weir = project.weir(&["run", "--state", "state"]);
    weir.until("all are read", |it| it.stdout().lines().count() == FILES);
    sleep(Duration::from_secs(2));
    let before = cpu_seconds(weir.process.id());
    sleep(IDLE_TIME);
    let used = cpu_seconds(weir.process.id()) - before;
    // The step must still have been watching.
    project.write("logs/new.log", message(FILES) + "\n");
    weir.until("a new one is read", |it| {
        it.stdout().lines().count() > FILES
    });
    let done = weir.end_with(Signal::TERM).exits(0);
    done.says(&format!("read {},", FILES + 1));
    used / IDLE_TIME.as_secs_f64() * 100.0
}

pub fn cpu() {
    println!("\n{FILES} idle files that a glob matches, with a checkpoint");
    for poll in ["1s", "250ms"] {
        let percent = measure(poll);
        let verdict = met_or_missed(percent < TARGET_PERCENT);
        println!(
            "  poll = {poll}: {percent:.2}% of a core (target under {TARGET_PERCENT}%: {verdict})"
        );
    }
}
