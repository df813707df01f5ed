//! `weir inspect`: what a component imports, may need to be granted, reads, keeps and emits.

use anyhow::Result;
use weir_core::{Child, StateDeclaration, records::Field};
use weir_manifest::{Allow, State};
use weir_sandbox::{Import, row_json};

use crate::runner::{ChildUnderTest, RunSetup};

/// Returns the report. `has_step` is false for a bare component, which has default settings.
pub async fn inspect(under_test: &ChildUnderTest, has_step: bool) -> Result<String> {
    let ChildUnderTest {
        compiled,
        config,
        fields,
        ..
    } = under_test;
    let mut text = format!("component `{}`\n", config.component.display());
    let mut section = |label: &str, lines: Vec<String>| {
        let none = lines.is_empty().then(|| "none".to_owned());
        for (index, line) in lines.into_iter().chain(none).enumerate() {
            text += &format!("  {:<8} {line}\n", if index == 0 { label } else { "" });
        }
    };
    section("size", vec![compiled.size.to_string()]);
    section("digest", vec![compiled.digest.clone()]);
    let kind = match (compiled.is_plain(), compiled.is_keyed()) {
        (true, true) => "plain, or keyed with `state`",
        (true, false) => "plain",
        (false, _) => "keyed",
    };
    section("kind", vec![kind.to_owned()]);
    let imports = compiled.imports();
    section(
        "imports",
        imports.iter().map(|it| it.interface.clone()).collect(),
    );
    section(
        "grants",
        grants(&imports, has_step.then_some(&config.allow)),
    );
    let declared = match compiled.declared_fields(config).await {
        Ok(Some(declared)) if declared.is_empty() => "no field".to_owned(),
        Ok(Some(declared)) => Field::list(&declared),
        Ok(None) => "not declared".to_owned(),
        Err(cause) => format!("not known: {cause}"),
    };
    section("reads", vec![declared]);

    let is_bare_keyed = !has_step && !compiled.is_plain();
    let state = (config.state.clone()).or_else(|| is_bare_keyed.then(State::default));
    let setup = RunSetup {
        parameters: config.parameters_json(),
        fields: fields.clone(),
        keyed: state.map(|it| under_test.keyed_setup(&it, fields)),
        recording: Default::default(),
    };
    match under_test.start(&setup).await?.0 {
        Ok(child) => {
            section("input", vec![Field::list(fields)]);
            if let Some(keyed) = setup.keyed.filter(|it| !it.key.is_empty()) {
                section("key", vec![Field::list(&keyed.key)]);
            }
            if let Some(keyed) = child.keyed() {
                section("state", state_lines(keyed.state()));
            }
            let outputs = child.outputs().iter();
            section(
                "outputs",
                outputs
                    .map(|it| format!("`{}` with {}", it.name, Field::list(&it.fields)))
                    .collect(),
            );
        }
        Err(cause) => {
            let fix = (!has_step)
                .then(|| "name a step's manifest, for its fields and parameters".to_owned());
            section(
                "outputs",
                [format!("not known, as it {cause}")]
                    .into_iter()
                    .chain(fix)
                    .collect(),
            );
        }
    }
    Ok(text)
}

fn state_lines(state: &StateDeclaration) -> Vec<String> {
    let mut lines = Vec::new();
    if !state.fields.is_empty() {
        lines.push(Field::list(&state.fields));
        let defaults = row_json(&state.defaults, &state.fields, 0);
        lines.push(format!(
            "defaults {}",
            defaults.replace(char::is_control, " ")
        ));
    }
    lines.extend(state.has_timers.then(|| "a timer".to_owned()));
    lines
}

/// The grants that the imports suggest. Files and variables are only "may use", because an
/// interpreter imports them whether or not its program uses them.
fn grants(imports: &[Import], allow: Option<&Allow>) -> Vec<String> {
    let count = |of: fn(&Allow) -> usize| allow.map(of);
    let grants = [
        (
            "wasi:http/outgoing-handler",
            "handle",
            "needs `allow.http`",
            count(|it| it.http.len()),
        ),
        (
            "wasi:filesystem/types",
            "[method]descriptor.open-at",
            "may use `allow.dirs`",
            count(|it| it.dirs.len()),
        ),
        (
            "wasi:cli/environment",
            "get-environment",
            "may use `allow.env`",
            count(|it| it.env.len()),
        ),
    ];
    let used = grants
        .into_iter()
        .filter(|(interface, function, ..)| imports.iter().any(|it| it.has(interface, function)));
    used.map(|(.., need, granted)| match granted {
        None => need.to_owned(),
        Some(0) => format!("{need}; the step grants none"),
        Some(count) => format!("{need}; the step grants {count}"),
    })
    .collect()
}
