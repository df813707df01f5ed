//! What a process used, as Linux reports it, and the table of results.

use std::{
    fs,
    process::Child,
    thread::sleep,
    time::{Duration, Instant},
};

/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    cpu_seconds: f64,
    peak_mebibytes: f64,
}

pub type Runs = Vec<Usage>;

/// Follows a process that has just started until it ends, and leaves it to be waited for.
pub fn measure(process: &Child) -> Usage {
    let read = |name: &str| fs::read_to_string(format!("/proc/{}/{name}", process.id())).unwrap();
    let (start, mut peak_kibibytes) = (Instant::now(), 0.0);
    // The line goes when the process gives up its memory.
    while let Some((_, rest)) = read("status").split_once("VmHWM:") {
        peak_kibibytes = rest.split_whitespace().next().unwrap().parse().unwrap();
        sleep(Duration::from_millis(5));
    }
    let seconds = start.elapsed().as_secs_f64();
    Usage {
        seconds,
        cpu_seconds: cpu_seconds(process.id()),
        peak_mebibytes: peak_kibibytes / 1024.0,
    }
}

pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let user_and_system = after_name.skip(11).take(2);
    user_and_system
        .map(|it| it.parse::<f64>().unwrap())
        .sum::<f64>()
        / TICKS_PER_SECOND
}

/// The least, the median and the most.
pub fn spread(runs: &Runs, of: impl Fn(&Usage) -> f64) -> [f64; 3] {
    let mut values: Vec<f64> = runs.iter().map(of).collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|at| values[at])
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

/// `tenth` is Weir on a tenth of the `count` messages.
pub fn compare(
    title: &str,
    count: usize,
    bare: (&str, &Runs),
    weir: &Runs,
    tenth: &Runs,
    target: f64,
) {
    let rates = |runs| spread(runs, |it| count as f64 / it.seconds);
    let memory = |runs| spread(runs, |it| it.peak_mebibytes)[1];
    println!("\n{title}: {count} messages, median of {} runs", weir.len());
    println!(
        "  {:<16} {:>10}  {:<22} {:>11} {:>12}",
        "", "messages/s", "(least to most)", "CPU/message", "peak memory"
    );
    for (name, runs) in [bare, ("weir", weir)] {
        let [least, median, most] = rates(runs);
        let range = format!("({least:.0} to {most:.0})");
        let cpu = spread(runs, |it| it.cpu_seconds * 1e6 / count as f64)[1];
        println!(
            "  {name:<16} {median:>10.0}  {range:<22} {cpu:>8.2} µs {:>8.1} MiB",
            memory(runs)
        );
    }
    let ratio = rates(weir)[1] / rates(bare.1)[1];
    println!(
        "  speed: {ratio:.2} times the {}; target {target} or more: {}",
        bare.0,
        verdict(ratio >= target)
    );
    let growth = memory(weir) / memory(tenth);
    println!(
        "  peak memory: {growth:.2} times the {:.1} MiB for a tenth of the backlog; target 1.1 or less: {}",
        memory(tenth),
        verdict(growth <= 1.1)
    );
}
