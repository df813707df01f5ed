//! The position of a source that is one sequence, as a transaction commits it.

use serde_json::{Value as Json, json};
use weir_core::{ConnectorError, PositionStore, Transactions, blocking};

/// The name of such a source's only partition. A queue's has no position, and only fences other hosts.
pub(super) const WHOLE_SOURCE: &str = "source";

pub(super) const DELIVERS_AGAIN: &str = "messages could be delivered twice; to start anew, run \
    `weir checkpoint reset`, or if another step has this name, give each its own `name`";

pub(super) fn encode(source: String, position: Json) -> Json {
    json!({ "source": source, "position": position })
}

/// The source's identity, and its position.
pub(super) fn decode(stored: &Json) -> Option<(String, Json)> {
    let source = stored["source"].as_str()?;
    Some((source.to_owned(), stored["position"].clone()))
}

/// Takes the source from any other host, and has it go on from the last commit, whose position it
/// returns. `home` names the place of that commit.
pub(super) async fn claim(
    transactions: &dyn Transactions,
    positions: &PositionStore,
    home: &str,
) -> Result<Option<Json>, ConnectorError> {
    let mut claimed = transactions.claim(&[WHOLE_SOURCE.to_owned()]).await?;
    let claimed = claimed.remove(WHOLE_SOURCE).filter(|it| !it.is_null());
    let committed = claimed.as_ref().and_then(decode);
    positions.set_exactly_once();
    positions.resume_from(committed.clone());
    if committed.is_some() {
        positions.forbid_start_over(DELIVERS_AGAIN);
    }
    let Some(checkpoint) = positions.checkpoint().cloned() else {
        return Ok(claimed);
    };
    let path = checkpoint.path().to_owned();
    let (is_copy, saved) =
        blocking(move || Ok((checkpoint.is_copy()?, checkpoint.read()?))).await?;
    let cause = match (committed, saved) {
        (None, Some(_)) if is_copy => format!(
            "the step has run before, but {home} no longer has its position; put that back, or to \
             start anew, run `weir checkpoint reset`"
        ),
        (Some(committed), Some(saved)) if !is_copy && saved != committed => format!(
            "the step has also run without `delivery`, so it has one position in {home} and another \
             in `{}`; delete the older of the two",
            path.display()
        ),
        _ => return Ok(claimed),
    };
    Err(ConnectorError::NeedsOperator(cause))
}
