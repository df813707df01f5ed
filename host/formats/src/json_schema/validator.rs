//! Checks JSON against a JSON Schema.

use std::{error::Error, thread};

use boon::{CompileError, Compiler, Draft, ErrorKind, SchemaIndex, Schemas, UrlLoader};
use serde_json::Value as Json;

use crate::{json::not_json, schemas::SchemaText};

/// Where the schema seems to be, for its relative references.
const LOCATION: &str = "weir:///schema";

/// The keywords by which a schema applies another to the same value.
const IN_PLACE: [&str; 10] = [
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "dependencies",
    "dependentSchemas",
];
const MAX_IN_PLACE: usize = 5000;

/// The library recurses without a limit. These are the levels that any thread has room for, the
/// most that a thread of its own is given, and the stack that one level may take.
const SHALLOW_LEVELS: usize = 64;
const MAX_LEVELS: usize = 65_536;
const LEVEL_BYTES: usize = 16 << 10;

pub(super) struct Validator {
    /// The schemas that have one of [`IN_PLACE`]. Each may be entered once for each nested value.
    in_place: usize,
    schemas: Schemas,
    main: SchemaIndex,
}

/// The schema's references by name. Nothing else is loaded, from a file or from the network.
struct References(Vec<(String, Json)>);

impl UrlLoader for References {
    fn load(&self, url: &str) -> Result<Json, Box<dyn Error>> {
        let is_named = |name: &str| {
            let before = url.strip_suffix(name.trim_start_matches(['.', '/']));
            before.is_some_and(|it| it.is_empty() || it.ends_with('/'))
        };
        let named = self.0.iter().filter(|it| is_named(&it.0));
        let (_, json) = named
            .max_by_key(|it| it.0.len())
            .ok_or("it is not among the schema's references")?;
        Ok(json.clone())
    }
}

impl Validator {
    /// An error completes the sentence "the schema ...".
    pub fn new(text: &SchemaText) -> Result<Self, String> {
        let documents = text
            .documents
            .iter()
            .map(|it| Ok((it.name.clone(), it.json()?)));
        let documents = documents.collect::<Result<Vec<_>, String>>()?;
        let in_place = documents.iter().map(|it| count_in_place(&it.1)).sum();
        if in_place > MAX_IN_PLACE {
            return Err(format!(
                "has more than {MAX_IN_PLACE} of `$ref`, `anyOf` and the like"
            ));
        }
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        // Confluent's default.
        compiler.set_default_draft(Draft::V7);
        compiler.use_loader(Box::new(References(documents)));
        let unusable = |error: CompileError| {
            let cause = format!("{error:#}").replace(LOCATION, "");
            let cause = Vec::from_iter(cause.split_whitespace()).join(" ");
            format!("is not a usable JSON Schema ({cause:.300})")
        };
        (compiler.add_resource(LOCATION, text.main().json()?)).map_err(unusable)?;
        let main = compiler.compile(LOCATION, &mut schemas).map_err(unusable)?;
        Ok(Self {
            in_place,
            schemas,
            main,
        })
    }

    /// An error completes a sentence about the document, and quotes only the schema.
    pub fn check(&self, json: &[u8]) -> Result<(), String> {
        let document = serde_json::from_slice(json).map_err(|it| not_json(&it))?;
        match depth(&document) * (self.in_place + 1) {
            ..=SHALLOW_LEVELS => self.validate(&document),
            levels @ ..=MAX_LEVELS => thread::scope(|scope| {
                let builder =
                    thread::Builder::new().stack_size((levels + SHALLOW_LEVELS) * LEVEL_BYTES);
                let spawned = builder.spawn_scoped(scope, || self.validate(&document));
                // A lack of threads is no fault of the message, so it fails the step.
                spawned
                    .expect("a thread can be started")
                    .join()
                    .expect("validation does not panic")
            }),
            _ => Err("is nested too deeply for a JSON Schema with so many references".to_owned()),
        }
    }

    fn validate(&self, document: &Json) -> Result<(), String> {
        let Err(whole) = self.schemas.validate(document, self.main) else {
            return Ok(());
        };
        let mut error = &whole;
        while let Some(cause) = error
            .causes
            .first()
            .filter(|_| !matches!(error.kind, ErrorKind::AnyOf | ErrorKind::OneOf(_)))
        {
            error = cause;
        }
        let place = error.schema_url.trim_start_matches(LOCATION);
        Err(match (&error.kind, error.kind.keyword_path()) {
            (ErrorKind::Required { want }, _) => format!(
                "lacks `{}`, which its JSON Schema requires at `{place}`",
                want.join("`, `")
            ),
            (_, Some(path)) => format!("breaks its JSON Schema at `{place}/{}`", path.keyword),
            (_, None) => format!("breaks its JSON Schema at `{place}`"),
        })
    }
}

fn children(json: &Json) -> impl Iterator<Item = &Json> {
    let members = json.as_object().into_iter().flat_map(|it| it.values());
    members.chain(json.as_array().into_iter().flatten())
}

fn count_in_place(json: &Json) -> usize {
    let own = IN_PLACE.iter().any(|it| json.get(it).is_some());
    usize::from(own) + children(json).map(count_in_place).sum::<usize>()
}

fn depth(json: &Json) -> usize {
    1 + children(json).map(depth).max().unwrap_or(0)
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    use serde_json::{Map, json};

    let chain = |length: usize| {
        let link = |at: usize| json!({"$ref": format!("#/definitions/{at}")});
        let links = (0..length).map(|at| (at.to_string(), link(at + 1)));
        let last = (
            length.to_string(),
            json!({"type": "array", "items": link(0)}),
        );
        let schema =
            json!({"allOf": [link(0)], "definitions": Map::from_iter(links.chain([last]))});
        Validator::new(&SchemaText::single(
            crate::schemas::SchemaFormat::Json,
            &schema.to_string(),
        )?)
    };
    let nested = |depth: usize, inner: &str| "[".repeat(depth) + inner + &"]".repeat(depth);
    let validator = chain(600).unwrap();
    assert_eq!(validator.check(nested(10, "").as_bytes()), Ok(()));
    assert!((validator.check(nested(10, "1").as_bytes())).is_err_and(|it| it.contains("600/type")));
    assert!(
        (validator.check(nested(120, "").as_bytes())).is_err_and(|it| it.contains("too deeply"))
    );
    assert!(chain(MAX_IN_PLACE).is_err_and(|it| it.contains("more than 5000")));
    assert_eq!(chain(3).unwrap().check(nested(9, "").as_bytes()), Ok(()));
}
