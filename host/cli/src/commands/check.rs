//! `weir check`.

use weir_core::records::Field;
use weir_manifest::{Decode, DecodeFormat, Size};
use weir_pipeline::Step;

use super::{check_delivery::guarantee, check_state::describe_state};
use crate::{
    args::StepArgs,
    exit::Exit,
    local::{PlanFor, plan_all},
    output::{Console, print},
};

pub async fn check(steps: &StepArgs, console: &Console) -> anyhow::Result<Exit> {
    let assumes_state = steps.state.is_none();
    let Some(steps) = plan_all(steps, PlanFor::Check, console).await? else {
        return Ok(Exit::BadUsage);
    };
    let described = steps
        .iter()
        .map(|it| describe(&it.handle.name, &it.step, assumes_state));
    Ok(print(described.collect::<Vec<_>>().join("\n")))
}

fn describe(name: &str, step: &Step, assumes_state: bool) -> String {
    let mut text = format!("step `{name}` is ready to run\n");
    let mut line = |label: &str, value: &str| text += &format!("  {label:<10} {value}\n");
    line("source", &step.descriptor().description);
    if let Some(decode) = &step.manifest.decode {
        line("decode", &decoding(decode));
    }
    line("fields", &Field::list(&step.input));
    if step.manifest.fields.is_empty() {
        origins(step).iter().for_each(|it| line("", it));
    }
    for (info, lookup) in step.lookups.infos.iter().zip(&step.manifest.lookup) {
        let on = info.on.iter();
        let on =
            Vec::from_iter(on.map(|(it, other)| format!("{} = {other} ({})", it.name, it.kind)));
        line(
            "lookup",
            &format!("{}, on {}", info.source, on.join(" and ")),
        );
        line("", &Field::list(&info.fields));
        line(
            "",
            &format!("It is {}, and may take {}.", info.refresh, lookup.max_size),
        );
    }
    line("batches", &batches(step));
    if step.manifest.batch.rate.count > 0 {
        line("rate", &format!("{} at most", step.manifest.batch.rate));
    }
    if let Some(child) = &step.manifest.child {
        line("child", &child.component.display().to_string());
    }
    for route in &step.routes {
        let filtered = if route.has_filter { ", filtered," } else { "" };
        line(
            "output",
            &format!("`{}`{filtered} to {}", route.layout.output, route.to),
        );
        line("", &Field::list(&route.layout.fields));
        if !route.members.is_empty() {
            line(
                "",
                &format!("from the body, or else null: {}", route.members.join(", ")),
            );
        }
    }
    for (label, sentence) in describe_state(step, assumes_state) {
        line(label, &sentence);
    }
    for (index, sentence) in guarantee(step, assumes_state).iter().enumerate() {
        line(if index == 0 { "guarantee" } else { "" }, sentence);
    }
    text
}

/// Says where the child's fields come from, when no `[fields]` does.
fn origins(step: &Step) -> Vec<String> {
    let names = step.input.iter().map(|it| it.name.as_str());
    let names = names.filter(|it| !step.manifest.is_looked_up(it));
    let (of_body, of_source): (Vec<_>, Vec<_>) = names.partition(|it| step.is_from_body(it));
    let body = match step.manifest.decode {
        Some(_) => "the decoded record",
        None => "the JSON body",
    };
    [("the source", of_source), (body, of_body)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(origin, names)| format!("from {origin}: {}", names.join(", ")))
        .collect()
}

fn decoding(decode: &Decode) -> String {
    let message_type = decode.message_type.as_ref().map(|it| format!(" `{it}`"));
    let records = match &decode.each {
        Some(each) => format!("a record for each item at \"{each}\""),
        None if decode.format == DecodeFormat::Csv => "a record for each row".to_owned(),
        None if decode.delimited => "a record for each value".to_owned(),
        None if decode.format == DecodeFormat::Avro => {
            "one record a message, or those of a container file".to_owned()
        }
        None => "one record a message".to_owned(),
    };
    format!(
        "`{}` as {}{}; {records}",
        decode.from,
        decode.format,
        message_type.unwrap_or_default()
    )
}

fn batches(step: &Step) -> String {
    let limits = step.limits;
    let mut triggers = vec![format!("{} messages", limits.size)];
    triggers.extend(limits.max_bytes.map(|bytes| Size(bytes).to_string()));
    triggers.extend(
        limits
            .duration
            .map(|_| step.manifest.batch.duration.to_string()),
    );
    format!(
        "{}; {} at once, {}; {} messages held at most",
        triggers.join(" or "),
        limits.concurrency,
        if step.manifest.batch.ordered {
            "in order"
        } else {
            "in any order"
        },
        limits.prefetch
    )
}
