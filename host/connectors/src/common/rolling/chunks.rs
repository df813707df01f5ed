//! Divides the records of a write by partition, and encodes them.

use std::io;

use indexmap::IndexMap;
use jiff::Timestamp;
use weir_core::{RowFailure, records::Records};

use super::{
    format::{Container, Format},
    template::PathTemplate,
};

/// A file ends between chunks, so these must be a small part of it.
const MIN_CHUNKS_IN_FILE: usize = 8;
const MAX_CHUNK_BYTES: usize = 4 << 20;

/// At least one record, as it is kept until its file is written.
pub(crate) struct Chunk {
    pub partition: String,
    pub bytes: Vec<u8>,
}

pub(crate) struct ChunkEncoder {
    pub template: PathTemplate,
    format: Format,
    /// The most bytes of chunks in one file, unless it has a single record.
    pub file_size: usize,
}

#[derive(Default)]
pub(crate) struct Encoded {
    pub chunks: Vec<Chunk>,
    pub refused: Vec<RowFailure>,
}

impl ChunkEncoder {
    pub fn new(template: PathTemplate, format: Format, size: usize) -> Self {
        let file_size = size.saturating_sub(format.container.header().len());
        Self {
            template,
            format,
            file_size,
        }
    }

    pub fn container(&self) -> &Container {
        &self.format.container
    }

    /// `check` gives the reason why a partition cannot be written, if there is one.
    pub fn encode(
        &self,
        records: &Records,
        check: impl Fn(&str) -> Option<String>,
    ) -> io::Result<Encoded> {
        let mut encoded = Encoded::default();
        for (partition, rows) in self.divide(records, &mut encoded.refused) {
            if let Some(cause) = check(&partition) {
                encoded
                    .refused
                    .extend(rows.iter().map(|&row| refusal(row as usize, &cause)));
            } else if rows.len() == records.rows() {
                self.add_chunks(&partition, records, &rows, &mut encoded)?;
            } else {
                self.add_chunks(&partition, &records.take(&rows), &rows, &mut encoded)?;
            }
        }
        encoded.refused.sort_by_key(|it| it.row);
        Ok(encoded)
    }

    fn divide(
        &self,
        records: &Records,
        refused: &mut Vec<RowFailure>,
    ) -> IndexMap<String, Vec<u32>> {
        if let Some(path) = self.template.constant() {
            return [(path.to_owned(), (0..records.rows() as u32).collect())].into();
        }
        let (mut partitions, mut path) = (IndexMap::<String, Vec<u32>>::new(), String::new());
        let now = Timestamp::now();
        for row in 0..records.rows() {
            path.clear();
            if let Err(cause) = self.template.render(records, row, now, &mut path) {
                refused.push(refusal(row, &cause));
            } else if let Some(rows) = partitions.get_mut(&path) {
                rows.push(row as u32);
            } else {
                partitions.insert(path.clone(), vec![row as u32]);
            }
        }
        partitions
    }

    /// `rows` has each record's place in the write.
    fn add_chunks(
        &self,
        partition: &str,
        records: &Records,
        rows: &[u32],
        out: &mut Encoded,
    ) -> io::Result<()> {
        let max = (self.file_size / MIN_CHUNKS_IN_FILE).clamp(1, MAX_CHUNK_BYTES);
        // The first guess is made without encoding. Names and punctuation may double it.
        let mut size = 2 * records.bytes();
        if size <= max || rows.len() == 1 {
            let mut bytes = Vec::with_capacity(size.min(max));
            let refused = self.format.encoder.encode(records, &mut bytes)?;
            size = bytes.len();
            if size <= max || rows.len() == 1 {
                if refused.len() < rows.len() {
                    let partition = partition.to_owned();
                    bytes.shrink_to_fit();
                    out.chunks.push(Chunk { partition, bytes });
                }
                let original = |it: RowFailure| RowFailure::new(rows[it.row] as usize, it.reason);
                out.refused.extend(refused.into_iter().map(original));
                return Ok(());
            }
        }
        let step = (rows.len() / size.div_ceil(max)).max(1);
        for (index, rows) in rows.chunks(step).enumerate() {
            self.add_chunks(
                partition,
                &records.slice(index * step, rows.len()),
                rows,
                out,
            )?;
        }
        Ok(())
    }
}

fn refusal(row: usize, cause: &str) -> RowFailure {
    RowFailure::new(row, format!("its record cannot be written: {cause}"))
}
