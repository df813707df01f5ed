//! The file sink. A record counts as delivered once it is on the disk.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use weir_manifest::{Key, Problem, Source, file::FileSink};
use weir_pipeline::{
    Fault, Folder, Layout, MetadataExt, OpenOptions, RowFailure, Sink, Writer, records::Records,
};

use super::{Place, encode::Encoder, end_line};
use crate::Context;

pub(crate) fn sink(
    config: &FileSink,
    key: &Key,
    layout: &Layout,
    context: Context<'_>,
) -> Result<Box<dyn Sink>, Problem> {
    let place = Place::new(&config.path, context.folder, key)?;
    let identity = |path| {
        context
            .folder
            .metadata(path)
            .map(|it| (it.dev(), it.ino()))
            .ok()
    };
    if let (Place::Path(_, path), Source::File(source)) = (&place, &context.manifest.source)
        && identity(path).is_some_and(|it| Some(it) == identity(&source.path))
    {
        return Err(key
            .join("path")
            .problem("the step would read what it writes, without end")
            .fix("write to another file than the source's"));
    }
    Ok(Box::new(Destination {
        place,
        encoder: Arc::new(Encoder::plan(config, layout, key)?),
    }))
}

struct Destination {
    place: Place,
    encoder: Arc<Encoder>,
}

#[async_trait]
impl Sink for Destination {
    fn description(&self) -> String {
        self.place.describe("output")
    }

    async fn connect(&mut self) -> Result<Box<dyn Writer>, Fault> {
        let (place, encoder) = (self.place.clone(), self.encoder.clone());
        let output = blocking(move || Output::open(&place, &encoder.header()?)).await?;
        Ok(Box::new(Appender {
            output: Arc::new(output),
            encoder: self.encoder.clone(),
        }))
    }
}

struct Appender {
    output: Arc<Output>,
    encoder: Arc<Encoder>,
}

#[async_trait]
impl Writer for Appender {
    async fn write(&mut self, records: &Records) -> Result<Vec<RowFailure>, Fault> {
        let (output, encoder) = (self.output.clone(), self.encoder.clone());
        let records = records.clone();
        blocking(move || {
            let mut bytes = Vec::with_capacity(records.bytes());
            let refused = encoder.encode(&records, &mut bytes)?;
            output.append(&bytes)?;
            Ok(refused)
        })
        .await
    }
}

enum Output {
    Standard,
    /// A pipe or a device.
    Stream(File),
    Disk(File),
}

impl Output {
    fn open(place: &Place, header: &[u8]) -> io::Result<Self> {
        let stream = match place {
            Place::Standard => Self::Standard,
            Place::Path(folder, path) if folder.metadata(path).is_ok_and(|it| !it.is_file()) => {
                Self::Stream(folder.file(path, OpenOptions::new().append(true))?)
            }
            Place::Path(folder, path) => return resume(folder, path, header).map(Self::Disk),
        };
        stream.append(header)?;
        Ok(stream)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Standard => {
                let mut stdout = io::stdout().lock();
                stdout.write_all(bytes).and_then(|()| stdout.flush())
            }
            Self::Stream(file) => { file }.write_all(bytes),
            Self::Disk(file) => {
                // A redrive empties a file of dead letters under this lock.
                file.lock().ok();
                let written = end_line(file).and_then(|()| { file }.write_all(bytes));
                file.unlock().ok();
                written.and_then(|()| file.sync_data())
            }
        }
    }
}

/// Opens a file so that what is appended stands below the right header.
fn resume(folder: &Folder, path: &Path, header: &[u8]) -> io::Result<File> {
    let parent = folder.create_dir(path.parent().unwrap_or(path))?;
    let mut file = folder.file(
        path,
        OpenOptions::new().read(true).append(true).create(true),
    )?;
    // Two sinks may share a file, and only one may give it its header.
    file.lock().ok();
    if file.metadata()?.len() == 0 {
        file.write_all(header)?;
        Folder::sync(&parent);
    } else {
        check_header(&file, header)?;
    }
    file.unlock().ok();
    Ok(file)
}

fn check_header(file: &File, header: &[u8]) -> io::Result<()> {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    let Some(header) = header.strip_suffix(b"\n") else {
        return Ok(());
    };
    let mut start = Vec::new();
    let length = BOM.len() + header.len() + 1;
    file.take(length as u64).read_to_end(&mut start)?;
    match (start.strip_prefix(BOM).unwrap_or(&start)).strip_prefix(header) {
        Some([] | [b'\r' | b'\n', ..]) => Ok(()),
        _ => Err(io::Error::new(
            ErrorKind::InvalidData,
            format!(
                "its header is not `{}`; move it away, or write to another file",
                String::from_utf8_lossy(header)
            ),
        )),
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let done = tokio::task::spawn_blocking(work).await;
    let done = done.map_err(|panic| Fault::Permanent(panic.to_string()))?;
    done.map_err(|error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::StaleNetworkFileHandle => {
            Fault::Passing(error.to_string())
        }
        ErrorKind::BrokenPipe => Fault::Permanent("its reader has closed the pipe".to_owned()),
        _ => Fault::Permanent(format!("cannot write: {error}")),
    })
}
