//! The fields of a message from an object.

use std::iter::repeat_n;

use http::HeaderMap;
use weir_core::{
    Identity, OtherNames, SourceDescriptor,
    records::{Column, ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_formats::{
    framing::{LINE_NUMBER, MESSAGE},
    input_fields,
    parquet::{ParquetFields, Samples},
};
use weir_manifest::{Manifest, Problem};

use super::{
    config::{S3SourceConfig, SourceFormat},
    listing::Object,
};

/// The fields that a listing lacks, and that come from the headers of a request for the object.
pub(super) const FROM_HEADERS: [&str; 2] = ["content_type", "headers"];

/// A Parquet column may take one of the plain names.
const IDENTITY: &[&str] = &[
    "key",
    "etag",
    LINE_NUMBER,
    "weir_key",
    "weir_etag",
    "weir_line_number",
];

/// The fields that describe an object.
pub(super) fn object_fields() -> Vec<Field> {
    vec![
        Field::new("key", FieldType::String),
        Field::new("etag", FieldType::String),
        Field::new("size", FieldType::Integer),
        Field::new("last_modified", FieldType::Timestamp),
        Field::new("content_type", FieldType::String),
        Field::new("headers", FieldType::Pairs),
    ]
}

/// For Parquet, these are completed once the objects are known.
pub(super) fn source_fields(config: &S3SourceConfig) -> SourceDescriptor {
    let mut fields = object_fields();
    fields.insert(0, Field::new(MESSAGE, FieldType::Binary));
    let is_whole = config.format == SourceFormat::Whole;
    fields.extend((!is_whole).then(|| Field::new(LINE_NUMBER, FieldType::Integer)));
    SourceDescriptor {
        other_names: match config.format {
            SourceFormat::Jsonl => OtherNames::JsonMembers,
            _ => OtherNames::Unknown,
        },
        identity: Identity::Fields(IDENTITY),
        position_unit: if is_whole { "object" } else { "line" },
        ..SourceDescriptor::of_messages(fields)
    }
}

/// The fields as far as the manifest gives them.
pub(super) fn offline_fields(
    config: &S3SourceConfig,
    manifest: &Manifest,
) -> Result<SourceDescriptor, Problem> {
    let mut descriptor = source_fields(config);
    if config.format == SourceFormat::Parquet {
        ParquetFields::plan(&Samples::default(), &object_fields(), manifest)?
            .describe(&mut descriptor);
    }
    Ok(descriptor)
}

/// A dead letter stores every field, except those that would cost a request that the step does not
/// need otherwise.
pub(super) fn dead_letter_fields(config: &S3SourceConfig, manifest: &Manifest) -> Vec<Field> {
    // The fields other than `names`, if the step can do with those.
    let without = |names: &[&str]| {
        let mut descriptor = source_fields(config);
        descriptor
            .fields
            .retain(|it| !names.contains(&it.name.as_str()));
        let kept = manifest.downstream.iter().flat_map(|it| &it.keep);
        let mut kept = kept.map(String::as_str).chain(manifest.key_fields());
        let is_known = |name: &str| {
            manifest.fields.contains_key(name)
                || manifest.is_looked_up(name)
                || descriptor.fields.iter().any(|it| it.name == name)
        };
        let is_enough =
            input_fields(manifest, &descriptor, None, &[]).is_ok() && kept.all(is_known);
        (is_enough && config.format == SourceFormat::Whole).then_some(descriptor.fields)
    };
    let fewest = without(&[&[MESSAGE][..], &FROM_HEADERS].concat()).or_else(|| without(&[MESSAGE]));
    fewest.unwrap_or_else(|| source_fields(config).fields)
}

/// Makes a row for each of `bodies`. `lines` are their line numbers, if the object is read in lines.
pub(super) fn records(
    fields: &[Field],
    object: &Object,
    headers: &HeaderMap,
    bodies: &Column,
    lines: &[u64],
) -> Records {
    let rows = bodies.rows();
    let column = |field: &Field| match field.name.as_str() {
        MESSAGE => bodies.clone(),
        LINE_NUMBER => ColumnBuilder::collect(
            field.kind,
            lines.iter().map(|&it| Value::Integer(it as i64)),
        ),
        _ => object_column(field, object, headers, rows),
    };
    Records::new(rows, fields.iter().map(column).collect())
}

/// One of [`object_fields`], repeated in each row.
pub(super) fn object_column(
    field: &Field,
    object: &Object,
    headers: &HeaderMap,
    rows: usize,
) -> Column {
    let value = match field.name.as_str() {
        "headers" => return metadata(headers, rows),
        "key" => Some(Value::String(&object.key)),
        "etag" => object.etag.as_deref().map(Value::String),
        "size" => Some(Value::Integer(object.size)),
        "last_modified" => object.modified.map(Value::Timestamp),
        _ => headers
            .get("content-type")
            .and_then(|it| str::from_utf8(it.as_bytes()).ok())
            .map(Value::String),
    };
    ColumnBuilder::collect(field.kind, repeat_n(value.unwrap_or(Value::Null), rows))
}

/// Why the messages of an object with these headers fail, if they do.
pub(super) fn defect(fields: &[Field], headers: &HeaderMap) -> Option<&'static str> {
    let is_invalid = str::from_utf8(headers.get("content-type")?.as_bytes()).is_err();
    (is_invalid && fields.iter().any(|it| it.name == "content_type"))
        .then_some("its `content_type` is not valid UTF-8 text")
}

/// The object's user-defined metadata, repeated in each row.
fn metadata(headers: &HeaderMap, rows: usize) -> Column {
    let pairs = headers.iter().filter_map(|(name, value)| {
        Some((name.as_str().strip_prefix("x-amz-meta-")?, Some(value)))
    });
    let (pairs, mut column) = (
        Vec::from_iter(pairs),
        ColumnBuilder::new(FieldType::Pairs, rows),
    );
    (0..rows).for_each(|_| column.push_pairs(pairs.iter().copied()));
    column.finish()
}
