//! Keeps one step running: starts it again when it fails, and swaps its versions.

use std::{
    future,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::{
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};
use weir_pipeline::{Child, Ending, Lineup, Stats};

use super::{
    Site,
    chain::chain,
    version::{Flaw, Planned, Version},
};
use crate::{
    HEALTHY_AFTER, backoff, cut, lock,
    status::{State, StepStatus},
    wiring::Part,
};

const LAG_PATIENCE: Duration = Duration::from_millis(500);
const SLOW_CHECK: Duration = Duration::from_secs(1);
const MAX_REASON_BYTES: usize = 4096;

pub(super) struct Keeper {
    pub name: String,
    /// Its manifest, in the tenant's folder.
    pub file: PathBuf,
    pub span: Span,
    pub stats: Arc<Stats>,
    site: Arc<Site>,
    now: Mutex<Now>,
    /// Locked while it is stopped or started.
    run: tokio::sync::Mutex<Option<(CancellationToken, JoinHandle<()>)>>,
}

#[derive(Default)]
struct Now {
    version: Option<Arc<Version>>,
    /// The version has passed its check, and is not to be given up for one that does not.
    is_proven: bool,
    was_slow_to_check: bool,
    live: Option<Live>,
    status: StepStatus,
}

#[derive(Clone)]
struct Live {
    lineup: Arc<Lineup>,
    parts: Vec<Part>,
    is_volatile: bool,
}

/// How a version that has been checked gets in.
pub(super) enum Entry {
    /// Its children replace those of this run, which stays connected.
    InPlace(Arc<Lineup>, Vec<Part>),
    Restart(Box<Planned>),
    Unchecked,
}

impl Keeper {
    pub fn new(name: String, file: PathBuf, site: &Arc<Site>) -> Arc<Self> {
        let mut now = Now::default();
        now.status.state = site.marks.get(&name).unwrap_or(State::Invalid);
        Arc::new(Self {
            span: tracing::info_span!(parent: None, "step", step = %name),
            stats: Arc::new(Stats::new(site.changed.clone())),
            name,
            file,
            site: site.clone(),
            now: Mutex::new(now),
            run: Default::default(),
        })
    }

    pub fn state(&self) -> State {
        lock(&self.now).status.state
    }

    pub fn version(&self) -> Option<Arc<Version>> {
        lock(&self.now).version.clone()
    }

    pub fn is_proven(&self) -> bool {
        lock(&self.now).is_proven
    }

    pub fn has_problem(&self) -> bool {
        lock(&self.now).status.problem.is_some()
    }

    /// If so, a version that failed is not checked again at every change in the folder.
    pub fn was_slow_to_check(&self) -> bool {
        lock(&self.now).was_slow_to_check
    }

    /// Its children, while it runs.
    pub fn parts(&self) -> Option<Vec<Part>> {
        Some(lock(&self.now).live.as_ref()?.parts.clone())
    }

    pub fn status(&self) -> StepStatus {
        let now = lock(&self.now);
        let parts = now.live.iter().flat_map(|it| &it.parts);
        let (last_error_at, last_error) = self.site.log.last_error(&self.name).unzip();
        let status = StepStatus {
            name: self.name.clone(),
            memory_bytes: parts.map(|it| it.child.memory() as u64).sum(),
            last_error,
            last_error_at,
            ..now.status.clone()
        };
        status.with_readings(&self.stats.readings())
    }

    pub async fn refresh_lag(&self) {
        let lag = timeout(LAG_PATIENCE, self.stats.lag()).await;
        lock(&self.now).status.lag = lag.unwrap_or_default();
    }

    fn change<T>(&self, change: impl FnOnce(&mut Now) -> T) -> T {
        self.site.changed.notify_one();
        change(&mut lock(&self.now))
    }

    /// Has it count against the tenant's `steps` while its first version loads.
    pub fn expect_version(&self) {
        self.change(|now| {
            if now.status.state == State::Invalid {
                now.status.state = State::Starting;
            }
        });
    }

    /// Notes why its files cannot be used. The version that it has goes on.
    pub fn reject(&self, flaw: Flaw) {
        let (earlier, has_version) = self.change(|now| {
            if now.version.is_none() {
                now.status.state = self.site.marks.get(&self.name).unwrap_or(State::Invalid);
            }
            (
                now.status.problem.replace(flaw.report.clone()),
                now.version.is_some(),
            )
        });
        if earlier != Some(flaw.report) {
            let fate = if has_version {
                "is not taken up"
            } else {
                "cannot be used"
            };
            let (file, cause) = (self.file.display(), flaw.line);
            self.span
                .in_scope(|| tracing::error!("`{file}` {fate}: {cause}"));
        }
    }

    pub fn clear_problem(&self) {
        self.change(|now| now.status.problem = None);
    }

    /// Disturbs nothing that runs.
    pub async fn check(&self, version: &Arc<Version>) -> Result<Entry, Flaw> {
        let started = Instant::now();
        let entry = self.find_entry(version).await;
        lock(&self.now).was_slow_to_check = entry.is_err() && started.elapsed() > SLOW_CHECK;
        entry
    }

    async fn find_entry(&self, version: &Arc<Version>) -> Result<Entry, Flaw> {
        let (current, live) = self.change(|now| (now.version.clone(), now.live.clone()));
        if let Some(live) = &live
            && current.is_some_and(|it| it.has_same_frame(version))
        {
            let starting = version.recast(&self.site, live.parts.clone(), None);
            // A further child may want what an earlier one has only in the new version.
            match starting.instrument(self.span.clone()).await {
                Ok(parts) if live.lineup.fits(&Part::children(&parts)) => {
                    return Ok(Entry::InPlace(live.lineup.clone(), parts));
                }
                Err(flaw) if live.parts.len() == 1 => return Err(flaw),
                _ => {}
            }
        }
        let planned = version
            .plan(&self.site)
            .instrument(self.span.clone())
            .await?;
        match live.is_some_and(|it| it.is_volatile) {
            true => Err(Flaw::plain(
                "this change needs a new connection, and the source would lose messages meanwhile; \
                 pause the step first"
                    .to_owned(),
            )),
            false => Ok(Entry::Restart(Box::new(planned))),
        }
    }

    pub async fn adopt(self: &Arc<Self>, version: Arc<Version>, entry: Entry) {
        let mut run = self.run.lock().await;
        let is_checked = !matches!(entry, Entry::Unchecked);
        let take = |now: &mut Now| {
            if now.version.replace(version.clone()).is_some() {
                now.status.swaps += 1;
                self.span
                    .in_scope(|| tracing::info!("took up a new version"));
            }
            (now.is_proven, now.status.problem) = (is_checked, None);
        };
        let planned = match entry {
            Entry::InPlace(lineup, parts) => {
                let swapped = self.change(|now| {
                    let live = now
                        .live
                        .as_mut()
                        .filter(|it| Arc::ptr_eq(&it.lineup, &lineup))?;
                    lineup.swap(&Part::children(&parts)).then_some(())?;
                    let children = now.status.chain.iter_mut().skip(1).zip(&parts);
                    children.for_each(|(link, part)| link.digest = Some(part.child.digest()));
                    live.parts = parts;
                    take(now);
                    Some(())
                });
                match swapped {
                    Some(()) => return,
                    None => None,
                }
            }
            Entry::Restart(planned) => Some(*planned),
            Entry::Unchecked => None,
        };
        stop(run.take()).await;
        self.change(take);
        *run = self.start(planned);
    }

    /// Stops or starts it, as the tenant's marks now say.
    pub async fn obey_marks(self: &Arc<Self>) {
        let mut run = self.run.lock().await;
        if self.site.marks.get(&self.name).is_some() || self.state() != State::Running {
            stop(run.take()).await;
            *run = self.start(None);
        }
    }

    /// For good.
    pub async fn retire(&self) {
        let mut run = self.run.lock().await;
        stop(run.take()).await;
        self.change(|now| now.version = None);
    }

    fn start(
        self: &Arc<Self>,
        planned: Option<Planned>,
    ) -> Option<(CancellationToken, JoinHandle<()>)> {
        let mark = self.site.marks.get(&self.name);
        let state = self.change(|now| {
            if mark == Some(State::Cancelled) {
                (now.version, now.is_proven, now.status.problem) = (None, false, None);
            }
            let unmarked = if now.version.is_some() {
                State::Starting
            } else {
                State::Invalid
            };
            (now.status.state, now.status.reason) = (mark.unwrap_or(unmarked), None);
            now.status.state
        });
        (state == State::Starting).then(|| {
            let stop = CancellationToken::new();
            let keeping = self.clone().keep(planned, stop.clone());
            (stop, tokio::spawn(keeping.instrument(self.span.clone())))
        })
    }

    async fn keep(self: Arc<Self>, mut planned: Option<Planned>, stop: CancellationToken) {
        let mut waits = backoff();
        while let Some(version) = self.version() {
            let started = Instant::now();
            // Apart, so that a panic is a failure like any other.
            let running = self.clone().run_once(version, planned.take(), stop.clone());
            let ending = tokio::spawn(running.in_current_span()).await;
            let ending = ending.unwrap_or_else(|panic| Ending::Failed(panic.to_string()));
            let (state, reason) = match &ending {
                Ending::Clean(reason) => (State::Finished, reason),
                Ending::Failed(cause) => (State::Failed, cause),
            };
            self.change(|now| {
                (now.live, now.status.ended_at) = (None, Some(Timestamp::now()));
                if !stop.is_cancelled() {
                    (now.status.state, now.status.reason) =
                        (state, Some(cut(reason, MAX_REASON_BYTES)));
                }
            });
            if started.elapsed() > HEALTHY_AFTER {
                waits = backoff();
            }
            let wait = waits.next().unwrap_or(HEALTHY_AFTER);
            match state {
                State::Finished => return tracing::info!("ended: {reason}"),
                _ if stop.is_cancelled() => return tracing::error!("failed: {reason}"),
                _ => tracing::error!("failed: {reason}; starting again in {wait:?}"),
            }
            if stop.run_until_cancelled(sleep(wait)).await.is_none() {
                return;
            }
            self.change(|now| now.status.restarts += 1);
        }
    }

    async fn run_once(
        self: Arc<Self>,
        version: Arc<Version>,
        planned: Option<Planned>,
        stop: CancellationToken,
    ) -> Ending {
        let site = &self.site;
        let planning = async {
            if version.writes_files() {
                site.disk.refresh().await;
                site.disk.check()?;
            }
            match planned {
                Some(planned) => Ok(planned),
                None => version.plan(site).await.map_err(|flaw| flaw.line),
            }
        };
        let Planned { mut step, parts } = match stop.run_until_cancelled(planning).await {
            Some(Ok(planned)) => planned,
            Some(Err(cause)) => return Ending::Failed(cause),
            None => return Ending::Clean("it was told to stop".to_owned()),
        };
        (step.stats, step.budget) = (self.stats.clone(), site.messages.clone());
        let warnings = parts
            .iter()
            .flat_map(|it| &it.warning)
            .chain(&step.warnings);
        warnings.for_each(|warning| tracing::info!("{warning}"));
        tracing::info!("reading {}", step.offer().description);
        self.change(|now| {
            let status = &mut now.status;
            (status.state, status.reason, status.chain) =
                (State::Running, None, chain(&step, &parts));
            (status.started_at, status.ended_at) = (Some(Timestamp::now()), None);
            now.is_proven = true;
            now.live = Some(Live {
                lineup: step.lineup.clone(),
                is_volatile: step.offer().volatile,
                parts,
            });
        });
        drop(version);

        let halt = stop.child_token();
        let when_full = async {
            site.disk.until_full().await;
            // The version may be swapped meanwhile, and the disk stay full.
            while !self.version().is_some_and(|it| it.writes_files()) || site.disk.check().is_ok() {
                sleep(Duration::from_secs(1)).await;
            }
            halt.cancel();
            future::pending().await
        };
        let ending = tokio::select! {
            ending = step.run(site.workers.clone(), halt.clone()) => ending,
            never = when_full => never,
        };
        match halt.is_cancelled() && !stop.is_cancelled() {
            true => Ending::Failed(site.disk.excess()),
            false => ending,
        }
    }
}

/// Returns once the work in hand is finished.
async fn stop(run: Option<(CancellationToken, JoinHandle<()>)>) {
    if let Some((stop, task)) = run {
        stop.cancel();
        task.await.ok();
    }
}
