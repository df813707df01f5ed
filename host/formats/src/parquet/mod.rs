//! Parquet files.
//!
//! To read, a [`ParquetFile`] takes the `footer` from any [`ReadAt`], and finds each column's `shape`.
//! A source takes its fields from [`Samples`] of such files, as [`ParquetFields`]. A [`ParquetReader`] then turns
//! the rows of each file into those fields. To write, there is [`ParquetEncoder`].

mod convert;
mod fields;
mod file;
mod footer;
mod input;
mod reader;
mod samples;
mod shape;
#[cfg(test)]
mod tests;
mod writer;

pub use self::{
    fields::ParquetFields,
    file::{ParquetFile, is_data_file},
    input::ReadAt,
    reader::ParquetReader,
    samples::Samples,
    writer::{ParquetEncoder, ParquetOptions},
};
