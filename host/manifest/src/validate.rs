//! Rules that a manifest's types cannot express.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::{
    Ack, Allow, Batch, Child, Decode, Dedupe, Key, Manifest, Problem, Size, Target, Then, within,
};

const MAX_PREFETCH: usize = 10_000_000;
const MAX_ATTEMPTS: usize = 1_000_000;
const MAX_FIELDS: usize = 4096;
const MAX_DOWNSTREAM: usize = 256;
const MAX_GRANTS: usize = 64;

pub(crate) fn validate(manifest: &Manifest) -> Result<(), Problem> {
    (manifest.name.iter()).try_for_each(|it| name(it, &Key::new("name")))?;
    if manifest.fields.len() > MAX_FIELDS {
        return Err(Key::new("fields").problem(format!("a step has at most {MAX_FIELDS} fields")));
    }
    if !(1..=MAX_DOWNSTREAM).contains(&manifest.downstream.len()) {
        return Err(Key::new("downstream").problem(format!(
            "a step needs 1 to {MAX_DOWNSTREAM} `[[downstream]]` sections"
        )));
    }
    manifest.decode.iter().try_for_each(Decode::validate)?;
    crate::lookup::validate(manifest)?;
    batch(&manifest.batch)?;
    manifest.dedupe.iter().try_for_each(Dedupe::validate)?;
    if manifest.has_state() {
        fits_state(manifest)?;
    }
    if manifest.is_exactly_once() {
        fits_exactly_once(manifest)?;
    }
    (manifest.child.iter()).try_for_each(|it| child(it, &Key::new("child")))?;
    for (index, downstream) in manifest.downstream.iter().enumerate() {
        let key = Key::new("downstream").join(index);
        (downstream.select.iter()).try_for_each(|it| select(it, &key.join("select")))?;
        match &downstream.target {
            Target::Child(further) => child(further, &key)?,
            Target::Abort(abort) => within(&key, "after", abort.after.0, 1..=u32::MAX as usize)?,
            _ => {}
        }
    }
    if let Some(Target::Child(_) | Target::Abort(_) | Target::Discard(_)) = manifest.dead_letter {
        let problem = Key::new("dead_letter")
            .join("type")
            .problem("dead letters need a sink");
        return Err(
            problem.fix("use one such as \"file\"; to drop them, set `errors.then = \"skip\"`")
        );
    }
    if let Some(replay) = &manifest.replay {
        let range = Size(1024)..=Size::mebibytes(1 << 20);
        within(&Key::new("replay"), "max_size", replay.max_size, range)?;
    }
    let attempts = manifest.errors.attempts.0;
    within(&Key::new("errors"), "attempts", attempts, 1..=MAX_ATTEMPTS)?;
    if manifest.stop.grace.nonzero().is_none() {
        return Err(no_time(&Key::new("stop"), "grace"));
    }
    Ok(())
}

fn select(fields: &IndexMap<String, String>, key: &Key) -> Result<(), Problem> {
    if !(1..=MAX_FIELDS).contains(&fields.len()) {
        let problem = key.problem(format!("`select` takes 1 to {MAX_FIELDS} fields"));
        return Err(problem.fix("write them as in `select = { name = \"sensor\" }`"));
    }
    (fields.keys()).try_for_each(|it| name(it, &key.join(it)))
}

fn name(name: &str, key: &Key) -> Result<(), Problem> {
    if name.is_empty() || name.len() > 255 || name.contains(char::is_control) {
        let problem = key.problem("this is not a usable name");
        return Err(problem.fix("use 1 to 255 bytes of text on one line"));
    }
    Ok(())
}

/// State must see each message once, in order.
fn fits_state(manifest: &Manifest) -> Result<(), Problem> {
    let (section, name, cause) = if !manifest.batch.ordered {
        ("batch", "ordered", "a key's rows must run in order")
    } else if manifest.batch.ack == Ack::Received {
        (
            "batch",
            "ack",
            "a kill would lose rows that are not counted yet",
        )
    } else if manifest.errors.then == Then::Requeue {
        ("errors", "then", "a requeued row would come out of order")
    } else {
        return Ok(());
    };
    let problem = format!("the step keeps state, and {cause}");
    Err((Key::new(section).join(name).problem(problem)).fix(format!("remove `{name}`")))
}

/// A transaction holds all messages up to one position in the source.
fn fits_exactly_once(manifest: &Manifest) -> Result<(), Problem> {
    let (section, name, cause) = if !manifest.batch.ordered {
        ("batch", "ordered", "batches must commit in order")
    } else if manifest.batch.ack == Ack::Received {
        ("batch", "ack", "a kill would lose the messages in flight")
    } else if manifest.errors.then == Then::Requeue {
        ("errors", "then", "a commit cannot pass a requeued message")
    } else {
        return Ok(());
    };
    let problem = format!("the step delivers exactly once, and {cause}");
    Err((Key::new(section).join(name).problem(problem)).fix(format!("remove `{name}`")))
}

fn batch(batch: &Batch) -> Result<(), Problem> {
    let key = Key::new("batch");
    if batch.size().0 == 0 && batch.duration.0.is_zero() && batch.max_bytes.0 == 0 {
        return Err(key
            .problem("nothing would close a batch")
            .fix("set `size`, `duration` or `max_bytes` above 0"));
    }
    within(&key, "size", batch.size().0, 0..=MAX_PREFETCH)?;
    within(
        &key,
        "max_bytes",
        batch.max_bytes,
        Size(0)..=Size::mebibytes(1024),
    )?;
    if let Some(count) = batch.concurrency {
        within(&key, "concurrency", count.0, 1..=Batch::MAX_CONCURRENCY)?;
    }
    if let Some(count) = batch.prefetch {
        within(&key, "prefetch", count.0, 1..=MAX_PREFETCH)?;
    }
    Ok(())
}

fn child(child: &Child, key: &Key) -> Result<(), Problem> {
    if child.timeout.nonzero().is_none() {
        return Err(no_time(key, "timeout"));
    }
    within(
        key,
        "memory",
        child.memory,
        Size(64 << 10)..=Size::mebibytes(4096),
    )?;
    within(
        key,
        "max_result",
        child.max_result,
        Size(1024)..=Size::mebibytes(1024),
    )?;
    within(
        key,
        "max_http",
        child.max_http,
        Size(1024)..=Size::mebibytes(1024),
    )?;
    (child.state.iter()).try_for_each(|it| it.validate(&key.join("state")))?;
    allow(&child.allow, &key.join("allow"))
}

fn allow(allow: &Allow, key: &Key) -> Result<(), Problem> {
    let folders = allow.dirs.iter().map(|it| it.inside());
    distinct(
        folders,
        &key.join("dirs"),
        "give one another name with `as`",
    )?;
    let origins = allow.http.iter().map(|it| it.origin.to_string());
    distinct(origins, &key.join("http"), "list it once")
}

fn distinct(grants: impl Iterator<Item = String>, key: &Key, fix: &str) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    for (index, grant) in grants.enumerate() {
        if index == MAX_GRANTS {
            return Err(key.problem(format!("this takes at most {MAX_GRANTS} entries")));
        }
        if let Some(twice) = seen.replace(grant) {
            return Err(key
                .join(index)
                .problem(format!("`{twice}` is granted twice"))
                .fix(fix));
        }
    }
    Ok(())
}

fn no_time(section: &Key, name: &str) -> Problem {
    section
        .join(name)
        .problem(format!("`{name}` cannot be turned off"))
        .fix("write a time such as \"10s\"")
}
