//! The blueprint's promises, checked on Leveret's own router. The broker tests check them on RabbitMQ.

use leveret::definitions::Definitions;
use leveret::{Headers, QueueOptions, Router, Scratch, Value};
use rand::prelude::*;

use super::*;

const EXPIRY: Expiry = Expiry { usual: Duration::from_secs(60), long: Duration::from_secs(600) };

fn original(topology: &Topology) -> Original<'_> {
    Original { topology, publishes_to_default_exchange: true, unread: AHashSet::new() }
}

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
        let router = tangle(seed);
        let blueprint = Blueprint::new(&run, &[original(&router.topology())], EXPIRY);
        let copy = declare(&blueprint);
        let by_name = (String::new(), "q3".into());
        for (exchange, key) in (0..25).map(|n| (format!("x{}", n / 5), format!("1{}", n % 5))).chain([by_name]) {
            let expected = reached(&router, &exchange, &key).iter().map(|queue| space.copy_of(queue)).collect();
            assert_eq!(reached(&copy, &space.entrance(&exchange), &key), expected, "seed {seed}: {exchange} {key}");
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
    for (exchange, copied) in
        [(None, space.own("nowhere")), (Some(""), space.entrance("")), (Some("x"), space.copy_of("x"))]
    {
        let arguments: Headers = exchange.map(|name| ("x-dead-letter-exchange", name)).into_iter().collect();
        let queue = Queue { name: "q".into(), options: QueueOptions::default().arguments(arguments) };
        assert_eq!(queue::copy(&space, &queue, None).settings().dead_letter_exchange.as_deref(), Some(&*copied));
    }
}

#[test]
fn the_winning_policy_becomes_arguments_in_forms_that_every_version_takes() {
    let definitions = serde_json::json!({
        "queues": [
            {"name": "q", "durable": false, "arguments": {
                "x-queue-version": 1, "x-message-ttl": 9, "x-queue-leader-locator": "balanced",
            }},
            {"name": "s", "arguments": {"x-queue-type": "stream"}},
        ],
        "policies": [
            {"name": "loses", "pattern": "q", "definition": {"max-length": 1}},
            {"name": "wins", "pattern": "q", "priority": 1, "definition": {
                "message-ttl": 5, "max-length-bytes": 70, "queue-mode": "lazy", "queue-master-locator": "min-masters",
                "consumer-timeout": 3_600_000,
            }},
            {"name": "logs", "pattern": "s", "definition": {"max-age": "1h", "stream-max-segment-size-bytes": 1000}},
        ],
    });
    let definitions = Definitions::from_slice(definitions.to_string().as_bytes()).unwrap();
    let run = Namespace::unique();
    let blueprint = Blueprint::new(&run, &[original(&definitions.vhosts["/"])], EXPIRY);
    let arguments = |queue: &Queue| serde_json::to_value(&queue.options.arguments).unwrap();
    let classic = serde_json::json!({
        "x-queue-type": "classic", "x-message-ttl": 5, "x-max-length-bytes": 70, "x-overflow": "drop-head",
        "x-queue-mode": "lazy", "x-expires": 60_000,
        "x-dead-letter-exchange": run.for_vhost(0).own("nowhere"),
    });
    let stream =
        serde_json::json!({"x-queue-type": "stream", "x-max-age": "1h", "x-stream-max-segment-size-bytes": 1000});
    assert_eq!(blueprint.queues.iter().map(arguments).collect::<Vec<_>>(), [classic, stream]);
    assert!(blueprint.queues[0].options.durable && arguments(&blueprint.manifest.0)["x-expires"].is_null());
}
