//! Compares Weir's reading and writing of JSON with `serde_json`'s.
//!
//! `oracle` has the checks. The seeded tests in `generated` run them with `make test`, and
//! `bin/json.rs` runs them under libFuzzer with `make fuzz`.

#[cfg(test)]
mod generated;
mod oracle;
mod step;

pub use oracle::check_batch;
