//! Takes and emits every type of field, and answers each row as its `order` says.

use serde::Deserialize;
use weir::{Decimal, Error, Flow, Json, Outputs, Pairs, Record, Result, Timestamp};

#[derive(Deserialize)]
struct Parameters {
    copies: usize,
}

#[derive(Clone, Record)]
struct Row<'a> {
    order: &'a str,
    flag: Option<bool>,
    count: Option<i64>,
    ratio: Option<f64>,
    at: Option<Timestamp>,
    price: Option<Decimal>,
    #[weir(rename = "full name")]
    name: Option<String>,
    bytes: Option<Vec<u8>>,
    extra: Option<Json<serde_json::Value>>,
    tags: Option<Pairs>,
}

#[derive(Record)]
struct Number {
    value: u64,
}

#[derive(Outputs)]
enum Output<'a> {
    Rows(Row<'a>),
    SideNumbers(Number),
}

#[weir::child]
fn obey<'a>(row: Row<'a>, parameters: &Parameters) -> Result<Flow<Vec<Output<'a>>>> {
    let copy = || Output::Rows(row.clone());
    let number = |value: u64| Output::SideNumbers(Number { value });
    Ok(Flow::Continue(match row.order {
        "drop" => Vec::new(),
        "fan" => (0..parameters.copies as u64).map(number).collect(),
        "overflow" => vec![copy(), number(u64::MAX)],
        "parse" => vec![number(serde_json::from_str(
            row.name.as_deref().unwrap_or(""),
        )?)],
        "refuse" => return Err(Error::refuse("it was told to")),
        "retry" => return Err(Error::retry("not yet")),
        "abort" => return Err(Error::abort("it was told to")),
        "stop" => return Ok(Flow::Stop(vec![copy()], "enough".to_owned())),
        _ => vec![copy()],
    }))
}
