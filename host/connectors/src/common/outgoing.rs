//! For sinks: which kept fields are a broker's metadata, and how to refuse a record.

use weir_core::{Layout, RowFailure};
use weir_manifest::{Manifest, Problem};

use super::BuildContext;

/// Whether the manifest gives this name to something other than the source's own field of that name.
pub(crate) fn is_redefined(manifest: &Manifest, name: &str) -> bool {
    manifest.is_looked_up(name)
        || (manifest.fields.get(name)).is_some_and(|rule| rule.origin(name, "message") != name)
}

/// Returns a function that finds the column of a kept field, if that is metadata of a queue broker.
/// A kept `priority` that comes from a file's column or a message's body is data.
pub(crate) fn kept_metadata(
    layout: &Layout,
    context: BuildContext<'_>,
) -> Result<impl Fn(&str) -> Option<usize>, Problem> {
    let broker_fields = match context.manifest.source.kind() {
        "amqp" | "ibm-mq" | "jms" => context.source_fields()?.fields,
        _ => Vec::new(),
    };
    Ok(move |name: &str| {
        let is_metadata = broker_fields.iter().any(|it| it.name == name);
        (layout.kept(name)).filter(|_| is_metadata && !is_redefined(context.manifest, name))
    })
}

/// The failure of a record that a sink can never send.
pub(crate) fn unsendable(row: usize, cause: &str) -> RowFailure {
    RowFailure::new(row, format!("its record cannot be sent: {cause}"))
}
