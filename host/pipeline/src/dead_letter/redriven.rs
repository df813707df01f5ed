//! Lets an exactly-once redrive add each message once, although its letter is removed only after the commit.
//!
//! Each commit holds the digests of its letters as the position of the partition `redrive`. After a
//! kill, the next redrive removes the letters with those digests, and does not run them.

use std::collections::{BTreeMap, VecDeque};

use serde_json::json;
use sha2::{Digest, Sha256};
use weir_core::{ConnectorError, Messages, Positions, Transactions};
use weir_formats::dead_letter::DeadLetter;

const PARTITION: &str = "redrive";

pub(super) struct Redriven {
    step: String,
    /// The digests that an earlier redrive committed, of letters that have not come yet, and how many
    /// letters had each.
    committed: BTreeMap<String, usize>,
    /// The letters that are read and not removed, oldest first.
    unsettled: VecDeque<Letter>,
}

struct Letter {
    /// `None` for anything but a letter of this step. That goes back unchanged, and so keeps its digest.
    digest: Option<String>,
    is_passed_over: bool,
}

impl Redriven {
    pub async fn claim(
        step: &str,
        transactions: &dyn Transactions,
    ) -> Result<Self, ConnectorError> {
        let mut claimed = transactions.claim(&[PARTITION.to_owned()]).await?;
        let digests = claimed.remove(PARTITION).map(serde_json::from_value);
        let damaged =
            |_| ConnectorError::Permanent("the last redrive's position is damaged".into());
        let digests: Vec<String> = digests.transpose().map_err(damaged)?.unwrap_or_default();
        let mut committed = BTreeMap::new();
        for digest in digests {
            *committed.entry(digest).or_default() += 1;
        }
        Ok(Self {
            step: step.to_owned(),
            committed,
            unsettled: VecDeque::new(),
        })
    }

    /// Returns those of `letters` that are still to be run.
    pub fn admit(&mut self, letters: Messages) -> Messages {
        let mut fresh = Vec::new();
        for row in 0..letters.count() {
            let body = letters.records.value(0, row).to_bytes();
            let is_own = DeadLetter::parse(&body).is_ok_and(|it| it.step == self.step);
            let digest = is_own.then(|| format!("{:.32x}", Sha256::digest(&body)));
            let left = digest.as_ref().and_then(|it| self.committed.get_mut(it));
            let is_passed_over = left.filter(|it| **it > 0).map(|it| *it -= 1).is_some();
            fresh.extend((!is_passed_over).then_some(row));
            self.unsettled.push_back(Letter {
                digest,
                is_passed_over,
            });
        }
        match fresh.len() == letters.count() {
            true => letters,
            false => Messages::concat(fresh.iter().map(|&row| letters.slice(row, 1)).collect()),
        }
    }

    /// Every letter has come, so the other digests are of letters that were removed.
    pub fn end(&mut self) {
        self.committed.clear();
    }

    pub fn positions(&self, count: usize) -> Positions {
        let through = self.letters_through(count);
        let letters = self.unsettled.iter().enumerate();
        let done = letters.filter(|(index, it)| *index < through || it.is_passed_over);
        let digests = done.filter_map(|it| it.1.digest.as_ref());
        let left = (self.committed.iter()).flat_map(|(it, &count)| std::iter::repeat_n(it, count));
        let digests = Vec::from_iter(digests.chain(left));
        Positions::from([(PARTITION.to_owned(), json!(digests))])
    }

    /// Returns how many letters to remove for the `count` oldest messages.
    pub fn settle(&mut self, count: usize) -> usize {
        self.unsettled.drain(..self.letters_through(count)).count()
    }

    /// How many letters come before the first message after the `count` oldest.
    fn letters_through(&self, count: usize) -> usize {
        let letters = self.unsettled.iter().enumerate();
        let mut run = letters.filter(|it| !it.1.is_passed_over);
        run.nth(count).map_or(self.unsettled.len(), |it| it.0)
    }
}
