//! The benchmark's work: parses a reading, drops it if it is cold, and writes it in Fahrenheit.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use weir::Json;

#[derive(Deserialize)]
pub struct Reading<'a> {
    id: u64,
    #[serde(borrow)]
    sensor: Cow<'a, str>,
    celsius: f64,
    #[serde(borrow)]
    site: Cow<'a, str>,
    ts: i64,
}

#[derive(Serialize)]
pub struct Converted<'a> {
    id: u64,
    sensor: Cow<'a, str>,
    fahrenheit: f64,
    site: String,
    ts: i64,
}

#[weir::child]
pub fn readings(Json(reading): Json<Reading>) -> Option<Json<Converted>> {
    (reading.celsius >= 10.0).then(|| {
        Json(Converted {
            id: reading.id,
            sensor: reading.sensor,
            fahrenheit: reading.celsius * 1.8 + 32.0,
            site: reading.site.to_uppercase(),
            ts: reading.ts,
        })
    })
}

#[test]
fn converts_a_warm_reading_and_drops_a_cold_one() {
    let convert = |celsius: f64| {
        let message = format!(r#"{{"id":5,"sensor":"s","celsius":{celsius},"site":"p-3","ts":7}}"#);
        let converted = readings(Json(serde_json::from_str(&message).unwrap()))?;
        serde_json::to_string(&converted.0).ok()
    };
    let expected = r#"{"id":5,"sensor":"s","fahrenheit":50.0,"site":"P-3","ts":7}"#;
    assert_eq!(convert(10.0).as_deref(), Some(expected));
    assert_eq!(convert(9.99), None);
}
