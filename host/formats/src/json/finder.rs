//! Finds the values at a step's pointers in a batch of JSON documents, in one pass over each.
//!
//! Messages tend to have the same members in the same order. The finder remembers the text that
//! came before each value of the previous document, such as `,"sensor":`, and one comparison then
//! replaces parsing the name and looking it up.
//!
//! It decides only about ordinary documents. It leaves the others, including all invalid ones, to
//! [`PointerTree::find`], which is the definition of what is accepted and words the errors.

use std::{
    collections::BTreeMap,
    mem::{replace, take},
    ops::Range,
};

use super::{pointer::PointerTree, special::SpecialByteBitmap, syntax::Syntax};

/// Members of an object beyond this many are looked up every time, which bounds the memory.
const MAX_PREDICTED: usize = 8192;

pub(crate) struct Finder<'a> {
    special: SpecialByteBitmap,
    search: Search<'a>,
}

/// What the finder learnt about a document in which it has found the values.
pub(crate) struct ScanResult {
    /// If not, the text of every string is what stands between its quotes.
    pub has_escapes: bool,
}

struct Search<'a> {
    /// The documents, one after the other.
    text: &'a str,
    /// The nodes of the pointer tree that are more than a slot. The root is the first.
    nodes: Vec<Node<'a>>,
    /// Counts the documents.
    document: usize,
}

struct Node<'a> {
    slots: &'a [usize],
    children: BTreeMap<&'a str, Target>,
    /// The members that the object had last time.
    predicted: Vec<Member<'a>>,
    /// The latest document that had this node.
    seen_in: usize,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    /// From the opening brace or the end of the previous value, to the start of this value.
    prefix: &'a [u8],
    target: Target,
}

/// What to do with a value.
#[derive(Clone, Copy)]
enum Target {
    Skip,
    /// Exactly one pointer ends here, and none goes further.
    Slot(usize),
    Node(usize),
}

impl<'a> Finder<'a> {
    pub fn new(pointers: &'a PointerTree, text: &'a str) -> Self {
        let mut search = Search {
            text,
            nodes: Vec::new(),
            document: 0,
        };
        search.add(pointers);
        let special = SpecialByteBitmap::of(text.as_bytes());
        Self { special, search }
    }

    /// Like [`PointerTree::find`], for the document in this range of the text. `None` if the document
    /// is not ordinary, and `found` may then be partly filled.
    #[inline]
    pub fn find(
        &mut self,
        document: Range<usize>,
        found: &mut [Option<&'a str>],
    ) -> Option<ScanResult> {
        let bytes = self.search.text.as_bytes().get(..document.end)?;
        let syntax = Syntax::new(bytes, &self.special);
        let start = syntax.space(document.start);
        if syntax.byte(start)? != b'{' {
            return None;
        }
        self.search.document += 1;
        let end = self.search.node(&syntax, 0, start, found)?;
        let has_escapes = syntax.escapes.get() > 0;
        (syntax.space(end) == document.end).then_some(ScanResult { has_escapes })
    }
}

impl<'a> Search<'a> {
    fn add(&mut self, tree: &'a PointerTree) -> usize {
        let index = self.nodes.len();
        self.nodes.push(Node {
            slots: &tree.slots,
            children: BTreeMap::new(),
            predicted: Vec::new(),
            seen_in: 0,
        });
        for (name, child) in &tree.children {
            let target = match child.slots[..] {
                [slot] if child.children.is_empty() => Target::Slot(slot),
                _ => Target::Node(self.add(child)),
            };
            self.nodes[index].children.insert(name, target);
        }
        index
    }

    /// Reads the value that starts at `start`, and returns the offset after it. A value that is
    /// found twice makes the document unusual.
    #[inline(always)]
    fn value(
        &mut self,
        syntax: &Syntax<'_>,
        target: Target,
        start: usize,
        found: &mut [Option<&'a str>],
    ) -> Option<usize> {
        if let Target::Node(node) = target {
            return self.node(syntax, node, start, found);
        }
        let end = syntax.value(start, 0)?;
        match target {
            Target::Slot(slot) if found[slot].replace(self.text.get(start..end)?).is_some() => None,
            _ => Some(end),
        }
    }

    fn node(
        &mut self,
        syntax: &Syntax<'_>,
        node: usize,
        start: usize,
        found: &mut [Option<&'a str>],
    ) -> Option<usize> {
        if replace(&mut self.nodes[node].seen_in, self.document) == self.document {
            return None;
        }
        let end = match syntax.byte(start)? {
            b'{' => {
                // Taken out, so that the loop over the members keeps it in registers.
                let mut predicted = take(&mut self.nodes[node].predicted);
                let end = self.object(syntax, node, &mut predicted, start, found);
                self.nodes[node].predicted = predicted;
                end?
            }
            b'[' => self.list(syntax, node, start, found)?,
            _ => syntax.value(start, 0)?,
        };
        for &slot in self.nodes[node].slots {
            found[slot] = self.text.get(start..end);
        }
        Some(end)
    }

    fn object(
        &mut self,
        syntax: &Syntax<'_>,
        node: usize,
        predicted: &mut Vec<Member<'a>>,
        start: usize,
        found: &mut [Option<&'a str>],
    ) -> Option<usize> {
        let (mut at, mut index) = (start, 0);
        loop {
            for member in predicted.get(index..).unwrap_or_default() {
                if !starts_with(syntax.bytes.get(at..)?, member.prefix) {
                    break;
                }
                let value = syntax.space(at + member.prefix.len());
                at = self.value(syntax, member.target, value, found)?;
                index += 1;
            }
            let next = syntax.space(at + usize::from(index == 0));
            if syntax.byte(next)? == b'}' {
                return Some(next + 1);
            }
            let member = self.member(syntax, node, index == 0, at)?;
            match predicted.get_mut(index) {
                Some(earlier) => *earlier = member,
                None => predicted.extend((index < MAX_PREDICTED).then_some(member)),
            }
            at = self.value(syntax, member.target, at + member.prefix.len(), found)?;
            index += 1;
        }
    }

    /// Parses the prefix of a member of the object at `node`.
    #[cold]
    fn member(
        &self,
        syntax: &Syntax<'_>,
        node: usize,
        is_first: bool,
        at: usize,
    ) -> Option<Member<'a>> {
        let start = syntax.punctuation(at, if is_first { b'{' } else { b',' })?;
        let escapes = syntax.escapes.get();
        let end = syntax.string(start)?;
        let unescaped: String;
        let name = match syntax.escapes.get() == escapes {
            true => self.text.get(start + 1..end - 1)?,
            false => {
                unescaped = serde_json::from_str(self.text.get(start..end)?).ok()?;
                &unescaped
            }
        };
        Some(Member {
            prefix: &self.text.as_bytes()[at..syntax.punctuation(end, b':')?],
            target: self.target(node, name),
        })
    }

    fn target(&self, node: usize, name: &str) -> Target {
        *self.nodes[node].children.get(name).unwrap_or(&Target::Skip)
    }

    fn list(
        &mut self,
        syntax: &Syntax<'_>,
        node: usize,
        at: usize,
        found: &mut [Option<&'a str>],
    ) -> Option<usize> {
        let (mut at, mut name) = (syntax.space(at + 1), itoa::Buffer::new());
        for index in 0_usize.. {
            if syntax.byte(at)? == b']' {
                return Some(at + 1);
            }
            if index > 0 {
                at = syntax.punctuation(at, b',')?;
            }
            let target = self.target(node, name.format(index));
            at = syntax.space(self.value(syntax, target, at, found)?);
        }
        None
    }
}

/// Compares a short prefix as two overlapping words, which costs less than a call to `memcmp`.
#[inline(always)]
fn starts_with(bytes: &[u8], prefix: &[u8]) -> bool {
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk::<N>() && a.last_chunk::<N>() == b.last_chunk::<N>()
    }
    bytes
        .get(..prefix.len())
        .is_some_and(|start| match prefix.len() {
            4..8 => same_ends::<4>(start, prefix),
            8..=16 => same_ends::<8>(start, prefix),
            _ => start == prefix,
        })
}

#[test]
fn ordinary_documents_are_not_left_to_the_slower_search() {
    let mut pointers = PointerTree::default();
    pointers.add(&["id".to_owned()], 0);
    pointers.add(&["tags".to_owned(), "1".to_owned()], 1);
    let documents = [
        (
            r#"{"id":1,"tags":["a","b"]}"#,
            [Some("1"), Some(r#""b""#)],
            false,
        ),
        (
            r#"{"id":-2.5,"tags":[{},[3]]}"#,
            [Some("-2.5"), Some("[3]")],
            false,
        ),
        (
            r#" { "x" : "\n" , "\u0069d" : null } "#,
            [Some("null"), None],
            true,
        ),
        ("{}", [None, None], false),
    ];
    let text = String::from_iter(documents.map(|it| it.0));
    let (mut finder, mut start) = (Finder::new(&pointers, &text), 0);
    for (document, expected, has_escapes) in documents {
        let mut found = [None; 2];
        let scanned = finder
            .find(start..start + document.len(), &mut found)
            .unwrap();
        assert_eq!((found, scanned.has_escapes), (expected, has_escapes));
        start += document.len();
    }
}
