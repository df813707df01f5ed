//! Passes each message on as it is, so that the time it takes is that of the host and the SDK.

#[weir::child]
fn copies(message: &str) -> &str {
    message
}
