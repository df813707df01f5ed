//! Rows, timers, records and stored state that fail.

use super::{
    child::lines,
    host::{Machine, OUT},
    world::{Event, SourceKind::*, World, event},
};
use crate::harness::{DEAD, millis};

const COUNTING: &str = "[child.state]\nkey = 'key'\ntime = 'at'\nwindow = { size = '100s' }\n";

fn file(events: impl IntoIterator<Item = Event>) -> (World, Machine) {
    let world = World::new(File, vec![events.into_iter().collect()]);
    let machine = Machine::new(&world, 0);
    (world, machine)
}

#[tokio::test(start_paused = true)]
async fn a_step_that_stops_at_a_row_commits_exactly_the_rows_before_it() {
    for order in ["refuse", "crash", "retry"] {
        let (world, machine) = file([
            event(1, "a", 1),
            event(2, "a", 2).with(order),
            event(4, "a", 3),
        ]);
        let sections = format!("{COUNTING}{OUT}");
        for _ in 0..2 {
            assert!(machine.fails(&sections).await.starts_with("message 2: "));
        }
        world.state().partitions[0][1].order = "";
        machine.ends(&sections).await;
        assert_eq!(lines(world.delivered("out")), ["close|a|0|100|3|7"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_stops_at_a_row_commits_none_of_its_rows() {
    let events = vec![event(1, "a", 1), event(2, "a", 2).with("refuse")];
    let world = World::new(Queue, vec![events]);
    world.state().is_transactional = true;
    let machine = Machine::new(&world, 0);
    let sections = format!("{COUNTING}{OUT}");
    assert!(machine.fails(&sections).await.starts_with("message 2: "));
    assert_eq!(world.state().offsets, [0]);

    world.state().partitions[0][1] = event(2, "a", 200);
    machine
        .ends(&format!("{sections}[stop]\nmessages = 2"))
        .await;
    assert_eq!(lines(world.delivered("out")), ["close|a|0|100|1|1"]);
}

#[tokio::test(start_paused = true)]
async fn batches_get_smaller_when_each_row_is_in_many_windows() {
    let (world, machine) = file((0..150).map(|it| event(it, "a", 1)));
    let hopping = COUNTING.replace("'100s'", "'1000s', every = '1s'");
    machine.ends(&format!("{hopping}{OUT}")).await;
    let out = world.delivered("out");
    assert_eq!(out.iter().filter(|it| it.contains("|150|")).count(), 1000);
    assert!(world.state().largest_call < 150);
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_is_the_dead_letter_and_its_state_stays() {
    let (world, machine) = file([event(1, "unwanted", 1), event(2, "a", 2)]);
    let cause = machine.fails(&format!("{COUNTING}{OUT}")).await;
    assert!(cause.contains("the sink will not have it"), "{cause}");
    machine.ends(&format!("{COUNTING}{OUT}{DEAD}")).await;
    let letters = world.letters();
    assert_eq!(
        (letters.len(), &letters[0]["weir_dead_letter"]),
        (1, &2.into())
    );
    assert_eq!(
        letters[0]["record"]["fields"]["line"],
        "close|unwanted|0|100|1|1"
    );
    assert_eq!(machine.stored(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_timer_that_crashes_is_named_by_its_key_and_blames_no_message() {
    for overtaker in ["cursed", "b"] {
        let (world, machine) = file([
            event(1, "a", 0),
            event(2, "cursed", 0),
            event(3, overtaker, 100),
        ]);
        let cause = machine
            .fails(&format!(
                "[child.state]\nkey = 'key'\ntime = 'at'\n{OUT}{DEAD}"
            ))
            .await;
        assert!(
            cause.contains(r#"the timer of the key {"key":"cursed"}"#),
            "{cause}"
        );
        assert_eq!(world.letters().len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_that_makes_its_state_too_large_fails_alone() {
    let (world, mut machine) = file([
        event(1, "a", 1),
        event(2, "b", 2),
        event(4, "a", 3).with("huge"),
    ]);
    machine.state_fields.push("padding");
    machine.ends(&format!("{COUNTING}{OUT}{DEAD}")).await;
    assert_eq!(
        lines(world.delivered("out")),
        ["close|a|0|100|1|1", "close|b|0|100|1|2"]
    );
    let reason = world.letters()[0]["reason"].to_string();
    assert!(
        reason.contains(r#"{\"key\":\"a\"} larger than 1 MiB"#),
        "{reason}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_row_that_hangs_costs_about_two_time_outs() {
    let (world, machine) =
        file((0..1000).map(|it| event(it, "a", 1).with(if it == 700 { "hang" } else { "" })));
    machine.ends(&format!("{COUNTING}{OUT}{DEAD}")).await;
    assert_eq!(lines(world.delivered("out")), ["close|a|0|100|999|498800"]);
    assert!(
        world.start.elapsed() < millis(30_000),
        "{:?}",
        world.start.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn a_child_that_crashes_on_everything_fails_the_step() {
    let (world, machine) = file((0..100).map(|it| event(it, "a", 1).with("crash")));
    let cause = machine.fails(&format!("{COUNTING}{OUT}{DEAD}")).await;
    assert!(cause.contains("it does so on everything"), "{cause}");
    assert_eq!(world.letters().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_slow_child_runs_in_lanes() {
    let (world, machine) =
        file((0..300).map(|it| event(it, &(it % 30).to_string(), 1).with("slow")));
    machine
        .ends(&format!(
            "{COUNTING}{OUT}[batch]\nsize = 100\nconcurrency = 3"
        ))
        .await;
    assert_eq!(
        (world.delivered("out").len(), world.state().calls_at_once.1),
        (30, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_child_behind_dedupe_runs_in_lanes_and_keeps_the_order() {
    let (world, machine) = file((0..300).map(|it| event(it % 250, "a", 1).with("slow")));
    machine
        .ends(&format!(
            "{OUT}[dedupe]\nkey = 'id'\nwithin = '1h'\n[batch]\nsize = 100\nconcurrency = 3"
        ))
        .await;
    let out = world.delivered("out");
    let ids = out
        .iter()
        .map(|it| it.split('|').next().unwrap().parse::<i64>().unwrap());
    assert_eq!(
        (ids.collect(), world.state().calls_at_once.1),
        (Vec::from_iter(0..250), 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_state_field_gets_its_default_and_any_other_change_is_refused() {
    let (world, mut machine) = file([event(1, "a", 1), event(2, "a", 2)]);
    let sections = format!("{COUNTING}{OUT}");
    machine
        .ends(&format!("{sections}[stop]\nmessages = 1"))
        .await;
    for (changed, cause) in [
        (
            sections.replace("100s", "50s"),
            "windows of 1m 40s, and now has windows of 50s",
        ),
        (
            sections.replace("'key'", "'user'"),
            "the key was (key: string), and is now (user: string)",
        ),
    ] {
        let found = machine.fails(&changed).await;
        assert!(
            found.contains(cause) && found.contains("weir state reset"),
            "{found}"
        );
    }
    machine.state_fields = vec!["count"];
    assert!(
        machine
            .fails(&sections)
            .await
            .contains("the field `sum` is gone")
    );
    machine.state_fields = vec!["bonus", "sum", "count"];
    machine.ends(&sections).await;
    assert_eq!(lines(world.delivered("out")), ["close|a|0|100|2|103"]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_checkpoint_does_not_count_again() {
    let (_, machine) = file([event(1, "a", 1)]);
    let sections = format!("{COUNTING}{OUT}");
    machine.ends(&sections).await;
    assert_eq!(machine.checkpoint().reset(), Ok(true));
    let cause = machine.fails(&sections).await;
    assert!(
        cause.contains("checkpoint has been reset") && cause.contains("weir state reset"),
        "{cause}"
    );
}

#[tokio::test(start_paused = true)]
async fn settings_that_would_miscount_are_refused() {
    let host = Machine::new(&World::new(Queue, vec![vec![]]), 0).host();
    for setting in [
        "[batch]\nordered = false",
        "[batch]\nack = 'received'",
        "[errors]\nthen = 'requeue'",
    ] {
        let problem = host
            .plan(&format!("{COUNTING}{OUT}{setting}"))
            .await
            .err()
            .unwrap();
        assert!(
            problem.message.starts_with("the step keeps state"),
            "{problem}"
        );
    }
}
