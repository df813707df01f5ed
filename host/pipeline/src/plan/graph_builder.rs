//! Builds the graph of children and sinks from a manifest's `[[downstream]]` sections.

use std::sync::Arc;

use weir_core::{
    Layout, Output, Sink, SourceDescriptor, TransactionalSinks,
    records::{Field, FieldType, Records},
};
use weir_manifest::{
    self as manifest, ConnectorConfig, Downstream, Key, Manifest, Problem, RECORD_ID, Target,
    suggest,
};
use weir_state::{Operator, layout::MAX_NAME_BYTES};

use super::{StepFactory, projection::Names, state::StateFields};
use crate::{
    dead_letter::RecordTarget,
    sink::{Destination, RouteInfo},
    transform::{Edge, KeyedNode, Node, Passthrough, RecordIds, TransformGraph},
};

pub(super) struct GraphBuilder<'a> {
    pub step: &'a str,
    pub manifest: &'a Manifest,
    pub source: &'a SourceDescriptor,
    pub factory: &'a dyn StepFactory,
    pub graph: TransformGraph,
    pub routes: Vec<RouteInfo>,
    /// One for each leaf of the graph.
    pub destinations: Vec<Destination<Box<dyn Sink>>>,
    /// Likewise. `None` for one that is not a sink.
    pub targets: Vec<Option<RecordTarget>>,
    /// The section of each leaf that is a sink.
    pub sink_keys: Vec<Key>,
}

impl GraphBuilder<'_> {
    pub async fn add_downstream(&mut self, to: &Downstream, key: &Key) -> Result<(), Problem> {
        let (mut edge, layout) = self.edge(to, key)?;
        let (from, mut target) = (edge.node, None);
        let members = edge.projection.iter().flat_map(|it| &it.members);
        let members = Vec::from_iter(members.map(|it| it.0.clone()));
        let has_filter = to.filter.is_some();
        let (to, destination) = match &to.target {
            Target::Child(config) => {
                self.add_node(config, key, &layout.fields, Some((edge, &layout)))
                    .await?;
                let to = format!("child `{}`", config.name());
                self.routes.push(RouteInfo {
                    layout,
                    to,
                    from,
                    has_filter,
                    members,
                });
                return Ok(());
            }
            Target::Discard(_) => ("discard".to_owned(), Destination::Discard),
            Target::Abort(config) => {
                let (config, received) = (config.clone(), 0);
                let to = format!("abort after {} records", config.after.0);
                (to, Destination::Abort { config, received })
            }
            Target::Sink(config) => {
                let sink = self.sink(config, key, &layout)?;
                self.sink_keys.push(key.clone());
                for field in sink.native_fields() {
                    edge.kept.push(self.graph.decoder.pass_through(field));
                }
                target = Some(RecordTarget {
                    output: layout.output.clone(),
                    sink: sink.description(),
                    untyped_json: (edge.projection.as_ref())
                        .map_or(Vec::new(), |it| it.projection.untyped_json()),
                    fields: [layout.fields.clone(), sink.native_fields()].concat(),
                });
                (sink.description(), Destination::Sink(sink))
            }
        };
        self.graph.leaves.push(edge);
        self.destinations.push(destination);
        self.targets.push(target);
        self.routes.push(RouteInfo {
            layout,
            to,
            from,
            has_filter,
            members,
        });
        Ok(())
    }

    /// Joins the sinks of the leaves, and that of the dead letters, for exactly-once delivery.
    pub fn transactional_sinks(
        &self,
        dead_letter: Option<&dyn Sink>,
    ) -> Result<TransactionalSinks, Problem> {
        let sinks = self
            .destinations
            .iter()
            .filter_map(|it| Some(&**it.sink()?));
        let sinks = self.sink_keys.iter().cloned().zip(sinks);
        let dead_letter = dead_letter.map(|it| (Key::new("dead_letter"), it));
        (self.factory).transactional_sinks(&Vec::from_iter(sinks.chain(dead_letter)))
    }

    /// Refuses a sink whose records the source would read again without end.
    fn sink(
        &self,
        config: &ConnectorConfig,
        key: &Key,
        layout: &Layout,
    ) -> Result<Box<dyn Sink>, Problem> {
        let sink = self.factory.sink(config, key, layout)?;
        match self.factory.source_overlap(config, key, Some(layout)) {
            Some(overlap) if !overlap.allows_records => Err(overlap.problem),
            _ => Ok(sink),
        }
    }

    /// Refuses a sink whose dead letters the source would read.
    pub fn dead_letter_sink(&self, config: &ConnectorConfig) -> Result<Box<dyn Sink>, Problem> {
        let key = Key::new("dead_letter");
        let sink = self.factory.dead_letter_sink(config, &key)?;
        let mut problem = match self.factory.source_overlap(config, &key, None) {
            Some(overlap) => overlap.problem,
            None if sink.description() == self.source.description => key.problem(""),
            None => return Ok(sink),
        };
        problem.message = "dead letters would go back into the source".to_owned();
        Err(problem.fix("give them a place of their own"))
    }

    /// Adds the first node of a step without a child.
    pub fn add_passthrough(&mut self, input: &[Field]) {
        let defaults = manifest::Child::new(Default::default());
        self.graph.nodes.push(Node {
            name: String::new(),
            child: Arc::new(Passthrough::new(input)),
            keyed: None,
            max_result: defaults.max_result,
            timeout: defaults.timeout,
            health: Default::default(),
            edge: None,
        });
    }

    /// `edge` is the input of a further child, with the layout that its fields `input` are from.
    pub async fn add_node(
        &mut self,
        config: &manifest::Child,
        key: &Key,
        input: &[Field],
        edge: Option<(Edge, &Layout)>,
    ) -> Result<(), Problem> {
        let name = config.name();
        if self
            .graph
            .nodes
            .iter()
            .skip(1)
            .any(|node| node.name == name)
        {
            return Err(key
                .join("name")
                .problem(format!("two further children are called `{name}`"))
                .fix("give each its own `name`"));
        }
        let mut state = None;
        if let Some(config) = &config.state {
            let mut fields = StateFields {
                decoder: &mut self.graph.decoder,
                source: self.source,
            };
            let further = edge.as_ref().map(|(edge, layout)| (edge, *layout));
            let (columns, fields) = fields.of_child(config, &key.join("state"), further)?;
            state = Some((config, columns, Operator::setup(config, fields)));
        }
        let child = self
            .factory
            .child(config, key, input, state.as_ref().map(|it| &it.2))
            .await?;
        let edge = edge.map(|it| it.0);
        // The own child's component may be renamed without losing its state.
        let stored_name = if edge.is_some() { &*name } else { "" };
        if state.is_some() && edge.is_some() && !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let problem = key
                .join("name")
                .problem("this child's state is stored under its name");
            return Err(problem.fix(format!("give it a `name` of 1 to {MAX_NAME_BYTES} bytes")));
        }
        let keyed = state
            .zip(child.keyed())
            .map(|((config, columns, setup), child)| {
                let upstream = edge.as_ref().and_then(|it| self.graph.last_keyed(it.node));
                let mut operator =
                    Operator::new(stored_name, config, setup.key, child.state().clone());
                operator.follows_clock = columns.time.or(columns.message_time).is_none();
                Arc::new(KeyedNode {
                    operator,
                    columns,
                    upstream,
                    no_rows: Records::empty(input),
                })
            });
        let upstream = keyed
            .as_ref()
            .and_then(|it| self.graph.nodes[it.upstream?].keyed.as_mut());
        if let Some(upstream) = upstream.and_then(Arc::get_mut) {
            upstream.operator.feeds_keyed_child = true;
        }
        self.graph.nodes.push(Node {
            name,
            child,
            keyed,
            max_result: config.max_result,
            timeout: config.timeout,
            health: Default::default(),
            edge,
        });
        Ok(())
    }

    fn edge(&mut self, to: &Downstream, key: &Key) -> Result<(Edge, Layout), Problem> {
        let (name, node, output, Output { fields, .. }) = self.output(to.from.as_deref(), key)?;
        let mut layout = Layout {
            output: name,
            own: fields.len(),
            fields: fields.clone(),
            native: self.source.native.clone(),
        };
        let mut kept = Vec::new();
        let names = to.keep.iter().enumerate();
        for (index, name) in names.filter(|it| it.1 != RECORD_ID) {
            let key = key.join("keep").join(index);
            let group = self.source.groups.iter().find(|(group, _)| group == name);
            for name in group.map_or(std::slice::from_ref(name), |(_, names)| names) {
                match layout.column(name) {
                    _ if layout.fields[layout.own..]
                        .iter()
                        .any(|it| it.name == *name) =>
                    {
                        continue;
                    }
                    // `select` drops the output's own fields, and without a child they are the same.
                    Some(_) if to.select.is_some() && group.is_none() => {}
                    Some(_) if node == 0 && self.manifest.child.is_none() => continue,
                    // A field of the child takes precedence over one of the same name in a group.
                    Some(_) if group.is_some() => continue,
                    Some(_) => {
                        return Err(key
                            .problem(format!("output `{}` already has a field `{name}`", layout.output))
                            .fix("take it out of `keep`, or keep it under another name from `[fields]`"));
                    }
                    None => {}
                }
                let (column, field) = self.graph.decoder.keep(name, self.source, &key)?;
                kept.push(column);
                layout.fields.push(field);
            }
        }
        let ids = (to.keep.iter().any(|it| it == RECORD_ID)).then(|| {
            layout.fields.push(Field::new(RECORD_ID, FieldType::String));
            RecordIds::new(self.step, &layout.output, kept.len())
        });
        let mut projection = None;
        if to.filter.is_some() || to.select.is_some() {
            let decoder = &mut self.graph.decoder;
            let names = Names::new(self.manifest, self.source, decoder, &layout, node);
            let (planned, selected) = names.plan(to, key, self.factory.fixed_time())?;
            if to.select.is_some() {
                let replaced = std::mem::replace(&mut layout.own, selected.len());
                layout.fields.splice(..replaced, selected);
            }
            projection = Some(Arc::new(planned));
        }
        let edge = Edge {
            node,
            output,
            kept,
            ids,
            projection,
        };
        Ok((edge, layout))
    }

    fn output(
        &self,
        from: Option<&str>,
        key: &Key,
    ) -> Result<(String, usize, usize, &Output), Problem> {
        let names = || self.graph.outputs().map(|(name, ..)| name);
        let Some(from) = from else {
            let only = self.graph.nodes[0].child.outputs().len() == 1;
            return self.graph.outputs().next().filter(|_| only).ok_or_else(|| {
                key.problem("this needs `from`, because the child does not have just one output")
                    .fix(suggest("", names()))
            });
        };
        self.graph
            .outputs()
            .find(|(name, ..)| name == from)
            .ok_or_else(|| {
                key.join("from")
                    .problem(format!("there is no output `{from}`"))
                    .fix(suggest(from, names()))
            })
    }

    /// The messages behind an unread output would be acknowledged with their records undelivered.
    pub fn check_outputs_are_read(&self) -> Result<(), Problem> {
        let edges = || {
            let of_nodes = self.graph.nodes.iter().flat_map(|node| &node.edge);
            of_nodes.chain(&self.graph.leaves)
        };
        let unread: Vec<String> = (self.graph.outputs())
            .filter(|(_, node, output, _)| {
                !edges().any(|edge| (edge.node, edge.output) == (*node, *output))
            })
            .map(|(name, ..)| name)
            .collect();
        let Some(first) = unread.first() else {
            return Ok(());
        };
        let names = unread.join("` or `");
        Err(Key::new("child")
            .problem(format!(
                "no downstream reads output `{names}`, so those records would be lost"
            ))
            .fix(format!(
                "add a `[[downstream]]` with `from = \"{first}\"`, and with `type = \"discard\"` \
                 if they are not wanted"
            )))
    }
}
