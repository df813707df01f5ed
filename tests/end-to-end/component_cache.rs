//! Keeps what `weir build` makes between runs of the tests, keyed by a digest of its inputs.
//!
//! No two builds of a Python or JavaScript child give the same bytes, so each new build would also
//! be compiled to native code anew. `make test-full` builds a child of each language in every run.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
};

use weir_tests::{Finished, Project, repository, source_files};

use crate::empty_folder;

/// Stands in for `weir` in a script. A project that was built before gets the files and the log of
/// that build.
const CACHING_WEIR: &str = r#"
weir() {
    [[ $1 == build ]] || { command weir "$@"; return; }
    local sources entry
    sources=$(find . \( -name '*.wasm' -o -name .weir -o -name node_modules -o -name __pycache__ \) \
        -prune -o -type f -print0 | sort -z | xargs -0 sha256sum | sha256sum)
    entry=$BUILD_CACHE/${sources%% *}
    if [[ -e $entry/log ]]; then
        cp -a "$entry/project/." .
    else
        rm -rf "$entry" && mkdir -p "$entry"
        command weir "$@" 2>"$entry/draft" || { cat "$entry/draft" >&2; return 1; }
        cp -a . "$entry/project"
        mv "$entry/draft" "$entry/log"
    fi
    cat "$entry/log" >&2
}
"#;

/// Runs `script` in `folder`. `sdk` is the folder in `guests` that it builds with, and `name` is
/// unique to the calling test.
pub fn run_with_cached_builds(folder: &Project, sdk: &str, name: &str, script: &str) -> Finished {
    let all = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{sdk}-{name}"));
    let cache = all.join(digest(&[
        &format!("guests/{sdk}"),
        "wit",
        "host/author/src/project",
    ]));
    if !cache.exists() {
        fs::remove_dir_all(&all).ok();
    }
    let cache = cache.display();
    let script = format!("BUILD_CACHE='{cache}'{CACHING_WEIR}{script}");
    folder.shell(&script).finish()
}

/// Returns a project with `CHILD.wasm`, built from `tests/sdks/SDK/CHILD`.
pub fn built_child(sdk: &str, child: &str) -> Project {
    let project = empty_folder().with_copy_of(&format!("tests/sdks/{sdk}/{child}"));
    run_with_cached_builds(&project, sdk, child, "weir build").exits(0);
    project
}

/// Covers the name and the content of every source file in these folders of the repository.
fn digest(folders: &[&str]) -> String {
    let mut hasher = DefaultHasher::new();
    for folder in folders.iter().map(|it| repository().join(it)) {
        for name in source_files(&folder) {
            (fs::read(folder.join(&name)).unwrap(), name).hash(&mut hasher);
        }
    }
    format!("{:016x}", hasher.finish())
}
