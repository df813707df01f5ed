//! Converts Avro values to JSON, by a [`Plan`].

use std::{collections::BTreeSet, io::Write};

use weir_core::records::Value;

use super::{
    binary::{Input, invalid},
    logical::{self, Logical, MAX_DIGITS},
    resolver::{Member, Plan, Step, StepId},
    schema::Primitive,
};
use crate::{json::BYTES_PREFIX, limits::Limits};

pub(super) struct Reader<'a> {
    plan: &'a Plan,
    limits: &'a mut Limits,
    /// If set, the outermost record's other fields are left out.
    selected: Option<&'a BTreeSet<String>>,
    pub json: Vec<u8>,
    /// The bytes of `json` that `limits` has counted.
    counted: usize,
}

impl<'a> Reader<'a> {
    pub fn new(
        plan: &'a Plan,
        selected: Option<&'a BTreeSet<String>>,
        limits: &'a mut Limits,
    ) -> Self {
        Self {
            plan,
            limits,
            selected,
            json: Vec::new(),
            counted: 0,
        }
    }

    /// Appends the JSON of the next value.
    pub fn read(&mut self, input: &mut Input<'_>) -> Result<(), String> {
        self.value(0, input, 0, true)
    }

    /// `depth` lists and objects enclose the value. One that is not `wanted` is only skipped.
    fn value(
        &mut self,
        step: StepId,
        input: &mut Input<'_>,
        depth: usize,
        wanted: bool,
    ) -> Result<(), String> {
        let plan = self.plan;
        match &plan.steps[step] {
            Step::Scalar { written, .. } if !wanted => drop(Scalar::read(*written, input)?),
            Step::Scalar {
                written,
                wanted,
                logical,
            } => Scalar::read(*written, input)?.write(*wanted, *logical, &mut self.json)?,
            Step::Enum(symbols) => match symbols.get(input.length()?) {
                None => return Err(invalid("an enum has no such symbol")),
                Some(_) if !wanted => {}
                Some(Some(symbol)) => self.json.extend(symbol.as_bytes()),
                Some(None) => {
                    return Err(
                        "has a symbol that the reader's enum lacks; give that a `default`"
                            .to_owned(),
                    );
                }
            },
            Step::Union(branches) => {
                let branch = branches.get(input.length()?);
                let branch = branch.ok_or_else(|| invalid("a union has no such branch"))?;
                return self.value(*branch, input, depth, wanted);
            }
            Step::Array(items) => self.items(*items, false, input, depth + 1, wanted)?,
            Step::Map(values) => self.items(*values, true, input, depth + 1, wanted)?,
            Step::Record(members) => self.record(members, input, depth + 1, wanted)?,
            Step::Mismatch(cause) => return Err(cause.clone()),
        }
        // A skipped value counts too, since a few bytes can announce billions of nulls.
        let added = self.json.len() - std::mem::replace(&mut self.counted, self.json.len());
        self.limits.spend(added.max(1))
    }

    fn put(&mut self, wanted: bool, text: &str) {
        if wanted {
            self.json.extend(text.as_bytes());
        }
    }

    /// Starts a member or an item, after a comma unless it is the first.
    fn begin_entry(&mut self, start: usize, name: Option<&[u8]>) {
        if self.json.len() > start {
            self.json.push(b',');
        } else if name == Some(b"base64") {
            // The space distinguishes this object from a binary value.
            self.json.push(b' ');
        }
    }

    fn items(
        &mut self,
        step: StepId,
        is_map: bool,
        input: &mut Input<'_>,
        depth: usize,
        wanted: bool,
    ) -> Result<(), String> {
        self.limits.check_depth(depth)?;
        self.put(wanted, if is_map { "{" } else { "[" });
        let start = self.json.len();
        while let count @ 1.. = input.block_count()? {
            for _ in 0..count {
                let name = is_map.then(|| input.bytes()).transpose()?;
                if wanted {
                    self.begin_entry(start, name);
                    if let Some(name) = name {
                        write_string(name, &mut self.json)?;
                        self.json.push(b':');
                    }
                }
                self.value(step, input, depth, wanted)?;
            }
        }
        self.put(wanted, if is_map { "}" } else { "]" });
        Ok(())
    }

    fn record(
        &mut self,
        members: &[Member],
        input: &mut Input<'_>,
        depth: usize,
        wanted: bool,
    ) -> Result<(), String> {
        self.limits.check_depth(depth)?;
        self.put(wanted, "{");
        let (start, selected) = (self.json.len(), self.selected.filter(|_| depth == 1));
        for member in members {
            let is_wanted = wanted && selected.is_none_or(|it| it.contains(&member.name));
            let label = member.label.as_ref().filter(|_| is_wanted);
            if let Some(label) = label {
                self.begin_entry(start, Some(member.name.as_bytes()));
                self.json.extend(label.as_bytes());
            }
            match &member.default {
                Some(bytes) => {
                    self.value(member.step, &mut Input(bytes), depth, label.is_some())?
                }
                None => self.value(member.step, input, depth, label.is_some())?,
            }
        }
        self.put(wanted, "}");
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Scalar<'a> {
    Null,
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

impl<'a> Scalar<'a> {
    fn read(written: Primitive, input: &mut Input<'a>) -> Result<Self, String> {
        Ok(match written {
            Primitive::Null => Self::Null,
            Primitive::Boolean => match input.array()? {
                [byte @ (0 | 1)] => Self::Boolean(byte == 1),
                _ => return Err(invalid("a boolean is neither 0 nor 1")),
            },
            Primitive::Int => Self::Long(input.int()?.into()),
            Primitive::Long => Self::Long(input.long()?),
            Primitive::Float => Self::Float(f32::from_le_bytes(input.array()?)),
            Primitive::Double => Self::Double(f64::from_le_bytes(input.array()?)),
            Primitive::Bytes | Primitive::String => Self::Bytes(input.bytes()?),
            Primitive::Fixed(size) => Self::Bytes(input.take(size)?),
        })
    }

    fn write(
        self,
        wanted: Primitive,
        logical: Option<Logical>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        match (self, logical) {
            (Self::Long(count), Some(logical)) => {
                let written = logical.write_time(count, out);
                written.ok_or_else(|| invalid("a time of day is out of range"))?;
            }
            (Self::Bytes(bytes), Some(logical)) => write_logical(bytes, logical, out)?,
            (Self::Bytes(bytes), None) if wanted == Primitive::String => write_string(bytes, out)?,
            (Self::Bytes(bytes), None) => {
                out.extend(BYTES_PREFIX.as_bytes());
                Value::Binary(bytes).write_json(out);
                out.push(b'}');
            }
            (Self::Null, _) => Value::Null.write_json(out),
            (Self::Boolean(flag), _) => Value::Boolean(flag).write_json(out),
            (Self::Long(number), _) => Value::Integer(number).write_json(out),
            // Not widened to a double, which would print 0.1 with seventeen digits.
            (Self::Float(number), _) if number.is_finite() && wanted == Primitive::Float => {
                write!(out, "{number:?}").expect("a Vec takes any write");
            }
            (Self::Float(number), _) => Value::Number(number.into()).write_json(out),
            (Self::Double(number), _) => Value::Number(number).write_json(out),
        }
        Ok(())
    }
}

fn write_logical(bytes: &[u8], logical: Logical, out: &mut Vec<u8>) -> Result<(), String> {
    let written = match logical {
        Logical::Decimal { scale, .. } => logical::write_decimal(bytes, scale as i64, out),
        Logical::BigDecimal => {
            let mut parts = Input(bytes);
            logical::write_decimal(parts.bytes()?, parts.long()?, out)
        }
        Logical::Uuid => logical::write_uuid(bytes, out),
        _ => logical::write_duration(bytes, out),
    };
    written.ok_or_else(|| format!("has a decimal of more than {MAX_DIGITS} digits"))
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    let text = str::from_utf8(bytes).map_err(|_| invalid("a string is not UTF-8"))?;
    Value::String(text).write_json(out);
    Ok(())
}
