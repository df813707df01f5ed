//! Writes records as Avro values.

use weir_core::records::{FieldType, Records, Value};

use super::{
    binary::{write_bytes, write_items, write_length, write_long},
    logical::{self, DURATION_PARTS, Logical, MAX_DIGITS},
    schema::{Field, Primitive, Record, Schema, Type, TypeId},
};
use crate::{
    encoding::{Datum, Input, Misfit, RowEncoder, check_depth},
    schemas::SchemaText,
};

/// A value is tried on the branches of a union in turn, which nested unions would make exponential.
/// This many times its JSON may be read.
const MAX_PASSES: usize = 1000;

pub(crate) struct AvroEncoder {
    schema: Schema,
    input: Input,
    /// If the schema is a record that takes the input's columns: for each of its fields, the index
    /// of its column in `input`.
    bindings: Option<Vec<Option<usize>>>,
    /// The schema was derived, and so has JSON as its text, even where that is a string.
    is_derived: bool,
    /// A registry's wire format has plain bytes without their length.
    omits_length: bool,
}

impl AvroEncoder {
    pub fn new(text: &SchemaText, input: &Input, has_registry: bool) -> Result<Self, String> {
        let schema = Schema::parse(text).map_err(|cause| format!("the schema {cause}"))?;
        let bindings = match (
            input.single(),
            &schema.types[schema.without_null(schema.root)],
        ) {
            (Some((field, _)), _) => {
                check_type(&schema, schema.root, field)?;
                None
            }
            (None, Type::Record(record)) => Some(bind(&schema, record, input)?),
            (None, other) => {
                return Err(format!(
                    "the schema is a `{}`, and not a record; name the field to write",
                    other.describe()
                ));
            }
        };
        Ok(Self {
            is_derived: (schema.types[schema.root].name())
                .is_some_and(|it| it.full == "weir.Record"),
            omits_length: has_registry && schema.is_plain_bytes(),
            schema,
            input: input.clone(),
            bindings,
        })
    }

    fn write_column(
        &self,
        id: TypeId,
        index: usize,
        records: &Records,
        row: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (field, column) = &self.input.columns[index];
        let value = match records.value(*column, row) {
            Value::Json(text) if self.is_derived => Value::String(text),
            other => other,
        };
        let written = Datum::of(value).and_then(|datum| match self.omits_length {
            true => datum.bytes().map(|it| out.extend_from_slice(it)),
            false => Writer::new(&self.schema, &datum).value(id, &datum, 0, out),
        });
        written.map_err(|it| it.in_field(&field.name))
    }
}

impl RowEncoder for AvroEncoder {
    fn encode(&self, records: &Records, row: usize, out: &mut Vec<u8>) -> Result<(), String> {
        let (schema, id) = (&self.schema, self.schema.without_null(self.schema.root));
        let (Some(bindings), Type::Record(record)) = (&self.bindings, &schema.types[id]) else {
            return self.write_column(schema.root, 0, records, row, out);
        };
        if let Type::Union(branches) = &schema.types[schema.root] {
            write_length(branches.iter().take_while(|&&it| it != id).count(), out);
        }
        for (field, binding) in record.fields.values().zip(bindings) {
            match binding {
                Some(index) => self.write_column(field.kind, *index, records, row, out)?,
                None => write_absent(schema, field, out).expect("it was checked when it was bound"),
            }
        }
        Ok(())
    }
}

fn bind(schema: &Schema, record: &Record, input: &Input) -> Result<Vec<Option<usize>>, String> {
    let mut bindings = vec![None; record.fields.len()];
    for (index, (column, _)) in input.columns.iter().enumerate() {
        match record.fields.get_full(&column.name) {
            Some((at, _, field)) => {
                check_type(schema, field.kind, column)?;
                bindings[at] = Some(index);
            }
            None => input.admit_unknown(&column.name, &record.name.full, record.fields.keys())?,
        }
    }
    if bindings.iter().all(Option::is_none) {
        return Err(format!(
            "the records have no field of `{}`",
            record.name.full
        ));
    }
    for ((name, field), binding) in record.fields.iter().zip(&bindings) {
        if binding.is_none() && write_absent(schema, field, &mut Vec::new()).is_none() {
            return Err(format!(
                "`{}` needs `{name}`, which the records lack; add that field, or give it a `default`",
                record.name.full
            ));
        }
    }
    Ok(bindings)
}

/// Refuses a column of which no value could be written.
fn check_type(
    schema: &Schema,
    id: TypeId,
    column: &weir_core::records::Field,
) -> Result<(), String> {
    let Some(sample) = Datum::sample(column.kind) else {
        return Ok(());
    };
    let kind = &schema.types[schema.without_null(id)];
    let fits = Writer::new(schema, &sample)
        .value(id, &sample, 0, &mut Vec::new())
        .is_ok();
    match fits {
        true => Ok(()),
        false => Err(Misfit::of_type(column, &kind.describe())),
    }
}

/// Writes the field's default, or else null if its type allows that.
fn write_absent(schema: &Schema, field: &Field, out: &mut Vec<u8>) -> Option<()> {
    match &field.default {
        Some(default) => out.extend(default),
        None => Writer::new(schema, &Datum::Null)
            .value(field.kind, &Datum::Null, 0, out)
            .ok()?,
    }
    Some(())
}

struct Writer<'a> {
    schema: &'a Schema,
    work_left: usize,
}

impl<'a> Writer<'a> {
    fn new(schema: &'a Schema, whole: &Datum<'_>) -> Self {
        let work_left = MAX_PASSES * (whole.size() + 1000);
        Self { schema, work_left }
    }

    fn value(
        &mut self,
        id: TypeId,
        datum: &Datum<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        let spent = self.work_left.checked_sub(datum.size() + 1);
        self.work_left =
            spent.ok_or("takes too long to match with the schema's unions and defaults")?;
        match &self.schema.types[id] {
            Type::Union(branches) => self.union(id, branches, datum, depth, out),
            kind if matches!(datum, Datum::Null) => match kind.is_null() {
                true => Ok(()),
                false => Err("is null, which the schema does not allow".into()),
            },
            // In the JSON of Protobuf such text is base64, and in other JSON it is itself.
            kind if depth > 0 && matches!(datum, Datum::Text(_)) && matches!(kind.scalar(), Some((Primitive::Bytes | Primitive::Fixed(_), None))) => {
                Err("is text inside JSON, where bytes are `{\"base64\":...}`; take it as a `binary` field".into())
            }
            Type::Record(record) => self.record(record, datum, check_depth(depth)?, out),
            Type::Array(items) => {
                let (depth, list) = (check_depth(depth)?, datum.items()?);
                write_items(list.iter().enumerate(), out, |(index, item), out| {
                    (self.value(*items, item, depth, out)).map_err(|it| it.under(index))
                })
            }
            Type::Map(values) => {
                let (depth, members) = (check_depth(depth)?, datum.members()?);
                write_items(&members, out, |(name, value), out| {
                    write_bytes(name.as_bytes(), out);
                    (self.value(*values, value, depth, out)).map_err(|it| it.under("*"))
                })
            }
            Type::Enum(own) => {
                let index = own.symbols.get_index_of(&*datum.text()?);
                write_length(
                    index.ok_or_else(|| format!("is no symbol of `{}`", own.name.full))?,
                    out,
                );
                Ok(())
            }
            Type::Scalar(primitive, logical) => scalar(*primitive, *logical, datum, out),
            Type::Fixed(_, size, logical) => scalar(Primitive::Fixed(*size), *logical, datum, out),
        }
    }

    fn union(
        &mut self,
        id: TypeId,
        branches: &[TypeId],
        datum: &Datum<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        let (schema, start) = (self.schema, out.len());
        // The usual union, of null and one type, needs no search.
        let only = match datum {
            Datum::Null => branches.iter().position(|&it| schema.types[it].is_null()),
            _ => Some(schema.without_null(id))
                .and_then(|only| branches.iter().position(|&it| it == only)),
        };
        if let Some(index) = only {
            write_length(index, out);
            let written = self.value(branches[index], datum, depth, out);
            // As an empty cell is for a number.
            if written.is_err() && datum.is_empty_text() {
                out.truncate(start);
                return self.union(id, branches, &Datum::Null, depth, out);
            }
            return written;
        }
        let mut ranked = Vec::from_iter(branches.iter().enumerate());
        ranked.sort_by_key(|&(_, &branch)| distance(datum, &schema.types[branch]));
        for (index, &branch) in ranked {
            write_length(index, out);
            match self.value(branch, datum, depth, out) {
                Err(misfit) if self.work_left <= datum.size() => return Err(misfit),
                Err(_) => out.truncate(start),
                Ok(()) => return Ok(()),
            }
        }
        Err("fits no branch of its union".into())
    }

    fn record(
        &mut self,
        record: &Record,
        datum: &Datum<'_>,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Misfit> {
        let (members, owner) = (datum.members()?, &record.name.full);
        let mut values = vec![None; record.fields.len()];
        for (name, value) in &members {
            let index = record.fields.get_index_of(&**name);
            let index = index.ok_or_else(|| format!("has a member that `{owner}` lacks"))?;
            if values[index].replace(value).is_some() {
                return Err(Misfit::from("is there twice").under(name));
            }
        }
        for ((name, field), value) in record.fields.iter().zip(values) {
            let written = match value {
                Some(value) => self.value(field.kind, value, depth, out),
                None => {
                    let size = 1 + field.default.as_ref().map_or(0, Vec::len);
                    self.work_left = self.work_left.saturating_sub(size);
                    write_absent(self.schema, field, out)
                        .ok_or_else(|| "is missing, and has no default".into())
                }
            };
            written.map_err(|it| it.under(name))?;
        }
        Ok(())
    }
}

/// How well a branch of a union suits a value, where 0 is best.
fn distance(datum: &Datum<'_>, branch: &Type) -> u8 {
    use Primitive::{Boolean, Bytes, Double, Fixed, Float, Int, Long, String};
    let Some((primitive, logical)) = branch.scalar() else {
        return match (datum, branch) {
            (Datum::Json(_), Type::Record(_)) | (Datum::Text(_), Type::Enum(_)) => 0,
            (Datum::Json(_) | Datum::Pairs(_), _) => 1,
            _ => 4,
        };
    };
    let is_decimal = logical.is_some_and(|it| it.field_type() == FieldType::Decimal);
    match (datum, primitive, logical) {
        (Datum::Boolean(_), Boolean, _)
        | (Datum::Integer(_), Int | Long, None)
        | (Datum::Number(_), Double, _)
        | (Datum::Timestamp(_), _, Some(Logical::Timestamp { .. }))
        | (Datum::Text(_), String, _)
        | (Datum::Bytes(_), Bytes | Fixed(_), None) => 0,
        (Datum::Integer(_) | Datum::Decimal(_), ..) if is_decimal => 1,
        (Datum::Timestamp(_) | Datum::Text(_), _, Some(_)) => 1,
        (Datum::Integer(_) | Datum::Decimal(_), Double, _) => 2,
        (Datum::Integer(_) | Datum::Decimal(_) | Datum::Number(_), Float, _) => 3,
        _ => 4,
    }
}

fn scalar(
    primitive: Primitive,
    logical: Option<Logical>,
    datum: &Datum<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Misfit> {
    match (primitive, logical) {
        (Primitive::Null, _) => return Err("is not null, as the schema demands".into()),
        (Primitive::Boolean, _) => out.push(datum.boolean()?.into()),
        (Primitive::Float, _) => out.extend(datum.float()?.to_le_bytes()),
        (Primitive::Double, _) => out.extend(datum.double()?.to_le_bytes()),
        (Primitive::String, _) => write_bytes(datum.text()?.as_bytes(), out),
        (Primitive::Int, None) => write_long(datum.integer::<i32>()?.into(), out),
        (Primitive::Long, None) => write_long(datum.integer()?, out),
        (Primitive::Int | Primitive::Long, Some(logical)) => {
            let count = time_count(logical, datum)?;
            if primitive == Primitive::Int && i32::try_from(count).is_err() {
                return Err("is out of range".into());
            }
            write_long(count, out);
        }
        (Primitive::Bytes, None) => write_bytes(datum.bytes()?, out),
        (Primitive::Bytes, Some(logical)) => write_bytes(&logical_bytes(logical, datum)?, out),
        (Primitive::Fixed(size), None) => match datum.bytes()? {
            bytes if bytes.len() == size => out.extend(bytes),
            _ => return Err(format!("does not have {size} bytes").into()),
        },
        (Primitive::Fixed(size), Some(logical)) => {
            // Only a decimal can be shorter, and it is padded with its sign.
            let bytes = logical_bytes(logical, datum)?;
            let padding = size.checked_sub(bytes.len()).filter(|&it| it <= MAX_DIGITS);
            let padding = padding.ok_or_else(|| format!("does not fit in {size} bytes"))?;
            let is_negative = bytes.first().is_some_and(|&it| it >= 0x80);
            out.extend(std::iter::repeat_n(
                if is_negative { 0xff } else { 0 },
                padding,
            ));
            out.extend(bytes);
        }
    }
    Ok(())
}

/// An integer is already in the type's unit.
fn time_count(logical: Logical, datum: &Datum<'_>) -> Result<i64, Misfit> {
    let unit = i128::from(logical.unit());
    let nanos = match (datum, logical) {
        (Datum::Integer(count), _) => Some(i128::from(*count) * unit),
        (Datum::Timestamp(micros), Logical::Date | Logical::Timestamp { .. }) => {
            Some(i128::from(*micros) * 1000)
        }
        (Datum::Text(text), _) => logical.parse_time(text),
        _ => None,
    };
    let nanos = nanos.ok_or("is not a time of the schema's kind, in ISO 8601")?;
    let day = 0..i128::from(Logical::Date.unit());
    if matches!(logical, Logical::Time { .. }) && !day.contains(&nanos) {
        return Err("is out of range".into());
    }
    if nanos % unit != 0 {
        return Err("is more precise than its logical type; round it, or use a finer type".into());
    }
    (nanos / unit)
        .try_into()
        .map_err(|_| "is out of range".into())
}

fn logical_bytes(logical: Logical, datum: &Datum<'_>) -> Result<Vec<u8>, Misfit> {
    match logical {
        Logical::Decimal { precision, scale } => {
            Ok(logical::unscaled(&datum.decimal()?, precision, scale)?)
        }
        Logical::BigDecimal => {
            let (plain, mut bytes) = (datum.decimal()?, Vec::new());
            let scale = plain
                .split_once('.')
                .map_or(0, |it| it.1.len())
                .min(MAX_DIGITS);
            write_bytes(&logical::unscaled(&plain, MAX_DIGITS, scale)?, &mut bytes);
            write_length(scale, &mut bytes);
            Ok(bytes)
        }
        Logical::Uuid => Ok(logical::parse_uuid(&datum.text()?)
            .ok_or("is not a UUID")?
            .into()),
        _ => {
            let (members, mut bytes) = (datum.members()?, Vec::new());
            for part in DURATION_PARTS {
                let found = members
                    .iter()
                    .find(|it| it.0 == part)
                    .filter(|_| members.len() == 3);
                let (_, count) =
                    found.ok_or("does not have just `months`, `days` and `milliseconds`")?;
                bytes.extend(count.integer::<u32>()?.to_le_bytes());
            }
            Ok(bytes)
        }
    }
}
