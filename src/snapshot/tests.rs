//! What no public call shows: which answers come from the cache, and which exchanges a message passed.

use super::single::Ready;
use crate::{Binding, ExchangeKind, ExchangeOptions, Headers, Query, Router, Scratch, TopologyError};

type Outcome = Result<(), TopologyError>;

/// `front` passes `bound.*` to `inner`, and all else to its alternate.
fn chain() -> Result<Router, TopologyError> {
    let router = Router::new();
    router.declare_exchange("front", ExchangeOptions::new(ExchangeKind::Topic).alternate("amq.fanout"))?;
    router.declare_exchange("inner", ExchangeKind::Topic)?;
    router.add_binding(&Binding::exchange("front", "inner", "bound.*"))?;
    router.declare_queue("q")?;
    router.bind("front", "q", "here.*")?;
    router.bind("inner", "q", "*.on")?;
    Ok(router)
}

fn send(router: &Router, exchange: &str, keys: impl IntoIterator<Item = impl AsRef<[u8]>>, scratch: &mut Scratch) {
    let snapshot = router.snapshot();
    keys.into_iter().for_each(|key| drop(snapshot.route(exchange, key, &[], scratch)));
}

fn is_cached(router: &Router, exchange: &str, key: &str, scratch: &mut Scratch) -> bool {
    let snapshot = router.snapshot();
    let entry = snapshot.entry_named(exchange).unwrap();
    matches!(snapshot.quick_lookup(entry, key.as_bytes(), &[], &mut scratch.work), Some(Ready::Cached(_)))
}

#[test]
fn an_edit_outdates_only_the_answers_that_passed_its_exchange() -> Outcome {
    let (router, mut scratch, long) = (chain()?, Scratch::new(), format!("here.{}", "x".repeat(200)));
    let keys = ["here.now", &long, "bound.on", "stray"];
    let mut cached_after = |exchange: &str| {
        send(&router, "front", keys.iter().cycle().take(1000), &mut scratch);
        router.bind(exchange, "q", "unheard.of").unwrap();
        keys.map(|key| is_cached(&router, "front", key, &mut scratch))
    };
    assert_eq!(cached_after("amq.topic"), [true, true, true, true]);
    assert_eq!(cached_after("inner"), [true, true, false, true]);
    assert_eq!(cached_after("amq.fanout"), [true, true, true, false]);
    assert_eq!(cached_after("front"), [false; 4]);
    Ok(())
}

#[test]
fn fresh_keys_rest_the_cache_for_their_own_exchange_only() -> Outcome {
    let (router, mut scratch) = (chain()?, Scratch::new());
    send(&router, "inner", ["again"; 1000], &mut scratch);
    send(&router, "front", (0..20_000).map(|number| format!("here.{number}")), &mut scratch);
    send(&router, "front", ["here.again"; 2], &mut scratch);
    assert!(!is_cached(&router, "front", "here.again", &mut scratch));
    assert!(is_cached(&router, "inner", "again", &mut scratch));
    Ok(())
}

#[test]
fn a_cache_that_has_filled_and_started_afresh_still_answers_rightly() -> Outcome {
    let (router, mut scratch) = (chain()?, Scratch::new());
    let (snapshot, queue) = (router.snapshot(), router.declare_queue("q")?);
    for number in 0..70_000 {
        let (key, expected) = if number % 2 == 0 { ("on", &[queue][..]) } else { ("off", &[][..]) };
        for _ in 0..3 {
            assert_eq!(snapshot.route("inner", format!("{number}.{key}"), &[], &mut scratch).unwrap(), expected);
        }
    }
    assert!(is_cached(&router, "inner", "69998.on", &mut scratch));
    assert!(!is_cached(&router, "inner", "1000.on", &mut scratch));
    Ok(())
}

#[test]
fn every_path_tells_the_exchanges_that_a_message_passed() -> Outcome {
    let (router, mut scratch) = (chain()?, Scratch::new());
    let (snapshot, copied) = (router.snapshot(), Headers::from([("CC", vec!["bound.off".into()])]));
    let [front, inner, alternate] = ["front", "inner", "amq.fanout"].map(|name| snapshot.exchange_id(name).unwrap());
    let cases = [("bound.on", vec![inner]), ("here.now", vec![]), ("stray", vec![alternate]), ("here.too", vec![])];
    // Enough rounds that the later ones are cached.
    for _ in 0..200 {
        for (key, passed) in &cases {
            snapshot.route(front, key, &[], &mut scratch).unwrap();
            assert_eq!(scratch.passed(), passed);
        }
        let routes = snapshot.route_batch(cases.iter().map(|(key, _)| Query::new(front, key, &[])), &mut scratch);
        assert!((0..).zip(&cases).all(|(message, (_, passed))| routes.passed(message) == passed));
    }
    assert!(is_cached(&router, "front", "bound.on", &mut scratch));
    snapshot.route(front, "here.now", &copied, &mut scratch).unwrap();
    assert_eq!(scratch.passed(), [inner]);
    Ok(())
}

#[test]
fn a_name_finds_its_own_exchange_whatever_the_hints_say() -> Outcome {
    let router = Router::new();
    // More names than hints, of lengths on both sides of a short one's.
    let names = Vec::from_iter((0..600).map(|number| format!("{number:0width$}", width = number % 30)));
    let declare = |name: &String| router.declare_exchange(name, ExchangeKind::Fanout).map(drop);
    names[..400].iter().try_for_each(declare)?;
    names[..200].iter().try_for_each(|name| router.delete_exchange(name))?;
    names[400..].iter().try_for_each(declare)?;

    let snapshot = router.snapshot();
    for (number, name) in names.iter().enumerate() {
        let found = snapshot.entrance(name.into()).ok().map(|entry| &*entry.declared.name);
        assert_eq!(found, (number >= 200).then_some(&**name));
    }
    Ok(())
}
