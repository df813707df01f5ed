//! Like [`chaos`](crate::chaos), for `delivery = "exactly-once"` between any two systems. Hosts are
//! frozen too.

use std::{thread::sleep, time::Duration};

use crate::{
    Project, Running, Signal,
    chaos::{Plan, Report},
    systems::{DEAD, IN, OUT, System},
};

/// The rate is limited so that a round lasts about this long, and no host finishes before its kill.
const ROUND_SECONDS: usize = 4;

pub struct Route<'a> {
    pub source: &'a dyn System,
    pub sink: &'a dyn System,
    /// Another host takes over from a frozen one. Otherwise it waits for that one's files.
    pub has_successor: bool,
}

impl Route<'_> {
    /// A step from [`IN`] to [`OUT`] and [`DEAD`]. `child` extends `[child]`.
    pub fn manifest(&self, child: &str) -> String {
        let Self { source, sink, .. } = self;
        format!(
            "delivery = 'exactly-once'\n{}[source]\n{}\n[[downstream]]\n{}\n[dead_letter]\n{}\n\
             [child]\ncomponent = 'probe.wasm'\n{child}\n",
            source.fields(),
            source.source(),
            sink.sink(OUT),
            sink.sink(DEAD),
        )
    }

    /// Each round adds its share of the messages, starts a host, injects a fault while they are in
    /// flight, and kills the host before all are delivered.
    pub fn run(&self, weir: &str, plan: Plan) -> Report {
        let (mut random, mut report) = (fastrand::Rng::with_seed(1), Report::default());
        let share = plan.messages / plan.kills;
        let manifest = self.manifest(
            "parameters = { does = 'panic', on = 'poison' }\n[stop]\nidle = '${IDLE:-0}'\n\
             [batch]\nduration = '20ms'\nrate = '${RATE:-0}/1s'",
        );
        let host = || Project::new(weir, &manifest).variable("WEIR_STATE_DIR", "state");
        let paced = || host().variable("RATE", share / ROUND_SECONDS);
        let (mut project, successor) = (paced(), paced());
        let mut added = 0;
        for round in 0..plan.kills {
            // One share more, so that a slow fault leaves some to be in flight at the kill.
            let end = ((round + 2) * share).min(plan.messages);
            if end > added {
                self.source
                    .put(IN, &Vec::from_iter((added..end).map(|it| plan.message(it))));
            }
            added = end;
            let mut running = project.start();
            let mut until_more = |running: &mut Running| {
                self.until_delivered(running, share / 20, end - end.div_ceil(plan.poison_one_in));
                sleep(Duration::from_millis(random.u64(..150)));
            };
            until_more(&mut running);
            let systems = [self.source, self.sink];
            let proxies = systems.iter().flat_map(|it| it.proxies()).flatten();
            match round % 4 {
                0 => {
                    proxies.for_each(|it| it.cut());
                    report.cuts += usize::from(systems.iter().any(|it| it.proxies().is_some()));
                }
                1 => {
                    running.signal(Signal::STOP);
                    let mut other = self.has_successor.then(|| successor.start());
                    match &mut other {
                        Some(other) => until_more(other),
                        None => drop(project.run().exits(1)),
                    }
                    running.signal(Signal::CONT);
                    sleep(Duration::from_secs(1));
                    report.freezes += 1;
                }
                2 => {
                    let (system, turn) = (systems[round / 4 % 2], round / 8 % 2);
                    let signal = [Signal::KILL, Signal::TERM][turn];
                    report.restarts += usize::from(system.restart(signal));
                }
                _ => {
                    let proxies = || self.sink.proxies().into_iter().flatten();
                    proxies().for_each(|it| it.set_down(true));
                    sleep(Duration::from_secs(1));
                    proxies().for_each(|it| it.set_down(false));
                    report.sink_outages += proxies().count().min(1);
                }
            }
            until_more(&mut running);
            running.process.kill().ok();
        }
        // A broker that has just restarted can be silent for a while although it still has messages.
        for idle in ["3s", "20s", "60s"] {
            project = project.variable("RATE", 0).variable("IDLE", idle);
            project.run().exits(0);
            report = plan.tally(self.sink, &report);
            if report.lost == 0 {
                break;
            }
        }
        report
    }

    /// Waits for `more` records, or until there are `all`.
    fn until_delivered(&self, running: &mut Running, more: usize, all: usize) {
        let wanted = (self.sink.count(OUT) + more).min(all);
        running.until("more are delivered", |_| self.sink.count(OUT) >= wanted);
    }
}
