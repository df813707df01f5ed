//! Validates everything that a child returns, and converts it into the host's records.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::{BooleanArray, Float64Array, Int64Array, LargeBinaryArray, LargeStringArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use weir_core::{
    Emitted, Outcome, Output, Refusal,
    records::{Column, Field, FieldType, Records, is_decimal, lossless::is_json},
};
use weir_manifest::Size;

use super::{
    bindings::{contract, records as wit},
    field,
    text::{is_unprintable, printable},
};

const MAX_OUTPUTS: usize = 256;
const MAX_FIELDS: usize = 4096;
const MAX_NAME_BYTES: usize = 255;

/// The minimum that a value counts against `max_result`. A record with no fields counts as one
/// value, or a child could return any number of them.
const MIN_VALUE_BYTES: usize = 8;

/// Validates the outputs that `init` declared.
pub(super) fn outputs(declared: &[contract::Output]) -> Result<Vec<Output>> {
    check_names(declared.iter().map(|it| &it.name), "output", MAX_OUTPUTS)?;
    let output = |output: &contract::Output| {
        ensure!(
            !output.name.contains('.'),
            "output `{}` has a `.` in its name, which is kept for further children",
            output.name
        );
        Ok(Output {
            name: output.name.clone(),
            fields: fields(&output.fields, "field")?,
        })
    };
    declared.iter().map(output).collect()
}

pub(crate) fn fields(declared: &[wit::Field], what: &str) -> Result<Vec<Field>> {
    check_names(declared.iter().map(|it| &it.name), what, MAX_FIELDS)?;
    Ok(declared.iter().map(field::from_wit).collect())
}

fn check_names<'a>(names: impl Iterator<Item = &'a String>, what: &str, max: usize) -> Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(is_unprintable),
            "every {what} needs a name of 1 to {MAX_NAME_BYTES} printable bytes"
        );
        ensure!(seen.insert(name), "two {what}s are called `{name}`");
        ensure!(seen.len() <= max, "there are more than {max} {what}s");
    }
    Ok(())
}

/// Enforces all that [`weir_core::Child::transform`] promises about an outcome.
pub(super) fn outcome(
    outcome: contract::Outcome,
    declared: &[Output],
    input_rows: usize,
    max_result: Size,
) -> Result<Outcome> {
    check_output_count(outcome.outputs.len(), declared)?;
    let tables = outcome.outputs.iter().zip(declared);
    let tables = tables.map(|(it, output)| (it.records.rows, output.fields.len()));
    check_size(tables, max_result)?;

    let mut is_refused = vec![false; input_rows];
    let mut refused = Vec::new();
    for contract::Refusal { row, retry, reason } in outcome.refused {
        let Some(seen) = is_refused.get_mut(row as usize) else {
            bail!("it refuses row {row} of a batch of {input_rows}");
        };
        ensure!(!std::mem::replace(seen, true), "it refuses row {row} twice");
        let reason = printable(&reason);
        refused.push(Refusal { row, retry, reason });
    }
    let outputs = outcome
        .outputs
        .into_iter()
        .zip(declared)
        .map(|(it, output)| {
            emitted(it, output, &is_refused).with_context(|| format!("output `{}`", output.name))
        });
    Ok(Outcome {
        outputs: outputs.collect::<Result<_>>()?,
        refused,
        stop: outcome.stop.as_deref().map(printable),
    })
}

pub(super) fn check_output_count(found: usize, declared: &[Output]) -> Result<()> {
    ensure!(
        found == declared.len(),
        "it has {found} outputs, and {} were declared",
        declared.len()
    );
    Ok(())
}

/// `tables` has the number of rows and of fields of each part of a result.
pub(super) fn check_size(
    tables: impl Iterator<Item = (u32, usize)>,
    max_result: Size,
) -> Result<()> {
    let values = tables.map(|(rows, fields)| rows as usize * fields.max(1));
    ensure!(
        values.sum::<usize>() <= max_result.0 / MIN_VALUE_BYTES,
        "it has more rows than fit in `max_result` ({max_result})"
    );
    Ok(())
}

fn emitted(emitted: contract::Emitted, output: &Output, is_refused: &[bool]) -> Result<Emitted> {
    if let Some(origins) = &emitted.origins {
        check_count(origins.len(), emitted.records.rows as usize, "origins")?;
        for &row in origins {
            match is_refused.get(row as usize) {
                Some(false) => {}
                Some(true) => bail!("row {row} is both an origin and refused"),
                None => bail!("an origin is row {row} of a batch of {}", is_refused.len()),
            }
        }
    }
    Ok(Emitted {
        records: records(emitted.records, &output.fields)?,
        origins: emitted.origins,
    })
}

pub(super) fn records(batch: wit::Batch, fields: &[Field]) -> Result<Records> {
    let rows = batch.rows as usize;
    check_count(batch.columns.len(), fields.len(), "columns")?;
    let columns = batch
        .columns
        .into_iter()
        .zip(fields)
        .map(|(values, field)| {
            column(values, field.kind, rows).with_context(|| format!("field `{}`", field.name))
        });
    Ok(Records::new(rows, columns.collect::<Result<_>>()?))
}

pub(super) fn column(column: wit::Column, kind: FieldType, rows: usize) -> Result<Column> {
    use FieldType::{Binary, Boolean, Decimal, Integer, Json, Number, Pairs, String, Timestamp};

    let nulls = nulls(column.present, rows)?;
    Ok(match (kind, column.values) {
        (Boolean, wit::Values::Bits(flags)) => {
            Column::booleans(BooleanArray::new(bits(flags, rows)?, nulls))
        }
        (Integer | Timestamp, wit::Values::Integers(values)) => {
            check_count(values.len(), rows, "values")?;
            let array = Int64Array::try_new(values.into(), nulls)?;
            match kind {
                Integer => Column::integers(array),
                _ => Column::timestamps(array),
            }
        }
        (Number, wit::Values::Numbers(values)) => {
            check_count(values.len(), rows, "values")?;
            Column::numbers(Float64Array::try_new(values.into(), nulls)?)
        }
        (Binary, wit::Values::Packed(values)) => Column::binary(binary(values, rows, nulls)?),
        (Decimal | String | Json, wit::Values::Packed(values)) => {
            let array = text(values, rows, nulls)?;
            let all = |valid: fn(&str) -> bool| array.iter().flatten().all(valid);
            ensure!(
                kind != Decimal || all(is_decimal),
                "a value is not a plain decimal number"
            );
            ensure!(
                kind != Json || all(is_json),
                "a value is not one JSON document"
            );
            Column::text(kind, array)
        }
        (Pairs, wit::Values::Pairs(pairs)) => {
            let entries = pairs.names.offsets.len().saturating_sub(1);
            Column::pairs(
                offsets(&pairs.offsets, rows, entries)?,
                text(pairs.names, entries, None)?,
                binary(pairs.values, entries, self::nulls(pairs.present, entries)?)?,
                nulls,
            )?
        }
        _ => bail!("its values are not stored as those of a {kind} field"),
    })
}

fn binary(
    packed: wit::Packed,
    items: usize,
    nulls: Option<NullBuffer>,
) -> Result<LargeBinaryArray> {
    let offsets = offsets(&packed.offsets, items, packed.data.len())?;
    Ok(LargeBinaryArray::try_new(
        offsets,
        Buffer::from_vec(packed.data),
        nulls,
    )?)
}

fn text(packed: wit::Packed, items: usize, nulls: Option<NullBuffer>) -> Result<LargeStringArray> {
    LargeStringArray::try_from_binary(binary(packed, items, nulls)?)
        .map_err(|_| anyhow!("a value is not valid UTF-8"))
}

fn offsets(offsets: &[u32], items: usize, limit: usize) -> Result<OffsetBuffer<i64>> {
    if items == 0 && offsets.is_empty() {
        return Ok(OffsetBuffer::new_empty());
    }
    check_count(offsets.len(), items + 1, "offsets")?;
    ensure!(offsets.is_sorted(), "its offsets go backwards");
    ensure!(
        offsets[items] as usize <= limit,
        "its offsets pass the end of its data"
    );
    Ok(OffsetBuffer::new(
        offsets.iter().copied().map(i64::from).collect(),
    ))
}

fn nulls(present: Option<Vec<u8>>, items: usize) -> Result<Option<NullBuffer>> {
    let present = present.map(|flags| bits(flags, items)).transpose()?;
    Ok(present.map(NullBuffer::new))
}

fn bits(bytes: Vec<u8>, items: usize) -> Result<BooleanBuffer> {
    ensure!(
        bytes.len() >= items.div_ceil(8),
        "a bitmap of {} bytes is too short for {items} items",
        bytes.len()
    );
    Ok(BooleanBuffer::new(Buffer::from_vec(bytes), 0, items))
}

pub(super) fn check_count(found: usize, expected: usize, what: &str) -> Result<()> {
    ensure!(found == expected, "it has {found} {what}, not {expected}");
    Ok(())
}
