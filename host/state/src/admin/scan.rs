//! Walks through a range of a store, a page at a time.

use std::{iter, ops::Deref};

use weir_core::ShardId;

use crate::store::{Entry, Store};

const ENTRIES_PER_PAGE: usize = 4096;

/// It ends after an error.
pub(super) fn entries<'a, S: Deref<Target = dyn Store + 'a>>(
    store: S,
    shard: ShardId,
    mut from: Vec<u8>,
    to: Vec<u8>,
) -> impl Iterator<Item = Result<Entry, String>> {
    let (mut page, mut has_failed) = (Vec::new().into_iter(), false);
    iter::from_fn(move || {
        if page.len() == 0 && !has_failed {
            let next = match store.scan(shard, &from, &to, ENTRIES_PER_PAGE) {
                Ok(next) => next,
                Err(error) => {
                    has_failed = true;
                    return Some(Err(error));
                }
            };
            from = [&next.last()?.0[..], &[0]].concat();
            page = next.into_iter();
        }
        page.next().map(Ok)
    })
}
