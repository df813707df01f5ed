//! Sources that are polled for what is new, and whose servers do not remember what was read:
//! tables, buckets, indices and files.
//!
//! A connector implements [`Pollable`] and [`Poller`], and [`PollingSource`] makes a source of them.
//! A task polls on the [`Schedule`] and sends pages. Each page comes with a function that advances
//! the stored position, which `reader.rs` calls as the page's messages are settled.

mod fingerprint;
mod poller;
mod reader;
mod schedule;
mod since;
mod source;
mod watermark;

pub(crate) use self::{
    fingerprint::{FingerprintSet, MAX_FINGERPRINTS, fingerprint},
    poller::{PageSender, PartitionUpdate, PollOptions, PollOutcome, Pollable, Poller},
    schedule::Schedule,
    since::{identity_since, parse_since, pin_since},
    source::PollingSource,
    watermark::Watermark,
};
