//! Assembles JSON text from parts that are already serialised.

/// The members of an object, each as its key and its value's JSON text.
pub(crate) type Members = Vec<(String, String)>;

/// `text` as a JSON string.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// An object on one line, without its null members.
pub(crate) fn object<'a>(members: impl Iterator<Item = (&'a str, String)>) -> String {
    object_with_nulls(members.filter(|(_, text)| text != "null"))
}

pub(crate) fn object_with_nulls<'a>(members: impl Iterator<Item = (&'a str, String)>) -> String {
    let members: Vec<String> = members
        .map(|(name, text)| format!("{}: {text}", quoted(name)))
        .collect();
    format!("{{{}}}", members.join(", "))
}

/// An array or an object with one item on each line, indented by `depth` levels.
pub(crate) fn block(open: char, items: Vec<String>, depth: usize) -> String {
    let (close, indent) = (if open == '[' { ']' } else { '}' }, "  ".repeat(depth));
    let lines: Vec<String> = items
        .iter()
        .map(|item| format!("\n{indent}  {item}"))
        .collect();
    format!("{open}{}\n{indent}{close}", lines.join(","))
}

/// The text of a whole file that holds one object.
pub(crate) fn document(members: &[(String, String)]) -> String {
    let members = members
        .iter()
        .map(|(key, text)| format!("{}: {text}", quoted(key)));
    block('{', members.collect(), 0) + "\n"
}
