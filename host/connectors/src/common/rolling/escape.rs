//! Writes a field's value as a part of a path, such that it stays one name and differs from all others,
//! and reads it back.

use std::fmt::Write;

use percent_encoding::percent_decode_str;

/// What Hive, Spark, pyarrow and DuckDB read as null after `name=`.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// `follows_key` says that the value comes right after a `=`. Elsewhere, readers would skip a name that
/// starts with `_`.
pub(super) fn push_null(follows_key: bool, out: &mut String) {
    out.push_str(if follows_key { HIVE_NULL } else { "(null)" });
}

/// Percent-encodes all but letters, digits, `-`, `_` and `.`, and also a `separator` that ends the value.
pub(super) fn push_value(
    value: &[u8],
    follows_key: bool,
    separator: Option<char>,
    out: &mut String,
) {
    if value.is_empty() && !follows_key {
        return out.push_str("(empty)");
    }
    // Readers skip a name that starts with `.` or `_`, and DuckDB reads `null` as null.
    let mut is_special_start =
        matches!(value.first(), Some(b'.' | b'_')) || value.eq_ignore_ascii_case(b"null");
    for part in value.utf8_chunks() {
        for letter in part.valid().chars() {
            let is_plain = letter.is_alphanumeric() || matches!(letter, '-' | '_' | '.');
            match !std::mem::take(&mut is_special_start) && is_plain && Some(letter) != separator {
                true => out.push(letter),
                false => push_escaped(letter.encode_utf8(&mut [0; 4]).as_bytes(), out),
            }
        }
        push_escaped(part.invalid(), out);
    }
}

/// The name and the value of each folder such as `site=oslo` in a file's `path`.
pub(crate) fn partition_values(path: &str) -> Vec<(String, Option<Vec<u8>>)> {
    let (folders, _) = path.rsplit_once('/').unwrap_or_default();
    let pairs = folders.split('/').filter_map(|it| it.split_once('='));
    let decode = |(name, value): (&str, &str)| {
        let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
        (
            name,
            (value != HIVE_NULL).then(|| percent_decode_str(value).collect()),
        )
    };
    pairs.filter(|it| !it.0.is_empty()).map(decode).collect()
}

fn push_escaped(bytes: &[u8], out: &mut String) {
    for byte in bytes {
        write!(out, "%{byte:02X}").ok();
    }
}
