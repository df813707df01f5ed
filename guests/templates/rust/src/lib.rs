//! Raises an alert for each reading above `max_celsius`.

use serde::Deserialize;
use weir::{Record, Result};

/// The fields that the child reads. The host takes them from the source, or from a JSON body.
#[derive(Record)]
struct Reading {
    sensor: String,
    celsius: f64,
}

/// The step's `parameters`.
#[derive(Deserialize)]
struct Limits {
    max_celsius: f64,
}

/// A record of the output, which is named after the function.
#[derive(Record)]
struct Alert {
    sensor: String,
    over: f64,
}

#[weir::child]
fn alerts(reading: Reading, limits: &Limits) -> Result<Option<Alert>> {
    let Reading { sensor, celsius } = reading;
    let over = celsius - limits.max_celsius;
    Ok((over > 0.0).then_some(Alert { sensor, over }))
}

#[test]
fn only_a_reading_above_the_limit_raises_an_alert() {
    let over = |celsius| {
        let sensor = "boiler".to_owned();
        let alert = alerts(Reading { sensor, celsius }, &Limits { max_celsius: 90.0 });
        alert.unwrap().map(|alert| alert.over)
    };
    assert_eq!(over(93.5), Some(3.5));
    assert_eq!(over(90.0), None);
}
