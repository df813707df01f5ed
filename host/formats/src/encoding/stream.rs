//! Joins encoded records into a file: an Avro container, or a sequence of other values.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
};

use prost_reflect::prost::encoding::encode_varint;
use serde_json::Value as Json;
use weir_core::{Layout, RowFailure, records::Records};
use weir_manifest::{BodyFormat, FieldName, Key, Problem, WriterSchema};

use super::{
    body::{EncodedBody, Encoding},
    input::Input,
};
use crate::{
    avro::container::{Codec, Header, SyncMarker},
    encoder::Encoder,
};

/// Room for what another program may have added to a container's header.
const HEADER_SLACK: usize = 16 << 10;

pub struct StreamEncoder {
    body: EncodedBody,
    format: BodyFormat,
    codec: Codec,
    marker: SyncMarker,
}

impl StreamEncoder {
    /// `field` and `schema` are the sink's `body` and `schema`, and `key` is its section. Only Avro
    /// uses the `codec`.
    pub fn plan(
        format: BodyFormat,
        field: Option<&FieldName>,
        schema: Option<&WriterSchema>,
        codec: Codec,
        layout: &Layout,
        key: &Key,
    ) -> Result<Self, Problem> {
        let encoding = Encoding {
            format,
            schema,
            registry: None,
            default_subject: None,
            key: key.join("schema"),
        };
        Ok(Self {
            body: EncodedBody::plan(encoding, Input::of_body(field, schema, &[], layout, key)?)?,
            format,
            codec,
            marker: fastrand::u128(..).to_le_bytes(),
        })
    }

    fn container(&self) -> Option<Header<'_>> {
        let schema = self
            .body
            .schema()
            .filter(|_| self.format == BodyFormat::Avro)?;
        Some(Header {
            schema: &schema.main().text,
            codec: self.codec,
            marker: self.marker,
        })
    }

    /// Returns the bytes that add `encoded`, which is from one call of [`Encoder::encode`], to the
    /// end of `file`. Fails for a container that has another schema, or ends within a block.
    pub fn continuing(&self, file: &File, encoded: &[u8]) -> io::Result<Vec<u8>> {
        let (Some(own), length) = (self.container(), file.metadata()?.len()) else {
            return Ok(encoded.to_vec());
        };
        if length == 0 {
            return Ok([&own.to_bytes(), encoded].concat());
        }
        let refuse = |cause: &str| {
            let cause = format!("{cause}; move it away, or write to another file");
            io::Error::new(ErrorKind::InvalidData, cause)
        };
        let mut start = vec![0; length.min((2 * own.schema.len() + HEADER_SLACK) as u64) as usize];
        file.read_exact_at(&mut start, 0)?;
        let json = |text: &str| serde_json::from_str::<Json>(text).ok();
        let is_alike = |it: &Header<'_>| {
            it.codec == own.codec
                && (it.schema == own.schema || json(it.schema) == json(own.schema))
        };
        let found = Header::read(&start).ok().map(|it| it.0).filter(is_alike);
        let found = found.ok_or_else(|| {
            refuse("it is not an uncompressed Avro container with this sink's schema")
        })?;
        let mut end = SyncMarker::default();
        file.read_exact_at(&mut end, length - size_of::<SyncMarker>() as u64)?;
        if end != found.marker {
            return Err(refuse("it ends with an unfinished block"));
        }
        let block = encoded.strip_suffix(&own.marker);
        Ok(block.map_or_else(Vec::new, |it| [it, &found.marker].concat()))
    }
}

impl Encoder for StreamEncoder {
    fn header(&self) -> io::Result<Vec<u8>> {
        Ok(self.container().map_or_else(Vec::new, |it| it.to_bytes()))
    }

    fn encode(&self, records: &Records, out: &mut Vec<u8>) -> io::Result<Vec<RowFailure>> {
        let (mut values, mut refused) = (Vec::new(), Vec::new());
        for row in 0..records.rows() {
            if let Err(cause) = self.body.write(records, row, &mut values) {
                refused.push(RowFailure::new(
                    row,
                    format!("its record cannot be written: {cause}"),
                ));
            } else if self.format == BodyFormat::Protobuf {
                encode_varint(values.len() as u64, out);
                out.append(&mut values);
            }
        }
        match (self.container(), records.rows() - refused.len()) {
            (Some(header), count @ 1..) => header.write_block(count, values, out)?,
            _ => out.append(&mut values),
        }
        Ok(refused)
    }
}
