//! Measures a process's time and memory through `/proc`.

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
    pub messages: f64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// Only for a local Kafka.
    pub broker_cpu_seconds: Option<f64>,
    pub peak_mebibytes: f64,
}

impl Usage {
    pub fn rate(&self) -> f64 {
        self.messages / self.seconds
    }

    /// Messages a second of CPU time.
    pub fn cpu_rate(&self) -> f64 {
        self.messages / self.cpu_seconds
    }
}

/// Measures a process that has just started until it exits. The caller must still wait for it.
pub fn until_exit(process: &Child, messages: usize) -> Usage {
    let (start, mut peak) = (Instant::now(), 0.0);
    while let Some(so_far) = peak_mebibytes(process.id()) {
        peak = so_far;
        sleep(Duration::from_millis(2));
    }
    Usage {
        messages: messages as f64,
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: cpu_seconds(process.id()),
        broker_cpu_seconds: None,
        peak_mebibytes: peak,
    }
}

/// `None` once the process has released its memory.
pub fn peak_mebibytes(process: u32) -> Option<f64> {
    mebibytes(process, "status", "VmHWM:")
}

pub fn mebibytes(process: u32, file: &str, label: &str) -> Option<f64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).ok()?;
    let kibibytes = text.split_once(label)?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}

pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let user_and_system = after_name.skip(11).take(2);
    let ticks = user_and_system.map(|it| it.parse::<f64>().unwrap());
    ticks.sum::<f64>() / TICKS_PER_SECOND
}

/// The minimum, the median and the maximum.
pub fn min_median_max(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|at| values[at])
}

pub fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
