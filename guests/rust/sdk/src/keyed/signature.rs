//! What a keyed child's methods take and return, and whether that fits a step.

use super::{
    Context, Key,
    key::{self, Accepts},
    returned::Returned,
};
use crate::{
    bindings::{
        contract::Output,
        keyed::contract::{Setup, WindowKind},
    },
    input::{FromRow, Wanted},
};

pub struct Signature {
    pub(super) wanted: Vec<Wanted>,
    key: Option<Accepts>,
    /// The outputs of each method, or `None` if the child lacks it.
    pub on_row: Vec<Output>,
    pub on_timer: Option<Vec<Output>>,
    pub on_close: Option<Vec<Output>>,
    pub has_merge: bool,
}

/// The outputs of the method that the closure would call. It is never run.
pub fn outputs_of<E: Returned>(only_name: &str, _: impl FnOnce() -> E) -> Vec<Output> {
    E::outputs(only_name)
}

/// An argument of any type, for a closure that is never run.
pub fn never<T>() -> T {
    unreachable!("only the closure's type is used")
}

impl Signature {
    /// Takes the types of the row and the key from a closure that would call `on_row`.
    pub fn of<'a, R: FromRow<'a>, K: Key<'a>>(_: impl FnOnce(R, &mut Context<'a, K>)) -> Self {
        Self {
            wanted: R::wanted(),
            key: K::ACCEPTS,
            on_row: Vec::new(),
            on_timer: None,
            on_close: None,
            has_merge: false,
        }
    }

    /// Says what to change if the child cannot work with the step's windows or key.
    pub(super) fn check(&self, setup: &Setup) -> Result<(), String> {
        let problem = match (setup.windows, &self.on_timer, &self.on_close) {
            (WindowKind::None, None, Some(_)) => {
                "its `on_close` would never run without windows; add a `window` to its `state`"
            }
            (WindowKind::Fixed | WindowKind::Sessions, Some(_), None) => {
                "its `on_timer` would never run with windows; remove `window` from its `state`, \
                 or add `on_close`"
            }
            (WindowKind::Fixed | WindowKind::Sessions, None, None) if self.on_row.is_empty() => {
                "its windows would emit nothing; add `on_close`"
            }
            (WindowKind::Sessions, ..) if !self.has_merge => {
                "sessions need a method that joins two states; add `fn merge(&mut self, other: Self)`"
            }
            _ => return self.key.map_or(Ok(()), |it| key::check(it, &setup.key)),
        };
        Err(problem.to_owned())
    }

    /// All methods that return records must agree on the outputs.
    pub(super) fn outputs(&self) -> Result<Vec<Output>, String> {
        let methods = [
            ("on_row", Some(&self.on_row)),
            ("on_timer", self.on_timer.as_ref()),
            ("on_close", self.on_close.as_ref()),
        ];
        let mut emitting = (methods.into_iter())
            .filter_map(|(name, outputs)| Some((name, outputs.filter(|it| !it.is_empty())?)));
        let Some((first, outputs)) = emitting.next() else {
            return Ok(Vec::new());
        };
        match emitting.find(|(_, others)| !are_same(outputs, others)) {
            None => Ok(outputs.clone()),
            Some((other, _)) => Err(format!(
                "its `{first}` and `{other}` return different records; return one enum with \
                 `#[derive(Outputs)]` from both"
            )),
        }
    }
}

fn are_same(these: &[Output], those: &[Output]) -> bool {
    let plain = |output: &Output| {
        let fields = output.fields.iter().map(|it| (it.name.clone(), it.type_));
        (output.name.clone(), Vec::from_iter(fields))
    };
    these.iter().map(plain).eq(those.iter().map(plain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Json,
        bindings::records::{Field, FieldType},
    };

    use WindowKind::{Fixed, Sessions};

    fn emitting() -> Vec<Output> {
        outputs_of("out", never::<String>)
    }

    /// `methods` names those that the child has. Each that it names returns records.
    fn check<'a, K: Key<'a>>(methods: &str, windows: WindowKind, key: &[FieldType]) -> String {
        let outputs = |method| methods.contains(method).then(emitting);
        let signature = Signature {
            on_row: outputs("on_row").unwrap_or_default(),
            on_timer: outputs("on_timer"),
            on_close: outputs("on_close"),
            has_merge: methods.contains("merge"),
            ..Signature::of(|_: String, _: &mut Context<'a, K>| {})
        };
        let field = |&type_| Field {
            name: "id".to_owned(),
            type_,
        };
        let setup = Setup {
            step: String::new(),
            parameters: String::new(),
            input: Vec::new(),
            key: key.iter().map(field).collect(),
            windows,
        };
        signature.check(&setup).err().unwrap_or("fits".to_owned())
    }

    #[test]
    fn the_methods_must_suit_the_windows() {
        for (methods, windows, expected) in [
            ("on_row", WindowKind::None, "fits"),
            ("on_row", Fixed, "fits"),
            ("on_close", Fixed, "fits"),
            ("on_close merge", Sessions, "fits"),
            ("on_timer on_close", WindowKind::None, "fits"),
            ("on_timer on_close", Fixed, "fits"),
            ("on_close", WindowKind::None, "`on_close` would never run"),
            ("on_row on_timer", Fixed, "`on_timer` would never run"),
            ("merge", Sessions, "would emit nothing"),
            ("on_close", Sessions, "add `fn merge"),
        ] {
            let said = check::<()>(methods, windows, &[]);
            assert!(said.contains(expected), "{methods}, {windows:?}: {said}");
        }
    }

    #[test]
    fn a_key_that_does_not_fit_names_the_type_that_would() {
        let (text, integer) = (FieldType::String, FieldType::Integer);
        let one = |key: &[FieldType]| check::<&str>("on_row", Fixed, key);
        assert_eq!(one(&[FieldType::Binary]), "fits");
        assert!(one(&[]).ends_with("has 0 fields; change `key`, or take a `Context<()>`"));
        assert!(one(&[integer]).ends_with("has the type integer; take a `Context<i64>`"));
        assert!(one(&[text, integer]).ends_with("take a `Context<(&str, i64)>`"));
        let two = |key: &[FieldType]| check::<(String, u8)>("on_row", Fixed, key);
        assert_eq!(two(&[text, integer]), "fits");
        assert!(two(&[text, text]).starts_with("it reads the key field `id` as integer"));
    }

    #[test]
    fn methods_that_return_different_records_are_refused() {
        let mut signature = Signature::of(|_: String, _: &mut Context| {});
        signature.on_close = Some(emitting());
        assert_eq!(signature.outputs().unwrap().len(), 1);
        signature.on_row = outputs_of("out", never::<Option<&str>>);
        assert_eq!(signature.outputs().unwrap().len(), 1);
        signature.on_row = outputs_of("out", never::<Json<u8>>);
        let said = signature.outputs().unwrap_err();
        assert!(said.starts_with("its `on_row` and `on_close` return different"));
    }
}
