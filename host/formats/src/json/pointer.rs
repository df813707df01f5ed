//! Finds the values at several JSON pointers (RFC 6901) in one pass.

use std::collections::BTreeMap;

use weir_manifest::{Key, Problem};

use super::scan::{each_member, not_json, trim};

const MAX_DEPTH: usize = 64;

/// Splits a pointer from the manifest into its unescaped parts.
pub(crate) fn parse_pointer(pointer: &str, key: &Key) -> Result<Vec<String>, Problem> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        let path = pointer.trim_start_matches(['$', '.']).replace('.', "/");
        return Err(key
            .problem("a JSON pointer starts with `/`")
            .fix(format!("did you mean `/{path}`?")));
    }
    let unescape = |part: &str| part.replace("~1", "/").replace("~0", "~");
    let path: Vec<String> = pointer.split('/').skip(1).map(unescape).collect();
    if path.len() > MAX_DEPTH {
        return Err(key.problem(format!("a pointer has at most {MAX_DEPTH} parts")));
    }
    Ok(path)
}

/// The pointer to the top-level member `name`.
pub(crate) fn pointer_to(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// A prefix tree of pointers. Each pointer has a slot, which is its index among the results.
#[derive(Clone, Default)]
pub(crate) struct PointerTree {
    /// The slots of the pointers that end here.
    pub(super) slots: Vec<usize>,
    pub(super) children: BTreeMap<String, PointerTree>,
}

impl PointerTree {
    pub fn add(&mut self, path: &[String], slot: usize) {
        match path.split_first() {
            Some((first, rest)) => self
                .children
                .entry(first.clone())
                .or_default()
                .add(rest, slot),
            None => self.slots.push(slot),
        }
    }

    /// Puts the JSON text at each pointer in its slot of `found`, which must start as all `None`.
    ///
    /// An XML element becomes a list only where it is repeated, so with `is_xml` the index 0 also
    /// matches a single element.
    pub fn find<'a>(
        &self,
        json: &'a str,
        is_xml: bool,
        found: &mut [Option<&'a str>],
    ) -> Result<(), String> {
        let json = trim(json);
        self.search(json, is_xml, found)?;
        // Otherwise a list of records would pass as one record of nulls.
        let misses = || self.children.keys().all(|it| is_name(it));
        match json.starts_with('[') && self.slots.is_empty() && misses() {
            true => Err(
                "is a list; to take its items as records, add `[decode]` with `each = \"\"`"
                    .to_owned(),
            ),
            false => Ok(()),
        }
    }

    fn search<'a>(
        &self,
        json: &'a str,
        is_xml: bool,
        found: &mut [Option<&'a str>],
    ) -> Result<(), String> {
        for &slot in &self.slots {
            found[slot] = Some(json);
        }
        let mut nested = Ok(());
        each_member(json, |name, value| {
            if let Some(next) = self.children.get(name).filter(|_| nested.is_ok()) {
                nested = next.enter(name, value, is_xml, found);
            }
        })
        .map_err(|error| match json {
            // The first line of an indented document.
            "[" | "{" => format!(
                "{}; if a file is one document, set `format = \"whole\"` and add `[decode]`",
                not_json(&error)
            ),
            _ => not_json(&error),
        })?;
        nested
    }

    /// Handles the member `name`, which is this node of the tree.
    fn enter<'a>(
        &self,
        name: &str,
        value: &'a str,
        is_xml: bool,
        found: &mut [Option<&'a str>],
    ) -> Result<(), String> {
        let earlier = self.slots.first().and_then(|&slot| found[slot]);
        if earlier.map_or_else(|| self.has_found(found), |it| it != value) {
            return Err(format!("has `{name}` twice, so a field has two values"));
        }
        if self.children.is_empty() || earlier.is_some() {
            (self.slots.iter()).for_each(|&slot| found[slot] = Some(value));
            return Ok(());
        }
        if is_xml && !value.starts_with('[') {
            if let Some(first) = self.children.get("0") {
                first.enter(name, value, is_xml, found)?;
            }
        } else if is_xml && self.children.keys().any(|it| is_name(it)) {
            let fix = format!("give a `pointer` the number of one, as in `/{name}/0`");
            return Err(format!("has a list of `{name}`; {fix}"));
        }
        self.search(value, is_xml, found)
    }

    fn has_found(&self, found: &[Option<&str>]) -> bool {
        self.slots.iter().any(|&slot| found[slot].is_some())
            || self.children.values().any(|it| it.has_found(found))
    }
}

fn is_name(part: &str) -> bool {
    part.parse::<usize>().is_err()
}
