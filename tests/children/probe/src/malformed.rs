//! Ways to break the contract, on an outcome whose first column is packed.

use weir::bindings::{
    contract::{Outcome, Refusal},
    records::Values,
};

pub fn spoil(way: &str, outcome: &mut Outcome) {
    let refusal = |row: u32| Refusal {
        row,
        retry: false,
        reason: String::new(),
    };
    let output = &mut outcome.outputs[0];
    let column = &mut output.records.columns[0];
    match (way, &mut column.values) {
        ("no-outputs", _) => outcome.outputs.clear(),
        ("no-columns", _) => output.records.columns.clear(),
        ("endless-rows", _) => (output.records.rows, output.origins) = (u32::MAX, None),
        ("wrong-type", values) => *values = Values::Integers(vec![0; 2]),
        ("short-bitmap", _) => column.present = Some(Vec::new()),
        ("few-offsets", Values::Packed(it)) => it.offsets.truncate(2),
        ("backward-offsets", Values::Packed(it)) => it.offsets.reverse(),
        ("short-data", Values::Packed(it)) => it.data.clear(),
        ("bad-utf8", Values::Packed(it)) => it.data[0] = 0xff,
        ("bad-syntax", Values::Packed(it)) => it.data[0] = b'{',
        ("huge", Values::Packed(it)) => it.data.resize(4 << 20, b' '),
        ("few-origins", _) => output.origins = Some(vec![0]),
        ("far-origin", _) => output.origins = Some(vec![0, 99]),
        ("far-refusal", _) => outcome.refused = vec![refusal(99)],
        ("double-refusal", _) => outcome.refused = vec![refusal(0), refusal(0)],
        ("refused-origin", _) => outcome.refused = vec![refusal(0)],
        _ => {}
    }
}
