//! The types of expressions, and the one that several operands have in common.

use std::fmt;

use weir_core::records::{FieldType, Value};

use crate::{
    error::{Mistake, Result},
    tree::Expr,
};

/// A float holds every number of this many digits.
const FLOAT_DIGITS: usize = 15;

/// The types of fields, and two that no field can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Boolean,
    Integer,
    Decimal,
    Number,
    Timestamp,
    String,
    Binary,
    Json,
    Pairs,
    /// Microseconds, stored as integers.
    Interval,
    /// Of the literal `NULL`.
    Null,
}

impl Type {
    pub fn storage(self) -> FieldType {
        match self {
            Self::Boolean => FieldType::Boolean,
            Self::Integer | Self::Interval => FieldType::Integer,
            Self::Decimal => FieldType::Decimal,
            Self::Number => FieldType::Number,
            Self::Timestamp => FieldType::Timestamp,
            Self::String | Self::Null => FieldType::String,
            Self::Binary => FieldType::Binary,
            Self::Json => FieldType::Json,
            Self::Pairs => FieldType::Pairs,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Number)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::String | Self::Binary | Self::Json)
    }

    /// Whether a value becomes a `wider` one without a cast.
    pub fn widens_to(self, wider: Self) -> bool {
        use Type::{Binary, Decimal, Integer, Null, Number, String};
        self == wider
            || matches!(
                (self, wider),
                (Null, _) | (Integer, Decimal) | (Integer | Decimal, Number) | (String, Binary)
            )
    }
}

impl From<FieldType> for Type {
    fn from(kind: FieldType) -> Self {
        match kind {
            FieldType::Boolean => Self::Boolean,
            FieldType::Integer => Self::Integer,
            FieldType::Decimal => Self::Decimal,
            FieldType::Number => Self::Number,
            FieldType::Timestamp => Self::Timestamp,
            FieldType::String => Self::String,
            FieldType::Binary => Self::Binary,
            FieldType::Json => Self::Json,
            FieldType::Pairs => Self::Pairs,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// An untyped operand takes the type of the others. It may have a fraction, so beside an
/// integer it is a decimal.
pub(crate) fn common_type(operands: &[Expr]) -> Result<Type> {
    let mut common = Type::Null;
    for operand in operands.iter().filter(|it| !it.is_untyped()) {
        if common.widens_to(operand.kind) {
            common = operand.kind;
        } else if !operand.kind.widens_to(common) {
            let message = format!("this is {}, and does not go with {common}", operand.kind);
            let fix = "convert one of them, as in `CAST(price AS number)`";
            return Err(Mistake::new(message, fix).at(&operand.span));
        }
    }
    let is_unknown = |it: &Expr| it.is_untyped() && it.constant().is_none();
    Ok(match common {
        Type::Null if operands.iter().any(|it| it.kind == Type::String) => Type::String,
        Type::Null if operands.iter().any(|it| it.kind == Type::Json) => Type::Json,
        _ if !operands.iter().any(is_unknown) => common,
        Type::Integer => Type::Decimal,
        _ => common,
    })
}

/// Like [`common_type`], but prefers floats wherever they give the same answer, for their speed.
pub(crate) fn compared_type(operands: &[Expr]) -> Result<Type> {
    let is_exact = |it: &Expr| fits_float(it) || (it.is_untyped() && it.constant().is_none());
    Ok(match common_type(operands)? {
        Type::Decimal if operands.iter().all(is_exact) => Type::Number,
        common => common,
    })
}

fn fits_float(operand: &Expr) -> bool {
    let is_short = |it: Value<'_>| it.to_bytes().len() <= FLOAT_DIGITS;
    operand.constant().is_some_and(is_short)
}
