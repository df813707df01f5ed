//! The benchmark's work in the whole-batch form. It reuses its buffers, and emits text, which the
//! host need not check as JSON.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use weir::{Emitter, Result};

#[derive(Deserialize)]
struct Reading<'a> {
    id: u64,
    #[serde(borrow)]
    sensor: Cow<'a, str>,
    celsius: f64,
    #[serde(borrow)]
    site: Cow<'a, str>,
    ts: i64,
}

#[derive(Serialize)]
struct Converted<'a> {
    id: u64,
    sensor: &'a str,
    fahrenheit: f64,
    site: &'a str,
    ts: i64,
}

#[weir::child(batch)]
fn readings(messages: Vec<&str>, out: &mut Emitter<String>) -> Result<()> {
    let (mut site, mut json) = (String::new(), Vec::new());
    for (row, message) in messages.into_iter().enumerate() {
        let reading: Reading = serde_json::from_str(message)?;
        if reading.celsius < 10.0 {
            continue;
        }
        site.replace_range(.., &reading.site);
        match site.is_ascii() {
            true => site.make_ascii_uppercase(),
            false => site = site.to_uppercase(),
        }
        let converted = Converted {
            id: reading.id,
            sensor: &reading.sensor,
            fahrenheit: reading.celsius * 1.8 + 32.0,
            site: &site,
            ts: reading.ts,
        };
        json.clear();
        serde_json::to_writer(&mut json, &converted)?;
        out.emit(row, str::from_utf8(&json)?);
    }
    Ok(())
}
