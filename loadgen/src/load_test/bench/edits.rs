//! What a change costs, and what a topology weighs.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use leveret::{Binding, ExchangeKind, Router, Topology, Value};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::input::traffic::random;
use crate::support::heap;

/// Nanoseconds for each change.
#[derive(Default)]
pub struct Timings {
    pub bind: Vec<f64>,
    pub unbind: Vec<f64>,
}

/// Binds and unbinds `samples` new bindings like those of `topology`, which `router` holds. Each is a commit of its
/// own, and is timed until a reader has the new snapshot and has let go of the old one.
pub fn time(router: &Router, topology: &Topology, samples: usize, seed: u64) -> Result<Timings> {
    let (mut rng, mut reader, mut timings) = (SmallRng::seed_from_u64(seed), router.reader(), Timings::default());
    let queue = format!("bench-{}", random::token(&mut rng));
    router.declare_queue(&queue)?;
    for _ in 0..samples {
        let Some(model) = topology.bindings.choose(&mut rng) else { break };
        let snapshot = reader.snapshot();
        let source = snapshot.exchange_id(&model.source).and_then(|id| snapshot.exchange(id));
        let Some(source) = source else { continue };
        let binding = lookalike(model, &source.options.kind, &queue, &mut rng);

        let start = Instant::now();
        router.add_binding(&binding)?;
        black_box(reader.snapshot());
        let bound = Instant::now();
        router.remove_binding(&binding)?;
        black_box(reader.snapshot());
        timings.unbind.push(bound.elapsed().as_nanos() as f64);
        timings.bind.push((bound - start).as_nanos() as f64);
    }
    router.delete_queue(&queue)?;
    Ok(timings)
}

/// A binding of `queue` with the shape of `model`, and one word or header value that nobody has bound yet.
fn lookalike(model: &Binding, kind: &ExchangeKind, queue: &str, rng: &mut SmallRng) -> Binding {
    let mut words: Vec<_> = model.key.split('.').map(str::to_owned).collect();
    let mut arguments = model.arguments.to_vec();
    match kind {
        ExchangeKind::Direct | ExchangeKind::Topic => {
            if let Some(word) = words.iter_mut().rfind(|word| !matches!(word.as_str(), "" | "*" | "#")) {
                *word = random::letters(rng, word.len()).collect();
            }
        }
        ExchangeKind::Headers => {
            if let Some((_, value)) = arguments.iter_mut().find(|(name, _)| !name.starts_with("x-")) {
                *value = Value::from(random::token(rng).to_string());
            }
        }
        _ => {}
    }
    Binding { arguments: arguments.into_iter().collect(), ..Binding::queue(&*model.source, queue, &*words.join(".")) }
}

/// The heap bytes of a router that holds `topology`, or `None` if this program does not count them.
///
/// A router shares names with the topology it was loaded from. So this takes the topology, drops it, and counts what
/// is freed with the router.
pub fn weigh(topology: Topology) -> Result<Option<usize>> {
    let router = Router::new();
    router.load(&topology)?;
    drop(topology);
    let ((), growth) = heap::growth(|| drop(router));
    Ok((growth < 0).then_some(growth.unsigned_abs()))
}
