//! The conformance suite, with a sender that repeats a request until it gets a 2xx.

use weir_tests::systems::HttpPeers;

use crate::connectors::conformance::{outages, tests};

// These need messages that no line can hold, or a stop that falls between two requests.
tests!([HttpPeers::new(1)]
    every_kind_of_message_comes_through_unchanged
    it_takes_exactly_so_many_messages
    a_dead_letter_holds_the_message_whole
    bad_messages_are_dead_lettered_and_redriven_until_they_succeed
);

tests!([HttpPeers::new(100)]
    order_holds_when_batches_finish_out_of_it
    a_stuck_batch_holds_the_source_back
    a_kill_redelivers_from_the_first_unfinished_batch
    a_killed_redrive_loses_no_letter
);

outages!([HttpPeers::new(100)]);

mod full_slow {
    use super::*;

    tests!(ignore = "run by make test-full", [HttpPeers::new(100)]
        a_clean_stop_makes_no_duplicate
        a_short_chaos_run_loses_nothing
    );
}
