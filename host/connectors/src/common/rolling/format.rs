//! How records become chunks, and how chunks become a file.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use weir_core::{Layout, records::FieldType};
use weir_formats::{Encoder, ParquetEncoder, ParquetOptions};
use weir_manifest::{Key, Problem};

use super::{
    PathTemplate, Scale,
    rows::{self, RowEncoder},
};

/// How many bytes of chunks go to the Parquet writer at once.
const PARQUET_BATCH_BYTES: usize = 1 << 20;

pub(crate) struct Format {
    pub(super) encoder: Box<dyn Encoder>,
    pub(super) container: Container,
}

/// All that is needed to join chunks. A spool stores it, so it needs no manifest to be finished.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Container {
    /// The chunks follow the header unchanged.
    Concatenated { header: Vec<u8> },
    /// The chunks are [`rows`].
    Parquet {
        columns: Vec<ParquetColumn>,
        is_compressed: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ParquetColumn {
    name: String,
    kind: FieldType,
    scale: u8,
}

impl Format {
    pub fn concatenated(encoder: impl Encoder + 'static, key: &Key) -> Result<Self, Problem> {
        let header = encoder
            .header()
            .map_err(|error| key.problem(error.to_string()))?;
        Ok(Self {
            encoder: Box::new(encoder),
            container: Container::Concatenated { header },
        })
    }

    /// As in Hive, a field that has a folder of its name is no column. pyarrow refuses to find both.
    pub fn parquet(
        scale: Option<&Scale>,
        is_compressed: bool,
        template: &PathTemplate,
        layout: &Layout,
        key: &Key,
    ) -> Result<Self, Problem> {
        let (scale, field_scales) = match scale {
            Some(Scale::All(scale)) => (Some(*scale), None),
            Some(Scale::ByField(scales)) => (None, Some(scales)),
            None => (None, None),
        };
        let options = ParquetOptions {
            scale,
            field_scales,
            is_compressed,
        };
        let all = ParquetEncoder::plan(options, layout, key)?.columns;
        let mut kept = Vec::from_iter(0..all.len());
        for partition in template.partition_keys() {
            let name = partition.name;
            match all.iter().position(|it| it.0.eq_ignore_ascii_case(name)) {
                None => {}
                same if same == partition.column => kept.retain(|&it| Some(it) != same),
                Some(_) => {
                    let cause = format!(
                        "readers would take the folder `{name}=` for the field of that name"
                    );
                    return Err(key.problem(cause).fix("give the folder another name"));
                }
            }
        }
        if kept.is_empty() {
            let problem =
                key.problem("every field is in a folder's name, so the files would have no column");
            return Err(problem.fix("`keep` another field"));
        }
        let columns = Vec::from_iter(kept.iter().map(|&at| ParquetColumn {
            name: all[at].0.clone(),
            kind: layout.fields[at].kind,
            scale: all[at].1 as u8,
        }));
        let parquet = parquet_encoder(&columns, is_compressed);
        Ok(Self {
            encoder: Box::new(RowEncoder {
                columns: kept,
                parquet,
            }),
            container: Container::Parquet {
                columns,
                is_compressed,
            },
        })
    }
}

fn parquet_encoder(columns: &[ParquetColumn], is_compressed: bool) -> ParquetEncoder {
    let columns = columns
        .iter()
        .map(|it| (it.name.clone(), it.scale.into()))
        .collect();
    ParquetEncoder {
        columns,
        is_compressed,
    }
}

impl Container {
    pub(super) fn header(&self) -> &[u8] {
        match self {
            Self::Concatenated { header } => header,
            Self::Parquet { .. } => &[],
        }
    }

    /// Writes a whole file. There must be at least one chunk.
    pub fn write(
        &self,
        mut chunks: impl Iterator<Item = io::Result<impl AsRef<[u8]>>>,
        mut out: impl Write + Send,
    ) -> io::Result<()> {
        let Self::Parquet {
            columns,
            is_compressed,
        } = self
        else {
            out.write_all(self.header())?;
            return chunks.try_for_each(|it| out.write_all(it?.as_ref()));
        };
        let kinds = Vec::from_iter(columns.iter().map(|it| it.kind));
        let mut next_batch = || {
            let mut bytes = Vec::new();
            while bytes.len() < PARQUET_BATCH_BYTES
                && let Some(chunk) = chunks.next()
            {
                bytes.extend_from_slice(chunk?.as_ref());
            }
            (!bytes.is_empty())
                .then(|| rows::decode(&bytes, &kinds))
                .transpose()
        };
        let batches = std::iter::from_fn(|| next_batch().transpose());
        parquet_encoder(columns, *is_compressed).write(batches, out)
    }
}
