//! Parses an Avro schema. An error completes the sentence "the schema ...".

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value as Json;

use super::{defaults, logical::Logical};
use crate::schemas::SchemaText;

/// Matching two unions takes the product of their sizes.
const MAX_BRANCHES: usize = 1000;

/// An index into [`Schema::types`], by which a type can refer to itself.
pub(super) type TypeId = usize;

pub(super) struct Schema {
    pub types: Vec<Type>,
    pub root: TypeId,
}

pub(super) enum Type {
    Scalar(Primitive, Option<Logical>),
    Fixed(Name, usize, Option<Logical>),
    Enum(Enum),
    Record(Record),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Primitive {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
}

pub(super) struct Name {
    pub full: String,
    aliases: Vec<String>,
}

pub(super) struct Enum {
    pub name: Name,
    pub symbols: IndexSet<String>,
    pub default: Option<String>,
}

pub(super) struct Record {
    pub name: Name,
    pub fields: IndexMap<String, Field>,
}

pub(super) struct Field {
    pub kind: TypeId,
    pub aliases: Vec<String>,
    /// In the binary encoding.
    pub default: Option<Vec<u8>>,
}

impl Name {
    /// Whether a reader's type of this name reads a writer's type. Namespaces do not count.
    pub fn reads(&self, writer: &Self) -> bool {
        let mut own = self.aliases.iter().chain([&self.full]);
        own.any(|it| split(it).1 == split(&writer.full).1)
    }
}

/// The namespace and the simple name.
fn split(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}

impl Type {
    pub fn scalar(&self) -> Option<(Primitive, Option<Logical>)> {
        match *self {
            Self::Scalar(primitive, logical) => Some((primitive, logical)),
            Self::Fixed(_, size, logical) => Some((Primitive::Fixed(size), logical)),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Primitive::Null, _))
    }

    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Fixed(name, ..)
            | Self::Enum(Enum { name, .. })
            | Self::Record(Record { name, .. }) => Some(name),
            _ => None,
        }
    }

    /// For errors, such as "long" or "plant.Reading".
    pub fn describe(&self) -> String {
        match self {
            Self::Scalar(primitive, _) => format!("{primitive:?}").to_lowercase(),
            Self::Array(_) => "array".to_owned(),
            Self::Map(_) => "map".to_owned(),
            _ => (self.name()).map_or("union", |it| &it.full).to_owned(),
        }
    }
}

impl Schema {
    /// The named types of each document are known to the later ones.
    pub fn parse(text: &SchemaText) -> Result<Self, String> {
        let documents = text.documents.iter().map(|it| it.json());
        let documents = documents.collect::<Result<Vec<_>, _>>()?;
        let (mut parser, mut root) = (Parser::default(), 0);
        for document in &documents {
            root = parser.parse(document, "")?;
        }
        let Parser {
            types, defaults, ..
        } = parser;
        let mut schema = Self { types, root };
        defaults::encode_all(&mut schema, &defaults, text.size());
        Ok(schema)
    }

    /// The type itself, or its other branch if it is a union with only null.
    pub fn without_null(&self, id: TypeId) -> TypeId {
        let Type::Union(branches) = &self.types[id] else {
            return id;
        };
        let mut others = branches.iter().filter(|&&it| !self.types[it].is_null());
        match (others.next(), others.next()) {
            (Some(&only), None) => only,
            _ => id,
        }
    }

    /// A registry's wire format writes such a value without its length.
    pub fn is_plain_bytes(&self) -> bool {
        matches!(self.types[self.root], Type::Scalar(Primitive::Bytes, None))
    }
}

#[derive(Default)]
struct Parser<'a> {
    types: Vec<Type>,
    /// A later definition wins, since two references may each define a type that they share.
    names: HashMap<String, TypeId>,
    defaults: defaults::Written<'a>,
}

impl<'a> Parser<'a> {
    /// `serde_json` has limited the depth of this recursion.
    fn parse(&mut self, json: &'a Json, namespace: &str) -> Result<TypeId, String> {
        let kind = match (json, &json["type"]) {
            (Json::Array(branches), _) => return self.union(branches, namespace),
            (Json::String(kind), _) | (_, Json::String(kind)) => kind.as_str(),
            (_, Json::Null) => return Err("has a type or a field without a `type`".to_owned()),
            (_, inner) => return self.parse(inner, namespace),
        };
        let primitive = match kind {
            "null" => Primitive::Null,
            "boolean" => Primitive::Boolean,
            "int" => Primitive::Int,
            "long" => Primitive::Long,
            "float" => Primitive::Float,
            "double" => Primitive::Double,
            "bytes" => Primitive::Bytes,
            "string" => Primitive::String,
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                return self.named(kind, json, namespace);
            }
            "array" if json.is_object() => {
                let items = self.parse(member(json, "items", kind)?, namespace)?;
                return Ok(self.add(Type::Array(items)));
            }
            "map" if json.is_object() => {
                let values = self.parse(member(json, "values", kind)?, namespace)?;
                return Ok(self.add(Type::Map(values)));
            }
            name => {
                let found = self.names.get(&format!("{namespace}.{name}"));
                let found = found.or(self.names.get(name)).copied();
                return found.ok_or_else(|| {
                    format!("uses the type `{name}`, and does not define it first")
                });
            }
        };
        Ok(self.add(Type::Scalar(primitive, Logical::of(json, primitive)?)))
    }

    fn add(&mut self, kind: Type) -> TypeId {
        self.types.push(kind);
        self.types.len() - 1
    }

    fn union(&mut self, branches: &'a [Json], namespace: &str) -> Result<TypeId, String> {
        if branches.len() > MAX_BRANCHES {
            return Err(format!("has a union of more than {MAX_BRANCHES} types"));
        }
        let branches = branches.iter().map(|it| self.parse(it, namespace));
        let branches = branches.collect::<Result<Vec<_>, _>>()?;
        if branches
            .iter()
            .any(|&it| matches!(self.types[it], Type::Union(_)))
        {
            return Err("has a union directly inside a union".to_owned());
        }
        Ok(self.add(Type::Union(branches)))
    }

    fn named(&mut self, kind: &str, json: &'a Json, enclosing: &str) -> Result<TypeId, String> {
        let own = name_of(json, kind)?;
        let full = match json["namespace"].as_str().unwrap_or(enclosing) {
            namespace if namespace.is_empty() || own.contains('.') => own.to_owned(),
            namespace => format!("{namespace}.{own}"),
        };
        if full.len() > MAX_NAME_BYTES {
            return Err(format!("has a name of more than {MAX_NAME_BYTES} bytes"));
        }
        // A placeholder, so that a record's fields can refer to it.
        let id = self.add(Type::Scalar(Primitive::Null, None));
        self.names.insert(full.clone(), id);
        let aliases = texts(&json["aliases"]);
        let name = Name { full, aliases };
        self.types[id] = match kind {
            "enum" => enumeration(name, json)?,
            "fixed" => {
                let size = json["size"].as_u64().and_then(|it| u32::try_from(it).ok());
                let size = size.ok_or_else(|| format!("gives `{own}` no `size`"))? as usize;
                Type::Fixed(name, size, Logical::of(json, Primitive::Fixed(size))?)
            }
            _ => self.record(id, name, json)?,
        };
        Ok(id)
    }

    fn record(&mut self, id: TypeId, name: Name, json: &'a Json) -> Result<Type, String> {
        let list = json["fields"].as_array();
        let list = list.ok_or_else(|| format!("gives `{}` no list of `fields`", name.full))?;
        let mut fields = IndexMap::new();
        for (index, written) in list.iter().enumerate() {
            let own = name_of(written, "field")?;
            let field = Field {
                kind: self.parse(member(written, "type", "field")?, split(&name.full).0)?,
                aliases: texts(&written["aliases"]),
                default: None,
            };
            if fields.insert(own.to_owned(), field).is_some() {
                return Err(format!("gives `{}` the field `{own}` twice", name.full));
            }
            (self.defaults).extend(written.get("default").map(|it| ((id, index), it)));
        }
        Ok(Type::Record(Record { name, fields }))
    }
}

/// A namespace is copied into each name inside it.
const MAX_NAME_BYTES: usize = 1024;

fn enumeration(name: Name, json: &Json) -> Result<Type, String> {
    let symbols = IndexSet::from_iter(texts(&json["symbols"]));
    if json["symbols"].as_array().map(Vec::len) != Some(symbols.len()) {
        return Err(format!(
            "gives `{}` no list of distinct `symbols`",
            name.full
        ));
    }
    let default = json["default"].as_str().filter(|it| symbols.contains(*it));
    Ok(Type::Enum(Enum {
        name,
        default: default.map(str::to_owned),
        symbols,
    }))
}

fn member<'a>(json: &'a Json, name: &str, owner: &str) -> Result<&'a Json, String> {
    (json.get(name)).ok_or_else(|| format!("has some `{owner}` without its `{name}`"))
}

fn name_of<'a>(json: &'a Json, owner: &str) -> Result<&'a str, String> {
    let name = json["name"]
        .as_str()
        .filter(|it| it.len() <= MAX_NAME_BYTES);
    name.ok_or_else(|| {
        format!("has some `{owner}` without a `name` of up to {MAX_NAME_BYTES} bytes")
    })
}

fn texts(json: &Json) -> Vec<String> {
    let items = json.as_array().into_iter().flatten();
    items.filter_map(Json::as_str).map(str::to_owned).collect()
}
