//! Plans how data in a writer's schema is read as a reader's, by Avro's rules of schema resolution.

use std::collections::HashMap;

use super::{
    logical::Logical,
    schema::{Enum, Primitive, Record, Schema, Type, TypeId},
};
use crate::json::quote;

/// Bounds the time and the memory of a plan, since any type of one schema may meet any of the other.
const MAX_WORK: usize = 64 << 20;

/// An index into [`Plan::steps`].
pub(super) type StepId = usize;

/// Its first step reads a whole value.
pub(super) struct Plan {
    pub steps: Vec<Step>,
}

/// How to read one value.
pub(super) enum Step {
    Scalar {
        written: Primitive,
        wanted: Primitive,
        logical: Option<Logical>,
    },
    /// Each symbol as JSON, or `None` if the reader has neither it nor a default.
    Enum(Vec<Option<String>>),
    Array(StepId),
    Map(StepId),
    Union(Vec<StepId>),
    Record(Vec<Member>),
    /// This fails only the values that reach it, which in a union may be none.
    Mismatch(String),
}

pub(super) struct Member {
    pub name: String,
    /// What precedes its value in JSON. `None` if the reader lacks the field.
    pub label: Option<String>,
    pub step: StepId,
    /// The bytes to read instead of the input, if the writer lacks the field.
    pub default: Option<Vec<u8>>,
}

/// A type of the writer's schema, or else of the reader's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    is_writers: bool,
    id: TypeId,
}

impl Node {
    fn at(self, id: TypeId) -> Self {
        Self { id, ..self }
    }
}

impl Plan {
    /// Without a `reader`, values are read as they were written. An error completes the sentence
    /// "the schema ...".
    pub fn new(writer: &Schema, reader: Option<&Schema>) -> Result<Self, String> {
        let root = |is_writers, schema: &Schema| Node {
            is_writers,
            id: schema.root,
        };
        let mut resolver = Resolver {
            writer,
            reader: reader.unwrap_or(writer),
            pairs: Vec::new(),
            known: HashMap::new(),
            work: 0,
        };
        let written = root(true, writer);
        resolver.step_for(written, reader.map_or(written, |it| root(false, it)));
        // A queue, because a chain of named types may be too long for recursion.
        let mut steps = Vec::new();
        while let Some(&(from, to)) = resolver.pairs.get(steps.len()) {
            steps.push(resolver.resolve(from, to));
            if resolver.work > MAX_WORK {
                return Err("is too complex to be matched with the reader's".to_owned());
            }
        }
        Ok(Self { steps })
    }
}

struct Resolver<'a> {
    writer: &'a Schema,
    reader: &'a Schema,
    /// What each step reads, and as what.
    pairs: Vec<(Node, Node)>,
    known: HashMap<(Node, Node), StepId>,
    /// Roughly, in bytes.
    work: usize,
}

impl<'a> Resolver<'a> {
    fn get(&self, node: Node) -> &'a Type {
        let schema = if node.is_writers {
            self.writer
        } else {
            self.reader
        };
        &schema.types[node.id]
    }

    fn step_for(&mut self, from: Node, to: Node) -> StepId {
        self.work += 64;
        *self.known.entry((from, to)).or_insert_with(|| {
            self.pairs.push((from, to));
            self.pairs.len() - 1
        })
    }

    fn resolve(&mut self, from: Node, to: Node) -> Step {
        let (written, wanted) = (self.get(from), self.get(to));
        let mismatch = || {
            let (written, wanted) = (written.describe(), wanted.describe());
            Step::Mismatch(format!(
                "has a `{written}` where the reader's schema has a `{wanted}`"
            ))
        };
        match (written, wanted) {
            (Type::Union(branches), _) => {
                let branches = branches.iter().map(|&it| from.at(it));
                let steps = branches.map(|it| self.step_for(it, if from == to { it } else { to }));
                Step::Union(steps.collect())
            }
            (_, Type::Union(branches)) => {
                self.work += branches.len();
                let ranked = branches.iter().map(|&it| to.at(it));
                let ranked = ranked.filter_map(|it| Some((distance(written, self.get(it))?, it)));
                let best = ranked.min_by_key(|it| it.0);
                best.map_or_else(mismatch, |(_, branch)| self.resolve(from, branch))
            }
            _ if distance(written, wanted).is_none() => mismatch(),
            (Type::Array(written), Type::Array(wanted)) => {
                Step::Array(self.step_for(from.at(*written), to.at(*wanted)))
            }
            (Type::Map(written), Type::Map(wanted)) => {
                Step::Map(self.step_for(from.at(*written), to.at(*wanted)))
            }
            (Type::Enum(written), Type::Enum(wanted)) => self.symbols(written, wanted),
            (Type::Record(written), Type::Record(wanted)) => {
                self.record((from, written), (to, wanted))
            }
            _ => match written.scalar().zip(wanted.scalar()) {
                Some(((written, meaning), (wanted, logical))) => Step::Scalar {
                    written,
                    wanted,
                    // The writer's unit or scale is the one that the bytes are in.
                    logical: logical.map(|it| meaning.unwrap_or(it)),
                },
                None => mismatch(),
            },
        }
    }

    fn symbols(&mut self, written: &Enum, wanted: &Enum) -> Step {
        let symbols = written.symbols.iter().map(|symbol| {
            // One long default may stand for many symbols.
            let known = wanted.symbols.get(symbol).or(wanted.default.as_ref());
            self.work += 32 + known.map_or(0, String::len);
            known.filter(|_| self.work <= MAX_WORK).map(|it| quote(it))
        });
        Step::Enum(symbols.collect())
    }

    fn record(&mut self, (from, written): (Node, &Record), (to, wanted): (Node, &Record)) -> Step {
        let mut member = |name: &str, from, to: Option<Node>, default: Option<&Vec<u8>>| {
            self.work += 2 * name.len() + default.map_or(0, Vec::len);
            Member {
                name: name.to_owned(),
                label: to.map(|_| quote(name) + ":"),
                step: self.step_for(from, to.unwrap_or(from)),
                default: default.cloned(),
            }
        };
        let (mut read_as, mut defaults) = (vec![None; written.fields.len()], Vec::new());
        for (name, field) in &wanted.fields {
            // An alias never takes a field that the reader has under its own name.
            let aliases = field
                .aliases
                .iter()
                .filter(|it| !wanted.fields.contains_key(*it));
            let mut found = [name]
                .into_iter()
                .chain(aliases)
                .filter_map(|it| written.fields.get_index_of(it));
            let kind = to.at(field.kind);
            match (found.find(|&it| read_as[it].is_none()), &field.default) {
                (Some(index), _) => read_as[index] = Some((name, kind)),
                (None, Some(default)) => {
                    defaults.push(member(name, kind, Some(kind), Some(default)))
                }
                (None, None) => {
                    return Step::Mismatch(format!(
                        "was written without `{name}`, for which the reader's schema has no default"
                    ));
                }
            }
        }
        let read = written
            .fields
            .iter()
            .zip(read_as)
            .map(|((name, field), read_as)| {
                let name = read_as.map_or(name, |it| it.0);
                member(name, from.at(field.kind), read_as.map(|it| it.1), None)
            });
        Step::Record(read.chain(defaults).collect())
    }
}

/// How well `wanted` reads `written`, where 0 is best. `None` if it cannot. Neither is a union.
fn distance(written: &Type, wanted: &Type) -> Option<u8> {
    use Primitive::{Bytes, Double, Float, Int, Long, String};
    if let Some((from, to)) = written.name().zip(wanted.name()) {
        let is_alike = std::mem::discriminant(written) == std::mem::discriminant(wanted)
            && written.scalar().map(|it| it.0) == wanted.scalar().map(|it| it.0);
        return (is_alike && to.reads(from)).then_some(u8::from(from.full != to.full));
    }
    match (written, wanted) {
        (Type::Array(_), Type::Array(_)) | (Type::Map(_), Type::Map(_)) => Some(0),
        (Type::Scalar(from, _), Type::Scalar(to, _)) => match (from, to) {
            _ if from == to => Some(0),
            (Int, Long) | (Float, Double) | (String, Bytes) | (Bytes, String) => Some(1),
            (Int | Long, Double) => Some(2),
            (Int | Long, Float) => Some(3),
            _ => None,
        },
        _ => None,
    }
}
