//! The benchmark's work: drops a reading if it is cold, and converts it to Fahrenheit. The host
//! parses and writes the JSON.

use weir::Record;

#[derive(Record)]
struct Reading<'a> {
    id: u64,
    sensor: &'a str,
    celsius: f64,
    site: &'a str,
    ts: i64,
}

#[derive(Record)]
struct Converted<'a> {
    id: u64,
    sensor: &'a str,
    fahrenheit: f64,
    site: String,
    ts: i64,
}

#[weir::child]
fn readings(reading: Reading) -> Option<Converted> {
    (reading.celsius >= 10.0).then(|| Converted {
        id: reading.id,
        sensor: reading.sensor,
        fahrenheit: reading.celsius * 1.8 + 32.0,
        site: reading.site.to_uppercase(),
        ts: reading.ts,
    })
}

#[test]
fn converts_a_warm_reading_and_drops_a_cold_one() {
    let convert = |celsius| {
        let converted = readings(Reading {
            id: 5,
            sensor: "s",
            celsius,
            site: "p-3",
            ts: 7,
        })?;
        Some((converted.fahrenheit, converted.site))
    };
    assert_eq!(convert(10.0), Some((50.0, "P-3".to_owned())));
    assert_eq!(convert(9.99), None);
}
