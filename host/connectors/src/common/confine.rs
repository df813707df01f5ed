//! Checks an address against a tenant's allow-list.

use weir_manifest::{Endpoint, Key, Problem};

/// Parses `HOST:PORT`, and refuses it unless it is in `connect`. `None` allows every address.
pub(crate) fn admit_address(
    connect: Option<&[Endpoint]>,
    address: &str,
    key: &Key,
) -> Result<Endpoint, Problem> {
    match (Endpoint::try_from(address.to_owned()), connect) {
        (Ok(it), _) if connect.is_none_or(|all| all.contains(&it)) => Ok(it),
        (Err(cause), None) => Err(key.problem(cause)),
        _ => Err(key
            .problem(format!("the tenant may not connect to `{address}`"))
            .fix("spell it as the tenant's `connect` does, or have the operator add it there")),
    }
}

/// Permission to connect is not enough. A tenant could take a shared broker's port while the broker
/// restarts, and receive other tenants' logins.
pub(crate) fn admit_listener(
    listen: Option<&[Endpoint]>,
    address: &str,
    key: &Key,
) -> Result<Endpoint, Problem> {
    let endpoint = admit_address(None, address, key)?;
    match listen.is_none_or(|all| all.contains(&endpoint)) {
        true => Ok(endpoint),
        false => Err(key
            .problem(format!("the tenant may not listen at `{address}`"))
            .fix("spell it as the tenant's `listen` does, or have the operator add it there")),
    }
}
