//! Finds the values at a step's pointers in a batch of JSON documents, in one pass over each.
//!
//! Messages tend to have the same members in the same order. The finder remembers the text that
//! came before each value of the previous document, such as `,"sensor":`, and one comparison then
//! replaces parsing the name and looking it up.
//!
//! It decides only about ordinary documents. It leaves the others, including all invalid ones, to
//! [`PointerTree::find`], which is the definition of what is accepted and words the errors.

use std::{collections::BTreeMap, ops::Range};

use super::{pointer::PointerTree, stops::StringStops, syntax::Syntax};

/// Members of an object beyond this many are looked up every time, which bounds the memory.
const MAX_PREDICTED: usize = 8192;

pub(crate) struct Finder<'a> {
    stops: StringStops,
    search: Search<'a>,
}

/// What the finder learnt about a document in which it has found the values.
pub(crate) struct Scanned {
    /// If not, the text of every string is what stands between its quotes.
    pub has_escapes: bool,
}

struct Search<'a> {
    /// The documents, one after the other.
    text: &'a str,
    /// The nodes of the pointer tree. The root is the first.
    nodes: Vec<Node<'a>>,
    /// Counts the documents.
    document: usize,
}

struct Node<'a> {
    slots: &'a [usize],
    /// Indices into the nodes.
    children: BTreeMap<&'a str, usize>,
    /// The members that the object had last time.
    predicted: Vec<Member<'a>>,
    /// The latest document that had this node.
    seen_in: usize,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    /// From the opening brace or the end of the previous value, to the start of this value.
    prefix: &'a [u8],
    node: Option<usize>,
}

impl<'a> Finder<'a> {
    pub fn new(pointers: &'a PointerTree, text: &'a str) -> Self {
        let mut search = Search {
            text,
            nodes: Vec::new(),
            document: 0,
        };
        search.add(pointers);
        let stops = StringStops::of(text.as_bytes());
        Self { stops, search }
    }

    /// Like [`PointerTree::find`], for the document in this range of the text. `None` if the document
    /// is not ordinary, and `found` may then be partly filled.
    #[inline]
    pub fn find(
        &mut self,
        document: Range<usize>,
        found: &mut [Option<&'a str>],
    ) -> Option<Scanned> {
        let bytes = self.search.text.as_bytes().get(..document.end)?;
        let syntax = Syntax::new(bytes, &self.stops);
        let start = syntax.space(document.start);
        if syntax.byte(start)? != b'{' {
            return None;
        }
        self.search.document += 1;
        let end = self.search.value(&syntax, 0, start, found)?;
        let has_escapes = syntax.escapes.get() > 0;
        (syntax.space(end) == document.end).then_some(Scanned { has_escapes })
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
            let child = self.add(child);
            self.nodes[index].children.insert(name, child);
        }
        index
    }

    /// Reads the value of `node`, which starts at `start`, and returns the offset after it.
    #[inline(always)]
    fn value(
        &mut self,
        syntax: &Syntax<'_>,
        node: usize,
        start: usize,
        found: &mut [Option<&'a str>],
    ) -> Option<usize> {
        let Node {
            slots,
            children,
            seen_in,
            ..
        } = &mut self.nodes[node];
        let is_repeated = std::mem::replace(seen_in, self.document) == self.document;
        if is_repeated {
            return None;
        }
        let slots = *slots;
        let end = match syntax.byte(start)? {
            b'{' if !children.is_empty() => self.object(syntax, node, start, found)?,
            b'[' if !children.is_empty() => self.list(syntax, node, start, found)?,
            _ => syntax.value(start, 0)?,
        };
        for &slot in slots {
            found[slot] = self.text.get(start..end);
        }
        Some(end)
    }

    fn object(
        &mut self,
        syntax: &Syntax<'_>,
        node: usize,
        mut at: usize,
        found: &mut [Option<&'a str>],
    ) -> Option<usize> {
        for index in 0.. {
            let rest = syntax.bytes.get(at..)?;
            let member = match self.nodes[node].predicted.get(index) {
                Some(member) if starts_with(rest, member.prefix) => *member,
                _ => {
                    let next = syntax.space(at + usize::from(index == 0));
                    if syntax.byte(next)? == b'}' {
                        return Some(next + 1);
                    }
                    self.learn_member(syntax, node, index, at)?
                }
            };
            at = syntax.space(at + member.prefix.len());
            at = match member.node {
                Some(child) => self.value(syntax, child, at, found)?,
                None => syntax.value(at, 0)?,
            };
        }
        None
    }

    /// Parses the prefix of an object's member number `index`, and predicts it for the next object.
    fn learn_member(
        &mut self,
        syntax: &Syntax<'_>,
        node: usize,
        index: usize,
        at: usize,
    ) -> Option<Member<'a>> {
        let start = syntax.punctuation(at, if index == 0 { b'{' } else { b',' })?;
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
        let Node {
            children,
            predicted,
            ..
        } = &mut self.nodes[node];
        let member = Member {
            prefix: &self.text.as_bytes()[at..syntax.punctuation(end, b':')?],
            node: children.get(name).copied(),
        };
        match predicted.get_mut(index) {
            Some(earlier) => *earlier = member,
            None => predicted.extend((index < MAX_PREDICTED).then_some(member)),
        }
        Some(member)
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
            at = syntax.space(match self.nodes[node].children.get(name.format(index)) {
                Some(&child) => self.value(syntax, child, at, found)?,
                None => syntax.value(at, 0)?,
            });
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
