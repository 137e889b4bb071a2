//! Where dead letters go, and the history that they carry.

use leveret::DeathReason::{self, Expired, MaxLength, Rejected};
use leveret::dead_letter::{DeadLetter, DeadLetterError, Dying};
use leveret::limits::MAX_HEADERS;
use leveret::{Binding, Death, ExchangeKind, ExchangeOptions, Headers, QueueOptions, Router, Scratch, Snapshot, Value};

use crate::{answer, queues};

fn to(exchange: &str) -> QueueOptions {
    QueueOptions::default().dead_letter_exchange(exchange)
}

fn fresh(headers: &Headers) -> Dying<'_> {
    Dying { exchange: "orders", key: b"key", headers, deaths: &[] }
}

fn die<'a>(snapshot: &'a Snapshot, queue: &str, reason: DeathReason, message: Dying<'a>) -> DeadLetter<'a> {
    snapshot.dead_letter(snapshot.queue_id(queue).unwrap(), reason, message, &mut Scratch::new()).unwrap()
}

fn history(deaths: &[Death]) -> Vec<(&str, DeathReason, u64)> {
    deaths.iter().map(|death| (&*death.queue, death.reason, death.count)).collect()
}

#[test]
fn a_dead_letter_key_replaces_the_key_cc_and_bcc() {
    let router = Router::new();
    router.declare_queue_with("keeps", to("")).unwrap();
    router.declare_queue_with("replaces", to("").dead_letter_key("new")).unwrap();
    for name in ["key", "cc", "bcc", "new"] {
        router.declare_queue(name).unwrap();
    }
    let snapshot = router.snapshot();
    let headers = Headers::from([("BCC", vec![Value::from("bcc")]), ("CC", vec![Value::from("cc")])]);

    let kept = die(&snapshot, "keeps", Rejected, fresh(&headers));
    assert_eq!(answer(&snapshot, Ok(&kept.queues)), queues(&["bcc", "cc", "key"]));
    let replaced = die(&snapshot, "replaces", Rejected, fresh(&headers));
    assert_eq!(answer(&snapshot, Ok(&replaced.queues)), queues(&["new"]));
    assert_eq!((replaced.key, replaced.headers.get("CC"), replaced.headers.get("BCC")), (&b"new"[..], None, None));
    assert_eq!(*replaced.deaths[0].routing_keys, [&b"key"[..], b"cc"].map(Box::from));
}

#[test]
fn internal_and_alternate_exchanges_take_dead_letters() {
    let router = Router::new();
    router
        .declare_exchange("dead", ExchangeOptions::new(ExchangeKind::Direct).internal().alternate("amq.fanout"))
        .unwrap();
    router.declare_queue_with("q", to("dead")).unwrap();
    let strays = router.declare_queue("strays").unwrap();
    router.bind("amq.fanout", "strays", "").unwrap();

    let (snapshot, crowded) = (router.snapshot(), (0..MAX_HEADERS).map(|n| (n.to_string(), true)).collect());
    let letter = die(&snapshot, "q", Expired, fresh(&crowded));
    assert_eq!(letter.queues, [strays]);
    assert_eq!(snapshot.trace_dead_letter(&letter).unwrap()[0].alternate, snapshot.exchange_id("amq.fanout"));
}

#[test]
fn a_lost_letter_has_its_reason() {
    let router = Router::new();
    let ids = [("a", QueueOptions::default()), ("b", to("absent")), ("c", to("")), ("d", to("amq.direct"))]
        .map(|(name, options)| router.declare_queue_with(name, options).unwrap());
    router.delete_queue("c").unwrap();
    let (snapshot, headers) = (router.snapshot(), Headers::new());
    let outcomes =
        ids.map(|id| snapshot.dead_letter(id, Rejected, fresh(&headers), &mut Scratch::new()).map(|it| it.queues));
    let absent = DeadLetterError::UnknownExchange("absent".into());
    assert_eq!(outcomes, [Err(DeadLetterError::NoExchange), Err(absent), Err(DeadLetterError::StaleQueue), Ok(vec![])]);
}

#[test]
fn a_cycle_is_cut_unless_a_rejection_lies_on_it() {
    let router = Router::new();
    let work = router.declare_queue_with("work", to("").dead_letter_key("wait")).unwrap();
    let wait = router.declare_queue_with("wait", to("amq.fanout")).unwrap();
    let audit = router.declare_queue("audit").unwrap();
    router.bind("amq.fanout", "work", "").unwrap();
    router.bind("amq.fanout", "audit", "").unwrap();
    let (snapshot, headers) = (router.snapshot(), Headers::new());

    let first = die(&snapshot, "work", MaxLength, fresh(&headers));
    let second = die(&snapshot, "wait", Expired, first.message());
    assert_eq!((second.queues, second.cut), (vec![audit], vec![work]));

    let first = die(&snapshot, "work", Rejected, fresh(&headers));
    let second = die(&snapshot, "wait", Expired, first.message());
    assert_eq!(second.cut, []);
    let third = die(&snapshot, "work", Rejected, second.message());
    assert_eq!(third.queues, [wait]);
    assert_eq!(history(&third.deaths), [("work", Rejected, 2), ("wait", Expired, 1)]);
    assert_eq!(&*third.deaths[0].exchange, "orders");

    // The rejections are older than its death in `wait`, so they do not excuse this turn.
    assert_eq!(die(&snapshot, "work", Expired, second.message()).cut, [wait]);
}

#[test]
fn headers_exchanges_see_the_first_and_the_last_death() {
    let router = Router::new();
    router.declare_queue_with("a", to("").dead_letter_key("b")).unwrap();
    router.declare_queue_with("b", to("amq.headers")).unwrap();
    let seen = router.declare_queue("seen").unwrap();
    let conditions = [
        ("x-match", "all-with-x"),
        ("x-first-death-queue", "a"),
        ("x-first-death-reason", "rejected"),
        ("x-first-death-exchange", "orders"),
        ("x-last-death-queue", "b"),
        ("x-last-death-reason", "maxlen"),
        ("x-last-death-exchange", ""),
        ("region", "eu"),
    ];
    router.add_binding(&Binding::queue("amq.headers", "seen", "").arguments(conditions)).unwrap();

    let headers = Headers::from([("region", Value::from(&b"eu"[..])), ("x-first-death-queue", "forged".into())]);
    let snapshot = router.snapshot();
    let first = die(&snapshot, "a", Rejected, fresh(&headers));
    let second = die(&snapshot, "b", MaxLength, first.message());
    assert_eq!((second.queues, second.headers.len()), (vec![seen], 7));
}
