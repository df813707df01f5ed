//! Follows a path through a JSON Schema, to the type of the value there.

use serde_json::Value as Json;
use weir_core::records::FieldType;

use crate::schemas::SchemaText;

/// The most schemas that are looked at for one value, since references may form a cycle.
const MAX_ALTERNATIVES: usize = 1000;

/// The documents by name, the main one last.
pub(super) struct Shapes(Vec<(String, Json)>);

/// A schema, and the document that it is in.
type Node<'a> = (&'a Json, &'a Json);

impl Shapes {
    pub fn new(text: &SchemaText) -> Result<Self, String> {
        let documents = text
            .documents
            .iter()
            .map(|it| Ok((it.name.clone(), it.json()?)));
        documents.collect::<Result<_, _>>().map(Self)
    }

    /// The type at `path` in each record, which are the items at `each`. `None` if the schema has
    /// nothing there.
    pub fn field_type(&self, each: Option<&[String]>, path: &[String]) -> Option<FieldType> {
        let main = &self.0.last()?.1;
        let mut nodes = self.alternatives(vec![(main, main)]);
        if let Some(each) = each {
            nodes = each.iter().fold(nodes, |it, name| self.member(&it, name));
            nodes = Some(self.member(&nodes, "0"))
                .filter(|it| !it.is_empty())
                .unwrap_or(nodes);
        }
        let nodes = path.iter().fold(nodes, |it, name| self.member(&it, name));
        let mut kinds = nodes.iter().flat_map(|it| own_types(it.0));
        let first = kinds.next().filter(|&first| kinds.all(|it| it == first));
        (!nodes.is_empty()).then(|| first.unwrap_or(FieldType::Json))
    }

    fn member<'a>(&'a self, nodes: &[Node<'a>], name: &str) -> Vec<Node<'a>> {
        let found = nodes.iter().filter_map(|&(schema, document)| {
            let item = name.parse::<usize>().ok().map(|_| &schema["items"]);
            let choices = [
                Some(&schema["properties"][name]),
                item,
                Some(&schema["additionalProperties"]),
            ];
            Some((
                choices.into_iter().flatten().find(|it| it.is_object())?,
                document,
            ))
        });
        self.alternatives(found.collect())
    }

    /// Adds the schemas that `nodes` refer to or are made of.
    fn alternatives<'a>(&'a self, mut nodes: Vec<Node<'a>>) -> Vec<Node<'a>> {
        let mut next = 0;
        while let Some(&(schema, document)) =
            nodes.get(next).filter(|_| nodes.len() < MAX_ALTERNATIVES)
        {
            nodes.extend(
                schema["$ref"]
                    .as_str()
                    .and_then(|it| self.target(it, document)),
            );
            let parts = ["allOf", "anyOf", "oneOf"]
                .into_iter()
                .filter_map(|it| schema[it].as_array());
            nodes.extend(parts.flatten().map(|it| (it, document)));
            next += 1;
        }
        nodes
    }

    fn target<'a>(&'a self, reference: &str, own: &'a Json) -> Option<Node<'a>> {
        let document = match reference.split('#').next()? {
            "" => own,
            name => {
                &self
                    .0
                    .iter()
                    .find(|it| it.0.ends_with(name.trim_start_matches("./")))?
                    .1
            }
        };
        Some((
            document.pointer(reference.split_once('#').map_or("", |it| it.1))?,
            document,
        ))
    }
}

fn own_types(schema: &Json) -> impl Iterator<Item = FieldType> {
    let names = schema["type"]
        .as_array()
        .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    names.iter().filter_map(|name| match name.as_str()? {
        "null" => None,
        "boolean" => Some(FieldType::Boolean),
        "integer" => Some(FieldType::Integer),
        "number" => Some(FieldType::Number),
        "string" if schema["format"] == "date-time" => Some(FieldType::Timestamp),
        "string" => Some(FieldType::String),
        _ => Some(FieldType::Json),
    })
}
