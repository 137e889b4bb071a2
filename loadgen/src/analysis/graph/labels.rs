//! Names, keys and settings as short texts that can be told apart.

use ahash::AHashMap;
use leveret::explain::{HeaderTests, MatchMode};
use leveret::{Binding, Exchange, ExchangeKind, Header, QueueSettings, Value};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::routing::describe;
use crate::support::terminal::{escape, thousands};
use crate::support::units::short;

/// `text` as it is if that shows all of it, and otherwise in quotes with what would not show spelt out.
pub fn visible(text: &str) -> String {
    // Other spaces look like the plain one, and XML forbids the last two.
    let is_unclear = |c: char| (c.is_whitespace() && c != ' ') || matches!(c, '\u{fffe}' | '\u{ffff}');
    let is_plain = !text.is_empty() && text.trim() == text && !text.contains("  ") && !text.starts_with(['"', '(']);
    if is_plain && !text.contains(is_unclear) && escape(text) == text {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            ' ' if quoted.ends_with(' ') => quoted.extend(c.escape_unicode()),
            _ if is_unclear(c) => quoted.extend(c.escape_default()),
            _ => quoted.push(c),
        }
    }
    escape(&quoted).into_owned() + "\""
}

pub fn exchange_name(name: &str) -> String {
    if name.is_empty() { "(default)".to_owned() } else { visible(name) }
}

pub fn exchange_details(exchange: &Exchange) -> String {
    let options = &exchange.options;
    let parts = [Some(options.kind.as_str()), options.declared_type.as_deref(), options.internal.then_some("internal")];
    parts.into_iter().flatten().map(visible).collect::<Vec<_>>().join(" · ")
}

pub fn queue_details(settings: &QueueSettings) -> String {
    let parts = [
        Some(settings.queue_type.to_string()),
        settings.message_ttl.map(|ttl| format!("TTL {}", humantime::format_duration(ttl))),
        settings.capacity.map(|messages| format!("max {}", thousands(messages as u64))),
        settings.max_bytes.map(|bytes| format!("max {}B", short(bytes as f64))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}

/// What an exchange of this `kind` tests of a binding, if anything.
pub fn condition(binding: &Binding, kind: &ExchangeKind) -> Option<String> {
    match kind {
        ExchangeKind::Fanout | ExchangeKind::ModulusHash => None,
        ExchangeKind::ConsistentHash => Some(format!("weight {}", visible(&binding.key))),
        ExchangeKind::Headers => HeaderTests::of(&binding.arguments).ok().map(header_tests),
        _ => Some(visible(&binding.key)),
    }
}

/// `channel=sms and opted_in=true`.
fn header_tests(HeaderTests { mode, tests }: HeaderTests<'_>) -> String {
    let is_word = |text: &str| text.starts_with(char::is_alphabetic) && !["true", "false"].contains(&text);
    let test = |(name, value): &Header| match value {
        Value::Void => format!("has {}", visible(name)),
        Value::Str(text) if is_word(text) && !text.contains(' ') => format!("{}={}", visible(name), visible(text)),
        _ => format!("{}={}", visible(name), describe::json(value).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")),
    };
    let (joint, of_none) = if mode == MatchMode::All { (" and ", "(everything)") } else { (" or ", "(nothing)") };
    if tests.is_empty() { of_none.to_owned() } else { tests.into_iter().map(test).collect::<Vec<_>>().join(joint) }
}

/// How many cells of a fixed-width font `text` fills.
pub fn width(text: &str) -> usize {
    text.width()
}

/// As many of `chars` as fill at most `room` cells.
fn fill(chars: impl Iterator<Item = char>, mut room: usize) -> String {
    chars.take_while(|c| room.checked_sub(c.width().unwrap_or(1)).inspect(|&left| room = left).is_some()).collect()
}

/// The first `head` cells of `text` and its end, in `room` cells.
fn without_middle(text: &str, head: usize, room: usize) -> String {
    if width(text) <= room {
        return text.to_owned();
    }
    let tail: String = fill(text.chars().rev(), room - head - 1).chars().rev().collect();
    format!("{}…{tail}", fill(text.chars(), head))
}

/// `text` within `room` cells. Most of what stays is its end, where names in one system tend to differ.
pub fn shorten(text: &str, room: usize) -> String {
    without_middle(text, room / 3, room)
}

/// Shortens `texts`, so that those that differ still do: by keeping the part where they differ, or else by a number.
pub fn shorten_apart(texts: &[&str], room: usize) -> Vec<String> {
    /// Characters kept before the first difference.
    const CONTEXT: usize = 6;
    let mut labels: Vec<_> = texts.iter().map(|text| shorten(text, room)).collect();
    for clash in clashes(texts, &labels) {
        let shared =
            |&other: &usize| texts[clash[0]].chars().zip(texts[other].chars()).take_while(|(a, b)| a == b).count();
        let start = clash.iter().map(shared).min().unwrap_or(0).saturating_sub(CONTEXT);
        for place in clash {
            let rest: String = ['…'].into_iter().chain(texts[place].chars().skip(start)).collect();
            labels[place] = without_middle(&rest, room / 2, room);
        }
    }
    for clash in clashes(texts, &labels) {
        for (number, place) in (1..).zip(clash) {
            let number = format!(" ({number})");
            labels[place] = shorten(&labels[place], room - number.len()) + &number;
        }
    }
    labels
}

/// The places of texts that differ and have the same label.
fn clashes(texts: &[&str], labels: &[String]) -> Vec<Vec<usize>> {
    let mut by_label = AHashMap::<_, Vec<usize>>::new();
    labels.iter().enumerate().for_each(|(place, label)| by_label.entry(label).or_default().push(place));
    by_label.into_values().filter(|places| places.iter().any(|&place| texts[place] != texts[places[0]])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_look_alike_do_not() {
        let names = ["a b", "a  b", "a b ", "a\u{a0}b", "a\nb", r"a\nb", r#""a\nb""#, "", "(default)"];
        let shown = [r#"a b"#, r#""a \u{20}b""#, r#""a b ""#, r#""a\u{a0}b""#, r#""a\nb""#, r"a\nb", r#""\"a\\nb\"""#];
        assert_eq!(names.map(visible)[..], [&shown[..], &[r#""""#, r#""(default)""#]].concat());
    }

    #[test]
    fn shortened_names_keep_what_tells_them_apart() {
        let long = |middle: &str, end: &str| format!("Acme.Commerce.Contracts.{middle}.Events.Version1:Order{end}");
        let names = [long("Eu", "Placed"), long("Eu", "Paid"), long("Us", "Paid"), "short".into()];
        assert_eq!(
            shorten_apart(&names.each_ref().map(|name| &**name), 30),
            [
                "Acme.Comme…ersion1:OrderPlaced",
                "…racts.Eu.Event…ion1:OrderPaid",
                "…racts.Us.Event…ion1:OrderPaid",
                "short"
            ]
        );
        let padded = |a: char, b: char| format!("{0}{a}{0}{b}{0}", "界".repeat(40));
        let names = [padded('a', 'a'), padded('a', 'b'), padded('b', 'a')];
        let labels = shorten_apart(&names.each_ref().map(|name| &**name), 30);
        assert!(labels[0] != labels[1] && labels[1] != labels[2] && labels[0] != labels[2], "{labels:?}");
        assert!(labels.iter().all(|label| width(label) <= 30), "{labels:?}");
    }
}
