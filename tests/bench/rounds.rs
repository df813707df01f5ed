//! Runs candidates in interleaved rounds, so that noise on the machine affects all of them alike.

use crate::{
    measure::{Usage, met_or_missed, min_median_max},
    setup::rounds,
};

/// The results of one candidate.
pub struct Results {
    pub name: &'static str,
    /// One for each round.
    runs: Vec<Usage>,
}

/// A name, and a function that measures one run.
pub type Candidate<'a> = (&'static str, &'a dyn Fn() -> Usage);

/// Runs each candidate once in each round, and prints a table of the results.
pub fn run_rounds<const N: usize>(title: &str, candidates: [Candidate<'_>; N]) -> [Results; N] {
    println!("\n{title}; median of {} runs (least to most)", rounds());
    let by_round = (0..rounds()).map(|_| candidates.map(|(_, run)| run()));
    let by_round: Vec<[Usage; N]> = by_round.collect();
    let row = |[name, rate, cpu, memory, broker]: [&str; 5]| {
        let line = format!("  {name:<37} {rate:<32} {cpu:<24} {memory:<18} {broker}");
        println!("{}", line.trim_end());
    };
    let has_broker = by_round[0][0].broker_cpu_seconds.is_some();
    let broker = if has_broker {
        "broker's µs/message"
    } else {
        ""
    };
    row(["", "messages/s", "µs of CPU/message", "peak MiB", broker]);
    std::array::from_fn(|index| {
        let it = Results {
            name: candidates[index].0,
            runs: by_round.iter().map(|it| it[index]).collect(),
        };
        let cpu = min_median_max(it.runs.iter().map(|it| 1e6 / it.cpu_rate()));
        let figures = [(it.rates(), 0), (cpu, 2), (it.peak_mebibytes(), 0)];
        let [rate, cpu, memory] = figures.map(|(figure, digits)| with_range(figure, digits));
        let broker = it.broker_cpu().map(|it| with_range(it, 2));
        row([it.name, &rate, &cpu, &memory, &broker.unwrap_or_default()]);
        it
    })
}

fn with_range([min, median, max]: [f64; 3], digits: usize) -> String {
    format!("{median:.digits$} ({min:.digits$} to {max:.digits$})")
}

impl Results {
    /// The minimum, median and maximum of messages a second.
    pub fn rates(&self) -> [f64; 3] {
        min_median_max(self.runs.iter().map(Usage::rate))
    }

    pub fn peak_mebibytes(&self) -> [f64; 3] {
        min_median_max(self.runs.iter().map(|it| it.peak_mebibytes))
    }

    /// Microseconds of the broker's CPU time a message.
    fn broker_cpu(&self) -> Option<[f64; 3]> {
        let runs = self.runs.iter();
        let each = runs.map(|it| Some(it.broker_cpu_seconds? * 1e6 / it.messages));
        each.collect::<Option<Vec<_>>>().map(min_median_max)
    }

    /// Prints the ratio of the two rates by wall time.
    pub fn compare(&self, other: &Self, target: Option<f64>) {
        self.print_ratio(other, Usage::rate, "", target);
    }

    pub fn compare_by_cpu(&self, other: &Self, target: Option<f64>) {
        self.print_ratio(other, Usage::cpu_rate, ", by CPU", target);
    }

    pub fn compare_with_target(&self, target: f64, other: &Self) {
        self.compare(other, Some(target));
    }

    /// Each run is paired with the other's from the same round.
    fn print_ratio(&self, other: &Self, rate: fn(&Usage) -> f64, by: &str, target: Option<f64>) {
        let pairs = self.runs.iter().zip(&other.runs);
        let ratios = min_median_max(pairs.map(|(own, other)| rate(own) / rate(other)));
        let target_text =
            target.map(|it| format!("; target {it} or more: {}", met_or_missed(ratios[1] >= it)));
        let (ratio, target_text) = (with_range(ratios, 3), target_text.unwrap_or_default());
        println!("  {} / {}{by}: {ratio}{target_text}", self.name, other.name);
    }
}
