//! The benchmark's work with the JSON in the child. The native loops call the same function.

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
