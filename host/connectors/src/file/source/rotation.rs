//! The names that rotation gives a file: `app.log.1`, `app.log-20270101`, and those with `.gz` or `.zst`.

use std::sync::LazyLock;

use regex::Regex;

static SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\.[0-9]+|[._-][0-9]{4}[0-9._T:-]{2,})$").expect("it is a valid expression")
});

/// The name before compression, if this is an archive's.
pub(super) fn unpacked(name: &str) -> Option<&str> {
    name.strip_suffix(".gz").or(name.strip_suffix(".zst"))
}

/// The names of which `name` could be a rotation, longest first.
pub(super) fn originals(name: &str) -> impl Iterator<Item = &str> {
    let plain = unpacked(name).unwrap_or(name);
    let is_in_suffix = |it: char| it.is_ascii_digit() || "._T:-".contains(it);
    let earliest = plain.trim_end_matches(is_in_suffix).len();
    let cuts = (earliest..plain.len()).rev();
    let cuts = cuts.filter(|&at| SUFFIX.is_match(&plain[at..]));
    let names = unpacked(name)
        .into_iter()
        .chain(cuts.map(|it| &plain[..it]));
    names.filter(|it| !it.is_empty() && !it.ends_with('/'))
}

/// The further names of which `name` could be a rotation: `app.log` for `app.1.log`,
/// `app-20270101.log` and `old/app.log.1`. Other files have such names too, so only content can tell.
pub(super) fn distant_originals(name: &str) -> Vec<String> {
    let plain = unpacked(name).unwrap_or(name);
    let (stem, extension) = plain.split_at(stem(plain).len());
    let mut names = Vec::new();
    if !SUFFIX.is_match(extension) {
        names.extend(originals(stem).map(|it| format!("{it}{extension}")));
    }
    let in_parent = |name: &str| {
        let (folder, own) = name.rsplit_once('/')?;
        let parent = folder.rfind('/').map_or("", |at| &folder[..=at]);
        Some(format!("{parent}{own}"))
    };
    let beside = originals(name).chain(names.iter().map(String::as_str));
    let above = Vec::from_iter(beside.filter_map(in_parent));
    names.extend(above);
    names
}

/// What a file and all its rotations have in common.
pub(super) fn family(name: &str) -> &str {
    originals(name).last().unwrap_or(name)
}

/// Its family, and the distant ones to which it could belong.
pub(super) fn families(name: &str) -> impl Iterator<Item = String> + use<> {
    (distant_originals(name).into_iter()).chain([family(name).to_owned()])
}

/// The 2 of `app.log.2.gz`. A higher one is older.
pub(super) fn generation(name: &str) -> u8 {
    let suffix = unpacked(name).unwrap_or(name).rsplit_once('.');
    suffix.and_then(|it| it.1.parse().ok()).unwrap_or(0)
}

/// What the name of a file's archive starts with: `app` for `app.log`, and `app.log` for `app.log.1`.
pub(super) fn stem(name: &str) -> &str {
    let dot = name.rfind('.').filter(|at| !name[*at..].contains('/'));
    dot.map_or(name, |at| &name[..at])
}
