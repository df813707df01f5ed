//! Converts between a Protobuf schema's text, as a file or a registry has it, and its descriptors.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{
    DescriptorPool, FileDescriptor, MessageDescriptor,
    prost::Message,
    prost_types::{
        DescriptorProto, EnumDescriptorProto, FileDescriptorProto, FileDescriptorSet,
        UninterpretedOption,
    },
};
use weir_manifest::{Key, Problem, SchemaFile, suggest};

use super::{descriptors, shape::well_known};
use crate::schemas::{SchemaDocument, SchemaFormat, SchemaText};

/// A registry has the files in these folders built in, so no schema lists them as references.
const BUILT_IN_FOLDERS: [&str; 3] = ["confluent/", "google/protobuf/", "google/type/"];

/// The usual types of those files, beyond the well-known ones: a package, a file and its message.
const BUILT_IN_TYPES: [(&str, &str, &str); 6] = [
    (
        "confluent.type",
        "decimal",
        "Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google.type",
        "date",
        "Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    ("google.type", "decimal", "Decimal { string value = 1; }"),
    (
        "google.type",
        "latlng",
        "LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google.type",
        "money",
        "Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google.type",
        "timeofday",
        "TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// Returns the main file. An error completes the sentence "the schema ...".
pub(super) fn compile(text: &SchemaText) -> Result<FileDescriptor, String> {
    let (known, mut files) = (DescriptorPool::global(), Vec::new());
    let mut names = HashSet::new();
    for document in &text.documents {
        let file = parse(&document.name, &document.text)?;
        for import in &file.dependency {
            if known.get_file_by_name(import).is_none() && names.insert(import.clone()) {
                files.push(built_in(import)?);
            }
        }
        if names.insert(document.name.clone()) {
            files.push(file);
        }
    }
    let set = FileDescriptorSet { file: files }.encode_to_vec();
    let pool =
        descriptors::build(&set).map_err(|cause| format!("is not valid Protobuf ({cause})"))?;
    (pool.get_file_by_name(&text.main().name)).ok_or_else(|| "imports itself".to_owned())
}

fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    let binary = BASE64_STANDARD.decode(text).ok();
    let mut file = match binary.and_then(|it| FileDescriptorProto::decode(&it[..]).ok()) {
        Some(file) => file,
        None => protox_parse::parse(name, text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |it| it.start));
            let line = 1 + before.filter(|&it| it == b'\n').count();
            format!(
                "is not valid Protobuf (line {line}: {:.200})",
                error.to_string()
            )
        })?,
    };
    file.name = Some(name.to_owned());
    // Services and custom options say nothing about the bytes, and need files that may be missing.
    (file.options, file.service, file.source_code_info) = Default::default();
    file.extension
        .retain(|it| !it.extendee().contains("google.protobuf."));
    drop_custom_options(&mut file.message_type, &mut file.enum_type);
    Ok(file)
}

fn drop_custom_options(messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
    let is_standard = |option: &UninterpretedOption| !option.name.iter().any(|it| it.is_extension);
    for message in messages {
        (message.options.iter_mut()).for_each(|it| it.uninterpreted_option.retain(is_standard));
        let options = message.field.iter_mut().flat_map(|it| &mut it.options);
        options.for_each(|it| it.uninterpreted_option.retain(is_standard));
        message
            .oneof_decl
            .iter_mut()
            .for_each(|it| it.options = None);
        drop_custom_options(&mut message.nested_type, &mut message.enum_type);
    }
    for own in enums {
        (own.options.iter_mut()).for_each(|it| it.uninterpreted_option.retain(is_standard));
        own.value.iter_mut().for_each(|it| it.options = None);
    }
}

fn is_built_in(name: &str) -> bool {
    BUILT_IN_FOLDERS.iter().any(|it| name.starts_with(it))
}

/// One that is not in [`BUILT_IN_TYPES`] is empty, which will do if it only has options.
fn built_in(name: &str) -> Result<FileDescriptorProto, String> {
    if !is_built_in(name) {
        return Err(format!(
            "imports `{name}`, and does not bring it; use a `descriptor_set`, or a registry's references"
        ));
    }
    let is_named = |(package, file, _): &&(&str, &str, &str)| {
        name == format!("{}/{file}.proto", package.replace('.', "/"))
    };
    let content = BUILT_IN_TYPES.iter().find(is_named);
    let content =
        content.map(|(package, _, message)| format!("package {package}; message {message}"));
    parse(
        name,
        &format!("syntax = \"proto3\"; {}", content.unwrap_or_default()),
    )
}

/// The message of this full name, or else the file's first.
pub(super) fn find_message(
    file: &FileDescriptor,
    name: Option<&str>,
) -> Result<MessageDescriptor, String> {
    match name {
        Some(name) => find_in_pool(file.parent_pool(), name)
            .map_err(|fix| format!("has no message `{name}`; {fix}")),
        None => file
            .messages()
            .next()
            .ok_or_else(|| "has no message".to_owned()),
    }
}

/// An error is the fix.
pub(super) fn find_in_pool(pool: &DescriptorPool, name: &str) -> Result<MessageDescriptor, String> {
    pool.get_message_by_name(name.trim_start_matches('.'))
        .ok_or_else(|| {
            let own = pool
                .all_messages()
                .filter(|it| !it.is_map_entry() && well_known(it).is_none());
            suggest(name, own.map(|it| it.full_name().to_owned()))
        })
}

/// The file of a descriptor set that has `message_type`, or else its last, with what that imports.
pub(crate) fn schema_of_set(
    set: &SchemaFile,
    message_type: Option<&str>,
    key: &Key,
) -> Result<SchemaText, Problem> {
    let pool = descriptors::pool(set.content(), &key.join("descriptor_set"))?;
    let main = match message_type {
        Some(name) => find_in_pool(&pool, name).map(|it| it.parent_file()),
        None => (pool.files().last().filter(|it| !is_built_in(it.name())))
            .ok_or_else(|| "it is empty".to_owned()),
    };
    let main = main.map_err(|fix| key.problem("the descriptor set lacks the message").fix(fix))?;
    // A set has each file after its imports, so one pass from its end finds them all.
    let (mut needed, mut documents) = (HashSet::from([main.name().to_owned()]), Vec::new());
    for file in Vec::from_iter(pool.files()).iter().rev() {
        if needed.contains(file.name()) {
            let imports = file.dependencies().map(|it| it.name().to_owned());
            let references = Vec::from_iter(imports.filter(|it| !is_built_in(it)));
            needed.extend(references.iter().cloned());
            documents.push(SchemaDocument {
                name: file.name().to_owned(),
                text: BASE64_STANDARD.encode(file.encode_to_vec()),
                references,
            });
        }
    }
    documents.reverse();
    let format = SchemaFormat::Protobuf;
    Ok(SchemaText { format, documents })
}
