//! Decodes Avro bodies as JSON: one value, or a container file of them.

use std::sync::Arc;

use weir_core::records::FieldType;
use weir_manifest::{Key, Problem};

use super::{
    binary::{Input, invalid, write_bytes},
    container::{Codec, Header, MAGIC},
    reader::Reader,
    resolver::Plan,
    schema::Schema,
    shape::Shape,
};
use crate::{
    decoder::{DecodeOptions, Decoder, Document, Unwrapper},
    json::unwrap_bytes,
    limits::Limits,
    schemas::{SchemaFormat, SchemaText, wire},
};

/// How many times its size a compressed container counts as, for `decode.max_growth`.
const COMPRESSION_ALLOWANCE: usize = 8;

pub(crate) struct AvroDecoder(Option<ReaderSchema>);

struct ReaderSchema {
    schema: Schema,
    /// For a body that was written with this schema.
    plan: Plan,
    /// The shape of one record, after `decode.each`.
    record: Shape,
}

/// Reads the bodies that name one schema of a registry.
struct RegisteredDecoder {
    plan: Plan,
    is_plain_bytes: bool,
}

impl AvroDecoder {
    /// `key` is the `[decode]` section.
    pub fn plan(
        text: Option<&SchemaText>,
        each: Option<&[String]>,
        key: &Key,
    ) -> Result<Self, Problem> {
        let Some(text) = text else {
            return Ok(Self(None));
        };
        let unusable = |cause| key.join("schema").problem(format!("the schema {cause}"));
        let schema = Schema::parse(text).map_err(unusable)?;
        let whole = Shape::of(&schema, [schema.root]);
        let record = match each {
            Some(path) => whole.at(&schema, path, &key.join("each"))?.items(&schema),
            None => whole,
        };
        Ok(Self(Some(ReaderSchema {
            plan: Plan::new(&schema, None).map_err(unusable)?,
            schema,
            record,
        })))
    }

    fn plan_for(&self, writer: &Schema) -> Result<Plan, String> {
        Plan::new(writer, self.0.as_ref().map(|it| &it.schema))
    }

    fn container(
        &self,
        body: &[u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Document<'static>, String> {
        let (header, rest) = Header::read(body)?;
        let plan = SchemaText::single(SchemaFormat::Avro, header.schema)
            .and_then(|it| self.plan_for(&Schema::parse(&it)?))
            .map_err(|cause| format!("has a schema that {cause}"))?;
        if header.codec != Codec::Null {
            limits.multiply(COMPRESSION_ALLOWANCE);
        }
        let (mut blocks, mut plain_limits, mut ends) = (Input(rest), limits.clone(), Vec::new());
        let mut reader = Reader::new(&plan, options.selected_members(), limits);
        while !blocks.0.is_empty() {
            let (count, bytes) = header.read_block(&mut blocks)?;
            let bytes = header.codec.decompress(bytes, &mut plain_limits)?;
            let mut input = Input(&bytes);
            for _ in 0..count {
                // A record may have no bytes at all, and still takes a place in `ends`.
                plain_limits.spend(size_of::<usize>())?;
                let read = reader.read(&mut input);
                read.map_err(|cause| format!("{cause}, in record {}", ends.len() + 1))?;
                ends.push(reader.json.len());
            }
            if !input.0.is_empty() {
                return Err(invalid("a block has more bytes than its records"));
            }
        }
        Ok(Document::sequence(text(reader.json), ends))
    }
}

fn single(
    plan: &Plan,
    body: &[u8],
    options: &DecodeOptions,
    limits: &mut Limits,
) -> Result<Document<'static>, String> {
    let (mut reader, mut input) = (
        Reader::new(plan, options.selected_members(), limits),
        Input(body),
    );
    reader.read(&mut input)?;
    match input.0.is_empty() {
        true => Ok(Document::new(text(reader.json))),
        false => Err(invalid("more follows its value")),
    }
}

fn text(json: Vec<u8>) -> String {
    String::from_utf8(json).expect("the reader has checked each string")
}

impl Decoder for AvroDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let document = match &self.0 {
            // A plain value may start like a container by chance.
            Some(own) if body.starts_with(MAGIC) => match Header::read(body) {
                Ok(_) => self.container(body, options, limits),
                Err(cause) => single(&own.plan, body, options, limits).map_err(|_| cause),
            },
            Some(own) => {
                single(&own.plan, body, options, limits).map_err(|it| wire::with_hint(it, body))
            }
            None if body.starts_with(MAGIC) => self.container(body, options, limits),
            None => Err(
                "is not an Avro container file; set `decode.schema` or `decode.registry`"
                    .to_owned(),
            ),
        };
        document.map(Some)
    }

    fn check_path(
        &self,
        path: &[String],
        _: Option<FieldType>,
        key: &Key,
    ) -> Result<Option<FieldType>, Problem> {
        let Some(ReaderSchema { schema, record, .. }) = &self.0 else {
            return Ok(None);
        };
        Ok(Some(record.at(schema, path, key)?.field_type(schema)))
    }

    fn unwrapper(&self, _: bool, schema_type: Option<FieldType>) -> Option<Unwrapper> {
        let may_be_bytes = matches!(
            schema_type,
            None | Some(FieldType::Binary | FieldType::Json)
        );
        may_be_bytes.then_some(unwrap_bytes)
    }

    /// Once `decode.each` is checked against a schema, a missing member is only an absent map key.
    fn may_omit_list(&self, _: &str) -> bool {
        self.0.is_some()
    }

    fn for_writer(&self, schema: &SchemaText) -> Result<Arc<dyn Decoder>, String> {
        let writer = Schema::parse(schema)?;
        Ok(Arc::new(RegisteredDecoder {
            plan: self.plan_for(&writer)?,
            is_plain_bytes: writer.is_plain_bytes(),
        }))
    }
}

impl Decoder for RegisteredDecoder {
    fn decode<'a>(
        &self,
        body: &'a [u8],
        options: &DecodeOptions,
        limits: &mut Limits,
    ) -> Result<Option<Document<'a>>, String> {
        let (mut value, mut with_length) = (wire::payload(body), Vec::new());
        if self.is_plain_bytes {
            write_bytes(value, &mut with_length);
            value = &with_length;
        }
        single(&self.plan, value, options, limits).map(Some)
    }
}
