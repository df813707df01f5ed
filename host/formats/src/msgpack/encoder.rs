//! Writes records as MessagePack.

use rmpv::{Value as Packed, encode::write_value};
use weir_core::records::{Field, Records, Value};

use super::decoder::TIMESTAMP;
use crate::encoding::{Datum, Input, Misfit, RowEncoder, check_depth};

/// Programs write a double with at most this many digits. A longer number is a decimal.
const DOUBLE_DIGITS: usize = 17;

pub(crate) struct MsgpackEncoder(pub Input);

impl RowEncoder for MsgpackEncoder {
    fn encode(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let column = |(field, column): &(Field, usize)| match records.value(*column, row) {
            // MessagePack has no exact fractions.
            Value::Decimal(text) => Ok(text.into()),
            value => (Datum::of(value).and_then(|it| pack(&it, 0)))
                .map_err(|it| it.in_field(&field.name)),
        };
        let packed = match self.0.single() {
            Some(only) => column(only)?,
            None => {
                let members = self
                    .0
                    .columns
                    .iter()
                    .map(|it| Ok((it.0.name.as_str().into(), column(it)?)));
                Packed::Map(members.collect::<Result<_, String>>()?)
            }
        };
        write_value(out, &packed).map_err(|error| error.to_string())
    }
}

fn pack(datum: &Datum<'_>, depth: usize) -> Result<Packed, Misfit> {
    Ok(match datum {
        Datum::Null => Packed::Nil,
        Datum::Boolean(flag) => (*flag).into(),
        Datum::Integer(number) => (*number).into(),
        Datum::Number(number) => (*number).into(),
        Datum::Decimal(text) => match (text.parse::<u64>(), datum.double()) {
            (Ok(number), _) => number.into(),
            (_, Ok(number)) if significant_digits(text) <= DOUBLE_DIGITS => number.into(),
            _ => (*text).into(),
        },
        Datum::Timestamp(micros) => Packed::Ext(TIMESTAMP, timestamp(*micros)),
        Datum::Text(text) => (&**text).into(),
        Datum::Bytes(bytes) => Packed::Binary(bytes.to_vec()),
        Datum::Json(json) if json.starts_with('[') => {
            let (depth, items) = (check_depth(depth)?, datum.items()?);
            Packed::Array(
                items
                    .iter()
                    .map(|it| pack(it, depth))
                    .collect::<Result<_, _>>()?,
            )
        }
        Datum::Json(_) | Datum::Pairs(_) => {
            let (depth, members) = (check_depth(depth)?, datum.members()?);
            let members = members
                .into_iter()
                .map(|(name, it)| Ok((name.into(), pack(&it, depth)?)));
            Packed::Map(members.collect::<Result<_, Misfit>>()?)
        }
    })
}

fn significant_digits(number: &str) -> usize {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    (mantissa.trim_matches(['-', '0', '.']).bytes())
        .filter(u8::is_ascii_digit)
        .count()
}

/// The shortest form of the timestamp extension.
fn timestamp(micros: i64) -> Vec<u8> {
    let (seconds, nanos) = (
        micros.div_euclid(1_000_000),
        micros.rem_euclid(1_000_000) * 1000,
    );
    match u32::try_from(seconds) {
        Ok(seconds) if nanos == 0 => seconds.to_be_bytes().into(),
        _ if (0..1 << 34).contains(&seconds) => (nanos << 34 | seconds).to_be_bytes().into(),
        _ => [&(nanos as u32).to_be_bytes()[..], &seconds.to_be_bytes()].concat(),
    }
}
