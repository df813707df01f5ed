//! Seeded schedules of an exactly-once step without state, whose messages go to two sinks.

use fastrand::Rng;
use weir_pipeline::{CommitPoint, StepOutcome};

use super::{
    host::{Machine, OUT},
    simulation::{for_each_seed, keep_running},
    world::{Event, SourceKind, World, event},
};
use crate::harness::DEAD;

const COPY: &str = "[[downstream]]\ntype = 'file'\npath = 'copy'\n";

fn world(events: Vec<Event>, point: CommitPoint) -> World {
    let world = World::new(SourceKind::File, vec![events]);
    world.state().commit_point = Some(point);
    world
}

fn ids(world: &World, sink: &str) -> Vec<i64> {
    let records = world.delivered(sink).into_iter();
    records
        .map(|it| it.split('|').next().unwrap().parse().unwrap())
        .collect()
}

#[test]
fn each_message_is_once_in_both_sinks_or_once_among_the_dead_letters() {
    for_each_seed(async |seed| {
        let mut random = Rng::with_seed(seed);
        // The child refuses `unfit`, and the sink `out` refuses `unwanted`.
        let order = |random: &mut Rng| ["unfit", "unwanted", ""][random.usize(..12).min(2)];
        let events = (0..random.i64(1..150)).map(|id| event(id, "a", 0).with(order(&mut random)));
        let events = Vec::from_iter(events);
        let point = random
            .choice([CommitPoint::Database, CommitPoint::Store])
            .unwrap();
        let world = world(events.clone(), point);
        world.state().random = random.fork();
        world.state().chance = random.f64() * 0.08;
        let sections = format!(
            "{COPY}{OUT}{DEAD}[errors]\nfirst_connect = 0\n\
             [batch]\nsize = {}\nconcurrency = {}\nprefetch = {}",
            random.choice([1, 2, 5, 17, 100]).unwrap(),
            random.usize(1..5),
            random.usize(1..120),
        );
        keep_running(Machine::new(&world, 0), sections, random, &seed).await;
        let of = |fails: bool| {
            Vec::from_iter(
                events
                    .iter()
                    .filter(|it| it.order.is_empty() != fails)
                    .map(|it| it.id),
            )
        };
        let dead = world
            .letters()
            .into_iter()
            .map(|it| it["fields"]["id"].as_i64().unwrap());
        let found = [ids(&world, "copy"), ids(&world, "out"), dead.collect()];
        assert_eq!(found, [of(false), of(false), of(true)], "seed {seed}");
    });
}

#[tokio::test(start_paused = true)]
async fn a_refused_message_that_fails_the_step_leaves_the_earlier_ones_committed_and_nothing_else()
{
    for point in [CommitPoint::Database, CommitPoint::Store] {
        let events = (0..9).map(|id| event(id, "a", 0).with(if id == 4 { "unwanted" } else { "" }));
        let world = world(events.collect(), point);
        let (machine, sections) = (
            Machine::new(&world, 0),
            format!("{COPY}{OUT}[batch]\nsize = 3"),
        );
        for _ in 0..2 {
            let cause = machine.fails(&sections).await;
            assert!(
                cause.starts_with("message 5: the sink will not have it (out)"),
                "{cause}"
            );
            assert_eq!([ids(&world, "copy"), ids(&world, "out")], [[0, 1, 2, 3]; 2]);
        }
        machine
            .ends(&format!("{sections}\n[errors]\nthen = 'skip'"))
            .await;
        assert_eq!(ids(&world, "copy"), [0, 1, 2, 3, 5, 6, 7, 8]);
    }
}

/// Runs 40 messages through one host whose connections break often. Returns how it ended, or `None`
/// if it was killed.
async fn run_with_faults(seed: u64, sections: &str) -> (Option<StepOutcome>, Vec<i64>, u64) {
    let events = (0..40).map(|id| event(id, "a", 0));
    let world = world(events.collect(), CommitPoint::Database);
    world.state().random = Rng::with_seed(seed);
    world.state().chance = 0.08;
    let machine = Machine::new(&world, 0);
    let sections =
        format!("{OUT}{sections}\n[errors]\nfirst_connect = 0\n[batch]\nsize = 5\nprefetch = 10");
    let outcome = machine.run_host(machine.host(), &sections).await;
    (outcome, ids(&world, "out"), machine.stats.totals().emitted)
}

#[test]
fn a_commit_whose_reply_is_lost_counts_once() {
    for_each_seed(async |seed| {
        if let (Some(_), ids, emitted) = run_with_faults(seed, "[stop]\nmessages = 30").await {
            assert_eq!((ids, emitted), ((0..30).collect(), 30), "seed {seed}");
        }
    });
}

#[test]
fn an_abort_ends_the_step_cleanly_only_once_its_records_are_committed() {
    for_each_seed(async |seed| {
        let abort = "[[downstream]]\ntype = 'abort'\nafter = 20";
        match run_with_faults(seed, abort).await {
            (Some(StepOutcome::Clean(_)), ids, _) => assert!(ids.len() >= 20, "seed {seed}"),
            (Some(StepOutcome::Failed { cause, .. }), ..) => {
                assert!(cause.contains("request to stop"), "seed {seed}: {cause}")
            }
            _ => {}
        }
    });
}
