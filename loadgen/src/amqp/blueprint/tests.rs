//! The blueprint's promises, checked on Leveret's own router. The broker tests check them on RabbitMQ.

use leveret::{Router, Scratch};
use rand::prelude::*;

use super::*;

const EXPIRY: Duration = Duration::from_secs(60);

/// Exchanges of every kind bound to each other at random, so with cycles, dead ends and alternates.
fn tangle(seed: u64) -> Router {
    use ExchangeKind::{ConsistentHash, Direct, Fanout, Headers, Topic};
    let (router, mut rng) = (Router::new(), SmallRng::seed_from_u64(seed));
    let mut pick = |prefix: &str| format!("{prefix}{}", rng.random_range(0..5));
    for (index, kind) in [Direct, Fanout, Topic, Headers, ConsistentHash].into_iter().enumerate() {
        let mut options = ExchangeOptions::new(kind);
        options.alternate = Some(pick("x")).filter(|name| name != "x0");
        router.declare_exchange(&format!("x{index}"), options).unwrap();
        router.declare_queue(&format!("q{index}")).unwrap();
    }
    for _ in 0..seed % 8 {
        let key = pick("1");
        router.add_binding(&Binding::exchange(&*pick("x"), &*pick("x"), &*key)).unwrap();
        router.add_binding(&Binding::queue(&*pick("x"), &*pick("q"), &*key)).unwrap();
    }
    router
}

fn declare(blueprint: &Blueprint) -> Router {
    let router = Router::new();
    for queue in blueprint.queues.iter().chain([&blueprint.anchor]) {
        router.declare_queue_with(&queue.name, queue.options.clone()).unwrap();
    }
    for exchange in &blueprint.exchanges {
        router.declare_exchange(&exchange.name, exchange.options.clone()).unwrap();
        router.add_binding(&exchange.tether).unwrap();
    }
    blueprint.bindings.iter().for_each(|binding| router.add_binding(binding).unwrap());
    for exchange in blueprint.exchanges.iter().filter(|exchange| exchange.bound) {
        router.remove_binding(&exchange.tether).unwrap();
    }
    router
}

fn reached(router: &Router, exchange: &str, key: &str) -> BTreeSet<String> {
    let (snapshot, mut scratch) = (router.snapshot(), Scratch::new());
    let queues = snapshot.route(exchange, key, &[], &mut scratch).unwrap();
    queues.iter().map(|&queue| snapshot.queue_name(queue).unwrap().to_owned()).collect()
}

#[test]
fn the_copy_routes_like_the_original_and_goes_with_its_queues() {
    let run = Namespace::unique();
    let space = run.for_vhost(0);
    for seed in 0..200 {
        let original = tangle(seed);
        let blueprint = Blueprint::new(&run, &[&original.topology()], EXPIRY);
        let copy = declare(&blueprint);
        for (exchange, key) in (0..25).map(|n| (format!("x{}", n / 5), format!("1{}", n % 5))) {
            let expected = reached(&original, &exchange, &key).iter().map(|queue| space.copy_of(queue)).collect();
            assert_eq!(reached(&copy, &space.copy_of(&exchange), &key), expected, "seed {seed}: {exchange} {key}");
        }

        for queue in blueprint.queues.iter().chain([&blueprint.anchor]) {
            assert_eq!(queue.options.arguments.get("x-expires"), Some(&Value::Int(60_000)));
            copy.delete_queue(&queue.name).unwrap();
        }
        assert_eq!(copy.topology(), Router::new().topology(), "seed {seed}");
    }
}

#[test]
fn dead_letters_stay_inside_the_run() {
    let space = Namespace::unique();
    let (nowhere, retries) = (space.own("nowhere"), space.copy_of("retries"));
    for (given, copied) in [
        ([None, None], [Some(&*nowhere), None]),
        ([Some("retries"), Some("key")], [Some(&*retries), Some("key")]),
        ([Some(""), Some("retries")], [Some(""), Some(&*retries)]),
        ([Some(""), None], [Some(&*nowhere), None]),
    ] {
        let names = [DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY];
        let arguments: Headers = names.into_iter().zip(given).filter_map(|(name, it)| Some((name, it?))).collect();
        let queue = Queue { name: "q".into(), options: QueueOptions::default().arguments(arguments) };
        let copy = copy_queue(&space, &queue, EXPIRY);
        assert_eq!(names.map(|name| text(&copy.options.arguments, name)), copied);
    }
}
