//! Passes every reading on, raises an alert for each one above `max_celsius`, and aborts the step
//! at one above `abort_celsius`.

use serde::Deserialize;
use weir::{Error, Outputs, Record, Result};

#[derive(Deserialize)]
struct Limits {
    max_celsius: f64,
    abort_celsius: Option<f64>,
}

#[derive(Debug, PartialEq, Record)]
struct Reading<'a> {
    sensor: &'a str,
    celsius: f64,
}

#[derive(Debug, PartialEq, Record)]
struct Alert<'a> {
    sensor: &'a str,
    over: f64,
}

#[derive(Debug, PartialEq, Outputs)]
enum Output<'a> {
    Alerts(Alert<'a>),
    Readings(Reading<'a>),
}

#[weir::child]
fn check<'a>(reading: Reading<'a>, limits: &Limits) -> Result<Vec<Output<'a>>> {
    let Reading { sensor, celsius } = reading;
    if let Some(limit) = limits.abort_celsius.filter(|&limit| celsius > limit) {
        return Err(Error::abort(format!("a reading is above {limit} °C")));
    }
    let mut records = vec![Output::Readings(reading)];
    let over = celsius - limits.max_celsius;
    if over > 0.0 {
        records.push(Output::Alerts(Alert { sensor, over }));
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        max_celsius: 90.0,
        abort_celsius: Some(150.0),
    };

    fn reading(celsius: f64) -> Reading<'static> {
        let sensor = "boiler";
        Reading { sensor, celsius }
    }

    #[test]
    fn a_reading_at_the_limit_raises_nothing() {
        let records = check(reading(90.0), &LIMITS);
        assert_eq!(records, Ok(vec![Output::Readings(reading(90.0))]));
    }

    #[test]
    fn a_hot_reading_raises_an_alert() {
        let records = check(reading(92.5), &LIMITS).unwrap();
        let (sensor, over) = ("boiler", 2.5);
        assert_eq!(records[1], Output::Alerts(Alert { sensor, over }));
    }

    #[test]
    fn a_reading_above_the_range_aborts() {
        let error = check(reading(151.0), &LIMITS).unwrap_err();
        assert_eq!(error.kind(), weir::ErrorKind::Abort);
    }
}
