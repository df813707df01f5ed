//! How idleness, the end of a source and a stop move event time.

use super::{
    child::lines,
    host::{Machine, OUT},
    world::{SourceKind::*, World, event},
};
use crate::harness::{DEAD, millis};

fn counting(key: &str, more: &str) -> String {
    format!("[child.state]\nkey = '{key}'\ntime = 'at'\nwindow = {{ size = '100s' }}\n{OUT}{more}")
}

fn stop_after(seconds: u64) -> String {
    format!("[stop]\nafter = '{seconds}s'\n")
}

#[tokio::test(start_paused = true)]
async fn a_quiet_source_closes_a_window_when_the_clock_has_passed_its_end() {
    for kind in [Queue, Log] {
        let world = World::new(kind, vec![vec![event(1, "a", 10)]]);
        let machine = Machine::new(&world, 0);
        // 90 seconds to the window's end, and 5 of lateness.
        machine.ends(&counting("key", &stop_after(92))).await;
        assert_eq!(world.delivered("out"), [""; 0], "{kind:?}");
        // The time that has passed is stored, and goes on once the source is idle again.
        machine.ends(&counting("key", &stop_after(64))).await;
        assert_eq!(
            lines(world.delivered("out")),
            ["close|a|0|100|1|1"],
            "{kind:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_not_idleness() {
    for kind in [Queue, Log] {
        let world = World::new(
            kind,
            vec![vec![event(1, "a", 10), event(2, "a", 20).arriving(500)]],
        );
        world.state().down_until = millis(500_000);
        Machine::new(&world, 0)
            .ends(&counting("key", &stop_after(600)))
            .await;
        assert_eq!(
            lines(world.delivered("out")),
            ["close|a|0|100|2|3"],
            "{kind:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_partition_holds_windows_open_until_it_is_idle() {
    let busy = (0..70).map(|it| event(it, "a", it * 10).arriving(it as u64));
    let world = World::new(
        Log,
        vec![
            busy.collect(),
            vec![event(1000, "a", 5).arriving(5)],
            vec![],
        ],
    );
    let machine = Machine::new(&world, 0);
    let watching = async {
        tokio::time::sleep(millis(55_000)).await;
        world.delivered("out")
    };
    let sections = counting("user", &stop_after(70));
    let (early, ()) = tokio::join!(watching, machine.ends(&sections));
    assert_eq!(early, [""; 0]);
    let closed = lines(world.delivered("out"));
    assert_eq!((&*closed[0], closed.len()), ("close|a|0|100|11|1045", 6));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_grows_after_its_end_gives_no_second_total() {
    let world = World::new(File, vec![vec![event(1, "a", 10)]]);
    let (machine, sections) = (Machine::new(&world, 0), counting("key", DEAD));
    machine.ends(&sections).await;
    world.state().partitions[0].extend([event(2, "a", 20), event(3, "a", 120)]);
    machine.ends(&sections).await;
    assert_eq!(
        lines(world.delivered("out")),
        ["close|a|0|100|1|1", "close|a|100|200|1|3"]
    );
    let letters = world.letters();
    assert!(
        letters.len() == 1
            && letters[0]["reason"]
                .as_str()
                .unwrap()
                .contains("it is late")
    );
    assert_eq!(machine.stats.snapshot().state.unwrap().late, 1);
    assert_eq!(machine.stored(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_stop_closes_no_window() {
    let world = World::new(File, vec![vec![event(1, "a", 10), event(2, "a", 20)]]);
    let machine = Machine::new(&world, 0);
    machine.ends(&counting("key", "[stop]\nmessages = 1")).await;
    assert_eq!((world.delivered("out").len(), machine.stored().0), (0, 1));
    machine.ends(&counting("key", "")).await;
    assert_eq!(lines(world.delivered("out")), ["close|a|0|100|2|3"]);
}

#[tokio::test(start_paused = true)]
async fn a_row_far_ahead_of_the_clock_fails_and_closes_nothing() {
    let tomorrow = jiff::Timestamp::now().as_second() + 86_400;
    let world = World::new(
        File,
        vec![vec![
            event(1, "a", 10),
            event(2, "a", tomorrow),
            event(3, "a", 20),
        ]],
    );
    Machine::new(&world, 0).ends(&counting("key", DEAD)).await;
    assert_eq!(lines(world.delivered("out")), ["close|a|0|100|2|4"]);
    assert!(
        world.letters()[0]["reason"]
            .as_str()
            .unwrap()
            .contains("ahead of the clock")
    );
}

#[tokio::test(start_paused = true)]
async fn more_timers_than_a_batch_takes_all_fire_once_from_a_store_that_is_not_cached() {
    const KEYS: i64 = 17_000;
    let rows = (0..2 * KEYS).map(|it| event(it, &(it % KEYS).to_string(), 0));
    let world = World::new(File, vec![rows.chain([event(0, "last", 100)]).collect()]);
    let mut machine = Machine::new(&world, 0);
    machine.state_memory = 0;
    let sections = format!("[child.state]\nkey = 'key'\ntime = 'at'\n{OUT}");
    machine
        .ends(&format!("{sections}[stop]\nmessages = {}", 2 * KEYS))
        .await;
    machine.ends(&sections).await;
    let fired = world
        .delivered("out")
        .into_iter()
        .filter(|it| it.starts_with("timer"));
    assert_eq!(fired.count(), KEYS as usize);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_that_is_added_later_drops_the_old_keys() {
    let world = World::new(File, vec![vec![event(1, "a", 0), event(2, "b", 1000)]]);
    let machine = Machine::new(&world, 0);
    let sections = |ttl| format!("[child.state]\nkey = 'key'\ntime = 'at'\nttl = '{ttl}s'\n{OUT}");
    machine.ends(&sections(0)).await;
    assert_eq!(machine.stored().0, 2);
    machine.ends(&sections(500)).await;
    // The key that is left has an entry in each of two indexes.
    assert_eq!(machine.stored(), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_passes_once_its_key_has_expired() {
    let rows = [0, 50, 120].map(|it| event(1, "a", it).arriving(it as u64));
    let world = World::new(Queue, vec![rows.into()]);
    let machine = Machine::new(&world, 0);
    machine
        .ends(&format!(
            "{OUT}[dedupe]\nkey = 'id'\nwithin = '100s'\n{}",
            stop_after(300)
        ))
        .await;
    assert_eq!(
        world.delivered("out"),
        ["1|1970-01-01T00:00:00Z|", "1|1970-01-01T00:02:00Z|"]
    );
    assert_eq!(
        (
            machine.stats.snapshot().state.unwrap().duplicates,
            machine.stored()
        ),
        (1, (0, 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_further_child_counts_each_timer_at_its_own_time_with_any_batch_size() {
    // Each row's timer fires after 15 seconds, and the first of each key again after 30.
    let rows = [
        event(1, "a", 0),
        event(2, "b", 100),
        event(3, "a", 200),
        event(4, "c", 1000),
    ];
    for size in [1, 2, 100] {
        let world = World::new(File, vec![rows.to_vec()]);
        let sections = format!(
            "[child.state]\nkey = 'key'\ntime = 'at'\n\
             [[downstream]]\ntype = 'child'\ncomponent = 'next'\n\
             [downstream.state]\ntime = 'at'\nwindow = {{ size = '100s' }}\n\
             {OUT}from = 'next.out'\n[batch]\nsize = {size}"
        );
        Machine::new(&world, 0).ends(&sections).await;
        let expected = [
            "close||0|100|3|4",
            "close||100|200|3|4",
            "close||200|300|3|10",
            "close||1000|1100|1|1",
        ];
        assert_eq!(lines(world.delivered("out")), expected, "{size}");
    }
}
