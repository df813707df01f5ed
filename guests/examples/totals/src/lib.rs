//! Sums up each batch of readings by sensor.

use std::collections::BTreeMap;

use weir::{Emitter, Error, Record, Result};

#[derive(Record)]
struct Reading<'a> {
    sensor: &'a str,
    celsius: f64,
}

#[derive(Record)]
struct Total<'a> {
    sensor: &'a str,
    readings: usize,
    mean: f64,
    highest: f64,
}

const ABSOLUTE_ZERO: f64 = -273.15;

#[weir::child(batch)]
fn totals(readings: Vec<Reading>, out: &mut Emitter<Total>) -> Result<()> {
    let mut by_sensor: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for (row, Reading { sensor, celsius }) in readings.into_iter().enumerate() {
        if celsius < ABSOLUTE_ZERO {
            out.refuse(row, Error::refuse("it is below absolute zero"));
        } else {
            by_sensor.entry(sensor).or_default().push(celsius);
        }
    }
    for (sensor, all) in by_sensor {
        out.aggregate(Total {
            sensor,
            readings: all.len(),
            mean: all.iter().sum::<f64>() / all.len() as f64,
            highest: all.into_iter().fold(ABSOLUTE_ZERO, f64::max),
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sums_up_by_sensor_and_leaves_out_the_impossible() {
        let readings = [("b", 1.0), ("a", 10.0), ("a", -300.0), ("a", 20.0)];
        let readings = readings.map(|(sensor, celsius)| Reading { sensor, celsius });
        let mut out = Emitter::new();
        totals(readings.into(), &mut out).unwrap();
        assert_eq!(
            out.records(),
            [
                json!({ "sensor": "a", "readings": 2, "mean": 15.0, "highest": 20.0 }),
                json!({ "sensor": "b", "readings": 1, "mean": 1.0, "highest": 1.0 }),
            ]
        );
        assert_eq!(
            out.refused(),
            [(2, Error::refuse("it is below absolute zero"))]
        );
    }
}
