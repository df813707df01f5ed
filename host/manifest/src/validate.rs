//! Rules that a manifest's types cannot express.

use std::{fmt::Display, ops::RangeInclusive};

use crate::{Batch, Child, Key, Manifest, Problem, Size, Target};

const MAX_PREFETCH: usize = 10_000_000;
const MAX_ATTEMPTS: usize = 1_000_000;
const MAX_FIELDS: usize = 4096;
const MAX_DOWNSTREAM: usize = 256;

pub(crate) fn validate(manifest: &Manifest) -> Result<(), Problem> {
    if let Some(name) = &manifest.name
        && (name.is_empty() || name.len() > 255 || name.contains(char::is_control))
    {
        return Err(Key::new("name")
            .problem("this is not a usable name")
            .fix("use 1 to 255 bytes of text on one line"));
    }
    if manifest.fields.len() > MAX_FIELDS {
        return Err(Key::new("fields").problem(format!("a step has at most {MAX_FIELDS} fields")));
    }
    if !(1..=MAX_DOWNSTREAM).contains(&manifest.downstream.len()) {
        return Err(Key::new("downstream").problem(format!(
            "a step needs 1 to {MAX_DOWNSTREAM} `[[downstream]]` sections"
        )));
    }
    batch(&manifest.batch)?;
    child(&manifest.child, &Key::new("child"))?;
    for (index, downstream) in manifest.downstream.iter().enumerate() {
        let key = Key::new("downstream").join(index);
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
    let attempts = manifest.errors.attempts.0;
    within(&Key::new("errors"), "attempts", attempts, 1..=MAX_ATTEMPTS)?;
    if manifest.stop.grace.limit().is_none() {
        return Err(no_time(&Key::new("stop"), "grace"));
    }
    Ok(())
}

fn batch(batch: &Batch) -> Result<(), Problem> {
    let key = Key::new("batch");
    if batch.size.0 == 0 && batch.duration.0.is_zero() && batch.max_bytes.0 == 0 {
        return Err(key
            .problem("nothing would close a batch")
            .fix("set `size`, `duration` or `max_bytes` above 0"));
    }
    within(&key, "size", batch.size.0, 0..=MAX_PREFETCH)?;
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
    if child.timeout.limit().is_none() {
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
    for (grant, asked) in [
        ("dirs", child.allow.dirs.len()),
        ("http", child.allow.http.len()),
    ] {
        if asked > 0 {
            return Err(key
                .join("allow")
                .join(grant)
                .problem(format!("this version of Weir cannot grant `{grant}`"))
                .fix("leave it empty, and pass what the child needs in `parameters`"));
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

fn within<T: PartialOrd + Display>(
    section: &Key,
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Problem> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(section
        .join(name)
        .problem(format!("`{name}` is out of range"))
        .fix(format!("use {} to {}", range.start(), range.end())))
}
