//! Contestants take turns, so that the machine's moods fall on all alike.

use crate::{
    measure::{Usage, spread, verdict},
    setup::rounds,
};

pub struct Standing {
    pub name: &'static str,
    /// Messages a second: the least, the median and the most.
    pub rates: [f64; 3],
    pub peak_mebibytes: f64,
}

pub type Contestant<'a> = (&'static str, &'a dyn Fn() -> Usage);

/// Prints the table.
pub fn race<const N: usize>(title: &str, contestants: [Contestant<'_>; N]) -> [Standing; N] {
    println!("\n{title}; median of {} runs", rounds());
    let turns = (0..rounds()).map(|_| contestants.map(|(_, run)| run()));
    let turns: Vec<[Usage; N]> = turns.collect();
    println!(
        "  {:<26} {:>10}  {:<24} {:>11} {:>12}",
        "", "messages/s", "(least to most)", "CPU/message", "peak memory"
    );
    std::array::from_fn(|index| {
        let of = |figure: fn(&Usage) -> f64| spread(turns.iter().map(|it| figure(&it[index])));
        let (name, rates) = (contestants[index].0, of(|it| it.messages / it.seconds));
        let cpu = of(|it| it.cpu_seconds * 1e6 / it.messages)[1];
        let peak_mebibytes = of(|it| it.peak_mebibytes)[1];
        let range = format!("({:.0} to {:.0})", rates[0], rates[2]);
        println!(
            "  {name:<26} {:>10.0}  {range:<24} {cpu:>8.2} µs {peak_mebibytes:>8.0} MiB",
            rates[1]
        );
        Standing {
            name,
            rates,
            peak_mebibytes,
        }
    })
}

impl Standing {
    pub fn should_reach(&self, target: f64, other: &Self) {
        let ratio = self.rates[1] / other.rates[1];
        println!(
            "  {} / {}: {ratio:.2}; target {target} or more: {}",
            self.name,
            other.name,
            verdict(ratio >= target)
        );
    }
}
