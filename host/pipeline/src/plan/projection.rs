//! Plans the `where` and `select` of a `[[downstream]]`, and finds the fields that they name.

use std::collections::HashMap;

use weir_core::{
    Layout, SourceDescriptor,
    records::{Field, FieldType},
};
use weir_expressions::{Input, Projection, Scope};
use weir_formats::FieldDecoder;
use weir_manifest::{DecodeFormat, Downstream, Key, Manifest, Problem, Target, suggest};

use crate::transform::EdgeProjection;

const MAX_MEMBERS: usize = 4096;

/// The names in the expressions of one `[[downstream]]`: the fields of its records and, where
/// neither a child nor `[fields]` says what those are, the members of the body.
pub(super) struct Names<'a> {
    manifest: &'a Manifest,
    source: &'a SourceDescriptor,
    decoder: &'a mut FieldDecoder,
    layout: &'a Layout,
    /// The records come straight from the source.
    is_direct: bool,
    members: Vec<(String, usize)>,
    known: HashMap<(String, bool), Input>,
}

impl<'a> Names<'a> {
    pub fn new(
        manifest: &'a Manifest,
        source: &'a SourceDescriptor,
        decoder: &'a mut FieldDecoder,
        layout: &'a Layout,
        node: usize,
    ) -> Self {
        Self {
            manifest,
            source,
            decoder,
            layout,
            is_direct: node == 0 && manifest.child.is_none(),
            members: Vec::new(),
            known: HashMap::new(),
        }
    }

    /// Also returns the fields of `select`.
    pub fn plan(
        mut self,
        to: &Downstream,
        key: &Key,
        fixed_time: Option<i64>,
    ) -> Result<(EdgeProjection, Vec<Field>), Problem> {
        let (mut projection, mut fields) = (Projection::default(), Vec::new());
        if let Some(text) = &to.filter {
            projection.filter(text, key.join("where"), &mut self)?;
        }
        for (name, text) in to.select.iter().flatten() {
            let key = key.join("select").join(name);
            if self.layout.fields[self.layout.own..]
                .iter()
                .any(|it| it.name == *name)
            {
                let problem = key.problem(format!("`keep` adds a field `{name}` too"));
                return Err(problem.fix("give this one another name"));
            }
            fields.push(projection.select(name, text, key, &mut self)?);
        }
        let first_untyped = projection
            .untyped_json()
            .first()
            .map(|&it| &fields[it].name);
        if let (Some(name), Target::Child(_)) = (first_untyped, &to.target) {
            let key = key.join("select").join(name);
            let problem = key.problem("a child needs this field's type, and nothing gives it one");
            return Err(
                problem.fix("cast it, as in `sensor::text`, `celsius::number` or `tags::json`")
            );
        }
        let projection = EdgeProjection {
            projection,
            own: self.layout.own,
            named: self.layout.fields.len(),
            members: self.members,
            fixed_time,
            has_run: Default::default(),
        };
        Ok((projection, fields))
    }

    fn has_members(&self) -> bool {
        let has_body = self.manifest.decode.is_some() || self.source.has_body();
        has_body && self.is_direct && self.manifest.fields.is_empty()
    }

    /// Letter case counts only where it tells fields apart.
    fn field(&self, name: &str) -> Option<Input> {
        let fields = self.layout.fields.iter().enumerate();
        let mut alike = fields.filter(|it| it.1.name.eq_ignore_ascii_case(name));
        let is_body = |field: &Field| self.has_members() && field.name == self.manifest.body();
        let only = (alike.next()).filter(|it| alike.next().is_none() && !is_body(it.1));
        let column = (self.layout.column(name)).or(only.map(|it| it.0))?;
        let Field { name, kind } = &self.layout.fields[column];
        let looked_up = self.manifest.lookup.iter().map(|it| &it.fields);
        let mut rules = looked_up
            .chain([&self.manifest.fields])
            .filter_map(|it| it.get(name));
        let is_of_message = self.is_direct || column >= self.layout.own;
        Some(Input {
            column,
            kind: *kind,
            is_untyped: is_of_message && !self.source.is_typed && rules.all(|it| it.kind.is_none()),
            is_member: false,
            is_body: is_body(&self.layout.fields[column]),
        })
    }

    fn member(&mut self, name: &str, has_parts: bool) -> Result<Input, Problem> {
        let key = Key::default();
        let has_members = self.has_members();
        let is_of_source = self.source.fields.iter().any(|it| it.name == name);
        let keep = "add it to `keep`";
        let body = self.manifest.body();
        if has_members && name.eq_ignore_ascii_case(body) {
            let problem = key.problem(format!("`{name}` could be the body or a member of it"));
            return Err(problem.fix(format!("write `{body}` or `{body}.{name}`")));
        }
        if is_of_source && has_members {
            let problem = format!("`{name}` could be the source's field or a member of the body");
            let fix = format!("for the source's, {keep}; for the body's, write `{body}.{name}`");
            return Err(key.problem(problem).fix(fix));
        }
        if !has_members {
            let fix = match is_of_source || self.manifest.fields.contains_key(name) {
                true => keep.to_owned(),
                false => suggest(name, self.layout.fields.iter().map(|it| &it.name)),
            };
            let problem = format!("output `{}` has no field `{name}`", self.layout.output);
            return Err(key.problem(problem).fix(fix));
        }
        if self.members.len() == MAX_MEMBERS {
            let problem = format!("a `[[downstream]]` reads at most {MAX_MEMBERS} members");
            return Err(key.problem(problem).fix("read fewer"));
        }
        // Unless the manifest has a schema or all is text, each message has its own types, and JSON
        // keeps those.
        let is_self_describing = self
            .manifest
            .decode
            .as_ref()
            .is_none_or(|it| match it.format {
                DecodeFormat::Json | DecodeFormat::Msgpack | DecodeFormat::Yaml => true,
                DecodeFormat::Avro | DecodeFormat::Protobuf => {
                    it.schema.is_none() && it.descriptor_set.is_none()
                }
                DecodeFormat::Csv | DecodeFormat::Xml => false,
            });
        let kind = (is_self_describing || has_parts).then_some(FieldType::Json);
        let (decoded, field) = self.decoder.column_for(name, kind, self.source, &key)?;
        self.members.push((name.to_owned(), decoded));
        Ok(Input {
            column: self.layout.fields.len() + self.members.len() - 1,
            kind: field.kind,
            is_untyped: true,
            is_member: true,
            is_body: false,
        })
    }
}

impl Scope for Names<'_> {
    fn find(&mut self, name: &str, has_parts: bool) -> Result<Input, Problem> {
        let wanted = (name.to_owned(), has_parts);
        if let Some(&input) = self.known.get(&wanted) {
            return Ok(input);
        }
        let input = self
            .field(name)
            .map_or_else(|| self.member(name, has_parts), Ok)?;
        self.known.insert(wanted, input);
        Ok(input)
    }
}
