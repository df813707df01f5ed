//! CSV, as people and spreadsheets write it.
//!
//! `header` finds the header and the [`Dialect`], and [`Parser`] splits rows into cells. On those,
//! [`CsvReader`] streams a file, and `decoder` reads a message body. [`CsvEncoder`] writes.

mod decoder;
mod dialect;
mod encoder;
mod formula;
mod header;
mod parser;
mod reader;

pub(crate) use decoder::CsvDecoder;
pub use dialect::{Dialect, Quoting, check_key_applies, parse_delimiter};
pub use encoder::CsvEncoder;
pub use header::Header;
pub use parser::{Parser, leading_line_breaks};
pub use reader::{CsvReadOptions, CsvReader};
