//! From a manifest to a [`Step`].

use std::{sync::Arc, time::Duration};

use weir_core::{PositionStore, ReadOptions, Source, SourceDescriptor, TransactionalSinks};
use weir_formats::FieldDecoder;
use weir_manifest::{Ack, Batch, Count, Key, Manifest, Problem, RECORD_ID, Target, Then};
use weir_state::StateMemory;

use super::{
    StepFactory,
    discovery::discover_source,
    graph_builder::GraphBuilder,
    state::{StateFields, describe_state},
};
use crate::{
    dead_letter::DeadLetterEncoder,
    limits::BatchLimits,
    lookup::PlannedTables,
    source::MemoryBudget,
    state::StatePlan,
    step::Step,
    transaction::TransactionPlan,
    transform::{ActiveGraph, MessageIdentity, Stateful, TransformGraph},
};

impl Step {
    /// Consumes nothing, and connects only to ask a database for its columns.
    pub async fn plan(
        manifest: Manifest,
        name: &str,
        factory: &dyn StepFactory,
    ) -> Result<Self, Problem> {
        let source = discover_source(&manifest, factory).await?;
        plan(source, Reading::Source, manifest, name, factory).await
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Source,
    DeadLetters,
}

pub(super) async fn plan(
    mut source: Box<dyn Source>,
    reading: Reading,
    mut manifest: Manifest,
    name: &str,
    factory: &dyn StepFactory,
) -> Result<Step, Problem> {
    let tables = PlannedTables::plan(&manifest, factory).await?;
    let descriptor = &source.descriptor().clone();
    fit_error_policy(&mut manifest, descriptor)?;
    let mut warnings = Vec::new();
    let has_keyed_child = manifest.children().any(|it| it.state.is_some());
    let mut limits = BatchLimits::new(&manifest.batch, descriptor, has_keyed_child, &mut warnings);
    if manifest.is_exactly_once() {
        limits.allow_for_transactions();
    }
    let declared = factory.declared_fields();
    let mut decoder = FieldDecoder::plan(&manifest, descriptor, declared, &tables.fields())?;
    let input = decoder.fields();
    let (joins, lookups) = tables.join(&mut decoder, descriptor)?;
    let mut builder = GraphBuilder {
        step: name,
        manifest: &manifest,
        source: descriptor,
        factory,
        graph: TransformGraph {
            decoder,
            input_width: input.len(),
            joins,
            has_own_child: manifest.child.is_some(),
            nodes: Vec::new(),
            leaves: Vec::new(),
            errors: manifest.errors.clone(),
            stops_at_failure: manifest.errors.then == Then::Stop && manifest.dead_letter.is_none(),
            stateful: None,
            identity: None,
        },
        routes: Vec::new(),
        destinations: Vec::new(),
        targets: Vec::new(),
        sink_keys: Vec::new(),
    };
    match &manifest.child {
        Some(child) => {
            builder
                .add_node(child, &Key::new("child"), &input, None)
                .await?
        }
        None => builder.add_passthrough(&input),
    }

    // Children first, so that a sink may be listed before the child that feeds it.
    let mut downstream = Vec::from_iter(manifest.downstream.iter().enumerate());
    downstream.sort_by_key(|(_, to)| !matches!(to.target, Target::Child(_)));
    for (index, to) in downstream {
        let key = Key::new("downstream").join(index);
        builder.add_downstream(to, &key).await?;
    }
    builder.check_outputs_are_read()?;

    let mut fields = StateFields {
        decoder: &mut builder.graph.decoder,
        source: descriptor,
    };
    let dedupe = manifest
        .dedupe
        .as_ref()
        .map(|it| fields.of_dedupe(it))
        .transpose()?;

    if (manifest.downstream.iter().flat_map(|it| &it.keep)).any(|it| it == RECORD_ID) {
        let (graph, key) = (
            &mut builder.graph,
            dedupe.as_ref().map(|it| &it.columns[..]),
        );
        graph.identity = Some(MessageIdentity::plan(&mut graph.decoder, descriptor, key));
    }

    let mut dead_letter = None;
    if let Some(config) = manifest.dead_letter_sink() {
        let sink = builder.dead_letter_sink(config)?;
        let encoder = DeadLetterEncoder::new(name, descriptor, &mut builder.graph.decoder);
        dead_letter = Some((sink, encoder));
    }

    let (checkpoint, is_redrive) = (factory.checkpoint(), reading == Reading::DeadLetters);
    let mut transactions = None;
    if manifest.is_exactly_once() {
        let sinks = builder.transactional_sinks(dead_letter.as_ref().map(|it| &*it.0))?;
        if !is_redrive {
            TransactionPlan::check_source(&manifest, descriptor)?;
        }
        // A changelog's transaction cannot hold the offsets of the dead letters too.
        let uses_changelog =
            manifest.has_state() && matches!(sinks, TransactionalSinks::OfSource(_));
        if !(is_redrive && uses_changelog) {
            transactions = Some(TransactionPlan::new(sinks, checkpoint.as_ref())?);
        }
    }
    let (mut state, mut own_source) = (None, None);
    if manifest.has_state() {
        let (metadata, follows_key) = describe_state(&builder.graph.nodes, dedupe.as_ref());
        own_source = is_redrive.then(|| factory.source()).transpose()?;
        let changelog = (own_source.as_mut().unwrap_or(&mut source)).keep_state(follows_key)?;
        let home = (changelog, transactions.as_ref(), follows_key);
        state = Some(StatePlan::new(
            &manifest,
            descriptor,
            checkpoint.as_ref(),
            home,
            metadata,
            is_redrive,
        )?);
        builder.graph.stateful = Some(Arc::new(Stateful {
            step: name.to_owned(),
            dedupe,
            targets: std::mem::take(&mut builder.targets),
            has_dead_letters: dead_letter.is_some(),
            is_volatile: descriptor.volatile,
            letter_column: dead_letter.as_ref().and_then(|it| it.1.letter_column()),
            max_lanes: limits.concurrency,
        }));
    }

    let buffers = (builder.destinations.iter()).filter_map(|it| it.sink()?.buffer_size());
    // A sender that waits for its answer may send nothing more until it has that.
    if let Some(size) = buffers.max().filter(|_| !descriptor.answers_senders()) {
        limits.allow_for_buffer(size, &manifest.batch, descriptor);
    }

    let read_options = ReadOptions {
        fields: builder.graph.decoder.source_fields().to_vec(),
        prefetch: (limits.prefetch)
            .min(manifest.stop.messages.nonzero().unwrap_or(usize::MAX))
            .min(rate_limited_prefetch(&manifest.batch)),
        prefetch_bytes: (limits.held_bytes())
            .map(|it| it + limits.buffer_size.unwrap_or(0))
            .filter(|_| manifest.batch.prefetch.is_none()),
        gaps: Default::default(),
        // The checkpoint belongs to the step's own source.
        positions: PositionStore::new(checkpoint.filter(|_| !is_redrive)),
        transactions: None,
    };
    let GraphBuilder {
        routes,
        graph,
        destinations,
        ..
    } = builder;
    Ok(Step {
        manifest,
        input,
        routes,
        limits,
        warnings,
        stats: Arc::default(),
        budget: Arc::new(MemoryBudget::new(usize::MAX)),
        graph: Arc::new(ActiveGraph::new(graph)),
        lookups,
        read_options,
        destinations,
        dead_letter,
        source,
        state,
        transactions,
        is_redrive,
        state_memory: StateMemory::DEFAULT,
        store: None,
        own_source,
    })
}

/// A broker takes back a message that is held for long, so a slow step fetches a minute's worth.
fn rate_limited_prefetch(batch: &Batch) -> usize {
    match batch.duration.nonzero() {
        Some(duration) if batch.rate.count > 0 && batch.prefetch.is_none() => {
            batch.rate.within(duration + Duration::from_secs(60)).max(1)
        }
        _ => usize::MAX,
    }
}

/// Refuses an `errors.then` that the source cannot carry out, and adapts `[errors]` to a listener.
fn fit_error_policy(manifest: &mut Manifest, source: &SourceDescriptor) -> Result<(), Problem> {
    let errors = &mut manifest.errors;
    let obstacle = match errors.then {
        Then::Stop | Then::Skip => None,
        _ if !source.can_reject => Some("this source cannot take a message back"),
        _ if manifest.batch.ack == Ack::Received => {
            Some("a message that was acknowledged on receipt cannot go back")
        }
        _ => None,
    };
    if let Some(obstacle) = obstacle {
        let problem = Key::new("errors").join("then").problem(obstacle);
        return Err(problem.fix("use \"stop\" or \"skip\""));
    }
    let may_drop = manifest.dead_letter.is_none() && errors.then != Then::Skip;
    if source.answers_senders() && manifest.dedupe.is_some() && may_drop {
        let problem = "a message whose record a sink refuses would be lost, as its repeat counts as a duplicate";
        return Err(Key::new("dedupe")
            .problem(problem)
            .fix("add a `[dead_letter]`"));
    }
    // One sender must not be able to fail the step, which would lose the others' messages.
    if source.is_listener {
        errors.max_crashes = Count(0);
        if errors.then == Then::Stop {
            errors.then = Then::Reject;
        }
    }
    Ok(())
}
