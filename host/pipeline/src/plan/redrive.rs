//! Plans a step whose source is its own dead letters.

use weir_manifest::{Ack, Count, Key, Manifest, Period, Problem, Stop, Then};

use super::{
    StepFactory,
    discovery::discover_source,
    planner::{Reading, plan},
};
use crate::{dead_letter::RedriveSource, step::Step};

/// A redrive also ends after this long without a message, because another consumer may have taken
/// dead letters that were counted at the start.
const IDLE: Period = Period::seconds(30);

impl Step {
    pub async fn plan_redrive(
        mut manifest: Manifest,
        name: &str,
        factory: &dyn StepFactory,
    ) -> Result<Self, Problem> {
        let key = Key::new("dead_letter");
        let Some(config) = manifest.dead_letter_sink() else {
            let problem = key.problem("it has no `[dead_letter]`, so there is nothing to redrive");
            return Err(problem);
        };
        let dead_letters = factory.dead_letter_source(config, &key)?;
        let original = discover_source(&manifest, factory).await?;
        manifest.batch.ack = Ack::Completed;
        manifest.errors.then = Then::Stop;
        // Messages that crashed a child may all do so again, and then they only go back where they were.
        manifest.errors.max_crashes = Count(0);
        manifest.stop = Stop {
            idle: IDLE,
            grace: manifest.stop.grace,
            ..Stop::default()
        };
        let source = Box::new(RedriveSource::new(name, original, dead_letters));
        plan(source, Reading::DeadLetters, manifest, name, factory).await
    }
}
