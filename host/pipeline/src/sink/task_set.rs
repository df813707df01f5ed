//! Starts a task for each of a step's sinks, and closes them when the step ends.

use std::sync::Arc;

use futures::future::try_join_all;
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;
use weir_core::{ConnectorError, Sink, SinkWriter};

use super::{
    buffering::{Buffering, roll_wanted},
    requests::RequestScheduler,
    task::{SinkHandle, SinkTask},
};
use crate::{
    lifecycle::{Event, Lifecycle, Phase, StopTimer},
    stats::{StallDetector, Stats},
    timeouts::CLOSE_TIMEOUT,
};

pub(crate) struct SinkTasks {
    lifecycle: Lifecycle,
    timer: Arc<StopTimer>,
    stats: Arc<Stats>,
    buffering: Option<Buffering>,
    tasks: JoinSet<()>,
    first_connections: Vec<oneshot::Receiver<()>>,
}

impl SinkTasks {
    pub fn new(
        lifecycle: Lifecycle,
        timer: Arc<StopTimer>,
        stats: Arc<Stats>,
        buffering: Option<Buffering>,
    ) -> Self {
        Self {
            lifecycle,
            timer,
            stats,
            buffering,
            tasks: JoinSet::new(),
            first_connections: Vec::new(),
        }
    }

    pub fn spawn(&mut self, sink: Box<dyn Sink>) -> SinkHandle {
        let (task, handle) = SinkTask::new(sink);
        let (connected, first_connection) = oneshot::channel();
        self.first_connections.push(first_connection);
        let (lifecycle, timer) = (self.lifecycle.clone(), self.timer.clone());
        let (stats, buffering) = (self.stats.clone(), self.buffering.clone());
        let finishing = task.finishing.clone();
        let running = async move {
            let wanted = || roll_wanted(buffering.as_ref(), &lifecycle);
            let abandoned = async {
                lifecycle.reached(Phase::Closing).await;
                sleep(CLOSE_TIMEOUT).await;
                drop(finishing.lock().await);
            };
            let mut writer = tokio::select! {
                biased;
                result = run(task, connected, &stats.stalls, wanted) => match result {
                    Ok(writer) => writer,
                    Err(error) => return lifecycle.send(Event::ConnectorFailed(error)),
                },
                () = abandoned => return,
            };
            if let Err(loss) = writer.wait_for_arrival(timer.grace_left()).await {
                lifecycle.send(Event::Failed(loss));
            }
            timeout(CLOSE_TIMEOUT, writer.close()).await.ok();
        };
        self.tasks.spawn(running.in_current_span());
        handle
    }

    /// Lets the step start running once every sink has connected.
    pub async fn connected(&mut self) {
        let all = try_join_all(std::mem::take(&mut self.first_connections));
        if let Some(Ok(_)) = self.lifecycle.run_until(Phase::Draining, all).await {
            self.lifecycle.send(Event::SinksConnected);
        }
    }

    pub async fn join(self) {
        self.tasks.join_all().await;
    }
}

/// Connects, and then writes until the task's handle is dropped. Returns the open connection.
async fn run<F: Future<Output = ()>>(
    mut task: SinkTask,
    connected: oneshot::Sender<()>,
    stalls: &StallDetector,
    roll_wanted: impl Fn() -> F,
) -> Result<Box<dyn SinkWriter>, ConnectorError> {
    let wait = stalls.begin(task.name.clone(), Instant::now());
    let writer = task.connect().await?;
    drop(wait);
    connected.send(()).ok();
    match task.sink.requests() {
        Some(limits) => {
            RequestScheduler::new(task, limits, writer)
                .run(stalls)
                .await
        }
        None => task.run(writer, stalls, roll_wanted).await,
    }
}
