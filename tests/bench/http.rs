//! Compares the HTTP sink's rate with what its `concurrency` allows against a slow service.

use std::time::Duration;

use weir_tests::{Project, mocks::service::Service};

use crate::{
    measure::{met_or_missed, min_median_max},
    setup::{WEIR, messages, prepare, rounds, write_lines},
};

const DELAY: Duration = Duration::from_millis(50);

/// Each run has this many requests for each unit of `concurrency`.
const TURNS: usize = 100;

const TARGET: f64 = 0.9;

pub fn sink() {
    println!(
        "\nThe HTTP sink against a service that takes {DELAY:?}; median of {} runs (least to most)",
        rounds()
    );
    for concurrency in [1, 16, 64, 256] {
        measure("a request for each record", concurrency, 1, "", "");
    }
    // The default `prefetch` is for as many batches as there are cores, and two more.
    let (sink, batch) = ("batch = 'array'", "size = 100\nprefetch = 3200");
    measure("a request for each 100 records", 16, 100, sink, batch);
}

fn measure(name: &str, concurrency: usize, records: usize, sink: &str, batch: &str) {
    let (project, requests) = (Project::new(WEIR, ""), concurrency * TURNS);
    write_lines(&project, "in", messages(requests * records));
    let rates = (0..rounds()).map(|_| {
        let service = Service::start(DELAY);
        let sink = format!("{}\nconcurrency = {concurrency}\n{sink}", service.sink());
        prepare(
            &project,
            "type = 'file'\npath = 'in'",
            "copier",
            &sink,
            batch,
        );
        project
            .run()
            .exits(0)
            .says(&format!("emitted {},", requests * records));
        assert!(service.count() >= requests && service.most_at_once() <= concurrency);
        requests as f64 / service.busy().as_secs_f64()
    });
    let rates = min_median_max(rates);
    let [least, median, most] = rates.map(|it| it * DELAY.as_secs_f64() / concurrency as f64);
    println!(
        "  {name}, {concurrency} at once: {:.0} requests/s, {median:.3} ({least:.3} to {most:.3}) of \
         what that allows; target {TARGET} or more: {}",
        rates[1],
        met_or_missed(median >= TARGET)
    );
}
