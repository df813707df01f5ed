//! The Rust types that a record's fields may have.

use std::{
    borrow::Cow,
    ops::{Add, Sub},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Result,
    bindings::records::FieldType::{self, Binary, Boolean, Integer, Number},
    column::{Cell, Writer, entries},
    digits,
};

const TEXT: &[FieldType] = &[
    FieldType::String,
    FieldType::Json,
    FieldType::Decimal,
    Binary,
];
const BYTES: &[FieldType] = &[
    Binary,
    FieldType::String,
    FieldType::Json,
    FieldType::Decimal,
];

/// A field that a child can take. Only an `Option` takes a null.
pub trait FromValue<'a>: Sized {
    /// The accepted field types. The child declares the first, and error messages suggest it.
    #[doc(hidden)]
    const ACCEPTS: &'static [FieldType];

    #[doc(hidden)]
    fn read(cell: Cell<'a>) -> Result<Self>;
}

/// A field that a child can emit. `None` is null.
pub trait ToValue {
    #[doc(hidden)]
    const TYPE: FieldType;

    /// Writes nothing if it fails.
    #[doc(hidden)]
    fn write(&self, column: &mut Writer) -> Result<()>;
}

/// Microseconds since 1970-01-01 UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The time on the host's clock.
    pub fn now() -> Self {
        Self(match SystemTime::UNIX_EPOCH.elapsed() {
            Ok(since) => since.as_micros() as i64,
            Err(before) => -(before.duration().as_micros() as i64),
        })
    }
}

/// Saturates, and drops what is less than a microsecond.
impl Add<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add_unsigned(micros(duration)))
    }
}

/// Saturates, and drops what is less than a microsecond.
impl Sub<Duration> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub_unsigned(micros(duration)))
    }
}

#[inline]
fn micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

/// An exact number in plain decimal notation, such as `-12.50`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal(pub String);

/// Ordered names and values, such as headers. Names may repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pairs(pub Vec<(String, Option<Vec<u8>>)>);

impl Pairs {
    /// The first value of that name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|pair| pair.0 == name)?.1.as_deref()
    }
}

/// A value that serde reads from JSON or writes as JSON. As a whole row it is the field `message`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

/// `init` has matched the types, so a cell that no arm takes is null.
macro_rules! from_value {
    ($($type:ty, $accepts:expr, { $($cell:pat => $value:expr),+ })*) => {$(
        impl<'a> FromValue<'a> for $type {
            const ACCEPTS: &'static [FieldType] = $accepts;

            #[inline]
            fn read(cell: Cell<'a>) -> Result<Self> {
                match cell {
                    $($cell => Ok($value),)+
                    _ => Err(null()),
                }
            }
        }
    )*};
}

macro_rules! to_value {
    ($($type:ty, $kind:expr, |$it:ident| $cell:expr;)*) => {$(
        impl ToValue for $type {
            const TYPE: FieldType = $kind;

            #[inline]
            fn write(&self, column: &mut Writer) -> Result<()> {
                let $it = self;
                column.push($cell);
                Ok(())
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        from_value! { $type, &[Integer], { Cell::Integer(it) => fit(it)? } }
        to_value! { $type, Integer, |it| Cell::Integer(fit(*it)?); }
    )*};
}

integers!(
    i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize
);

from_value! {
    bool, &[Boolean], { Cell::Bit(it) => it }
    f64, &[Number, Integer], { Cell::Number(it) => it, Cell::Integer(it) => exact(it)? }
    f32, &[Number, Integer], { Cell::Number(it) => it as f32, Cell::Integer(it) => exact(it)? as f32 }
    &'a str, TEXT, { Cell::Text(it) => it, Cell::Bytes(it) => str::from_utf8(it)? }
    String, TEXT, { it @ (Cell::Text(_) | Cell::Bytes(_)) => <&str>::read(it)?.to_owned() }
    Cow<'a, str>, TEXT, { it @ (Cell::Text(_) | Cell::Bytes(_)) => <&str>::read(it)?.into() }
    &'a [u8], BYTES, { Cell::Text(it) => it.as_bytes(), Cell::Bytes(it) => it }
    Vec<u8>, BYTES, { Cell::Text(it) => it.into(), Cell::Bytes(it) => it.into() }
    Timestamp, &[FieldType::Timestamp], { Cell::Integer(it) => Timestamp(it) }
    Decimal, &[FieldType::Decimal], { Cell::Text(it) => Decimal(it.to_owned()) }
    Pairs, &[FieldType::Pairs], { Cell::Pairs(all, row) => {
        let owned = |(name, value): (&[u8], Option<&[u8]>)| {
            (String::from_utf8_lossy(name).into_owned(), value.map(Vec::from))
        };
        Pairs(entries(all, row).map(owned).collect())
    } }
}

to_value! {
    bool, Boolean, |it| Cell::Bit(*it);
    f64, Number, |it| Cell::Number(*it);
    f32, Number, |it| Cell::Number(f64::from(*it));
    &str, FieldType::String, |it| Cell::Text(it);
    String, FieldType::String, |it| Cell::Text(it);
    Cow<'_, str>, FieldType::String, |it| Cell::Text(it);
    &[u8], Binary, |it| Cell::Bytes(it);
    Vec<u8>, Binary, |it| Cell::Bytes(it);
    Timestamp, FieldType::Timestamp, |it| Cell::Integer(it.0);
    Decimal, FieldType::Decimal, |it| Cell::Text(plain_decimal(&it.0)?);
}

impl ToValue for Pairs {
    const TYPE: FieldType = FieldType::Pairs;

    fn write(&self, column: &mut Writer) -> Result<()> {
        let pairs = self.0.iter();
        column.push_pairs(pairs.map(|(name, value)| (name.as_bytes(), value.as_deref())));
        Ok(())
    }
}

impl<'a, T: Deserialize<'a>> FromValue<'a> for Json<T> {
    const ACCEPTS: &'static [FieldType] = &[FieldType::Json, FieldType::String, Binary];

    #[inline]
    fn read(cell: Cell<'a>) -> Result<Self> {
        let text = <&str>::read(cell)?.trim_start_matches('\u{feff}');
        let value = serde_json::from_str(text)?;
        digits::note(text.as_bytes());
        Ok(Self(value))
    }
}

impl<T: Serialize> ToValue for Json<T> {
    const TYPE: FieldType = FieldType::Json;

    #[inline]
    fn write(&self, column: &mut Writer) -> Result<()> {
        Ok(column.push_with(|out| digits::write(out, &self.0))?)
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    const ACCEPTS: &'static [FieldType] = T::ACCEPTS;

    #[inline]
    fn read(cell: Cell<'a>) -> Result<Self> {
        match cell {
            Cell::Null => Ok(None),
            _ => T::read(cell).map(Some),
        }
    }
}

impl<T: ToValue> ToValue for Option<T> {
    const TYPE: FieldType = T::TYPE;

    #[inline]
    fn write(&self, column: &mut Writer) -> Result<()> {
        match self {
            Some(value) => return value.write(column),
            None => column.push(Cell::Null),
        }
        Ok(())
    }
}

fn null() -> Error {
    Error::refuse("it is missing or null, and the child needs a value")
}

fn fit<T>(number: impl TryInto<T>) -> Result<T> {
    let name = std::any::type_name::<T>();
    (number.try_into()).map_err(|_| Error::refuse(format_args!("it does not fit in `{name}`")))
}

fn exact(integer: i64) -> Result<f64> {
    match integer as f64 as i128 == i128::from(integer) {
        true => Ok(integer as f64),
        false => Err(Error::refuse("it does not fit in a double")),
    }
}

/// Validates the decimal: the host treats a malformed one as a crash of the whole batch.
fn plain_decimal(text: &str) -> Result<&str> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    match unsigned.splitn(2, '.').all(is_digits) {
        true => Ok(text),
        false => Err(Error::refuse("it is not a plain decimal number")),
    }
}
