//! Checks JSON against a JSON Schema.

use std::error::Error;

use boon::{CompileError, Compiler, Draft, ErrorKind, SchemaIndex, Schemas, UrlLoader};
use serde_json::Value as Json;

use crate::{json::not_json, schemas::SchemaText};

/// Where the schema seems to be, for its relative references.
const LOCATION: &str = "weir:///schema";

pub(super) struct Validator {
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
        let documents = documents.collect::<Result<_, String>>()?;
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
        Ok(Self { schemas, main })
    }

    /// An error completes a sentence about the document, and quotes only the schema.
    pub fn check(&self, json: &[u8]) -> Result<(), String> {
        let document = serde_json::from_slice(json).map_err(|it| not_json(&it))?;
        let Err(whole) = self.schemas.validate(&document, self.main) else {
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
