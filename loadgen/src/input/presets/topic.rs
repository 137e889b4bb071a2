//! Shapes with one topic exchange.

use std::ops::RangeInclusive;

use leveret::ExchangeKind;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::draft::{Draft, Draw, ENTRY, percentile, pick, pick_zipf, words, words_of_length};
use crate::input::traffic::random::{token, uuid};
use crate::routing::Publish;

pub fn market(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let (venues, assets, kinds) = (words(rng, 12), words(rng, 5), words(rng, 6));
    let symbols = words_of_length(rng, size / 2, 3..=5).into_iter();
    let listings: Vec<_> =
        symbols.map(|symbol| (pick(rng, &venues).clone(), pick(rng, &assets).clone(), symbol)).collect();
    for index in 0..size {
        let ((venue, asset, symbol), kind) = (pick(rng, &listings), pick(rng, &kinds));
        let pattern = match percentile(rng) {
            0..55 => format!("md.{venue}.{asset}.{symbol}.{kind}"),
            55..75 => format!("md.{venue}.{asset}.{symbol}.*"),
            75..89 => format!("md.*.*.{symbol}.{kind}"),
            89..99 => format!("md.*.{asset}.{symbol}.#"),
            _ => format!("md.{venue}.*.*.{kind}"),
        };
        draft.bind(index % 1000, &pattern);
    }
    Box::new(move |rng| {
        let (venue, asset, symbol) = pick_zipf(rng, &listings);
        Publish::new(ENTRY, format!("md.{venue}.{asset}.{symbol}.{}", pick(rng, &kinds)))
    })
}

struct Events {
    regions: Vec<String>,
    /// Each with its entities.
    services: Vec<(String, Vec<String>)>,
    actions: Vec<String>,
}

impl Events {
    fn draw(&self, rng: &mut SmallRng) -> [&String; 4] {
        let (service, entities) = pick(rng, &self.services);
        [pick(rng, &self.regions), service, pick(rng, entities), pick(rng, &self.actions)]
    }
}

pub fn events(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let services = words(rng, (size / 10).max(8)).into_iter().map(|service| (service, words(rng, 4))).collect();
    let events = Events { regions: words(rng, 6), services, actions: words(rng, 12) };
    for index in 0..size {
        let [region, service, entity, action] = events.draw(rng);
        let pattern = match percentile(rng) {
            0..45 => format!("*.{service}.{entity}.*.{action}"),
            45..70 => format!("{region}.{service}.{entity}.#"),
            70..80 => format!("*.{service}.#"),
            _ => format!("{region}.{service}.*.*.{action}"),
        };
        draft.bind(index % (size / 4).max(10), &pattern);
    }
    Box::new(move |rng| {
        let [region, service, entity, action] = events.draw(rng);
        Publish::new(ENTRY, format!("{region}.{service}.{entity}.{}.{action}", token(rng)))
    })
}

/// A small shop's bindings. With no id in them, its few hundred keys come again and again.
pub fn repeating(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    recurring_events(draft, rng, size, "")
}

/// The same below a path of about a hundred bytes.
pub fn long_repeating(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    let prefix = format!("{}.{}.", words(rng, 8).join("."), uuid(rng));
    recurring_events(draft, rng, size, &prefix)
}

fn recurring_events(draft: &mut Draft, rng: &mut SmallRng, size: usize, prefix: &str) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let (entities, regions, actions) = (words(rng, (size / 2).clamp(1, 100)), words(rng, 4), words(rng, 8));
    for index in 0..size {
        let (entity, region, action) = (pick(rng, &entities), pick(rng, &regions), pick(rng, &actions));
        let pattern = match percentile(rng) {
            0..30 => format!("{prefix}{entity}.#"),
            30..60 => format!("{prefix}{entity}.*.{action}"),
            60..85 => format!("{prefix}{entity}.{region}.*"),
            _ => format!("#.{action}"),
        };
        draft.bind(index, &pattern);
    }
    let prefix = prefix.to_owned();
    Box::new(move |rng| {
        let (entity, region, action) = (pick_zipf(rng, &entities), pick(rng, &regions), pick(rng, &actions));
        Publish::new(ENTRY, format!("{prefix}{entity}.{region}.{action}"))
    })
}

/// Keys of two words, bound without any wildcard. One key in four is bound to a second queue.
pub fn exact(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let (entities, actions) = (words(rng, size.div_ceil(5)), words(rng, 4));
    let keys_of = |entity| actions.iter().map(move |action| format!("{entity}.{action}"));
    let keys: Vec<_> = entities.iter().flat_map(keys_of).collect();
    for (index, key) in keys.iter().enumerate() {
        draft.bind(index % 10, key);
        if index % 4 == 0 {
            draft.bind((index + 3) % 10, key);
        }
    }
    Box::new(move |rng| Publish::new(ENTRY, pick(rng, &keys).clone()))
}

/// Logger names that end in a level. Every pattern starts with `#`, so no first word narrows the search.
pub fn suffixes(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    const LEVELS: [&str; 4] = ["error", "warning", "info", "debug"];
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let parts = words(rng, size + 2);
    for (index, part) in parts.iter().enumerate().take(size) {
        let pattern = match index {
            0 | 1 => format!("#.{}", LEVELS[index]),
            _ if index % 2 == 0 => format!("#.{part}.#"),
            _ => format!("#.{part}.info"),
        };
        draft.bind(index % 6, &pattern);
    }
    Box::new(move |rng| {
        let name: Vec<&str> = (0..rng.random_range(1..=4)).map(|_| &**pick(rng, &parts)).collect();
        Publish::new(ENTRY, format!("{}.{}", name.join("."), pick(rng, &LEVELS)))
    })
}

/// A queue for each tenant, and three queues for what is created in any tenant. A fresh UUID makes every key new.
pub fn tenants(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    const ACTIONS: [&str; 5] = ["created", "updated", "deleted", "failed", "paid"];
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let entities = words(rng, 6);
    let tenants: Vec<_> = (0..size.saturating_sub(entities.len()).max(1)).map(|_| uuid(rng).to_string()).collect();
    for (index, entity) in entities.iter().enumerate() {
        draft.bind(index % 3, &format!("tenant.*.{entity}.*.created"));
    }
    for (index, tenant) in tenants.iter().enumerate() {
        draft.bind(3 + index % 10_000, &format!("tenant.{tenant}.#"));
    }
    Box::new(move |rng| {
        let (tenant, entity, action) = (pick(rng, &tenants), pick(rng, &entities), pick(rng, &ACTIONS));
        Publish::new(ENTRY, format!("tenant.{tenant}.{entity}.{}.{action}", uuid(rng)))
    })
}

pub fn logs(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let (apps, parts, levels) = (words(rng, 40), words(rng, (size / 2).max(2)), words_of_length(rng, 6, 4..=6));
    for index in 0..size {
        let (app, level) = (pick(rng, &apps), pick(rng, &levels));
        let [part, other] = parts.choose_multiple_array(rng).expect("there are two parts or more");
        let pattern = match percentile(rng) {
            0..30 => format!("#.{part}.{level}"),
            30..40 => format!("{app}.#.{level}"),
            40..55 => format!("#.{part}.#"),
            55..90 => format!("{app}.#.{part}.#"),
            _ => format!("*.{part}.#.{other}.*"),
        };
        draft.bind(index % (size / 4).max(1), &pattern);
    }
    Box::new(move |rng| {
        let middle: Vec<&str> = (0..rng.random_range(1..=7)).map(|_| &**pick(rng, &parts)).collect();
        Publish::new(ENTRY, format!("{}.{}.{}", pick(rng, &apps), middle.join("."), pick(rng, &levels)))
    })
}

pub fn mixed(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    scattered_stars(draft, rng, size, Scatter { depths: 4..=9, star: 0.25, stray: 0.1 })
}

pub fn deep(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    scattered_stars(draft, rng, size, Scatter { depths: 16..=24, star: 0.1, stray: 0.02 })
}

struct Scatter {
    /// Words in a key.
    depths: RangeInclusive<usize>,
    /// The chance that a pattern has `*` in any one place after the first.
    star: f64,
    /// The chance that a word of a message strays from the key that a pattern was made from.
    stray: f64,
}

fn scattered_stars(draft: &mut Draft, rng: &mut SmallRng, size: usize, scatter: Scatter) -> Draw {
    const WORDS_PER_LEVEL: u8 = 30;
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let Scatter { depths, star, stray } = scatter;
    let levels: Vec<_> = (0..*depths.end()).map(|_| words(rng, WORDS_PER_LEVEL.into())).collect();
    let new_key = |_| (0..rng.random_range(depths.clone())).map(|_| rng.random_range(0..WORDS_PER_LEVEL)).collect();
    let keys: Vec<Vec<u8>> = (0..size).map(new_key).collect();
    for (index, key) in keys.iter().enumerate() {
        let mut pattern: Vec<&str> = key.iter().zip(&levels).map(|(&word, level)| &*level[usize::from(word)]).collect();
        pattern[1..].iter_mut().filter(|_| rng.random_bool(star)).for_each(|word| *word = "*");
        if rng.random_bool(0.2) {
            pattern[key.len() - 1] = "#";
        }
        draft.bind(index % 1000, &pattern.join("."));
    }
    Box::new(move |rng| {
        let places = pick(rng, &keys).iter().zip(&levels);
        let key: Vec<&str> = places
            .map(|(&word, level)| &**if rng.random_bool(stray) { pick(rng, level) } else { &level[usize::from(word)] })
            .collect();
        Publish::new(ENTRY, key.join("."))
    })
}

pub fn fleet(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let (tenants, sites, metrics) = (words(rng, (size / 20).min(500)), words(rng, 40), words(rng, 8));
    let new_device = |_| format!("{}.{}.{}", pick(rng, &tenants), pick(rng, &sites), token(rng));
    let devices: Vec<_> = (0..size.div_ceil(2)).map(new_device).collect();
    for (index, device) in devices.iter().enumerate() {
        draft.bind(index % 10_000, &format!("{device}.cmd.#"));
        draft.bind((index + 1) % 10_000, &format!("{device}.state.{}", pick(rng, &metrics)));
    }
    for (index, tenant) in tenants.iter().enumerate() {
        draft.bind(index, &format!("{tenant}.*.*.state.{}", pick(rng, &metrics)));
    }
    Box::new(move |rng| {
        let (device, kind, metric) = (pick(rng, &devices), pick(rng, &["cmd", "state"]), pick(rng, &metrics));
        Publish::new(ENTRY, format!("{device}.{kind}.{metric}"))
    })
}

pub fn uuids(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let tenants: Vec<_> = (0..size.div_ceil(50)).map(|_| uuid(rng).to_string()).collect();
    let new_document = |_| (pick(rng, &tenants).clone(), uuid(rng).to_string());
    let documents: Vec<_> = (0..size.div_ceil(2)).map(new_document).collect();
    let actions = words(rng, 8);
    for index in 0..size {
        let ((tenant, document), action) = (pick(rng, &documents), pick(rng, &actions));
        let pattern = match percentile(rng) {
            0..50 => format!("{tenant}.{document}.*.{action}"),
            50..80 => format!("{tenant}.{document}.#"),
            80..97 => format!("*.{document}.*.{action}"),
            _ => format!("{tenant}.*.*.{action}"),
        };
        draft.bind(index % 1000, &pattern);
    }
    Box::new(move |rng| {
        let (tenant, document) = pick(rng, &documents);
        Publish::new(ENTRY, format!("{tenant}.{document}.{}.{}", uuid(rng), pick(rng, &actions)))
    })
}

pub fn wide(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeKind::Topic);
    let (regions, sections) = (words(rng, 6), words(rng, 10));
    for index in 0..size {
        let (region, section) = (pick(rng, &regions), pick(rng, &sections));
        let pattern = match percentile(rng) {
            0..30 => format!("news.{region}.#"),
            30..70 => format!("news.*.{section}.*"),
            _ => format!("news.{region}.{section}.*"),
        };
        draft.bind(index % size.div_ceil(2), &pattern);
    }
    Box::new(move |rng| {
        Publish::new(ENTRY, format!("news.{}.{}.{}", pick(rng, &regions), pick(rng, &sections), token(rng)))
    })
}
