//! Generates the built-in topologies and their traffic, from a seed and at any size.
//!
//! Each [`Preset`] names a function in `keyed`, `topic`, `headers` or `networks`. That function declares exchanges,
//! queues and bindings in a `draft`, and returns a closure that draws one message at a time.

mod draft;
mod headers;
mod keyed;
mod networks;
mod topic;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use leveret::Topology;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::draft::{Draft, Draw};
use crate::routing::Publish;
use crate::support::terminal::{self, thousands};

/// The preset that `run` uses when it is given no source.
pub const DEFAULT: &str = "storefront";

/// The most bindings that a preset can be resized to.
pub const MAX_SIZE: usize = 5_000_000;

/// Declares a topology with about this many bindings, and returns its traffic.
type Shape = fn(&mut Draft, &mut SmallRng, usize) -> Draw;

#[derive(Clone, Copy, Debug)]
pub struct Preset {
    pub name: &'static str,
    pub about: &'static str,
    /// Roughly its number of bindings.
    pub size: usize,
    shape: Shape,
}

const fn preset(name: &'static str, shape: Shape, size: usize, about: &'static str) -> Preset {
    Preset { name, about, size, shape }
}

#[rustfmt::skip]
static PRESETS: [Preset; 28] = [
    preset(DEFAULT, networks::storefront, 80, "An online shop: all four exchange kinds, chained, with an alternate"),
    preset("direct-6", keyed::jobs, 6, "Six short keys, each with its own queue"),
    preset("direct-1k", keyed::devices, 1_000, "A command key per device; one message in ten is unroutable"),
    preset("direct-1m", keyed::devices, 1_000_000, "The same with a million devices"),
    preset("direct-long-1k", keyed::long_keys, 1_000, "Keys of about 150 bytes that share a long prefix"),
    preset("fanout-16", keyed::fanout, 16, "Every message to 16 queues"),
    preset("fanout-1k", keyed::fanout, 1_000, "Every message to 1,000 queues"),
    preset("topic-dozen", topic::events, 12, "Service events on a dozen bindings"),
    preset("topic-repeat-12", topic::repeating, 12, "A dozen bindings, and some 200 keys that repeat"),
    preset("topic-exact-40", topic::exact, 40, "A topic exchange with no wildcard in any binding"),
    preset("topic-suffix-10", topic::suffixes, 10, "Logger names; every pattern starts with #"),
    preset("topic-tenants-14", topic::tenants, 14, "A few tenants; keys of about 100 bytes that never repeat"),
    preset("topic-long-100", topic::long_repeating, 100, "Keys of about 120 bytes that repeat"),
    preset("topic-events-100", topic::events, 100, "Service events: a fresh id in every key; * and trailing #"),
    preset("topic-events-10k", topic::events, 10_000, "The same with a thousand services"),
    preset("topic-market-10k", topic::market, 10_000, "Market data: five-word keys that repeat (Zipf)"),
    preset("topic-logs-1k", topic::logs, 1_000, "Logger names of 3 to 9 words; # at the start and in the middle"),
    preset("topic-mixed-10k", topic::mixed, 10_000, "Keys of 4 to 9 words; * in hundreds of layouts"),
    preset("topic-fleet-1m", topic::fleet, 1_000_000, "A device fleet, drawn uniformly: little stays in any cache"),
    preset("topic-uuid-10k", topic::uuids, 10_000, "Three UUIDs in every key"),
    preset("topic-deep-1k", topic::deep, 1_000, "Keys of 16 to 24 words"),
    preset("topic-wide-1k", topic::wide, 1_000, "Overlapping subscriptions: about 90 copies of each message"),
    preset("headers-traced-40", headers::documents, 40, "Bindings on type and format; messages also carry tracing headers"),
    preset("headers-100", headers::selective, 100, "Eight headers; bindings want all of 2 to 4, or any of 2"),
    preset("headers-100k", headers::selective, 100_000, "The same with 25,000 tenants"),
    preset("headers-dense-1k", headers::dense, 1_000, "No selective condition: ten headers of four values each"),
    preset("headers-dense-5k", headers::dense, 5_000, "The same with 5,000 bindings"),
    preset("graph-1k", networks::teams, 1_000, "A front exchange feeding one exchange per team, with alternates"),
];

impl Preset {
    pub fn all() -> &'static [Self] {
        &PRESETS
    }

    pub fn named(name: &str) -> Option<Self> {
        PRESETS.iter().find(|preset| preset.name == name).copied()
    }

    /// The same shape with about `size` bindings.
    pub fn resized(self, size: usize) -> Result<Self> {
        ensure!((1..=MAX_SIZE).contains(&size), "a preset's size is from 1 to {MAX_SIZE} bindings, not {size}");
        Ok(Self { size, ..self })
    }

    pub fn generate(self, seed: u64) -> (Topology, Messages) {
        let (mut draft, mut rng) = (Draft::default(), SmallRng::seed_from_u64(seed));
        let draw = (self.shape)(&mut draft, &mut rng, self.size);
        (draft.finish(), Messages { draw, rng })
    }
}

/// A preset's traffic.
pub struct Messages {
    draw: Draw,
    rng: SmallRng,
}

impl Messages {
    /// An endless sequence, the same each time.
    pub fn iter(&self) -> impl Iterator<Item = Publish> {
        let mut rng = self.rng.clone();
        std::iter::repeat_with(move || (self.draw)(&mut rng))
    }
}

/// `leveret presets`: lists them.
pub fn execute() -> Result<ExitCode> {
    let mut out = terminal::stdout();
    writeln!(out, "{:<18}{:>9}  Shape", "Preset", "Bindings")?;
    for Preset { name, size, about, .. } in &PRESETS {
        writeln!(out, "{name:<18}{:>9}  {about}", thousands(*size as u64))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use leveret::Router;

    use super::*;

    fn sample(preset: Preset, seed: u64) -> (Topology, Vec<Publish>) {
        let (topology, messages) = preset.generate(seed);
        (topology, messages.iter().take(2000).collect())
    }

    /// Copies per message.
    fn fan_out(preset: Preset) -> f64 {
        let ((topology, messages), router) = (sample(preset, 1), Router::new());
        router.load(&topology).unwrap();
        let mut reader = router.reader();
        let copies = messages.iter().map(|m| reader.route(&*m.exchange, &m.routing_key, &m.headers).unwrap().len());
        copies.sum::<usize>() as f64 / messages.len() as f64
    }

    #[test]
    fn every_preset_routes_at_any_size() {
        for preset in Preset::all() {
            for size in [1, 2, 7, 200] {
                assert!(fan_out(preset.resized(size).unwrap()) > 0.0, "{} at {size}", preset.name);
            }
        }
    }

    #[test]
    fn the_seed_decides_everything() {
        for preset in Preset::all().iter().map(|preset| preset.resized(50).unwrap()) {
            assert!(sample(preset, 1) == sample(preset, 1), "{}", preset.name);
            assert!(sample(preset, 1).1 != sample(preset, 2).1, "{}", preset.name);
        }
    }

    #[test]
    fn shapes_have_their_usual_fan_out() {
        for (name, usual) in [
            ("direct-6", 1.0..1.001),
            ("direct-1k", 0.85..0.95),
            ("fanout-16", 16.0..16.1),
            ("topic-exact-40", 1.2..1.3),
            ("topic-suffix-10", 1.1..1.6),
            ("topic-tenants-14", 1.15..1.25),
            ("headers-traced-40", 1.0..1.001),
            ("topic-events-10k", 1.1..1.4),
            ("topic-logs-1k", 1.4..2.0),
            ("topic-wide-1k", 70.0..110.0),
            ("headers-100", 0.5..1.1),
        ] {
            let found = fan_out(Preset::named(name).unwrap());
            assert!(usual.contains(&found), "{name}: {found}");
        }
    }
}
