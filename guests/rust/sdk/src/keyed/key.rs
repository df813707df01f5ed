//! The Rust types that a key may have.

use serde_json::Value;

use crate::{
    FromValue, Result,
    bindings::records::{Field, FieldType},
    emitter::to_json,
    input::{Input, type_name},
};

/// The type of [`Context::key`](crate::Context::key):
///
/// - any [`FromValue`] for one field, by default `&str`;
/// - a tuple of those for several;
/// - `()` for the global key, or to ignore any other;
/// - `Vec<serde_json::Value>` for whichever fields the step names.
pub trait Key<'a>: Sized {
    /// The accepted types of each field, or `None` if any key will do.
    #[doc(hidden)]
    const ACCEPTS: Option<Accepts>;

    #[doc(hidden)]
    fn read(keys: &Input<'a>, slot: usize) -> Result<Self>;
}

pub type Accepts = &'static [&'static [FieldType]];

impl<'a, T: FromValue<'a>> Key<'a> for T {
    const ACCEPTS: Option<Accepts> = Some(&[<T as FromValue>::ACCEPTS]);

    #[inline]
    fn read(keys: &Input<'a>, slot: usize) -> Result<Self> {
        keys.read(0, slot, "key")
    }
}

impl Key<'_> for () {
    const ACCEPTS: Option<Accepts> = None;

    #[inline]
    fn read(_: &Input<'_>, _: usize) -> Result<Self> {
        Ok(())
    }
}

impl Key<'_> for Vec<Value> {
    const ACCEPTS: Option<Accepts> = None;

    fn read(keys: &Input<'_>, slot: usize) -> Result<Self> {
        let cells = keys.cells(slot);
        Ok(cells.map(|(it, cell)| to_json(cell, it.kind)).collect())
    }
}

/// Implements `Key` for a tuple of each length, from two up.
macro_rules! tuples {
    ([$($done:ident $at:literal)*]) => {};
    ([$($done:ident $at:literal)*] $next:ident $next_at:literal $($rest:tt)*) => {
        tuples!(@impl $($done $at)* $next $next_at);
        tuples!([$($done $at)* $next $next_at] $($rest)*);
    };
    (@impl $($type:ident $at:literal)*) => {
        impl<'a, $($type: FromValue<'a>),*> Key<'a> for ($($type),*) {
            const ACCEPTS: Option<Accepts> = Some(&[$(<$type as FromValue>::ACCEPTS),*]);

            #[inline]
            fn read(keys: &Input<'a>, slot: usize) -> Result<Self> {
                Ok(($(keys.read::<$type>($at, slot, "key")?),*))
            }
        }
    };
}

tuples!([A 0] B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11 M 12 N 13 O 14 P 15);

/// Says what to change if the step's key does not fit the child's.
pub(super) fn check(accepts: Accepts, fields: &[Field]) -> Result<(), String> {
    let types: Vec<&str> = fields.iter().map(|it| rust_type(it.type_)).collect();
    let fitting = match types[..] {
        [one] => format!("`Context<{one}>`"),
        _ => format!("`Context<({})>`", types.join(", ")),
    };
    if accepts.len() != fields.len() {
        let count = |fields| match fields {
            1 => "1 field".to_owned(),
            _ => format!("{fields} fields"),
        };
        return Err(format!(
            "it reads a key of {}, and the `key` of its `state` has {}; change `key`, or take a {fitting}",
            count(accepts.len()),
            count(fields.len())
        ));
    }
    let mut pairs = fields.iter().zip(accepts);
    match pairs.find(|(field, accepts)| !accepts.contains(&field.type_)) {
        None => Ok(()),
        Some((field, accepts)) => Err(format!(
            "it reads the key field `{}` as {}, and that has the type {}; take a {fitting}",
            field.name,
            type_name(accepts[0]),
            type_name(field.type_)
        )),
    }
}

fn rust_type(kind: FieldType) -> &'static str {
    match kind {
        FieldType::Boolean => "bool",
        FieldType::Integer => "i64",
        FieldType::Number => "f64",
        FieldType::Timestamp => "Timestamp",
        FieldType::Decimal => "Decimal",
        FieldType::String | FieldType::Json => "&str",
        FieldType::Binary => "&[u8]",
        FieldType::Pairs => "Pairs",
    }
}
