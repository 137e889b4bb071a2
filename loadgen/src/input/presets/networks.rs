//! Shapes with several exchanges.

use leveret::ExchangeKind::{Direct, Fanout, Headers as HeadersKind, Topic};
use leveret::{ExchangeOptions, Headers};
use rand::Rng;
use rand::rngs::SmallRng;

use super::draft::{Draft, Draw, ENTRY, percentile, pick, pick_zipf, words};
use crate::routing::Publish;

const UNROUTED: &str = "unrouted";

pub fn teams(draft: &mut Draft, rng: &mut SmallRng, size: usize) -> Draw {
    draft.exchange(ENTRY, ExchangeOptions::new(Topic).alternate(UNROUTED));
    draft.exchange(UNROUTED, Fanout);
    draft.bind_named("q-unrouted", "", Headers::default());
    let (teams, entities, actions) = (words(rng, size / 20), words(rng, 8), words(rng, 6));
    for (team, kind) in teams.iter().zip([Topic, Direct, HeadersKind].iter().cycle()) {
        draft.exchange(team, ExchangeOptions::new(kind.clone()).alternate(UNROUTED));
        draft.link(ENTRY, team, &format!("{team}.#"));
        draft.link(ENTRY, team, &format!("{}.{}.*", pick(rng, &teams), pick(rng, &entities)));
        for index in 0..18 {
            let (entity, action) = (pick(rng, &entities), pick(rng, &actions));
            let (key, arguments) = match kind {
                Topic => (format!("*.{entity}.*"), Headers::default()),
                Direct => (format!("{team}.{entity}.{action}"), Headers::default()),
                _ => (String::new(), [("x-match", "all".to_owned()), ("entity", entity.clone())].into()),
            };
            draft.bind_named(format_args!("q-{team}-{}", index % 6), &key, arguments);
        }
    }
    Box::new(move |rng| {
        let (team, entity, action) = (pick_zipf(rng, &teams), pick(rng, &entities), pick(rng, &actions));
        Publish::new(ENTRY, format!("{team}.{entity}.{action}")).headers([("entity", entity.clone())])
    })
}

const REGIONS: [&str; 3] = ["eu", "us", "apac"];
const CHANNELS: [&str; 3] = ["email", "push", "sms"];
const COMMANDS: [(&str, &str); 5] = [
    ("payments.capture", "payment.capture"),
    ("stock.reserve", "stock.reserve"),
    ("billing.invoices", "invoice.create"),
    ("stock.reserve", "stock.release"),
    ("payments.refund", "payment.refund"),
];

/// Events are keyed `entity.region.store.action`. All but 30 of the bindings are those of single stores.
pub fn storefront(draft: &mut Draft, _: &mut SmallRng, size: usize) -> Draw {
    let stores: Vec<_> = (0..size.saturating_sub(30).max(REGIONS.len()))
        .map(|number| (REGIONS[number % REGIONS.len()], format!("store{}", number + 1)))
        .collect();
    declare_storefront(draft, &stores);
    Box::new(move |rng| {
        let (entity, actions): (_, &[_]) = match percentile(rng) {
            0..40 => ("product", &["viewed", "viewed", "viewed", "updated"]),
            40..55 => ("cart", &["added", "added", "abandoned"]),
            55..70 => ("order", &["placed", "paid", "shipped", "cancelled"]),
            70..78 => ("payment", &["captured", "captured", "captured", "failed"]),
            78..83 => ("stock", &["received", "low"]),
            83 => ("review", &["posted"]),
            84..93 => return Publish::new("commands", pick_zipf(rng, &COMMANDS).1),
            _ => {
                let priority = if rng.random_bool(0.05) { "urgent" } else { "normal" };
                let headers = [("channel", *pick_zipf(rng, &CHANNELS)), ("priority", priority)];
                return Publish::new("notifications", "").headers(headers);
            }
        };
        let (region, store) = pick_zipf(rng, &stores);
        Publish::new("events", format!("{entity}.{region}.{store}.{}", pick(rng, actions)))
    })
}

fn declare_storefront(draft: &mut Draft, stores: &[(&str, String)]) {
    let bind_all = |draft: &mut Draft, bindings: &[(&str, &str)]| {
        bindings.iter().for_each(|(queue, key)| draft.bind_named(queue, key, Headers::default()));
    };

    draft.exchange("events", ExchangeOptions::new(Topic).alternate(UNROUTED));
    draft.link("events", "orders", "order.#");
    draft.link("events", "caches", "product.*.*.updated");
    bind_all(
        draft,
        &[
            ("analytics", "order.#"),
            ("analytics", "cart.#"),
            ("analytics", "product.*.*.viewed"),
            ("recommendations", "cart.*.*.added"),
            ("marketing.reminders", "cart.*.*.abandoned"),
            ("search.index", "product.*.*.updated"),
            ("search.index", "stock.#"),
            ("stock.reorder", "stock.*.*.low"),
            ("billing.ledger", "payment.#"),
            ("alerts", "#.failed"),
        ],
    );

    draft.exchange("orders", ExchangeOptions::new(Topic).internal());
    bind_all(
        draft,
        &[("orders.history", "#"), ("billing.invoices", "*.*.*.paid"), ("payments.refund", "*.*.*.cancelled")],
    );
    for region in REGIONS {
        draft.bind_named(format_args!("shipping.{region}"), &format!("order.{region}.*.paid"), Headers::default());
    }
    for (region, store) in stores {
        draft.bind_named(format_args!("{store}.orders"), &format!("order.{region}.{store}.*"), Headers::default());
    }

    draft.exchange("caches", ExchangeOptions::new(Fanout).internal());
    bind_all(draft, &[("cache.web", ""), ("cache.mobile", "")]);

    draft.exchange("commands", Direct);
    bind_all(draft, &COMMANDS);

    draft.exchange("notifications", HeadersKind);
    for channel in CHANNELS {
        draft.bind_named(format_args!("notify.{channel}"), "", [("x-match", "all"), ("channel", channel)].into());
    }
    draft.bind_named("alerts", "", [("x-match", "all"), ("priority", "urgent")].into());

    draft.exchange(UNROUTED, ExchangeOptions::new(Fanout).internal());
    bind_all(draft, &[("unrouted.review", "")]);
}
