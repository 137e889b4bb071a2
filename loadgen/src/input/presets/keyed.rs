//! Shapes with one direct or fanout exchange.

use leveret::ExchangeKind;
use rand::Rng;
use rand::rngs::SmallRng;

use super::draft::{Draft, Draw, ENTRY, pick, words, words_of_length};
use crate::input::traffic::random::{token, uuid};
use crate::routing::Publish;

/// A short key for each kind of job. Every message has one of those keys.
pub fn jobs(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Direct);
    let keys = words_of_length(rng, size, 3..=17);
    for (index, key) in keys.iter().enumerate() {
        draft.bind(index % 10_000, key);
    }
    Box::new(move |rng| Publish::new(ENTRY, pick(rng, &keys).clone()))
}

pub fn devices(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    direct(draft, rng, size, |rng| format!("device.{}.cmd", token(rng)))
}

pub fn long_keys(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    let prefix = words(rng, 10).join("/");
    direct(draft, rng, size, move |rng| format!("{prefix}/{}/{}", uuid(rng), uuid(rng)))
}

/// Bound keys are drawn uniformly; one message in ten has a key that nobody bound.
fn direct(
    draft: &mut Draft,
    rng: &mut SmallRng,
    size: usize,
    new_key: impl Fn(&mut SmallRng) -> String + Send + Sync + 'static,
) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Direct);
    let keys: Vec<_> = (0..size).map(|_| new_key(rng)).collect();
    for (index, key) in keys.iter().enumerate() {
        draft.bind(index % 10_000, key);
    }
    Box::new(move |rng| Publish::new(ENTRY, if rng.random_bool(0.9) { pick(rng, &keys).clone() } else { new_key(rng) }))
}

pub fn fanout(draft: &mut Draft, _: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Fanout);
    (0..size).for_each(|index| draft.bind(index, ""));
    Box::new(|rng| Publish::new(ENTRY, token(rng).to_string()))
}
