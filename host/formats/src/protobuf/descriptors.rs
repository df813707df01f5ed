//! Loads an untrusted descriptor set. `prost-reflect` assumes that `protoc` wrote it, so this
//! checks what could make the library hang or panic.

use std::{collections::HashMap, panic::catch_unwind};

use prost_reflect::{
    Cardinality, DescriptorPool, Kind, MessageDescriptor,
    prost::Message,
    prost_types::{FileDescriptorProto, FileDescriptorSet},
};
use weir_manifest::{Key, Problem};

/// The library follows every path through `import public`, even round a cycle.
const MAX_REEXPORTS: usize = 1000;

const UNKNOWN_SYNTAX: &str = "is neither proto2 nor proto3";

/// The pool includes the well-known types.
pub(super) fn pool(bytes: &[u8], key: &Key) -> Result<DescriptorPool, Problem> {
    build(bytes).map_err(|cause| match cause.ends_with(UNKNOWN_SYNTAX) {
        true => (key.problem(cause))
            .fix("editions cannot be read; make the set from a copy with `syntax = \"proto2\"`"),
        false => (key.problem(format!("this is not a whole descriptor set ({cause})")))
            .fix("make one with `protoc --include_imports --descriptor_set_out=FILE NAME.proto`"),
    })
}

pub(super) fn build(bytes: &[u8]) -> Result<DescriptorPool, String> {
    let set = FileDescriptorSet::decode(bytes).map_err(|it| it.to_string())?;
    let is_known = |file: &&FileDescriptorProto| {
        matches!(file.syntax.as_deref(), None | Some("proto2" | "proto3"))
    };
    if let Some(file) = set.file.iter().find(|it| !is_known(it)) {
        return Err(format!("`{}` {UNKNOWN_SYNTAX}", file.name()));
    }
    check_reexports(&set)?;
    let build = || {
        let mut pool = DescriptorPool::global();
        let built = pool.decode_file_descriptor_set(bytes);
        built.map(|()| pool).map_err(|it| it.to_string())
    };
    let built = catch_unwind(build).unwrap_or_else(|_| Err("it is damaged".to_owned()));
    let pool = built?;
    let invalid = (pool.all_messages()).find(|it| it.is_map_entry() && !is_valid_map_entry(it));
    match invalid {
        Some(entry) => Err(format!("`{}` is no map", entry.full_name())),
        None => Ok(pool),
    }
}

fn check_reexports(set: &FileDescriptorSet) -> Result<(), String> {
    let (known, mut paths) = (DescriptorPool::global(), HashMap::new());
    for file in &set.file {
        let mut count = 0;
        for &at in &file.public_dependency {
            let earlier = file.dependency.get(at as usize).and_then(|name| {
                let known = || known.get_file_by_name(name).map(|_| 0);
                paths.get(name.as_str()).copied().or_else(known)
            });
            count += 1 + earlier.unwrap_or(MAX_REEXPORTS);
            if count > MAX_REEXPORTS {
                return Err(format!(
                    "`{}` has an `import public` of a file that does not stand before it, or of more than {MAX_REEXPORTS}",
                    file.name()
                ));
            }
        }
        paths.insert(file.name(), count);
    }
    Ok(())
}

fn is_valid_map_entry(entry: &MessageDescriptor) -> bool {
    let single = |number| {
        let field = entry.get_field(number);
        field.filter(|it| it.cardinality() != Cardinality::Repeated)
    };
    let is_key = |kind: Kind| {
        !matches!(
            kind,
            Kind::Double | Kind::Float | Kind::Bytes | Kind::Message(_) | Kind::Enum(_)
        )
    };
    single(1).is_some_and(|it| is_key(it.kind())) && single(2).is_some()
}
