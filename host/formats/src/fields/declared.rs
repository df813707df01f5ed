//! Without `[fields]`: finds the fields that a child declares, in the source or in the body.

use std::collections::HashMap;

use weir_core::{
    SourceDescriptor,
    records::{Field, FieldType},
};
use weir_manifest::{FieldRule, Key, Manifest, Problem};

use crate::json::pointer_to;

/// The rules that stand in for `[fields]`.
pub(super) struct DeclaredRules {
    pub rules: Vec<(String, FieldRule)>,
    /// The source field whose members some of the rules take.
    pub body: Option<String>,
    /// The other rules' names, which such a body must not have.
    pub from_source: Vec<String>,
}

/// Whether a child that declares these fields can read the source's `defaults` as they are.
pub(super) fn can_read(declared: &[Field], defaults: &[Field]) -> bool {
    let names = Names::of(defaults.iter().map(|it| it.name.as_str()));
    declared.iter().all(|field| match names.like(&field.name) {
        &[at] => accepts(field.kind, defaults[at].kind),
        _ => false,
    })
}

/// The types that every SDK reads as `declared`.
fn accepts(declared: FieldType, given: FieldType) -> bool {
    use FieldType::{Binary, Decimal, Integer, Json, Number, String};
    declared == given
        || matches!(
            (declared, given),
            (Number, Integer)
                | (String | Binary, String | Binary | Json | Decimal)
                | (Json, String | Binary)
        )
}

pub(super) fn plan(
    declared: &[Field],
    manifest: &Manifest,
    descriptor: &SourceDescriptor,
) -> Result<DeclaredRules, Problem> {
    // A table's `message` is its whole row, which has nothing that its columns lack.
    let has_body = manifest.decode.is_some() || descriptor.has_body();
    let body = has_body.then(|| manifest.body());
    let all = Names::of(descriptor.fields.iter().map(|it| it.name.as_str()));
    let columns = Names::of(descriptor.defaults.iter().map(String::as_str));
    let (mut rules, mut from_source) = (Vec::new(), Vec::new());
    for Field { name, kind } in declared {
        let mut rule = FieldRule::from(*kind);
        match (
            all.exact.contains_key(name.as_str()),
            columns.like(name),
            body,
        ) {
            (true, _, _) => from_source.push(name.clone()),
            (false, &[at], _) => {
                rule.from = Some(descriptor.defaults[at].clone());
                from_source.push(name.clone());
            }
            (false, [], Some(_)) => rule.pointer = Some(pointer_to(name)),
            (false, similar, _) => return Err(not_found(name, similar, descriptor)),
        }
        rules.push((name.clone(), rule));
    }
    let body = body.filter(|_| from_source.len() < rules.len());
    let body = body.map(str::to_owned);
    Ok(DeclaredRules {
        rules,
        body,
        from_source,
    })
}

/// The `declared` fields that are not among `given`.
pub(super) fn without(declared: &[Field], given: &[Field]) -> Vec<Field> {
    let given = Names::of(given.iter().map(|it| it.name.as_str()));
    let others = declared.iter().filter(|it| given.like(&it.name).is_empty());
    others.cloned().collect()
}

/// Where [`plan`] would find the field `name`. If nowhere, the rule names a missing source field.
pub(super) fn rule_for(name: &str, is_decoded: bool, descriptor: &SourceDescriptor) -> FieldRule {
    let columns = Names::of(descriptor.defaults.iter().map(String::as_str));
    let has_body = is_decoded || descriptor.has_body();
    let mut rule = FieldRule::default();
    match columns.like(name) {
        _ if descriptor.fields.iter().any(|it| it.name == name) => {}
        &[at] => rule.from = Some(descriptor.defaults[at].clone()),
        [] if has_body => rule.pointer = Some(pointer_to(name)),
        _ => {}
    }
    rule
}

fn not_found(name: &str, similar: &[usize], descriptor: &SourceDescriptor) -> Problem {
    let key = Key::new("child").join("component");
    let choose = format!("list the child's fields in `[fields]`, and give `{name}` a `from`");
    if let [first, second, ..] = *similar {
        let [first, second] = [first, second].map(|at| &descriptor.defaults[at]);
        let problem = format!("the child reads `{name}`, which could be `{first}` or `{second}`");
        return key.problem(problem).fix(choose);
    }
    let suggestion = weir_manifest::suggest(name, &descriptor.defaults);
    key.problem(format!(
        "the child reads the field `{name}`, which the source does not have"
    ))
    .fix(format!("{choose}; {suggestion}"))
}

/// Looks up names as the SDKs do: exactly, or else ignoring ASCII case.
struct Names<'a> {
    exact: HashMap<&'a str, usize>,
    lower_case: HashMap<String, Vec<usize>>,
}

impl<'a> Names<'a> {
    fn of(names: impl Iterator<Item = &'a str>) -> Self {
        let (mut exact, mut lower_case) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (at, name) in names.enumerate() {
            exact.entry(name).or_insert(at);
            lower_case
                .entry(name.to_ascii_lowercase())
                .or_default()
                .push(at);
        }
        Self { exact, lower_case }
    }

    /// The indices of the names that `name` could mean.
    fn like(&self, name: &str) -> &[usize] {
        match self.exact.get(name) {
            Some(at) => std::slice::from_ref(at),
            None => self
                .lower_case
                .get(&name.to_ascii_lowercase())
                .map_or(&[], Vec::as_slice),
        }
    }
}
