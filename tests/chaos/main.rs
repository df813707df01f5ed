//! `make chaos`.

use std::process::ExitCode;

use weir_tests::{
    Rabbit,
    chaos::Plan,
    systems::{Queues, System, Topics},
};

const PLAN: Plan = Plan {
    messages: 1_000_000,
    poison_one_in: 10_000,
    kills: 20,
};

fn main() -> ExitCode {
    let only = std::env::args().skip(1).find(|it| it != "--bench");
    let mut all_hold = true;
    for name in ["amqp", "kafka"] {
        let system: Box<dyn System> = match name {
            _ if only.as_ref().is_some_and(|only| only != name) => continue,
            "amqp" => Box::new(Queues::new(Box::new(Rabbit::new()))),
            _ => Box::new(Topics::behind_proxies(4, &Default::default())),
        };
        let Plan {
            messages,
            poison_one_in,
            kills,
        } = PLAN;
        println!("{name}: {messages} messages, one in {poison_one_in} poisoned, {kills} kills");
        let report = PLAN.run(env!("CARGO_BIN_EXE_weir"), &*system);
        println!("{report}");
        all_hold &= report.holds();
    }
    ExitCode::from(u8::from(!all_hold))
}
