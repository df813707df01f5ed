//! Retries, and what becomes of a message that fails.

use weir_pipeline::Totals;

use crate::world::*;

#[tokio::test(start_paused = true)]
async fn by_default_a_bad_message_stops_the_step_and_stays() {
    for (bad, cause) in [
        (
            &b"c refuse"[..],
            "message 3: child `own` refused it: as ordered",
        ),
        (b"c retry=3", "(after 3 attempts)"),
        (b"c \xff", "not valid UTF-8"),
    ] {
        let world = World::new([b"a", b"b", bad, b"d"]);
        let failure = world.fails(OUT).await;
        assert!(failure.contains(cause), "{failure}");
        assert_eq!(world.delivered("out"), ["a", "b"]);
        assert_eq!(world.left(), ["c", "d"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_a_sink_refuses_fails_the_message_it_came_from() {
    let world = World::new(["a copies=3", "b unwanted", "c"]);
    assert!(
        world
            .fails(OUT)
            .await
            .starts_with("message 2: the sink will not have it")
    );
    assert_eq!(world.left(), ["b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn errors_then_skips_or_rejects_just_that_message() {
    let messages = ["a", "b refuse", "c copies=0", "d"];
    let world = World::new(messages);
    world.ends(&format!("{OUT}[errors]\nthen = 'skip'")).await;
    assert_eq!(world.state().acknowledged, ["a", "b", "c", "d"]);
    let expected = Totals {
        read: 4,
        emitted: 2,
        filtered: 1,
        failed: 1,
    };
    assert_eq!(world.state().totals, expected);

    let world = World::new(messages);
    world.ends(&format!("{OUT}[errors]\nthen = 'reject'")).await;
    assert_eq!(world.state().acknowledged, ["a", "c", "d"]);
    assert_eq!(world.state().rejected, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_row_or_a_batch_is_retried_with_a_doubling_wait_and_keeps_its_place() {
    for (bad, size) in [("b retry=2", 1), ("b later=2", 3)] {
        let world = World::new(["a", bad, "c"]);
        world.ends(OUT).await;
        assert_eq!(world.delivered("out"), ["a", bad, "c"]);
        let expected = [(3, millis(0)), (size, millis(1000)), (size, millis(3000))];
        assert_eq!(world.state().batches, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_leaves_its_batch_in_the_source() {
    let world = World::new(["a", "b", "c crash", "d"]);
    let failure = world.fails(&format!("{OUT}[batch]\nsize = 2")).await;
    assert_eq!(failure, "messages 3 to 4: child `own` crashed: as ordered");
    assert_eq!(world.left(), ["c", "d"]);
}
