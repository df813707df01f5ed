//! The file sinks of an exactly-once step. They append only as a part of a commit.

use std::{
    any::Any,
    collections::{BTreeMap, HashSet},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use weir_core::{
    ConnectorError, Folder, OutputFiles, Sink, SinkRefusal, Written, records::Records,
};
use weir_formats::Encoder;
use weir_manifest::{Key, Problem};

use super::{
    committed_file::{CommittedFile, FileEnd},
    rolled::{CommittedSpool, RolledSink, SpoolEnd},
    writer::{FileSink, classify},
};
use crate::file::location::Location;

const VERSION: u32 = 1;

const SHARED_FILE: &str =
    "exactly-once delivery needs a file for each sink, and another sink has this one";

pub(super) struct TransactionalFiles {
    folder: Folder,
    /// Each after the number of its sink.
    files: Vec<(usize, CommittedFile)>,
    spools: Vec<(usize, CommittedSpool)>,
    /// The ends of files that the manifest no longer names, in case they come back.
    others: BTreeMap<PathBuf, FileEnd>,
}

/// What the embedded store holds.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// By the path in the manifest.
    files: BTreeMap<PathBuf, FileEnd>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spools: Vec<SpoolEnd>,
}

impl TransactionalFiles {
    pub fn plan(sinks: &[(Key, &dyn Sink)], folder: &Folder) -> Result<Self, Problem> {
        let (mut files, mut spools, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for (index, (key, sink)) in sinks.iter().enumerate() {
            let sink = *sink as &dyn Any;
            if let Some(sink) = sink.downcast_ref::<RolledSink>() {
                spools.push((index, CommittedSpool::new(sink.files.clone())));
            } else if let Some(sink) = sink.downcast_ref::<FileSink>() {
                if !seen.insert(sink.description()) {
                    return Err(key
                        .join("path")
                        .problem(SHARED_FILE)
                        .fix("name another file"));
                }
                files.push((index, plan_file(sink, key)?));
            }
        }
        Ok(Self {
            folder: folder.clone(),
            files,
            spools,
            others: BTreeMap::new(),
        })
    }

    fn describe(&self) -> Json {
        let own = (self.files.iter()).map(|(_, it)| (it.path.clone(), it.end.clone()));
        json!(Stored {
            version: VERSION,
            files: self.others.clone().into_iter().chain(own).collect(),
            spools: self.spools.iter().filter_map(|it| it.1.end()).collect(),
        })
    }

    fn discard_pending(&mut self) {
        for (_, file) in &mut self.files {
            (file.pending, file.prepared) = Default::default();
        }
        self.spools.iter_mut().for_each(|it| it.1.pending.clear());
    }
}

fn plan_file(sink: &FileSink, key: &Key) -> Result<CommittedFile, Problem> {
    match &sink.location {
        Location::Path(folder, path) if !folder.metadata(path).is_ok_and(|it| !it.is_file()) => {
            Ok(CommittedFile {
                folder: folder.clone(),
                path: path.clone(),
                encoder: sink.encoder.clone(),
                has_dead_letters: sink.is_private,
                end: FileEnd::default(),
                pending: Vec::new(),
                prepared: None,
            })
        }
        _ => Err(key
            .join("path")
            .problem("exactly-once delivery must be able to take records back, which a stream does not allow")
            .fix("name a regular file, or remove `delivery`")),
    }
}

impl OutputFiles for TransactionalFiles {
    fn recover(&mut self, stored: &Json) -> Result<Json, ConnectorError> {
        self.discard_pending();
        let stored = match Option::<Stored>::deserialize(stored) {
            Ok(None) => Stored::default(),
            Ok(Some(stored)) if stored.version == VERSION => stored,
            _ => {
                let cause = "the store was written by a newer Weir; run the step with that";
                return Err(ConnectorError::NeedsOperator(cause.to_owned()));
            }
        };
        for (_, spool) in &mut self.spools {
            spool.recover(&stored.spools).map_err(classify)?;
        }
        for end in &stored.spools {
            end.finish(&self.folder).map_err(classify)?;
        }
        for (_, spool) in &self.spools {
            spool.open_folder().map_err(classify)?;
        }
        self.others = stored.files;
        let mut seen = HashSet::new();
        for (_, file) in &mut self.files {
            let found = file.open()?.metadata().map_err(classify)?;
            if !seen.insert((found.dev(), found.ino())) {
                return Err(ConnectorError::Permanent(format!(
                    "`{}`: {SHARED_FILE}; name another file",
                    file.path.display()
                )));
            }
            file.recover(self.others.remove(&file.path))?;
        }
        Ok(self.describe())
    }

    fn encode(&mut self, records: &[Records]) -> Result<Written, ConnectorError> {
        self.discard_pending();
        let mut refusals = Vec::new();
        for (sink, file) in self.files.iter_mut().filter(|it| records[it.0].rows() > 0) {
            let refused = file.encoder.encode(&records[*sink], &mut file.pending);
            refusals.extend(SinkRefusal::all(*sink, refused.map_err(classify)?));
        }
        for (sink, spool) in self.spools.iter_mut().filter(|it| records[it.0].rows() > 0) {
            let refused = spool.encode(&records[*sink]).map_err(classify)?;
            refusals.extend(SinkRefusal::all(*sink, refused));
        }
        if !refusals.is_empty() {
            self.discard_pending();
        }
        Ok(refusals.into())
    }

    fn prepare(&mut self) -> Result<Option<Json>, ConnectorError> {
        let mut has_any = false;
        for (_, spool) in self.spools.iter_mut().filter(|it| !it.1.pending.is_empty()) {
            has_any |= spool.prepare().map_err(classify)?;
        }
        for (_, file) in self.files.iter_mut().filter(|it| !it.1.pending.is_empty()) {
            file.prepare()?;
            has_any = true;
        }
        Ok(has_any.then(|| self.describe()))
    }

    fn append(&mut self) -> Result<Json, ConnectorError> {
        for (_, file) in &mut self.files {
            file.append().map_err(classify)?;
        }
        for (_, spool) in &mut self.spools {
            spool.append().map_err(classify)?;
        }
        Ok(self.describe())
    }

    fn roll(&mut self, is_ending: bool) -> Result<(), ConnectorError> {
        let mut spools = self.spools.iter_mut();
        spools
            .try_for_each(|it| it.1.roll(is_ending))
            .map_err(classify)
    }
}
