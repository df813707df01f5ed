//! Reads a manifest's text into its types.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::{
    Spanned,
    de::{DeArray, DeTable, DeValue, ValueDeserializer},
};

use crate::{
    HostManifest, Key, Manifest, Problem, Registry, suggest, validate::validate,
    variables::Substitutions,
};

const MAX_MANIFEST_BYTES: u64 = 1 << 20;

/// The keys of a `[[downstream]]` that do not depend on its type.
const ROUTING_KEYS: [&str; 4] = ["from", "keep", "where", "select"];

/// A manifest's text, kept so that problems can point into it.
#[derive(Clone, Debug)]
pub struct Document {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    name: Option<String>,
    pub(crate) is_host: bool,
}

impl Document {
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
            name: None,
            is_host: false,
        }
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        Self::read_from(File::open(path)?, path)
    }

    /// `path` is what it is called.
    pub fn read_from(content: impl Read, path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        content
            .take(MAX_MANIFEST_BYTES + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_MANIFEST_BYTES {
            return Err(io::Error::other("a manifest may be at most 1 MiB"));
        }
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(Self::new(path, text)),
            (_, _, true) => Err(io::Error::other("it is not text; save it as UTF-8")),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the manifest's paths are relative to.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn step_name(&self) -> String {
        let stem = self.path.file_stem().unwrap_or_default();
        self.name
            .clone()
            .unwrap_or_else(|| stem.to_string_lossy().into_owned())
    }

    pub fn parse<R: Registry>(
        &mut self,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Manifest, Problem> {
        self.parse_with::<R>(lookup, |_| None)
    }

    /// For running the child alone, where brokers' addresses and secrets need not be set.
    pub fn parse_offline<R: Registry>(
        &mut self,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Manifest, Problem> {
        self.parse_with::<R>(lookup, offline_value)
    }

    /// Likewise, for running all of the step but its source and sinks.
    pub fn parse_offline_step<R: Registry>(
        &mut self,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Manifest, Problem> {
        self.parse_with::<R>(lookup, offline_step_value)
    }

    pub fn parse_host(
        &mut self,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<HostManifest, Problem> {
        self.is_host = true;
        let (root, variables) = expanded(&self.text, lookup, |_| None)?;
        let host = HostManifest::deserialize(ValueDeserializer::from(root))
            .map_err(|error| explain_misfit(&error, &variables))?;
        host.validate().map_err(|it| variables.conceal(it))?;
        Ok(host)
    }

    fn parse_with<R: Registry>(
        &mut self,
        lookup: &dyn Fn(&str) -> Option<String>,
        unset: fn(&Key) -> Option<&'static str>,
    ) -> Result<Manifest, Problem> {
        let (mut root, variables) = expanded(&self.text, lookup, unset)?;
        self.name = root
            .get_ref()
            .get("name")
            .and_then(|name| name.get_ref().as_str())
            .map(str::to_owned);
        nest_connectors(&mut root)?;
        let manifest = Manifest::<R::Source, R::Target>::deserialize(ValueDeserializer::from(root))
            .map_err(|error| explain_misfit(&error, &variables))?
            .erase_connectors();
        validate(&manifest).map_err(|it| variables.conceal(it))?;
        Ok(manifest)
    }
}

/// What stands in for an unset variable at `key`, when no source or sink is used. `None` if it must
/// be set.
fn offline_value(key: &Key) -> Option<&'static str> {
    let path: Vec<&str> = key.0.iter().map(String::as_str).collect();
    match path[..] {
        ["child", "allow", "env", ..] => Some("unset"),
        ["decode", "registry", ..] | ["lookup", "decode", "registry", ..] => Some("0"),
        ["child" | "decode" | "fields", ..] | ["lookup", "decode" | "fields" | "on", ..] => None,
        // It reads as text, a count, a time and a size.
        _ => Some("0"),
    }
}

/// Like [`offline_value`], when the further children and the expressions run too.
fn offline_step_value(key: &Key) -> Option<&'static str> {
    let path: Vec<&str> = key.0.iter().map(String::as_str).collect();
    match path[..] {
        [
            "downstream",
            "where" | "select" | "component" | "parameters" | "state",
            ..,
        ]
        | ["dedupe", ..] => None,
        _ => offline_value(key),
    }
}

fn expanded<'a>(
    text: &'a str,
    lookup: &dyn Fn(&str) -> Option<String>,
    unset: fn(&Key) -> Option<&'static str>,
) -> Result<(Spanned<DeValue<'a>>, Substitutions), Problem> {
    let table = DeTable::parse(text).map_err(|error| explain_syntax(&error))?;
    let mut root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
    let mut variables = Substitutions::default();
    variables.apply(&mut root, &Key::default(), lookup, unset)?;
    Ok((root, variables))
}

/// Serde forgets spans inside a table that is tagged by one of its own keys, so
/// `{ type = "amqp", .. }` is read as `{ amqp = { .. } }`.
fn nest_connectors(root: &mut Spanned<DeValue<'_>>) -> Result<(), Problem> {
    let DeValue::Table(root) = root.get_mut() else {
        return Ok(());
    };
    for name in ["source", "dead_letter"] {
        root.get_mut(name).map_or(Ok(()), nest_under_type)?;
    }
    if let Some(lookups) = root.get_mut("lookup") {
        for lookup in entries_of("lookup", lookups)?.iter_mut() {
            if let DeValue::Table(lookup) = lookup.get_mut() {
                lookup.get_mut("source").map_or(Ok(()), nest_under_type)?;
            }
        }
    }
    let Some(downstream) = root.get_mut("downstream") else {
        return Ok(());
    };
    for entry in entries_of("downstream", downstream)?.iter_mut() {
        let mut routing = DeTable::new();
        if let DeValue::Table(table) = entry.get_mut() {
            routing.extend(
                ROUTING_KEYS
                    .iter()
                    .filter_map(|&key| table.remove_entry(key)),
            );
        }
        nest_under_type(entry)?;
        routing.insert(Spanned::new(entry.span(), "target".into()), entry.clone());
        *entry.get_mut() = DeValue::Table(routing);
    }
    Ok(())
}

fn entries_of<'a, 'i>(
    name: &str,
    section: &'a mut Spanned<DeValue<'i>>,
) -> Result<&'a mut DeArray<'i>, Problem> {
    let span = section.span();
    match section.get_mut() {
        DeValue::Array(entries) => Ok(entries),
        _ => Err(Problem::at(span, format!("`{name}` is a list"))
            .fix(format!("write `[[{name}]]`, with double brackets"))),
    }
}

fn nest_under_type(value: &mut Spanned<DeValue<'_>>) -> Result<(), Problem> {
    let span = value.span();
    let untyped = || {
        Problem::at(span.clone(), "this needs a `type`")
            .fix("make it a table with a key such as `type = \"file\"`")
    };
    let DeValue::Table(table) = value.get_mut() else {
        return Err(untyped());
    };
    let kind = table.remove("type").ok_or_else(untyped)?;
    let kind_span = kind.span();
    let DeValue::String(kind) = kind.into_inner() else {
        return Err(untyped());
    };
    let settings = Spanned::new(span, DeValue::Table(std::mem::take(table)));
    table.insert(Spanned::new(kind_span, kind), settings);
    Ok(())
}

fn explain_syntax(error: &toml::de::Error) -> Problem {
    let problem = Problem::at(error.span().unwrap_or(0..0), "this is not valid TOML");
    if error.message().contains("escape") || error.message().contains("unicode") {
        return problem.fix("put text that has backslashes in single quotes");
    }
    problem.fix(error.message())
}

/// Serde's words quote the value, so for one that came from a variable they are left out.
fn explain_misfit(error: &toml::de::Error, variables: &Substitutions) -> Problem {
    let span = error.span().unwrap_or(0..0);
    let Some(names) = variables.at(&span) else {
        return variables.conceal(explain_shape(error));
    };
    let problem = Problem::at(span, format!("the value of `{names}` does not fit here"));
    match error.message().rsplit_once(", expected ") {
        Some((_, expected)) => problem.fix(format!("this takes {expected}")),
        None => problem.fix(variables.conceal(explain_shape(error)).message),
    }
}

fn explain_shape(error: &toml::de::Error) -> Problem {
    let message = error.message();
    let problem = |message: String| Problem::at(error.span().unwrap_or(0..0), message);
    let mut quoted = message.split('`').skip(1).step_by(2);
    let name = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") {
        let closest = suggest(name, quoted.clone().chain(ROUTING_KEYS));
        let fix = match closest.ends_with('?') && !ROUTING_KEYS.contains(&name) {
            true => closest,
            false => suggest(name, quoted),
        };
        problem(format!("unknown key `{name}`")).fix(fix)
    } else if message.starts_with("unknown variant") {
        problem(format!("unknown value `{name}`")).fix(suggest(name, quoted))
    } else if message.starts_with("missing field") {
        let fix = match name {
            "source" => "add a `[source]` section".to_owned(),
            "downstream" => "add a `[[downstream]]` section".to_owned(),
            _ => format!("add `{name} = ...` here"),
        };
        problem(format!("`{name}` is missing")).fix(fix)
    } else if let Some((found, expected)) = message.rsplit_once(", expected ") {
        problem(found.to_owned()).fix(format!("write {expected}"))
    } else if message.starts_with("wanted ") {
        problem("this takes one of a few words".to_owned()).fix("write the word in quotes")
    } else {
        problem(message.to_owned())
    }
}
