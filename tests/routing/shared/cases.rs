//! One table of bindings, each with messages that it matches and messages that it does not.

use leveret::ExchangeKind::{self, Direct, Fanout, Mqtt, Nats, Topic};
use leveret::{Binding, Headers, Router, Value};

use super::model::{Change, Model, Publish};
use super::paths::Paths;

const UUID: &str = "0b9c7e52-41d3-4c6a-9f0e-5a7d2c81e3b4";

/// A binding, what it matches and what it does not. For a headers exchange, each is a list of `name=value`.
/// `@` stands for a UUID and `~` for fifty words.
type Row = (ExchangeKind, &'static str, &'static [&'static str], &'static [&'static str]);

#[rustfmt::skip]
const CASES: &[Row] = &[
    (Direct, "", &[""], &[".", "a"]),
    (Direct, "a.*", &["a.*"], &["a.b", "a.*.", "A.*"]),
    (Direct, "@", &["@"], &["@.", "@@"]),
    (Direct, "@/@", &["@/@"], &["@.@", "@/@/"]),
    (Fanout, "a", &["", "a", "b", "~"], &[]),

    (Topic, "", &[""], &[".", "a"]),
    (Topic, "#", &["", ".", "a", "a.b", "~"], &[]),
    (Topic, "*", &["a", "*", "#", "@"], &["", ".", "a.b"]),
    (Topic, "*.*", &[".", "a.", "a.b"], &["", "a", "a.b.c"]),
    (Topic, "#.*", &["a", ".", "~"], &[""]),
    (Topic, "a", &["a"], &["", "a.", ".a", "aa", "a\0"]),
    (Topic, "a..b", &["a..b"], &["a.b", "a...b", "a.x.b"]),
    (Topic, "a*", &["a*"], &["a", "ab"]),
    (Topic, "a.#", &["a", "a.", "a.b.c", "a.~"], &["", "ab", "b.a"]),
    (Topic, "#.a", &["a", ".a", "b.c.a", "~.a"], &["", "a.b", "ba", "~"]),
    (Topic, "a.#.b", &["a.b", "a.b.b", "a.x.y.b", "a.~.b"], &["a", "b", "a.b.x", "x.a.b"]),
    (Topic, "a.#.a", &["a.a", "a.x.a"], &["a"]),
    (Topic, "#.a.#", &["a", "a.a.a", "x.a", "~.a.~"], &["", "aa", "~"]),
    (Topic, "#.a.*.b.#", &["a.x.b", "a.a.a.b", "~.a.x.b.~"], &["a.b", "a.x.y.b", "~.a.b"]),
    (Topic, "*.a.#.b.*", &["x.a.b.y", "x.a.b.b.b"], &["a.b.y", "x.a.b"]),
    (Topic, "#.a.#.b.#.c", &["a.b.c", "c.b.a.b.a.c", "~.a.~.b.~.c"], &["b.a.c", "a.b.c.x", "~.b.a.c"]),
    (Topic, "#.#.*.#.a", &["x.a", "a.a"], &["a"]),
    (Topic, "*.*.*.*.a", &["1.2.3.4.a"], &["1.2.3.a", "1.2.3.4.5.a"]),
    (Topic, "a.b.c.d.e.f", &["a.b.c.d.e.f"], &["a.b.c.d.x.f", "a.b.c.d.e.x", "a.b.c.d.e"]),
    (Topic, "fifteen-letters", &["fifteen-letters"], &["fifteen-letterz", "fifteen-letters!"]),
    (Topic, "*.sixteen-letters!", &["@.sixteen-letters!"], &["@.sixteen-letters?", "@.sixteen-letters"]),
    (Topic, "@.*.@.#", &["@.@.@", "@.x.@.~"], &["@.@", "@.x.@x", "x@.x.@"]),
    (Topic, "~.#.a.*", &["~.a.x", "~.~.a.a"], &["~.a", "x.~.a.x"]),

    (Mqtt, "#", &["a", "/", "a/b", "a/$b", "a b", "é", "@/@"], &["", "$SYS", "$SYS/a", "+", "a/#", "a+b", "a\0", "@/@\n"]),
    (Mqtt, "+", &["a", "a.b", "*", "@"], &["", "/a", "a/", "$a", "+"]),
    (Mqtt, "+/+", &["/", "/a", "a/", "a/b"], &["a", "a/b/c", "$a/b"]),
    (Mqtt, "a/#", &["a", "a/", "a/b/c", "a/~"], &["ab", "/a", "A", "a/+"]),
    (Mqtt, "a/+/#", &["a/", "a/b", "a/b/c"], &["a", "b/a"]),
    (Mqtt, "a//b", &["a//b"], &["a/b", "a/x/b"]),
    (Mqtt, "a.*", &["a.*"], &["a.b", "a/*"]),
    (Mqtt, "$SYS/#", &["$SYS", "$SYS/a", "$SYS/$a"], &["SYS/a", "$sys/a", "$SYS/#"]),
    (Mqtt, "$a/+/@", &["$a//@", "$a/@/@"], &["$a/@", "$a/x/@x"]),
    (Mqtt, "+/$a", &["a/$a", "/$a"], &["$a/$a"]),
    (Mqtt, "fifteen-letter./+", &["fifteen-letter./a"], &["fifteen-letter/a", "fifteen-letter../a"]),

    (Nats, ">", &["a", "a.b", "$a", "*", "a.>", "é", "~"], &["", ".", "a.", ".a", "a..b", "a b", "~..~", "~.a\tb"]),
    (Nats, "*", &["a", "a/b", "*", ">", "#", "@"], &["", "a.b"]),
    (Nats, "a.>", &["a.b", "a.b.c", "a.~"], &["a", "a.", "ab.c"]),
    (Nats, "a.*.>", &["a.b.c", "a.b.~"], &["a.b", "a..c"]),
    (Nats, "a.#", &["a.#"], &["a", "a.b"]),
    (Nats, "a*.b>", &["a*.b>"], &["a.b", "ax.bx"]),
    (Nats, "@.*.@", &["@.x.@"], &["@.@", "@..@", "@.x.@x"]),

    (ExchangeKind::Headers, "", &["", "a=1"], &[]),
    (ExchangeKind::Headers, "x-match=any", &[], &["", "a=1"]),
    (ExchangeKind::Headers, "a=1", &["a=1", "b=2 a=1", "a=1 a=2"], &["", "a=2", "a=1.0", "a=true", "b=1", "a=2 a=1"]),
    (ExchangeKind::Headers, "a=1 b=2", &["a=1 b=2", "c=3 b=2 a=1"], &["a=1", "b=2", "a=2 b=1"]),
    (ExchangeKind::Headers, "x-match=any a=1 b=2", &["a=1", "a=9 b=2", "a=1 b=2"], &["", "a=2 b=1"]),
    (ExchangeKind::Headers, "a", &["a", "a=1", "a=@"], &["", "b"]),
    (ExchangeKind::Headers, "a b=2 c", &["a=1 b=2 c=3"], &["a=1 b=2", "a b c"]),
    (ExchangeKind::Headers, "x-tier=gold a=1", &["a=1", "a=1 x-tier=tin"], &["x-tier=gold"]),
    (ExchangeKind::Headers, "x-match=all-with-x x-tier=gold a=1", &["a=1 x-tier=gold"], &["a=1", "a=1 x-tier=tin"]),
    (ExchangeKind::Headers, "a=twelve-bytes b=@", &["a=twelve-bytes b=@"], &["a=twelve-bytez b=@", "a=twelve-bytes b=@x"]),
    (ExchangeKind::Headers, "@=1 a=", &["@=1 a="], &["@x=1 a=", "@=1 a"]),
    (ExchangeKind::Headers, "a-name-of-17-bytes=1", &["a-name-of-17-bytes=1"], &["a-name-o!-17-bytes=1"]),
];

fn expand(text: &str) -> String {
    text.replace('@', UUID).replace('~', &["w"; 50].join("."))
}

fn headers(text: &str) -> Headers {
    let value = |text: &str| {
        let typed = text.parse().map(Value::Int).ok().or(text.parse().map(Value::Float).ok());
        typed.or(text.parse().map(Value::Bool).ok()).unwrap_or_else(|| text.to_owned().into())
    };
    let header = |pair: &str| match pair.split_once('=') {
        Some((name, text)) => (name.to_owned(), value(text)),
        None => (pair.to_owned(), Value::Void),
    };
    text.split_whitespace().map(header).collect()
}

/// The key and the headers that a cell of the table stands for.
fn read(kind: &ExchangeKind, cell: &str) -> (String, Headers) {
    match kind {
        ExchangeKind::Headers => (String::new(), headers(&expand(cell))),
        _ => (expand(cell), Headers::new()),
    }
}

fn publish(kind: &ExchangeKind, cell: &str) -> Publish {
    let (key, headers) = read(kind, cell);
    Publish { exchange: kind.to_string(), key, headers }
}

/// Binds a queue for each row, with an exchange for each kind.
fn bind(rows: &[Row]) -> (Router, Model) {
    let (router, mut model) = (Router::new(), Model::default());
    for (kind, cell, ..) in rows {
        let (queue, (key, arguments)) = (format!("{kind} {cell}"), read(kind, cell));
        let binding = Binding::queue(kind.as_str(), &*queue, key).arguments(arguments);
        let changes = [
            Change::DeclareExchange(kind.to_string(), kind.clone().into()),
            Change::DeclareQueue(queue),
            Change::Bind(binding),
        ];
        for change in changes {
            assert!(model.apply(&change));
            router.edit(|edit| change.apply(edit)).unwrap();
        }
    }
    (router, model)
}

/// Checks each row by itself, which checks the model too, and then all rows together against the model.
pub fn check_all() {
    for row @ (kind, cell, matched, unmatched) in CASES {
        let (router, model) = bind(std::slice::from_ref(row));
        let matched = matched.iter().map(|message| (publish(kind, message), Ok(vec![format!("{kind} {cell}")])));
        let cases = Vec::from_iter(matched.chain(unmatched.iter().map(|message| (publish(kind, message), Ok(vec![])))));
        cases.iter().for_each(|(publish, expected)| assert_eq!(&model.route(publish), expected, "{cell}: {publish:?}"));
        Paths::new(&router).check(cell, &cases);
    }
    let (router, model) = bind(CASES);
    let publishes = CASES.iter().flat_map(|(kind, _, matched, unmatched)| {
        matched.iter().chain(*unmatched).map(|message| publish(kind, message))
    });
    let cases = Vec::from_iter(publishes.map(|publish| (publish.clone(), model.route(&publish))));
    Paths::new(&router).check("all rows", &cases);
}
