//! Parquet files.

mod writer;

pub use writer::{ParquetEncoder, ParquetOptions};
