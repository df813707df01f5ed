//! What a Parquet column holds, and the type of its field.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, TimeUnit};
use parquet::{
    basic::{ConvertedType, LogicalType, Type},
    schema::types::ColumnDescPtr,
};
use weir_core::records::FieldType;

/// It has what Arrow's type does not say, such as that a string is JSON.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Scalar(FieldType),
    Uuid,
    List(Box<Shape>),
    Struct(Vec<Shape>),
    /// The keys and the values.
    Map(Box<[Shape; 2]>),
    /// An interval, whose months the library drops.
    Unsupported,
}

type Leaves<'a> = dyn Iterator<Item = &'a ColumnDescPtr> + 'a;

impl Shape {
    /// Also returns the Arrow field to read it as. It takes the column's own leaves from `leaves`.
    pub fn of(field: &Field, leaves: &mut Leaves<'_>) -> (Self, FieldRef) {
        let (shape, kind) = match field.data_type() {
            DataType::List(item) => {
                let (shape, item) = Self::of(item, leaves);
                (Self::List(Box::new(shape)), DataType::List(item))
            }
            DataType::Struct(members) => {
                let each = members.iter().map(|it| Self::of(it, leaves));
                let (shapes, members): (_, Vec<_>) = each.unzip();
                (Self::Struct(shapes), DataType::Struct(members.into()))
            }
            DataType::Map(entry, is_sorted) => {
                let (shape, entry) = Self::of(entry, leaves);
                let shape = match shape {
                    Self::Struct(parts) => parts.try_into().map_or(Self::Unsupported, Self::Map),
                    _ => Self::Unsupported,
                };
                (shape, DataType::Map(entry, *is_sorted))
            }
            kind => match leaves.next() {
                Some(leaf) => Self::of_leaf(kind, leaf),
                None => (Self::Unsupported, kind.clone()),
            },
        };
        (shape, Arc::new(field.clone().with_data_type(kind)))
    }

    fn of_leaf(kind: &DataType, leaf: &ColumnDescPtr) -> (Self, DataType) {
        use DataType::*;
        let (logical, converted) = (leaf.logical_type_ref(), leaf.converted_type());
        // Views share a dictionary's values, so a long one that many rows repeat is in memory once.
        let kind = match kind {
            Binary if converted != ConvertedType::ENUM => BinaryView,
            Binary | Utf8 => Utf8View,
            // In nanoseconds, a time after the year 2262 would wrap around.
            _ if leaf.physical_type() == Type::INT96 => Timestamp(TimeUnit::Microsecond, None),
            _ => kind.clone(),
        };
        let scalar = match kind {
            FixedSizeBinary(16) if logical == Some(&LogicalType::Uuid) => {
                return (Self::Uuid, kind);
            }
            Boolean => FieldType::Boolean,
            Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 => FieldType::Integer,
            Float16 | Float32 | Float64 => FieldType::Number,
            UInt64 | Decimal128(..) | Decimal256(..) => FieldType::Decimal,
            Timestamp(..) => FieldType::Timestamp,
            Utf8View if converted == ConvertedType::JSON => FieldType::Json,
            Utf8View | Date32 | Time32(_) | Time64(_) | Null => FieldType::String,
            BinaryView | FixedSizeBinary(_) => FieldType::Binary,
            _ => return (Self::Unsupported, kind),
        };
        (Self::Scalar(scalar), kind)
    }

    /// `None` if the column cannot be read.
    pub fn field_type(&self) -> Option<FieldType> {
        let parts = match self {
            Self::Scalar(kind) => return Some(*kind),
            Self::Uuid => return Some(FieldType::String),
            Self::Unsupported => return None,
            Self::List(item) => std::slice::from_ref(&**item),
            Self::Struct(members) => members,
            Self::Map(parts) => &parts[..],
        };
        let is_readable = parts.iter().all(|it| it.field_type().is_some());
        is_readable.then_some(FieldType::Json)
    }
}
