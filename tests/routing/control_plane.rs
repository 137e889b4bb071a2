//! RabbitMQ's rules for declaring, binding and deleting.

use leveret::ExchangeKind::{ConsistentHash, Direct, Fanout, Topic};
use leveret::limits::{MAX_HEADERS, MAX_KEY_BYTES, MAX_NAME_BYTES, MAX_NESTING};
use leveret::{
    Binding, ExchangeKind, ExchangeOptions, Headers, Overflow, Query, QueueOptions, RouteError, Router, Scratch,
    TopologyError, Value,
};

use crate::shared::generate::KINDS;
use crate::{load, queues, route};

/// A router with the exchange `x` and the queues `q` and `r`.
fn router(options: impl Into<ExchangeOptions>) -> Router {
    let router = Router::new();
    router.declare_exchange("x", options).unwrap();
    router.declare_queue("q").unwrap();
    router.declare_queue("r").unwrap();
    router
}

fn exists(router: &Router, exchange: &str) -> bool {
    router.snapshot().exchange_id(exchange).is_some()
}

#[test]
fn a_binding_is_its_ends_key_and_arguments() {
    let with = |arguments: &[(&'static str, Value<'static>)]| {
        Binding::queue("x", "q", "k").arguments(Headers::from_iter(arguments.to_vec()))
    };
    let (a, b) = (("a", Value::Int(1)), ("b", Value::Int(2)));
    let table = |fields: [&(&'static str, Value<'static>); 2]| {
        with(&[("t", Value::Table(fields.map(|(name, value)| ((*name).into(), value.clone())).into()))])
    };
    let cases = [
        (Binding::queue("x", "q", "k"), with(&[]), true),
        (with(&[a.clone(), b.clone()]), with(&[b.clone(), a.clone()]), true),
        (with(&[]), Binding::queue("x", "q", "K"), false),
        (with(&[]), Binding::queue("x", "r", "k"), false),
        (with(&[]), Binding::exchange("x", "q", "k"), false),
        (with(&[]), with(&[("x-match", "all".into())]), false),
        (with(&[("a", 1.into())]), with(&[("a", 1.0.into())]), false),
        (table([&a, &b]), table([&b, &a]), false),
        (Binding::queue("x", "q", "#"), Binding::queue("x", "q", "#.#"), false),
    ];
    for kind in KINDS {
        for (first, second, identical) in &cases {
            let router = router(kind.clone());
            router.declare_exchange("q", Fanout).unwrap();
            router.add_binding(first).unwrap();
            router.add_binding(second).unwrap();
            assert_eq!(router.snapshot().binding_count(), if *identical { 1 } else { 2 }, "{kind}: {second:?}");
            router.remove_binding(second).unwrap();
            let left = if *identical { &[] } else { std::slice::from_ref(first) };
            assert_eq!(router.topology().bindings, left, "{kind}: {second:?}");
            let reached = route(&router.snapshot(), "x", &first.key, &first.arguments);
            assert_eq!(reached, queues(if *identical { &[] } else { &["q"] }), "{kind}: {second:?}");
        }
    }
}

#[test]
fn redeclaring_must_agree() {
    let topic = || ExchangeOptions::new(Topic);
    let exchanges = [
        (topic(), true),
        (topic().arguments(Headers::from([("note", "ignored")])), true),
        (Direct.into(), false),
        (topic().internal(), false),
        (topic().auto_delete(), false),
        (topic().alternate("y"), false),
        (topic().durable(false), false),
    ];
    let plain = QueueOptions::default;
    let queues = [
        (plain(), true),
        (plain().arguments(Headers::from([("note", "ignored")])), true),
        (plain().capacity(5), false),
        (plain().overflow(Overflow::DropHead), false),
        (plain().durable(false), false),
    ];
    let router = router(Topic);
    let (before, snapshot) = (router.topology(), router.snapshot());
    for (options, agrees) in exchanges {
        let id = router.declare_exchange("x", options.clone()).ok();
        assert_eq!(id, snapshot.exchange_id("x").filter(|_| agrees), "{options:?}");
    }
    for (options, agrees) in queues {
        let id = router.declare_queue_with("q", options.clone()).ok();
        assert_eq!(id, snapshot.queue_id("q").filter(|_| agrees), "{options:?}");
    }
    assert_eq!(router.topology(), before);
}

#[test]
fn refused_and_idle_changes_leave_the_topology_alone() {
    type Change = fn(&Router) -> Result<(), TopologyError>;
    let refused: &[(Change, &str)] = &[
        (|r| r.bind("absent", "q", ""), "absent"),
        (|r| r.bind("x", "absent", ""), "absent"),
        (|r| r.add_binding(&Binding::exchange("x", "absent", "")), "absent"),
        (|r| r.bind("", "q", "q"), "default"),
        (|r| r.unbind("", "q", "q"), "default"),
        (|r| r.add_binding(&Binding::exchange("x", "", "")), "default"),
        (|r| r.declare_exchange("", Direct).map(drop), "default"),
        (|r| r.delete_exchange(""), "default"),
        (|r| r.declare_exchange("amq.mine", Direct).map(drop), "amq.mine"),
        (|r| r.declare_exchange("amq.topic", Direct).map(drop), "amq.topic"),
        (|r| r.declare_queue("amq.mine").map(drop), "amq.mine"),
        (|r| r.delete_exchange("amq.topic"), "amq.topic"),
        (|r| r.delete_exchange_if_unused("x"), "x"),
        (|r| r.add_binding(&Binding::queue("amq.match", "q", "").arguments([("x-match", "most")])), "x-match"),
        (|r| r.add_binding(&Binding::queue("amq.match", "q", "").arguments([("x-match", 1)])), "x-match"),
    ];
    let idle: &[Change] = &[
        |r| r.declare_exchange("amq.topic", Topic).map(drop),
        |r| r.bind("x", "q", "k"),
        |r| r.unbind("x", "q", "other"),
        |r| r.unbind("absent", "q", "k"),
        |r| r.unbind("x", "absent", "k"),
        |r| r.delete_exchange("absent"),
        |r| r.delete_queue("absent"),
    ];
    let router = router(Topic);
    router.bind("x", "q", "k").unwrap();
    let before = router.topology();
    for (change, named) in refused {
        let error = change(&router).expect_err(named).to_string();
        assert!(error.contains(named), "{error}");
    }
    for change in idle {
        change(&router).unwrap();
    }
    assert_eq!(router.topology(), before);
}

#[test]
fn a_commit_is_all_or_nothing() {
    let router = router(Topic);
    router.bind("x", "q", "a.*").unwrap();
    let before = router.topology();
    let rearrange = |edit: &mut leveret::Edit| {
        edit.delete_queue("q")?;
        edit.declare_queue("new")?;
        edit.bind("x", "new", "#")
    };
    router.edit(|edit| rearrange(edit).and_then(|()| edit.bind("x", "absent", "#"))).unwrap_err();
    let panics = || router.edit(|edit| rearrange(edit).map(|()| panic!("the caller's own bug")));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).unwrap_err();
    assert_eq!(router.topology(), before);

    router
        .edit(|edit| rearrange(edit).map(|()| assert_eq!(route(&router.snapshot(), "x", "a.b", &[]), queues(&["q"]))))
        .unwrap();
    assert_eq!(route(&router.snapshot(), "x", "a.b", &[]), queues(&["new"]));
}

#[test]
fn deleting_removes_the_bindings_at_both_ends() {
    let router = router(Fanout);
    router.add_binding(&Binding::exchange("amq.fanout", "x", "")).unwrap();
    router.bind("amq.fanout", "r", "").unwrap();
    // Only bindings from an exchange make it "in use".
    router.delete_exchange_if_unused("x").unwrap();
    router.delete_queue("r").unwrap();
    router.declare_exchange("x", Fanout).unwrap();
    router.declare_queue("r").unwrap();
    router.bind("x", "q", "").unwrap();
    assert_eq!(route(&router.snapshot(), "amq.fanout", "", &[]), queues(&[]));
    router.delete_exchange("x").unwrap();
    assert_eq!(router.topology().bindings, []);
}

#[test]
fn auto_delete_follows_the_last_outgoing_binding_all_the_way_up() {
    const CHAIN: usize = 10_000;
    let options = ExchangeOptions::new(Fanout).auto_delete();
    let router = router(options.clone());
    router.declare_exchange("never-bound", options.clone()).unwrap();
    router.unbind("never-bound", "q", "").unwrap();
    router.bind("x", "q", "").unwrap();
    router.bind("x", "r", "").unwrap();
    let chain = |edit: &mut leveret::Edit| {
        (0..CHAIN).try_fold("x".to_owned(), |downstream, link| {
            let upstream = format!("link{link}");
            edit.declare_exchange(&upstream, options.clone())?;
            edit.add_binding(&Binding::exchange(&*upstream, downstream, "")).map(|()| upstream)
        })
    };
    let top = router.edit(chain).unwrap();

    router.unbind("x", "q", "").unwrap();
    assert_eq!(route(&router.snapshot(), &top, "", &[]), queues(&["r"]));
    router.delete_queue("r").unwrap();
    assert_eq!(["x", &top, "never-bound"].map(|name| exists(&router, name)), [false, false, true]);
    assert_eq!(router.snapshot().binding_count(), 0);
}

#[test]
fn an_id_does_not_outlive_what_it_names() {
    let router = router(Fanout);
    let old = router.snapshot();
    let (exchange, queue) = (old.exchange_id("x").unwrap(), old.queue_id("q").unwrap());
    for _ in 0..100 {
        router.delete_exchange("x").unwrap();
        router.delete_queue("q").unwrap();
        assert_ne!(router.declare_exchange("x", Fanout).unwrap(), exchange);
        assert_ne!(router.declare_queue("q").unwrap(), queue);
    }
    let (new, mut scratch) = (router.snapshot(), Scratch::new());
    assert_eq!((old.queue_name(queue), new.queue_name(queue)), (Some("q"), None));
    assert_eq!(new.queue_slots(), 2, "slots are reused");
    assert!(matches!(new.route(exchange, "", &[], &mut scratch), Err(RouteError::StaleExchange)));
    let routes = new.route_batch([Query::new(exchange, "", &[])], &mut scratch);
    assert!(matches!(routes.get(0), Err(RouteError::StaleExchange)));
}

#[test]
fn one_scratch_serves_unrelated_routers() {
    let snapshots = ["q", "r"].map(|queue| {
        let router = router(Topic);
        router.bind("x", queue, "a.*").unwrap();
        (router.snapshot(), queue)
    });
    let mut scratch = Scratch::new();
    for (snapshot, queue) in snapshots.iter().cycle().take(6) {
        for _ in 0..1_000 {
            assert_eq!(snapshot.route("x", "a.b", &[], &mut scratch).unwrap(), [snapshot.queue_id(queue).unwrap()]);
        }
    }
}

#[test]
fn unnamed_queues_get_distinct_names_that_load_elsewhere() {
    let router = Router::new();
    let ids = [(); 2].map(|()| router.declare_queue("").unwrap());
    let (snapshot, copy) = (router.snapshot(), load(&router.topology()).snapshot());
    assert_ne!(ids[0], ids[1]);
    for name in ids.map(|id| snapshot.queue_name(id).unwrap()) {
        assert!(name.starts_with("amq.gen-"));
        assert_eq!(route(&copy, "", name, &[]), queues(&[name]));
    }
}

#[test]
fn line_breaks_leave_names_but_stay_in_keys() {
    let router = router(Direct);
    router.bind("x\r\n", "\nq", "k\n").unwrap();
    let snapshot = router.snapshot();
    assert_eq!(route(&snapshot, "x", "k\n", &[]), queues(&["q"]));
    assert_eq!(route(&snapshot, "x", "k", &[]), queues(&[]));
    assert_eq!(route(&snapshot, "x\n", "k\n", &[]), queues(&["q"]));
    assert_eq!(snapshot.exchange_id("\rx"), Some(router.declare_exchange("x\n", Direct).unwrap()));
    assert_eq!(snapshot.queue_id("q\r\n"), Some(router.declare_queue("q\n").unwrap()));
    assert_eq!(router.bind("\n", "q", ""), Err(TopologyError::DefaultExchange));
    router.set_policy_alternate("x\n", Some("amq.fanout")).unwrap();
    router.bind("amq.fanout\n", "q", "").unwrap();
    assert_eq!(route(&router.snapshot(), "x", "k", &[]), queues(&["q"]));
}

#[test]
fn a_loaded_name_keeps_its_line_break_and_every_call_finds_it() {
    let router = router(Direct);
    let loaded = leveret::Queue { name: "q\n".into(), options: QueueOptions::default() };
    router.load(&leveret::Topology { queues: vec![loaded], ..Default::default() }).unwrap();
    assert_eq!(router.snapshot().queue_id("q\n"), Some(router.declare_queue("q\n").unwrap()));
    router.bind("x", "q\n", "k").unwrap();
    assert_eq!(route(&router.snapshot(), "x", "k", &[]), queues(&["q\n"]));
    router.delete_queue("q\n").unwrap();
    assert_eq!(router.snapshot().queues().map(|(_, queue)| &*queue.name).collect::<Vec<_>>(), ["q", "r"]);
}

#[test]
fn consistent_hash_buckets_follow_bind_order() {
    let placements = |router: &Router| -> Vec<_> {
        (0..200).map(|key| route(&router.snapshot(), "x", &key.to_string(), &[])).collect()
    };
    let (direct, roundabout) = (router(ConsistentHash), router(ConsistentHash));
    for weight in ["", "0", "-1", "1.5", "heavy"] {
        direct.bind("x", "q", weight).unwrap_err();
    }
    direct.bind("x", "r", "1").unwrap();
    direct.bind("x", "q", "3").unwrap();

    roundabout.bind("x", "q", "3").unwrap();
    roundabout.bind("x", "r", "1").unwrap();
    assert_ne!(placements(&roundabout), placements(&direct));
    roundabout.unbind("x", "q", "3").unwrap();
    roundabout.bind("x", "q", "3").unwrap();
    roundabout.bind("x", "r", "50").unwrap();
    assert_eq!(placements(&roundabout), placements(&direct));
    assert_eq!(placements(&load(&roundabout.topology())), placements(&direct));
}

#[test]
fn a_plugin_exchange_fails_only_the_messages_that_reach_it() {
    let router = router(ExchangeKind::Plugin("x-random".to_owned()));
    router.add_binding(&Binding::exchange("amq.direct", "x", "there")).unwrap();
    router.bind("amq.direct", "q", "here").unwrap();
    let mut reader = router.reader();
    assert!(reader.route("amq.direct", "there", &[]).unwrap_err().to_string().contains("x-random"));
    assert_eq!(reader.route("amq.direct", "here", &[]).unwrap().len(), 1);
}

#[test]
fn limits_are_exact_and_named() {
    let router = router(Topic);
    let wide = |count| Headers::from_iter((0..count).map(|index| (format!("h{index}"), 1)));
    let deep = |levels| Headers::from([("h", (0..levels).fold(Value::Void, |inner, _| Value::Array([inner].into())))]);
    let bind = |arguments| router.add_binding(&Binding::queue("amq.match", "q", "").arguments(arguments));
    let publish = |exchange, key: &str, headers: Headers| router.reader().route(exchange, key, &headers).map(drop);
    type Attempt<'a> = &'a dyn Fn(usize) -> Result<(), Box<dyn std::error::Error>>;
    let cases: [(usize, Attempt<'_>); 7] = [
        (MAX_NAME_BYTES, &|bytes| Ok(router.declare_queue(&"n".repeat(bytes)).map(drop)?)),
        (MAX_NAME_BYTES, &|bytes| Ok(router.declare_exchange(&"n".repeat(bytes), Topic).map(drop)?)),
        (MAX_KEY_BYTES, &|bytes| Ok(router.bind("x", "q", &".".repeat(bytes))?)),
        (MAX_KEY_BYTES, &|bytes| Ok(publish("x", &".".repeat(bytes), Headers::default())?)),
        (MAX_HEADERS, &|count| Ok(bind(wide(count))?)),
        (MAX_HEADERS, &|count| Ok(publish("amq.match", "", wide(count))?)),
        (MAX_NESTING, &|levels| Ok(bind(deep(levels))?)),
    ];
    for (limit, attempt) in cases {
        attempt(limit).unwrap();
        let error = attempt(limit + 1).unwrap_err().to_string();
        assert!(error.replace(',', "").contains(&limit.to_string()), "{error}");
    }
}

/// Backtracking would not finish either of these in a lifetime.
#[test]
fn wildcards_never_take_exponential_time() {
    let router = router(Topic);
    let (stars, words) = (["*"; 128].join("."), ["a"; 120].join("."));
    router.bind("x", "q", &format!("{}#.b", "#.a.".repeat(40))).unwrap();
    router.bind("x", "r", &stars).unwrap();
    let snapshot = router.snapshot();
    assert_eq!(route(&snapshot, "x", &words, &[]), queues(&[]));
    assert_eq!(route(&snapshot, "x", &format!("{words}.b"), &[]), queues(&["q"]));
    assert_eq!(route(&snapshot, "x", &stars, &[]), queues(&["r"]));
}
