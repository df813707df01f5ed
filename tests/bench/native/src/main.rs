//! `native convert|read FILE`: the workload with no sandbox, from a file to standard output, or
//! only the reading that it needs.

#[path = "../../../children/json/src/lib.rs"]
mod workload;

use std::{
    env,
    error::Error,
    fs::File,
    hint::black_box,
    io::{self, BufRead, BufReader, BufWriter, Write},
};

use weir::Json;

const BUFFER: usize = 256 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, job, path] = &Vec::from_iter(env::args())[..] else {
        return Err("give `convert` or `read`, and a file".into());
    };
    let mut file = BufReader::with_capacity(BUFFER, File::open(path)?);
    let mut out = BufWriter::with_capacity(BUFFER, io::stdout().lock());
    let (converts, mut line) = (job == "convert", String::new());
    while file.read_line(&mut line)? > 0 {
        if converts && let Some(Json(it)) = workload::readings(Json(serde_json::from_str(&line)?)) {
            serde_json::to_writer(&mut out, &it)?;
            out.write_all(b"\n")?;
        }
        black_box(&line);
        line.clear();
    }
    Ok(out.flush()?)
}
