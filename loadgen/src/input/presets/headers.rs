//! Shapes with one headers exchange.

use leveret::{ExchangeKind, Headers, Value};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::draft::{Draft, Draw, ENTRY, pick, words};
use crate::input::traffic::random::{token, uuid};
use crate::routing::Publish;

/// A header's name and the values it takes.
type Field = (&'static str, Vec<Value<'static>>);

fn text_field(rng: &mut SmallRng, name: &'static str, values: usize) -> Field {
    (name, words(rng, values).into_iter().map(Value::from).collect())
}

fn number_field(name: &'static str, values: usize) -> Field {
    (name, (0..values.max(1) as i64).map(Value::from).collect())
}

/// A value for each of the `fields`, after the header `first`.
fn table<'a>(
    rng: &mut SmallRng,
    first: (&'static str, Value<'static>),
    fields: impl IntoIterator<Item = &'a Field>,
) -> Headers {
    let drawn = fields.into_iter().map(|(name, values)| (*name, pick(rng, values).clone()));
    std::iter::once(first).chain(drawn).collect()
}

/// Every message has all the fields, and a trace id that no binding tests.
fn traced(fields: Vec<Field>) -> Draw {
    Box::new(move |rng| {
        let trace = ("trace", Value::from(token(rng).to_string()));
        Publish::new(ENTRY, "").headers(table(rng, trace, &fields))
    })
}

pub fn selective(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Headers);
    let fields = vec![
        text_field(rng, "tenant", size / 4),
        number_field("account", size / 2),
        text_field(rng, "type", 20),
        text_field(rng, "format", 4),
        text_field(rng, "region", 6),
        number_field("priority", 3),
        ("retry", vec![Value::from(true), Value::from(false)]),
    ];
    let (narrow, wide) = fields.split_at(2);
    for index in 0..size {
        let (mode, tested): (_, Vec<_>) = if rng.random_bool(0.1) {
            ("any", narrow.iter().collect())
        } else {
            let (anchor, others) = (pick(rng, narrow), rng.random_range(1..=3));
            ("all", wide.choose_multiple(rng, others).chain([anchor]).collect())
        };
        let queue = index % (size / 2).clamp(1, 10_000);
        draft.bind_named(format_args!("q{queue}"), "", table(rng, ("x-match", mode.into()), tested));
    }
    traced(fields)
}

/// A binding for each pair of a type and a format. Messages also carry three tracing headers that no binding tests.
pub fn documents(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    const FORMATS: [&str; 4] = ["pdf", "zip", "json", "xml"];
    draft.exchange(ENTRY, ExchangeKind::Headers);
    let kinds = words(rng, size.div_ceil(FORMATS.len()));
    for (index, kind) in kinds.iter().enumerate() {
        for format in FORMATS {
            let tests = [("x-match", Value::from("all")), ("type", kind.clone().into()), ("format", format.into())];
            draft.bind_named(format_args!("q{}", index % 10_000), "", tests.into());
        }
    }
    Box::new(move |rng| {
        let traceparent = format!("00-{:032x}-{:016x}-01", rng.random::<u128>(), rng.random::<u64>());
        Publish::new(ENTRY, "").headers([
            ("type", Value::from(pick(rng, &kinds).clone())),
            ("format", Value::from(*pick(rng, &FORMATS))),
            ("traceparent", Value::from(traceparent)),
            ("correlation-id", Value::from(uuid(rng).to_string())),
            ("attempt", Value::from(rng.random_range(0..4_i64))),
        ])
    })
}

pub fn dense(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    const NAMES: [&str; 10] =
        ["channel", "colour", "format", "language", "plan", "platform", "region", "shape", "stage", "tier"];
    draft.exchange(ENTRY, ExchangeKind::Headers);
    let fields: Vec<_> = NAMES.into_iter().map(|name| text_field(rng, name, 4)).collect();
    for index in 0..size {
        let tests = rng.random_range(3..=5);
        let tested = fields.choose_multiple(rng, tests);
        draft.bind_named(format_args!("q{}", index % 1000), "", table(rng, ("x-match", "all".into()), tested));
    }
    traced(fields)
}
