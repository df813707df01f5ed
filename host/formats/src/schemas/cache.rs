//! The decoders of the schemas that a step's messages name.
//!
//! Decoding cannot wait for a registry. So a batch first fetches its schemas, and holds them while
//! it is decoded. A schema never changes, and is fetched again only if it was evicted.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use weir_core::{
    ConnectorError, lock,
    records::{Column, Value},
};

use super::{registry::SchemaRegistry, text::SchemaFormat, wire};
use crate::decoder::Decoder;

/// Beyond either limit, the schemas that no batch holds are evicted.
const MAX_SCHEMAS: usize = 1000;
const MAX_TEXT_BYTES: usize = 16 << 20;

const NO_PREFIX: &str = "does not start with a schema's id, as a registry's client writes it";

pub(crate) struct WriterSchemas {
    registry: Arc<dyn SchemaRegistry>,
    format: SchemaFormat,
    /// It makes the decoder of each schema.
    reader: Arc<dyn Decoder>,
    entries: Mutex<HashMap<u32, Arc<Entry>>>,
}

struct Entry {
    /// An error is the reason why its messages fail. It lasts for one batch, since the registry may
    /// get the schema later.
    decoder: Result<Arc<dyn Decoder>, String>,
    text_bytes: usize,
}

/// Keeps a batch's schemas in the cache.
#[derive(Default)]
#[must_use]
pub struct HeldSchemas(Vec<Arc<Entry>>);

/// The schema of the previous body, which the next one most likely has too.
#[derive(Default)]
pub(crate) struct RecentSchema(Option<(u32, Arc<Entry>)>);

impl WriterSchemas {
    pub fn new(
        registry: Arc<dyn SchemaRegistry>,
        format: SchemaFormat,
        reader: Arc<dyn Decoder>,
    ) -> Self {
        Self {
            registry,
            format,
            reader,
            entries: Mutex::default(),
        }
    }

    /// `None` if some schema must be fetched.
    pub fn cached(&self, bodies: &Column) -> Option<HeldSchemas> {
        let entries = ids(bodies).into_iter().map(|id| self.usable(id));
        entries.collect::<Option<_>>().map(HeldSchemas)
    }

    pub async fn fetch(&self, bodies: &Column) -> Result<HeldSchemas, ConnectorError> {
        let (mut held, mut missing) = (HeldSchemas::default(), ids(bodies));
        missing.retain(|&id| self.usable(id).map(|it| held.0.push(it)).is_none());
        self.evict();
        for id in missing {
            let entry = Arc::new(self.load(id).await?);
            lock(&self.entries).insert(id, entry.clone());
            held.0.push(entry);
        }
        Ok(held)
    }

    /// The decoder for a body of a batch whose schemas are held.
    pub fn decoder<'a>(
        &self,
        body: &[u8],
        recent: &'a mut RecentSchema,
    ) -> Result<&'a dyn Decoder, String> {
        let id = wire::schema_id(body).ok_or(NO_PREFIX)?;
        if recent.0.as_ref().is_none_or(|it| it.0 != id) {
            recent.0 = lock(&self.entries).get(&id).map(|it| (id, it.clone()));
        }
        let (_, entry) = recent.0.as_ref().ok_or_else(|| unknown(id))?;
        entry.decoder.as_deref().map_err(String::clone)
    }

    fn usable(&self, id: u32) -> Option<Arc<Entry>> {
        let entries = lock(&self.entries);
        entries.get(&id).filter(|it| it.decoder.is_ok()).cloned()
    }

    async fn load(&self, id: u32) -> Result<Entry, ConnectorError> {
        let mut text_bytes = 0;
        let found = self.registry.by_id(id).await?.ok_or_else(|| unknown(id));
        let decoder = found.and_then(|found| {
            let decoder = found.text.and_then(|text| {
                text_bytes = text.size();
                text.check_format(self.format)?;
                self.reader.for_writer(&text)
            });
            decoder.map_err(|cause| format!("names schema {id}, which {cause}"))
        });
        Ok(Entry {
            decoder,
            text_bytes,
        })
    }

    fn evict(&self) {
        let mut entries = lock(&self.entries);
        let is_held = |entry: &Arc<Entry>| Arc::strong_count(entry) > 1;
        entries.retain(|_, it| it.decoder.is_ok() || is_held(it));
        let bytes: usize = entries.values().map(|it| it.text_bytes).sum();
        if entries.len() >= MAX_SCHEMAS || bytes >= MAX_TEXT_BYTES {
            entries.retain(|_, it| is_held(it));
        }
    }
}

fn unknown(id: u32) -> String {
    format!("names schema {id}, which the registry does not have")
}

fn ids(bodies: &Column) -> BTreeSet<u32> {
    let mut ids = BTreeSet::new();
    for row in 0..bodies.rows() {
        if let Value::Binary(body) = bodies.value(row) {
            ids.extend(wire::schema_id(body));
        }
    }
    ids
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Poll, Waker},
    };

    use async_trait::async_trait;
    use weir_core::records::{ColumnBuilder, FieldType};
    use weir_manifest::{Key, SubjectVersion};

    use super::*;
    use crate::{
        avro::AvroDecoder,
        schemas::{Answer, RegisteredSchema, SchemaText},
    };

    /// Has a schema for every id.
    struct Endless;

    #[async_trait]
    impl SchemaRegistry for Endless {
        async fn by_id(&self, id: u32) -> Answer<RegisteredSchema> {
            let text = SchemaText::single(SchemaFormat::Avro, "\"long\"");
            Ok(Some(RegisteredSchema { id, text }))
        }

        async fn by_subject(&self, _: &str, _: SubjectVersion) -> Answer<RegisteredSchema> {
            Ok(None)
        }

        async fn id_of(&self, _: &str, _: &SchemaText, _: bool) -> Answer<u32> {
            Ok(None)
        }
    }

    #[test]
    fn a_full_cache_evicts_only_what_no_batch_holds() {
        let reader = Arc::new(AvroDecoder::plan(None, None, &Key::default()).unwrap());
        let cache = WriterSchemas::new(Arc::new(Endless), SchemaFormat::Avro, reader);
        let fetch = |id: u32| {
            let bodies =
                ColumnBuilder::collect(FieldType::Binary, [Value::Binary(&wire::prefix(id))]);
            match pin!(cache.fetch(&bodies)).poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(held) => held.unwrap(),
                Poll::Pending => unreachable!("the registry answers at once"),
            }
        };
        let _held = fetch(1);
        for id in 2..=MAX_SCHEMAS as u32 + 10 {
            drop(fetch(id));
        }
        assert_eq!(lock(&cache.entries).len(), 11);
        assert!(cache.usable(1).is_some() && cache.usable(2).is_none());
    }
}
