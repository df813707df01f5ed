//! Sends numbered messages, some poisoned, through a step while the host and the broker keep
//! failing, and counts what was lost or duplicated.

use std::{fmt, thread::sleep, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    Project, Signal,
    systems::{DEAD, IN, OUT, System, step},
};

#[derive(Clone, Copy)]
pub struct Plan {
    pub messages: usize,
    pub poison_one_in: usize,
    pub kills: usize,
}

#[derive(Debug, Default)]
pub struct Report {
    pub lost: usize,
    pub duplicated: usize,
    pub dead_lettered: usize,
    pub wrongly_dead_lettered: usize,
    /// Poisoned messages that reached the sink.
    pub wrongly_delivered: usize,
    pub cuts: usize,
    pub sink_outages: usize,
    pub restarts: usize,
    pub freezes: usize,
}

impl Report {
    pub fn passed(&self) -> bool {
        self.lost + self.wrongly_dead_lettered + self.wrongly_delivered == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "  {} cuts, {} sink outages, {} server restarts, {} frozen hosts",
            self.cuts, self.sink_outages, self.restarts, self.freezes
        )?;
        write!(
            f,
            "  lost {}, duplicated {}, dead-lettered {}, wrongly dead-lettered {}, poison delivered {}",
            self.lost,
            self.duplicated,
            self.dead_lettered,
            self.wrongly_dead_lettered,
            self.wrongly_delivered
        )
    }
}

impl Plan {
    fn is_poisoned(self, number: usize) -> bool {
        number % self.poison_one_in == self.poison_one_in / 2
    }

    /// A poisoned message either crashes the child or is not UTF-8.
    pub(crate) fn message(self, number: usize) -> Vec<u8> {
        let tail: &[u8] = match (self.is_poisoned(number), number / self.poison_one_in % 3) {
            (false, _) => b"fine",
            (true, 0) => b"\xff",
            (true, _) => b"poison",
        };
        [format!("{number} ").as_bytes(), tail].concat()
    }

    /// Each round adds its share of the messages, starts the host, injects a fault while they are
    /// in flight, and kills the host before all are delivered.
    pub fn run(self, weir: &str, system: &dyn System) -> Report {
        self.run_paced(weir, system, None)
    }

    /// For a cluster that keeps working through a restart. A round with a restart is rate-limited
    /// to last `restart_duration`, or it would finish before the first broker had stopped.
    pub fn run_paced(
        self,
        weir: &str,
        system: &dyn System,
        restart_duration: Option<Duration>,
    ) -> Report {
        let child = "parameters = { does = 'panic', on = 'poison' }\n[stop]\nidle = '${IDLE:-0}'";
        let manifest = format!(
            "{}[dead_letter]\n{}",
            step(system, child),
            system.sink(DEAD)
        );
        let mut project = Project::new(weir, &manifest).variables(system.variables());
        let [source, sink] = system.proxies().expect("the system has proxies");
        let (mut random, mut report) = (fastrand::Rng::with_seed(1), Report::default());
        let share = self.messages / self.kills;
        for round in 0..self.kills {
            let numbers = round * share..(round + 1) * share;
            system.put(IN, &numbers.map(|it| self.message(it)).collect::<Vec<_>>());
            let before = system.count(OUT);
            let mut fault_at = before + random.usize(1..share / 3);
            if let Some(duration) = restart_duration.filter(|_| round % 4 == 2) {
                let rate = share.div_ceil(duration.as_secs() as usize);
                project.write("step.toml", format!("{manifest}\n[batch]\nrate = {rate}"));
                fault_at = before + 1;
            }
            let mut host = project.start();
            host.until("some are delivered", |_| system.count(OUT) >= fault_at);
            let signal = [Signal::TERM, Signal::KILL][report.restarts % 2];
            match round % 4 {
                1 => {
                    sink.set_down(true);
                    sleep(Duration::from_secs(1));
                    sink.set_down(false);
                    report.sink_outages += 1;
                }
                2 if system.restart(signal) => report.restarts += 1,
                3 => {}
                _ => {
                    [source, sink].iter().for_each(|proxy| proxy.cut());
                    report.cuts += 1;
                }
            }
            let kill_at = before + random.usize(share / 2..share * 9 / 10);
            host.until("more are delivered", |_| system.count(OUT) >= kill_at);
            host.end_with(Signal::KILL);
            project.write("step.toml", &manifest);
        }
        // A broker that has just restarted can be silent for a while although it still has
        // messages.
        for idle in ["5s", "20s", "60s"] {
            project = project.variable("IDLE", idle);
            project.run().exits(0);
            report = self.tally(system, &report);
            if report.lost == 0 {
                break;
            }
        }
        report
    }

    pub(crate) fn tally(self, system: &dyn System, faults: &Report) -> Report {
        let mut report = Report {
            cuts: faults.cuts,
            sink_outages: faults.sink_outages,
            restarts: faults.restarts,
            freezes: faults.freezes,
            ..Report::default()
        };
        let count = |messages: Vec<Vec<u8>>| {
            let mut copies = vec![0_usize; self.messages];
            for message in messages {
                let text = String::from_utf8_lossy(&message);
                let number = text.split(' ').next().unwrap().parse().unwrap();
                assert_eq!(message, self.message(number));
                copies[number] += 1;
            }
            copies
        };
        let delivered = count(system.received(OUT));
        let dead = count(
            system
                .received(DEAD)
                .iter()
                .map(|it| dead_letter_body(it))
                .collect(),
        );
        for (number, (delivered, dead)) in delivered.into_iter().zip(dead).enumerate() {
            report.lost += usize::from(delivered + dead == 0);
            report.duplicated += (delivered + dead).saturating_sub(1);
            report.dead_lettered += usize::from(dead > 0);
            report.wrongly_dead_lettered += usize::from(dead > 0 && !self.is_poisoned(number));
            report.wrongly_delivered += usize::from(delivered > 0 && self.is_poisoned(number));
        }
        report
    }
}

/// The body of the message in a dead letter.
pub fn dead_letter_body(letter: &[u8]) -> Vec<u8> {
    let letter: Value = serde_json::from_slice(letter).unwrap();
    // A change has its row as JSON, in which bytes are base64.
    if let Some(text) = letter["fields"]["after"].as_str() {
        let row: Value = text.parse().unwrap();
        return BASE64_STANDARD
            .decode(row["message"].as_str().unwrap())
            .unwrap();
    }
    match &letter["fields"]["message"] {
        Value::String(text) => text.clone().into_bytes(),
        other => BASE64_STANDARD
            .decode(other["base64"].as_str().unwrap())
            .unwrap(),
    }
}
