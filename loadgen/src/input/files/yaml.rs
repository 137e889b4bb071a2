//! Reads YAML into a tree whose nodes know their lines.
//!
//! `saphyr-parser` does the parsing. This module builds the tree from the parser's events, and gives a value without
//! quotes the type that Kubernetes gives it. Kubernetes follows YAML 1.1, in which `yes` is a boolean and `010` is 8.
//!
//! An alias shares the node that it names, so nothing is copied here. Each node also records how large and how deep it
//! would be with its aliases written out, which lets a file that would explode be refused before anything walks it.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};
use serde_json::{Number, Value as Json};

use crate::support::terminal::quote;

/// The largest YAML file that is read, which has room for about 100,000 resources.
const MAX_BYTES: u64 = 32 << 20;
/// Kubernetes' own schemas nest about 30 levels deep. The limit keeps the recursion here within the stack.
const MAX_DEPTH: usize = 100;
/// Aliases may add this many bytes to a file, and as many again as the file has.
const ALIAS_ALLOWANCE: usize = 4 << 20;
/// What a node counts for besides its text, so that empty nodes are not free.
const NODE_BYTES: usize = 8;

pub(super) type Fields = BTreeMap<String, Rc<Node>>;

/// A scalar, a list or a mapping.
pub(super) struct Node {
    pub line: usize,
    content: Content,
    /// The size and the depth that the node would have with its aliases written out.
    bytes: usize,
    depth: usize,
}

enum Content {
    Scalar(Json),
    List(Vec<Rc<Node>>),
    /// `repeated` is a key that was given two different values, with the line of the second. That is an error only once
    /// the mapping is read, because rendered charts often repeat labels that nothing here looks at.
    Mapping {
        fields: Fields,
        repeated: Option<(String, usize)>,
    },
}

impl Node {
    pub fn scalar(&self) -> Option<&Json> {
        if let Content::Scalar(value) = &self.content { Some(value) } else { None }
    }

    pub fn list(&self) -> Option<&[Rc<Node>]> {
        if let Content::List(members) = &self.content { Some(members) } else { None }
    }

    /// `None` if the node is no mapping.
    pub fn fields(&self) -> Result<Option<&Fields>> {
        match &self.content {
            Content::Mapping { repeated: Some((key, line)), .. } => {
                bail!("line {line}: {} is given twice; remove one, or put --- between two resources", quote(key))
            }
            Content::Mapping { fields, .. } => Ok(Some(fields)),
            _ => Ok(None),
        }
    }

    pub fn to_json(&self) -> Result<Json> {
        if let Some(fields) = self.fields()? {
            return fields.iter().map(|(name, node)| Ok((name.clone(), node.to_json()?))).collect();
        }
        match self.list() {
            Some(members) => members.iter().map(|member| member.to_json()).collect(),
            None => Ok(self.scalar().cloned().unwrap_or_default()),
        }
    }
}

pub(super) fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_BYTES, "larger than the limit of {} MiB for a YAML file; split it", MAX_BYTES >> 20);
    Ok(())
}

/// Hands each document of `text` to `take`.
pub(super) fn for_each_document(text: &str, mut take: impl FnMut(&Node) -> Result<()>) -> Result<()> {
    check_size(text.len() as u64)?;
    // Files that were joined with `cat` keep their byte-order marks, which the parser would take for part of a key.
    let text = text.replace("\n\u{feff}", "\n");
    let alias_bytes_left = ALIAS_ALLOWANCE + text.len();
    let mut builder = Builder { parser: Parser::new_from_str(&text), anchors: BTreeMap::new(), alias_bytes_left };
    loop {
        match builder.next_event()? {
            (Event::StreamEnd, _) => return Ok(()),
            (Event::DocumentStart(_), _) => {
                if let Some(document) = builder.next_node(0)? {
                    take(&document)?;
                }
            }
            _ => {}
        }
    }
}

/// Adds a likely cause to an error in reading `text`: a space that was pasted from a web page, and looks like any other.
pub(super) fn explain(error: Error, text: &str) -> Error {
    match text.lines().position(|line| line.contains('\u{a0}')) {
        Some(index) => {
            anyhow!("{error:#}\nLine {} has a no-break space, which YAML does not take for a space.", index + 1)
        }
        None => error,
    }
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: BTreeMap<usize, Rc<Node>>,
    alias_bytes_left: usize,
}

impl<'a> Builder<'a> {
    /// The next event, with its line.
    fn next_event(&mut self) -> Result<(Event<'a>, usize)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => bail!("line {}: not valid YAML: {}", error.marker().line(), error.info()),
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    /// The next node, inside `level` lists and mappings. `None` at the end of the innermost of them.
    fn next_node(&mut self, level: usize) -> Result<Option<Rc<Node>>> {
        let (event, line) = self.next_event()?;
        let too_deep = || anyhow!("line {line}: nested deeper than the limit of {MAX_DEPTH} levels");
        ensure!(level <= MAX_DEPTH, too_deep());
        let (node, anchor) = match event {
            Event::Alias(anchor) => {
                let node =
                    self.anchors.get(&anchor).with_context(|| format!("line {line}: an alias contains itself"))?;
                ensure!(level + node.depth <= MAX_DEPTH, too_deep());
                self.alias_bytes_left = self.alias_bytes_left.checked_sub(node.bytes).with_context(|| {
                    format!("line {line}: the aliases add more than the limit of {} MiB", ALIAS_ALLOWANCE >> 20)
                })?;
                return Ok(Some(node.clone()));
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_text =
                    tag.map_or(style != ScalarStyle::Plain, |it| !it.is_yaml_core_schema() || it.suffix == "str");
                let content = Content::Scalar(if is_text { text.as_ref().into() } else { typed(&text) });
                (Node { line, content, bytes: NODE_BYTES + text.len(), depth: 0 }, anchor)
            }
            Event::SequenceStart(anchor, _) => {
                (self.collection(line, level, |members| Ok(Content::List(members)))?, anchor)
            }
            Event::MappingStart(anchor, _) => (self.collection(line, level, mapping)?, anchor),
            _ => return Ok(None),
        };
        let node = Rc::new(node);
        // The parser numbers the anchors from 1.
        if anchor > 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn collection(&mut self, line: usize, level: usize, build: fn(Vec<Rc<Node>>) -> Result<Content>) -> Result<Node> {
        let (mut children, mut bytes, mut depth) = (Vec::new(), NODE_BYTES, 0);
        while let Some(child) = self.next_node(level + 1)? {
            bytes += child.bytes;
            depth = depth.max(child.depth + 1);
            children.push(child);
        }
        Ok(Node { line, content: build(children)?, bytes, depth })
    }
}

/// `children` are keys and values in turn. The key `<<` brings in the fields of other mappings.
fn mapping(children: Vec<Rc<Node>>) -> Result<Content> {
    let (mut fields, mut repeated, mut merged) = (Fields::new(), None, Vec::new());
    for [key, value] in children.as_chunks().0 {
        let name = match key.scalar() {
            Some(Json::String(name)) => name.clone(),
            Some(other) => other.to_string(),
            None => bail!("line {}: a key must be a name, not a list or a mapping", key.line),
        };
        if name == "<<" {
            merged.extend(value.list().unwrap_or(std::slice::from_ref(value)));
        } else if let Some(earlier) = fields.insert(name.clone(), value.clone())
            && (earlier.scalar().is_none() || earlier.scalar() != value.scalar())
        {
            repeated.get_or_insert((name, key.line));
        }
    }
    for other in merged {
        let others = other.fields()?.with_context(|| format!("line {}: << takes only mappings", other.line))?;
        for (name, value) in others {
            fields.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    Ok(Content::Mapping { fields, repeated })
}

/// The value of a scalar without quotes.
fn typed(text: &str) -> Json {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Json::Null,
        "true" | "True" | "TRUE" | "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
        "false" | "False" | "FALSE" | "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => false.into(),
        _ => number(text).map_or_else(|| text.into(), Json::Number),
    }
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)].into_iter();
    let (digits, radix) = prefixed
        .filter_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))
        .next()
        .unwrap_or((unsigned, 10));
    if !digits.starts_with(['+', '-'])
        && let Ok(whole) = i64::from_str_radix(&format!("{sign}{digits}"), radix)
    {
        return Some(whole.into());
    }
    // The manifest reaches the broker as JSON that Go wrote, and Go writes 5.0 as 5.
    let real: f64 = text.parse().ok()?;
    if real == (real as i64) as f64 { Some((real as i64).into()) } else { Number::from_f64(real) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Json, String> {
        let mut last = Json::Null;
        for_each_document(text, |document| document.to_json().map(|json| last = json)).map_err(|it| it.to_string())?;
        Ok(last)
    }

    #[test]
    fn scalars_have_the_types_that_kubernetes_gives_them() {
        for (text, expected) in [
            ("[yes, Off, n, ~, 'yes', !!str 5, nO]", json!([true, false, false, null, "yes", "5", "nO"])),
            (
                "[0, 010, 09, 0x1F, 0b11, -5, +5, 60_000, 6e4, 5.0, .5]",
                json!([0, 8, 9, 31, 3, -5, 5, 60000, 60000, 5, 0.5]),
            ),
            (
                "[1.2.3, 5s, 0-1, -inf, 1:30, 2024-01-02, _1]",
                json!(["1.2.3", "5s", "0-1", "-inf", "1:30", "2024-01-02", "_1"]),
            ),
        ] {
            assert_eq!(read(text), Ok(expected));
        }
    }

    #[test]
    fn a_mappings_own_keys_win_over_merged_ones() {
        let read = read("- &a {x: 1, z: 1}\n- &b {x: 2, w: 2}\n- {z: 3, <<: [*a, *b]}").unwrap();
        assert_eq!(read[2], json!({"x": 1, "z": 3, "w": 2}));
    }

    #[test]
    fn what_would_explode_is_refused() {
        let doubling = |level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        let deepening = |level| format!("a{level}: &a{level} [*a{}]\n", level - 1);
        for (text, cause) in [
            (format!("a0: &a0 []\n{}", String::from_iter((1..90).map(doubling))), "the aliases add more than"),
            (format!("a0: &a0 []\n{}", String::from_iter((1..900).map(deepening))), "nested deeper"),
            ("- ".repeat(200), "nested deeper"),
            ("&a [*a]".into(), "contains itself"),
            (" ".repeat(MAX_BYTES as usize + 1), "larger than the limit of 32 MiB"),
        ] {
            let error = read(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
