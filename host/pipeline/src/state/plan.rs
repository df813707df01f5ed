//! Where a step's state lives, and what that lets Weir promise.

use std::{path::PathBuf, time::Duration};

use weir_core::{ChangelogInfo, Checkpoint, SourceDescriptor};
use weir_manifest::{Key, Manifest, Problem};
use weir_state::Metadata;

use crate::transaction::{CommitPoint, TransactionPlan};

/// How often event time is moved while no message comes.
const TICK: Duration = Duration::from_secs(1);
const MIN_TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct StatePlan {
    pub home: StateHome,
    /// The folder of the embedded store. `None` without `--state`, when the store is temporary.
    pub store_path: Option<PathBuf>,
    /// The shape of the state that the step keeps.
    pub metadata: Metadata,
    /// Messages with different values of the source's field `key` never share state.
    pub follows_key: bool,
    /// How the source divides the state among hosts, if it does.
    pub shards: Option<ChangelogInfo>,
    /// The transaction stage commits the state, together with the records.
    pub(crate) is_transactional: bool,
    /// The embedded store's position is the source's, and the step resumes from it.
    pub(crate) has_position: bool,
    /// The source has no position to commit with the state, so messages are acknowledged after it.
    pub acknowledges_after_commit: bool,
    pub(crate) is_volatile: bool,
    pub(crate) lists_partitions: bool,
    pub(crate) is_redrive: bool,
    pub(crate) tick: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StateHome {
    /// The embedded store under `--state`.
    Store,
    /// The source's changelog. The store is a cache.
    Changelog(ChangelogInfo),
    /// The sinks' database, so described. The store is a cache.
    Database(String),
    /// Nowhere: each run starts with no state.
    Temporary,
}

impl StatePlan {
    /// Refuses a step that would lose its state. `source` is what the run reads.
    pub(crate) fn new(
        manifest: &Manifest,
        source: &SourceDescriptor,
        checkpoint: Option<&Checkpoint>,
        (changelog, transactions, follows_key): (
            Option<ChangelogInfo>,
            Option<&TransactionPlan>,
            bool,
        ),
        metadata: Metadata,
        is_redrive: bool,
    ) -> Result<Self, Problem> {
        let remembers_place = !source.stores_position && !source.volatile;
        let home = match (changelog.clone(), checkpoint) {
            _ if let Some(plan) = transactions.filter(|it| it.point != CommitPoint::Source) => {
                match plan.point {
                    CommitPoint::Database => StateHome::Database(plan.description.clone()),
                    _ => StateHome::Store,
                }
            }
            (Some(changelog), _) => StateHome::Changelog(changelog),
            (None, Some(_)) => StateHome::Store,
            (None, None) if is_redrive || remembers_place => return Err(no_home(is_redrive)),
            (None, None) => StateHome::Temporary,
        };
        let has_changelog = changelog.is_some();
        let idle = manifest
            .children()
            .filter_map(|it| it.state.as_ref()?.idle.nonzero());
        Ok(Self {
            home,
            store_path: checkpoint.map(Checkpoint::store_path),
            metadata,
            follows_key,
            shards: changelog,
            is_transactional: transactions.is_some(),
            has_position: source.stores_position
                && transactions.is_none()
                && !has_changelog
                && !is_redrive,
            acknowledges_after_commit: is_redrive || (remembers_place && !has_changelog),
            is_volatile: source.volatile,
            lists_partitions: source.lists_partitions && !is_redrive,
            is_redrive,
            tick: idle.min().map_or(TICK, |it| (it / 4).clamp(MIN_TICK, TICK)),
        })
    }
}

fn no_home(is_redrive: bool) -> Problem {
    let (cause, fix) = match is_redrive {
        true => (
            "a redrive must add to that state",
            "pass the step's own `--state DIR`",
        ),
        false => (
            "this source does not give its messages again, so the state would be lost when the step ends",
            "pass `--state DIR`",
        ),
    };
    let problem = Key::new("source").problem(format!("the step keeps state, and {cause}"));
    problem.fix(fix)
}
