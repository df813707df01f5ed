//! Plans the conversion of a source's columns to the child's, and runs it on each batch.

use std::collections::HashMap;

use arrow_array::UInt32Array;
use weir_core::{
    ConnectorError, OtherNames, RowFailure, SourceDescriptor,
    records::{Column, Field, FieldType, Records},
};
use weir_manifest::{DecodeFormat, FieldRule, Key, Manifest, Problem};

use super::{
    charset,
    convert::{self, Conversion},
    declared::{self, DeclaredRules},
    documents::{DocumentDecoder, Documents},
    headers::{self, HeaderSelector},
    locate::locate,
    parts::{Part, PartReader},
    rule::Rule,
};
use crate::{
    charset::Charset,
    json::PointerTree,
    schemas::{HeldSchemas, WriterSchemas},
};

/// The fields that the step's child gets.
pub fn input_fields(
    manifest: &Manifest,
    descriptor: &SourceDescriptor,
    declared: Option<&[Field]>,
    looked_up: &[Field],
) -> Result<Vec<Field>, Problem> {
    Ok(FieldDecoder::plan(manifest, descriptor, declared, looked_up)?.fields())
}

/// Converts a source's columns to the fields that the manifest asks for.
#[derive(Clone, Default)]
pub struct FieldDecoder {
    source_fields: Vec<Field>,
    extractions: Vec<Extraction>,
    rules: Vec<Rule>,
    document_decoder: Option<DocumentDecoder>,
    /// The rules that [`Self::column_for`] added, each with the type that was asked for.
    hidden: Vec<(usize, Option<FieldType>)>,
    // Indices into the descriptor's fields, `source_fields` and `extractions`. A linear search
    // would be too slow for a table with thousands of columns.
    descriptor_indices: HashMap<String, usize>,
    source_indices: HashMap<Field, usize>,
    extractions_by_column: HashMap<usize, Vec<usize>>,
}

/// A decoded batch. Its columns are the child's fields, followed by those that are only kept.
pub struct Decoded {
    pub records: Records,
    /// The message that each record came from, in ascending order. `None` if each message gave
    /// exactly one record.
    pub message_of_row: Option<Vec<u32>>,
}

impl Decoded {
    /// Turns a record's failure into the failure of its message.
    pub fn blame(&self, failure: RowFailure) -> RowFailure {
        let Some(message_of_row) = &self.message_of_row else {
            return failure;
        };
        let owner = message_of_row[failure.row];
        let number = 1 + failure.row - message_of_row.partition_point(|&it| it < owner);
        RowFailure::new(
            owner as usize,
            format!("record {number}: {}", failure.reason),
        )
    }
}

/// One way to read a source column: which header, and in which charset. Fields that read it the
/// same way share the work, above all the JSON parsing.
#[derive(Clone)]
struct Extraction {
    column: usize,
    /// It reads the column's decoded documents, and not its raw bodies.
    is_decoded: bool,
    header: Option<HeaderSelector>,
    charset: Option<Charset>,
    /// Rules that take the whole value.
    whole: Vec<usize>,
    /// Rules that take a part of it, in the order of `pointers`.
    parts: Vec<Part<usize>>,
    pointers: PointerTree,
}

impl Extraction {
    fn add_part(&mut self, path: &[String], part: Part<usize>) {
        self.pointers.add(path, self.parts.len());
        self.parts.push(part);
    }
}

impl FieldDecoder {
    /// `declared` are the fields that the child says it reads. They count only if the manifest has
    /// no `[fields]`, and the child cannot read the source's default fields.
    ///
    /// The `looked_up` fields come last, and replace others of the same names. [`Self::decode`]
    /// leaves them null.
    pub fn plan(
        manifest: &Manifest,
        descriptor: &SourceDescriptor,
        declared: Option<&[Field]>,
        looked_up: &[Field],
    ) -> Result<Self, Problem> {
        let declared = declared.map(|it| declared::without(it, looked_up));
        let mut decoder = Self::plan_own(manifest, descriptor, declared.as_deref())?;
        (decoder.rules).extend(looked_up.iter().cloned().map(Rule::plain));
        Ok(decoder)
    }

    fn plan_own(
        manifest: &Manifest,
        descriptor: &SourceDescriptor,
        declared: Option<&[Field]>,
    ) -> Result<Self, Problem> {
        let document_decoder = manifest
            .decode
            .as_ref()
            .map(|it| DocumentDecoder::plan(it, descriptor));
        let empty = Self {
            document_decoder: document_decoder.transpose()?,
            descriptor_indices: (descriptor.fields.iter().enumerate().rev())
                .map(|(at, field)| (field.name.clone(), at))
                .collect(),
            ..Self::default()
        };
        let (mut decoder, key) = (empty.clone(), Key::new("fields"));
        for (name, rule) in &manifest.fields {
            decoder.check_has_type(name, rule, descriptor, &key.join(name))?;
            decoder.add(name, rule, descriptor, &key.join(name))?;
        }
        if manifest.fields.is_empty() {
            let body = manifest.decode.as_ref().map(|it| &it.from);
            let body = body.filter(|it| !descriptor.defaults.contains(it));
            let names = descriptor.defaults.iter().chain(body);
            for name in names.filter(|it| !manifest.is_looked_up(it)) {
                decoder.add(name, &FieldRule::default(), descriptor, &key)?;
            }
            if let Some(fields) = declared.filter(|it| !declared::can_read(it, &decoder.fields())) {
                return empty
                    .with_declared(declared::plan(fields, manifest, descriptor)?, descriptor);
            }
        }
        Ok(decoder)
    }

    /// Refuses a member that should get its type from a schema, if none gives it.
    fn check_has_type(
        &mut self,
        name: &str,
        rule: &FieldRule,
        descriptor: &SourceDescriptor,
        key: &Key,
    ) -> Result<(), Problem> {
        let decoder = self.document_decoder.as_mut();
        let Some(decoder) = decoder.filter(|it| it.expects_schema() && rule.kind.is_none()) else {
            return Ok(());
        };
        let (indices, body) = (&self.descriptor_indices, Some(&*decoder.field.name));
        match locate(name, rule, descriptor, indices, body, key)? {
            (origin, _, Some(path)) if *origin == decoder.field && decoder.select(&path, None, key)?.is_none() => Err(key
                .problem(format!("no schema gives the type of `{name}`"))
                .fix("give it a `type`, or name a schema that has it in `decode.schema`; `weir test` reads only a file")),
            _ => Ok(()),
        }
    }

    fn with_declared(
        mut self,
        declared: DeclaredRules,
        descriptor: &SourceDescriptor,
    ) -> Result<Self, Problem> {
        let key = Key::new("child").join("component");
        for (name, rule) in &declared.rules {
            self.add(name, rule, descriptor, &key).map_err(|cause| {
                key.problem(format!(
                    "the child reads the field `{name}`: {}",
                    cause.message
                ))
                .fix("change the child, or list its fields in `[fields]`")
            })?;
        }
        let Some(body) = declared.body else {
            return Ok(self);
        };
        let body = &descriptor.fields[self.descriptor_indices[&body]];
        for name in declared.from_source {
            let path = [name.clone()];
            let decoder = self.document_decoder.as_mut();
            // A schema may say that no record has such a member.
            if decoder.is_none_or(|it| it.select(&path, None, &key).is_ok()) {
                let is_decoded = self.document_decoder.is_some();
                let extraction = self.extraction(body, is_decoded, None, None);
                extraction.add_part(&path, Part::Conflict(name));
            }
        }
        Ok(self)
    }

    pub fn fields(&self) -> Vec<Field> {
        self.rules.iter().map(|rule| rule.field.clone()).collect()
    }

    /// Whether `field` takes a part of a document, and not a whole value.
    pub fn has_pointer(&self, field: &str) -> bool {
        let parts = self.extractions.iter().flat_map(|it| &it.parts);
        (parts.filter_map(Part::field)).any(|&rule| self.rules[rule].field.name == field)
    }

    /// The source's columns that [`Self::decode`] expects.
    pub fn source_fields(&self) -> &[Field] {
        &self.source_fields
    }

    /// Returns the output column of a field in `keep`, adding it if needed. Its type is that in
    /// `[fields]`, or else the source's.
    pub fn keep(
        &mut self,
        name: &str,
        descriptor: &SourceDescriptor,
        key: &Key,
    ) -> Result<(usize, Field), Problem> {
        let index = match (
            self.visible(name),
            descriptor.fields.iter().find(|field| field.name == name),
        ) {
            (Some(index), _) => index,
            (None, Some(field)) => self.pass_through(field.clone()),
            (None, None)
                if descriptor.other_names == OtherNames::Headers
                    && self.document_decoder.is_none() =>
            {
                self.add(name, &FieldRule::default(), descriptor, key)?
            }
            (None, None) => self.add(name, &FieldType::Json.into(), descriptor, key)?,
        };
        Ok((index, self.rules[index].field.clone()))
    }

    /// Returns the column of a field that the child need not read. Unless there is one of that name,
    /// it is found as a declared field would be, and converted to `kind` or else to its default type.
    /// Such a column does not change what `keep` gives.
    pub fn column_for(
        &mut self,
        name: &str,
        kind: Option<FieldType>,
        descriptor: &SourceDescriptor,
        key: &Key,
    ) -> Result<(usize, Field), Problem> {
        let is_same = |it: &&(usize, _)| it.1 == kind && self.rules[it.0].field.name == name;
        let index = match (self.visible(name)).or(self.hidden.iter().find(is_same).map(|it| it.0)) {
            Some(index) => index,
            None => {
                let rule = declared::rule_for(name, self.document_decoder.is_some(), descriptor);
                let index = self.add(name, &FieldRule { kind, ..rule }, descriptor, key)?;
                self.hidden.push((index, kind));
                index
            }
        };
        Ok((index, self.rules[index].field.clone()))
    }

    /// Whether `column` is the whole value of the source's field `name`, in whichever type.
    pub fn is_copy_of(&self, column: usize, name: &str) -> bool {
        self.extractions.iter().any(|it| {
            let is_whole = it.whole.contains(&column) && it.header.is_none() && !it.is_decoded;
            is_whole && self.source_fields[it.column].name == name
        })
    }

    fn visible(&self, name: &str) -> Option<usize> {
        let is_hidden = |index| self.hidden.iter().any(|it| it.0 == index);
        (0..self.rules.len()).find(|&at| self.rules[at].field.name == name && !is_hidden(at))
    }

    /// Adds `field` to [`Self::source_fields`] if it is missing, and returns its index there.
    pub fn require(&mut self, field: &Field) -> usize {
        *self.source_indices.entry(field.clone()).or_insert_with(|| {
            self.source_fields.push(field.clone());
            self.source_fields.len() - 1
        })
    }

    /// Adds an output column that copies the source's `field`, and returns its index.
    pub fn pass_through(&mut self, field: Field) -> usize {
        let index = self.rules.len();
        self.extraction(&field, false, None, None).whole.push(index);
        self.rules.push(Rule::plain(field));
        index
    }

    fn add(
        &mut self,
        name: &str,
        rule: &FieldRule,
        descriptor: &SourceDescriptor,
        key: &Key,
    ) -> Result<usize, Problem> {
        let decoded = self
            .document_decoder
            .as_ref()
            .map(|it| it.field.name.as_str());
        let (origin, header, pointer) = locate(
            name,
            rule,
            descriptor,
            &self.descriptor_indices,
            decoded,
            key,
        )?;
        if header.is_some() && origin.kind != FieldType::Pairs {
            return Err(key.join("header").problem(format!(
                "`{}` is {}, and holds no headers",
                origin.name, origin.kind
            )));
        }
        let is_raw = pointer.is_none() && rule.kind == Some(FieldType::Binary);
        let mut document_decoder =
            (self.document_decoder.as_mut()).filter(|it| it.field == *origin && !is_raw);
        let is_decoded = document_decoder.is_some();
        let schema_type = match (document_decoder.as_mut(), &pointer) {
            (Some(document_decoder), Some(path)) => {
                document_decoder.select(path, rule.kind, key)?
            }
            (Some(document_decoder), None) => {
                document_decoder.select_whole();
                None
            }
            (None, _) => None,
        };
        let found = match header {
            Some(HeaderSelector::Named(_)) => FieldType::Binary,
            _ if is_decoded => FieldType::Json,
            _ => origin.kind,
        };
        let charset = charset::plan(rule, found, key)?;
        let found = match pointer {
            Some(_) if convert::is_text(found) => FieldType::Json,
            Some(_) => {
                return Err(key
                    .join("pointer")
                    .problem(format!("`{}` is {found}, and holds no JSON", origin.name)));
            }
            None => found,
        };
        let default_type = match found {
            FieldType::Binary if !descriptor.is_typed => FieldType::String,
            _ if pointer.is_some() => FieldType::String,
            _ => found,
        };
        let kind = rule.kind.or(schema_type).unwrap_or(default_type);
        let is_part = pointer.as_ref().is_some_and(|it| !it.is_empty());
        let is_yaml = document_decoder
            .as_ref()
            .is_some_and(|it| it.is(DecodeFormat::Yaml));
        let unwrapper = document_decoder.and_then(|it| it.unwrapper(is_part, schema_type, kind));
        // Only pointers are looked up in the verbatim record, so give a whole YAML record one.
        let pointer = pointer.or((is_yaml && kind != FieldType::Json).then(Vec::new));
        let conversion = Conversion::plan(found, kind, rule, key)?;

        let index = self.rules.len();
        let extraction = self.extraction(origin, is_decoded, header, charset);
        match pointer {
            Some(path) => extraction.add_part(&path, Part::Field(index)),
            None => extraction.whole.push(index),
        }
        self.rules.push(Rule {
            field: Field::new(name, kind),
            conversion,
            required: rule.required,
            unwrapper,
        });
        Ok(index)
    }

    fn extraction(
        &mut self,
        origin: &Field,
        is_decoded: bool,
        header: Option<HeaderSelector>,
        charset: Option<Charset>,
    ) -> &mut Extraction {
        let column = self.require(origin);
        let same = |it: &Extraction| {
            (it.column, it.is_decoded, &it.header, it.charset)
                == (column, is_decoded, &header, charset)
        };
        let of_column = self.extractions_by_column.entry(column).or_default();
        let known = of_column
            .iter()
            .copied()
            .find(|&at| same(&self.extractions[at]));
        let index = known.unwrap_or_else(|| {
            of_column.push(self.extractions.len());
            self.extractions.push(Extraction {
                column,
                is_decoded,
                header,
                charset,
                whole: Vec::new(),
                parts: Vec::new(),
                pointers: PointerTree::default(),
            });
            self.extractions.len() - 1
        });
        &mut self.extractions[index]
    }

    /// Holds the schemas that a batch needs from a registry. `None` if some must be fetched.
    pub fn cached_schemas(&self, source: &Records) -> Option<HeldSchemas> {
        match self.registered_bodies(source) {
            Some((writers, bodies)) => writers.cached(bodies),
            None => Some(HeldSchemas::default()),
        }
    }

    /// Makes one attempt to fetch those schemas. Calls must not overlap.
    pub async fn fetch_schemas(&self, source: &Records) -> Result<HeldSchemas, ConnectorError> {
        match self.registered_bodies(source) {
            Some((writers, bodies)) => writers.fetch(bodies).await,
            None => Ok(HeldSchemas::default()),
        }
    }

    fn registered_bodies<'a>(
        &'a self,
        source: &'a Records,
    ) -> Option<(&'a WriterSchemas, &'a Column)> {
        let writers = self.document_decoder.as_ref()?.writers.as_deref()?;
        let column = self.extractions.iter().find(|it| it.is_decoded)?.column;
        // A batch that only lets time pass has no columns.
        Some((writers, source.columns().get(column)?))
    }

    /// Decodes a batch whose schemas are held, and also returns the messages that failed. A value that fails is null.
    pub fn decode(&self, source: &Records) -> (Decoded, Vec<RowFailure>) {
        let mut failures = Vec::new();
        let (documents, verbatim, message_of_row) = match self.documents(source, &mut failures) {
            Some(it) => (Some(it.column), Some(it.verbatim), it.message_of_row),
            None => (None, None, None),
        };
        let indices = message_of_row.clone().map(UInt32Array::from);
        let column = |extraction: &Extraction| match (&documents, &indices) {
            (Some(documents), _) if extraction.is_decoded => documents.clone(),
            (_, Some(indices)) => source.columns()[extraction.column].take(indices),
            (_, None) => source.columns()[extraction.column].clone(),
        };
        let rows = message_of_row.as_ref().map_or(source.rows(), Vec::len);
        let (records, unconverted) = self.convert(rows, column, verbatim.as_ref());
        let decoded = Decoded {
            records,
            message_of_row,
        };
        failures.extend(unconverted.into_iter().map(|it| decoded.blame(it)));
        (decoded, failures)
    }

    /// Decodes the bodies. `None` if no field reads the result.
    fn documents(&self, source: &Records, failures: &mut Vec<RowFailure>) -> Option<Documents> {
        let document_decoder = self.document_decoder.as_ref()?;
        let column = self.extractions.iter().find(|it| it.is_decoded)?.column;
        let overhead = |row: usize| {
            let others = self.extractions.iter().filter(|it| !it.is_decoded);
            let bytes = others.map(|it| source.columns()[it.column].bytes(row..row + 1));
            bytes.sum::<usize>() + size_of::<i64>() * self.rules.len()
        };
        Some(document_decoder.decode(&source.columns()[column], overhead, failures))
    }

    fn convert(
        &self,
        rows: usize,
        column: impl Fn(&Extraction) -> Column,
        verbatim: Option<&Column>,
    ) -> (Records, Vec<RowFailure>) {
        let mut failures = Vec::new();
        let mut columns: Vec<Option<Column>> = vec![None; self.rules.len()];
        for extraction in &self.extractions {
            let column = self.read(extraction, column(extraction), &mut failures);
            for &index in &extraction.whole {
                columns[index] = Some(self.rules[index].convert_all(&column, &mut failures));
            }
            if !extraction.parts.is_empty() {
                let verbatim = verbatim.filter(|_| extraction.is_decoded);
                let parts = (self.part_reader(extraction)).read(&column, verbatim, &mut failures);
                let indices = extraction.parts.iter().filter_map(Part::field);
                for (&index, part) in indices.zip(parts) {
                    columns[index] = Some(part);
                }
            }
        }
        let columns = columns.into_iter().zip(&self.rules);
        let columns = columns.map(|(it, rule)| it.unwrap_or_else(|| rule.nulls(rows)));
        let records = Records::new(rows, columns.collect());
        for (rule, column) in self.rules.iter().zip(records.columns()) {
            if rule.required && column.array().null_count() > 0 {
                let missing = (0..column.rows()).filter(|&row| column.array().is_null(row));
                failures.extend(missing.map(|row| rule.failure(row, "is missing, and `required`")));
            }
        }
        (records, failures)
    }

    fn read(
        &self,
        extraction: &Extraction,
        column: Column,
        failures: &mut Vec<RowFailure>,
    ) -> Column {
        let column = match &extraction.header {
            Some(HeaderSelector::Named(name)) => headers::named(&column, name),
            Some(HeaderSelector::Others) => headers::without(&column, |name| {
                let mut taken = self.extractions.iter().flat_map(|it| &it.header);
                taken.any(|it| matches!(it, HeaderSelector::Named(other) if other == name))
            }),
            None => column,
        };
        match extraction.charset {
            Some(charset) => charset::decode(
                charset,
                &column,
                &self.source_fields[extraction.column].name,
                failures,
            ),
            None => column,
        }
    }

    fn part_reader<'a>(&'a self, extraction: &'a Extraction) -> PartReader<'a> {
        let parts = extraction.parts.iter().map(|part| match part {
            Part::Field(index) => Part::Field(&self.rules[*index]),
            Part::Conflict(name) => Part::Conflict(name.clone()),
        });
        let decoder = self.document_decoder.as_ref();
        PartReader {
            origin: &self.source_fields[extraction.column].name,
            pointers: &extraction.pointers,
            parts: parts.collect(),
            is_xml: extraction.is_decoded && decoder.is_some_and(|it| it.is(DecodeFormat::Xml)),
        }
    }
}
