//! Each kind of dead-letter mistake in other shapes, and the sound designs that resemble them.

use serde_json::{Value, json};

use super::*;
use crate::leveret;

fn alternating(name: &str, kind: &str, alternate: &str) -> Value {
    json!({"name": name, "type": kind, "arguments": {"alternate-exchange": alternate}})
}

#[test]
fn losing_every_dead_letter_is_an_error_and_losing_some_a_warning() {
    let inner = json!({"name": "inner", "type": "fanout", "internal": true});
    let behind = |exchange| {
        let topology = sketch().exchange("in", "direct").exchange_with(exchange).link("in", "inner", "a");
        topology.queue("work", to("amq.direct")).bind("inner", "work", "").bind("amq.direct", "kept", "b")
    };
    let by_headers = sketch().queue("work", to("amq.match")).bind("amq.headers", "work", json!({"zone": "eu"}));
    let by_policy = work("a.*", json!({})).policy("^work$", 0, json!({"dead-letter-exchange": "amq.topic"}));
    for topology in [
        failing("a.*", "topic").bind("out", "kept", "b.#"),
        failing("a.*", "topic").exchange("on", "topic").link("out", "on", "a.#").bind("on", "kept", "a.*.*"),
        behind(inner),
        behind(json!({"name": "inner", "type": "fanout"})),
        by_headers.bind("amq.match", "kept", json!({"zone": "us"})),
        by_policy.bind("amq.topic", "kept", "b"),
        work("a.*", to("")).queue("kept", json!({})).bind("in", "kept", "b"),
        retrying("a.*", to("amq.direct"))
            .bind("amq.direct", "work", "b")
            .bind("amq.direct", "work", "c")
            .queue("work", to_key("out", "z")),
    ] {
        only("error[unroutable-dead-letters]", &topology);
    }

    let strays = sketch().exchange_with(alternating("in", "topic", "rest")).exchange("rest", "fanout");
    let strays = strays.bind("in", "other", "*").queue("work", to("amq.topic")).bind("rest", "work", "");
    let hashed = sketch().exchange("in", "x-consistent-hash").queue("work", to("amq.topic")).bind("in", "work", "1");
    let swallowing = work("a.*", to("out")).exchange_with(alternating("out", "topic", "amq.fanout"));
    let swallowing = swallowing.bind("amq.fanout", "kept", "").exchange("void", "fanout").link("out", "void", "*.b");
    for (topology, key) in [
        (
            failing("a.#", "topic").bind("out", "kept", "a").bind("out", "kept", "a.*").bind("out", "kept", "a.*.*"),
            "a.x.x.x",
        ),
        (failing("a.*", "direct").bind("out", "kept", "a.eu"), "a.x"),
        (failing("a", "direct").bind("in", "work", "b").bind("out", "kept", "a"), "b"),
        (strays.bind("amq.topic", "kept", "").bind("amq.topic", "kept", "*.*"), "x.x.x"),
        (swallowing, "a.b"),
        (hashed.bind("amq.topic", "kept", "*.#"), ""),
        (work("#", later(to("amq.direct"))).bind("amq.direct", "work.dlq", "a"), ""),
    ] {
        assert_eq!(only("warning[unroutable-dead-letters]", &topology)["example"]["routing_key"], key);
    }
}

#[test]
fn the_remedy_for_a_loss_fits_its_cause() {
    let lost = "error[unroutable-dead-letters]";
    let topic = failing("a.b", "topic").bind("out", "kept", "#");
    assert_cures(lost, &failing("a.b", "direct").bind("out", "kept", "#"), r#"make "out" a topic exchange"#, &topic);
    assert_cures(lost, &failing("a.b", "topic").bind("out", "kept", ""), r##"bind "#" in place of """##, &topic);
    let other = failing("a.b", "topic").bind("out", "other", "z");
    assert_cures(lost, &other, r##"bind a queue to "out" with "#""##, &other.clone().bind("out", "kept", "#"));

    let keyed = failing("a.*", "direct").bind("out", "kept", "failed");
    let cured = keyed.clone().queue("work", to_key("out", "failed"));
    assert_cures(lost, &keyed, r#"give queue "work" the dead-letter routing key "failed""#, &cured);
    assert_cures(lost, &keyed.queue("work", to_key("out", "faild")), r#"did you mean "failed"?"#, &cured);

    let expired = json!({"x-match": "all-with-x", "x-first-death-reason": "expired"});
    let headers = failing("a", "headers").bind("out", "late", expired);
    assert_cures(lost, &headers, "with no conditions", &headers.clone().bind("out", "kept", json!({})));
}

#[test]
fn a_retry_that_reaches_other_queues_is_found_however_it_goes() {
    let back = || retrying("order.*.placed", to("in"));
    let tagged = sketch().queue("work", to_key("", "pause")).queue("pause", later(to("amq.headers")));
    let tagged = tagged.bind("amq.headers", "work", json!({"kind": "order"}));
    let by_policy = failing("a", "fanout").bind("out", "pause", "");
    let by_policy = by_policy.policy("pause", 0, json!({"message-ttl": 9, "dead-letter-exchange": "in"}));
    let hub = retrying("a", to("hub")).exchange("hub", "fanout").link("hub", "in", "");
    for topology in [
        back().bind("in", "mail", "order.eu.*"),
        back().exchange("on", "fanout").link("in", "on", "*.*.placed").bind("on", "mail", ""),
        back().queue("work", with(to("out"), "x-queue-type", "quorum")).bind("in", "mail", "#"),
        back()
            .queue("pause", later(to_key("", "longer")))
            .queue("longer", later(to_key("in", "order.again.placed")))
            .bind("in", "mail", "#"),
        tagged.bind("amq.headers", "mail", json!({"zone": "eu"})),
        by_policy.bind("in", "mail", "a"),
        hub.bind("in", "mail", "a"),
        work("a", to("in")).bind("in", "mail", "a"),
    ] {
        assert_eq!(only("error[retry-reaches-siblings]", &topology)["queues"], json!(["work", "mail"]));
    }
    let borrowed = retrying("a", to_key("", "work")).queue("mail", to("out")).bind("in", "mail", "b");
    assert_eq!(only("warning[retry-reaches-siblings]", &borrowed)["queues"], json!(["mail", "work"]));
    let audited = work("a", to_key("in", "failed")).bind("in", "kept", "failed").bind("in", "audit", "#");
    assert_eq!(only("warning[retry-reaches-siblings]", &audited)["queues"], json!(["work", "audit"]));
    let remedy = r#"give "work" the dead-letter exchange "" and the dead-letter routing key "kept""#;
    assert_cures(
        "warning[retry-reaches-siblings]",
        &audited,
        remedy,
        &audited.clone().queue("work", to_key("", "kept")),
    );

    let at_once = work("a", to("in")).bind("in", "mail", "a");
    let cured = at_once.clone().queue("work", to("amq.fanout")).bind("amq.fanout", "kept", "");
    assert_cures("error[retry-reaches-siblings]", &at_once, "that only dead letters go through", &cured);
}

#[test]
fn the_remedy_for_a_retry_holds_for_the_second_attempt_and_for_other_queues() {
    let spreads = "error[retry-reaches-siblings]";
    let narrow =
        failing("a", "topic").queue("pause", later(to("in"))).bind("out", "pause", "a").bind("in", "mail", "a");
    let half = narrow.clone().queue("pause", later(to_key("", "work")));
    only("warning[unroutable-dead-letters]", &half);
    let remedy = r#", and "work" the dead-letter exchange "" and the dead-letter routing key "pause""#;
    assert_cures(spreads, &narrow, remedy, &half.queue("work", to_key("", "pause")));

    let shared = retrying("a", to("in")).bind("in", "mail", "a").queue("other", to("out")).bind("in", "other", "b");
    let cured = shared.clone().queue("work", to_key("", "own")).queue("own", later(to_key("", "work")));
    assert_cures(spreads, &shared, "a delay queue of its own", &cured);
}

#[test]
fn a_cycle_is_found_whatever_drives_it() {
    let catch_all = json!({"message-ttl": 60_000, "dead-letter-exchange": "amq.fanout"});
    let everywhere = work("a", json!({})).bind("amq.fanout", "dead", "");
    let cured = everywhere.clone().policy("work", 0, catch_all.clone());
    assert_cures("error[dead-letter-cycle]", &everywhere.policy(".*", 0, catch_all), r#"off queue "dead""#, &cured);

    let bounded = |arguments| retrying("a", to_key("", "work")).queue("work", with(arguments, "x-max-length", 5));
    let refusing = bounded(with(to("out"), "x-overflow", "reject-publish"));
    assert_cures("warning[dead-letter-cycle]", &bounded(to("out")), "to reject-publish", &refusing);

    let ring = retrying("a", to_key("", "b")).queue("b", later(to_key("", "c"))).queue("c", later(to_key("", "pause")));
    let limited = with(with(to("in"), "x-queue-type", "quorum"), "x-delivery-limit", 3);
    let only_eu = work("a.*", later(to("out"))).exchange_with(alternating("out", "topic", "amq.fanout"));
    let only_eu = only_eu.bind("amq.fanout", "kept", "").bind("out", "work", "*.eu");
    for topology in
        [ring, work("a", later(to("in"))), work("a", with(to("in"), "x-max-length", 1)), work("a", limited), only_eu]
    {
        only("error[dead-letter-cycle]", &topology);
    }
}

#[test]
fn a_dead_letter_in_the_queue_of_another_is_found_by_names_or_keys() {
    let pair = |kind, [first, second]: [Value; 2]| {
        let topology = sketch().exchange("out", kind).queue("OrderQueue", first).queue("MailQueue", second);
        topology.bind("amq.direct", "OrderQueue", "paid").bind("amq.direct", "MailQueue", "paid")
    };
    let keyed = |kind, second| pair(kind, [to_key("out", "one"), to_key("out", second)]);
    for topology in [
        pair("fanout", [to("out"), to("out")]).bind("out", "order-graveyard", "").bind("out", "mail-graveyard", ""),
        keyed("topic", "two").bind("out", "dlq.order", "one").bind("out", "dlq.mail", "#"),
        keyed("direct", "one").bind("out", "order.dlq", "one").bind("out", "mail.dlq", "two"),
        keyed("fanout", "two").bind("out", "left", "one").bind("out", "right", "two"),
        keyed("headers", "two").bind("out", "left", "one").bind("out", "right", "two"),
    ] {
        only("warning[wrong-dead-letter-queue]", &topology);
    }
    assert_sound(&pair("fanout", [to("out"), to("out")]).bind("out", "order.dlq", "").bind("out", "archive", ""));
    assert_sound(
        &keyed("topic", "two")
            .bind("out", "order.dlq", "one")
            .bind("out", "mail.dlq", "two")
            .bind("out", "all.dlq", "#"),
    );
}

#[test]
fn settings_that_let_messages_go_are_found() {
    let kept = || failing("a", "fanout").bind("out", "kept", "");
    only("warning[dead-letters-expire]", &kept().queue("kept", later(json!({}))));
    only("warning[dead-letters-expire]", &kept().policy("", 0, json!({"message-ttl": 86_400_000})));
    only("warning[dead-letters-expire]", &kept().policy("", 0, json!({"expires": 86_400_000})));
    assert_sound(&kept().policy("kept", 0, json!({"message-ttl": 86_400_000})));
    let with_own_ttl = kept().queue("work", later(to("out")));
    only("warning[dead-letters-expire]", &with_own_ttl.policy("", 0, json!({"message-ttl": 86_400_000})));

    let waiting = || retrying("a", to_key("", "work"));
    let expiring = waiting().policy("pause", 0, json!({"expires": 5000}));
    assert_cures("error[queue-expires-first]", &expiring, r#"take "expires" out of policy"#, &waiting());
    assert_sound(&waiting().policy("pause", 0, json!({"expires": 5001})));

    let unused = work("a", later(json!({}))).exchange("app.dlx", "direct").bind("app.dlx", "app.dlq", "failed");
    let cured = unused.clone().queue("work", later(to_key("app.dlx", "failed")));
    assert_cures("warning[unused-dead-letter-exchange]", &unused, r#"the dead-letter exchange "app.dlx""#, &cured);
}

#[test]
fn policies_are_faulted_only_for_what_is_lost() {
    let limited = || work("a", json!({})).bind("in", "other", "b").policy("", 1, json!({"max-length": 10}));
    let ttl = json!({"message-ttl": 9});
    let both = limited().policy("work", 2, json!({"message-ttl": 9, "max-length": 10}));
    assert_cures("warning[policy-hidden]", &limited().policy("work", 2, ttl), r#"add {"max-length":10} to"#, &both);
    only("warning[policy-hidden]", &limited().policy("work", 0, json!({"max-length": 5})));
    only("warning[policy-tie]", &limited().policy("work", 1, json!({"max-length": 5})));
    assert_sound(&limited().policy("work", 2, json!({"max-length": 5})));
    assert_sound(&limited().policy("work", 1, json!({"max-length": 10})));

    let catch_all = |queue| {
        let topology = work("a", json!({})).bind("amq.fanout", "kept", "").bind("in", "error.report", "b");
        topology.policy("", 0, json!({"dead-letter-exchange": "amq.fanout"})).policy(queue, 1, json!({"max-length": 5}))
    };
    assert_sound(&catch_all("kept"));
    only("warning[policy-hidden]", &catch_all("error.report"));

    let mixed = work("a", json!({})).policy("", 0, json!({"max-length": 10, "delivery-limit": 3}));
    let cured = mixed.clone().policy("work", 1, json!({"max-length": 10}));
    assert_cures("warning[policy-hidden]", &mixed, r#"a higher priority and only {"max-length":10}"#, &cured);
}

#[test]
fn sound_designs_get_no_finding() {
    let quorum = |arguments| with(with(arguments, "x-queue-type", "quorum"), "x-delivery-limit", 3);
    let one_exchange = work("job", to_key("in", "job.wait")).queue("wait", later(to_key("in", "job")));
    let shared = retrying("a.*", to("in")).queue("mail", to("out")).bind("in", "mail", "b.*");
    let requeue = retrying("a.*", to("again")).exchange("again", "topic").bind("again", "work", "#");
    let mut ring = sketch().exchange("ring", "x-consistent-hash").queue("pause", later(to("ring")));
    ring = ring.bind("amq.fanout", "pause", "");
    for shard in ["a", "b", "c"] {
        ring = ring.queue(shard, to("amq.fanout")).bind("ring", shard, "1");
    }
    let by_origin = failing("a", "headers").queue("mail", to("out")).bind("in", "mail", "a");
    let from = |queue: &str| json!({"x-match": "all-with-x", "x-first-death-queue": queue});
    for topology in [
        retrying("a.*", to("in")).bind("in", "mail", "b.*"),
        retrying("a", to_key("", "work")).bind("in", "mail", "a").bind("out", "retry.log", ""),
        retrying("a", to_key("", "work")).queue("work", quorum(to("out"))),
        one_exchange.bind("in", "wait", "job.wait").bind("in", "log", "job.wait"),
        shared,
        requeue.bind("in", "mail", "#"),
        ring,
        by_origin.bind("out", "work.dlq", from("work")).bind("out", "mail.dlq", from("mail")),
        failing("a.#", "topic").bind("out", "kept", "a").bind("out", "kept", "a.*.#"),
        failing("a", "fanout").bind("out", "audit", "").bind("in", "audit", "#"),
        failing("a", "fanout").queue("kept", json!({"x-queue-type": "quorum"})).bind("out", "kept", ""),
        work("a", json!({})).bind("amq.fanout", "dead", "").policy(
            "",
            0,
            json!({"dead-letter-exchange": "amq.fanout"}),
        ),
        work("a", later(json!({}))).bind("in", "mail", "a").queue("scheduled", later(to_key("in", "a"))),
        work("a.*", json!({})).queue("in.5s", later(to("in"))).bind("amq.fanout", "in.5s", ""),
        work("a", json!({})).bind("amq.fanout", "dead", "").bind("amq.fanout", "archive", "").policy(
            "",
            0,
            json!({"dead-letter-exchange": "amq.fanout"}),
        ),
    ] {
        assert_sound(&topology);
    }
}

#[test]
fn one_cause_is_one_finding_less_what_is_ignored() {
    let many = |exchange: &str| {
        let names = (0..14).map(|n| format!("q{n}"));
        names.fold(sketch(), |all, name| all.queue(&name, to_key(exchange, &name)).bind("amq.direct", &name, &*name))
    };
    let unbound = many("out").exchange("out", "direct");
    let leading_nowhere = unbound.clone().exchange("void", "fanout").link("out", "void", "q0");
    for (label, topology) in [
        ("error[missing-dead-letter-exchange]", many("absent")),
        ("error[dead-end]", unbound),
        ("error[dead-end]", leading_nowhere),
    ] {
        assert_eq!(only(label, &topology)["queues"].as_array().unwrap().len(), 14);
        let file = topology.file();
        assert_eq!(findings(&[&file, "--ignore", "^q[0-9]$"])[0]["queues"], json!(["q10", "q11", "q12", "q13"]));
        let with_other = topology.bind("amq.topic", "other", "a").file();
        assert!(findings(&[&with_other, "--ignore", "^q", "--ignore", "^(out|void)$"]).is_empty());
    }
    let tapped = retrying("a", to("in")).bind("in", "tap.1", "#").file();
    leveret(&["check", &tapped, "--strict", "--ignore", r"^tap\."]).assert_prints(0, &["in 2 queues and 2 bindings"]);
    leveret(&["check", &tapped, "--ignore", "("]).assert_refuses("unclosed group");
}

#[test]
fn a_second_way_into_a_queue_does_not_hide_its_siblings() {
    let topology = retrying("a.*", to("in")).bind("amq.direct", "work", "b").bind("in", "work", "b");
    assert_sound(&topology);
    let found = only("error[retry-reaches-siblings]", &topology.bind("in", "mail", "a.#"));
    assert_eq!(found["queues"], json!(["work", "mail"]));
}

#[test]
fn siblings_are_found_when_every_queue_has_another_way_in() {
    let spreads = "error[retry-reaches-siblings]";
    let elsewhere = |topology: Sketch| {
        topology.bind("amq.direct", "work", "b").bind("in", "work", "b").bind("amq.direct", "mail", "c")
    };
    let shared = elsewhere(retrying("a.*", to("in"))).bind("in", "mail", "a.#");
    assert_cures(spreads, &shared, r#"routing key "work""#, &shared.clone().queue("pause", later(to_key("", "work"))));
    only(spreads, &elsewhere(work("a", to("in"))).bind("in", "mail", "a"));
    let catch_all = retrying("#", to("in")).bind("amq.direct", "work", "b").bind("amq.direct", "mail", "c");
    only(spreads, &catch_all.bind("in", "mail", "a"));

    let behind = |again| {
        let topology = retrying("a.*", to("again")).bind("in", "mail", "b.*").exchange_with(again);
        topology.bind("again", "work", "#").bind("again", "mail", "b.*")
    };
    let [open, internal] = [false, true].map(|it| behind(json!({"name": "again", "type": "topic", "internal": it})));
    assert_cures(spreads, &open, r#"if nobody publishes to "again", make it internal"#, &internal);
    only(spreads, &internal.bind("again", "mail", "*.eu"));

    let audited = elsewhere(work("a", to_key("in", "failed"))).bind("in", "kept", "failed").bind("in", "mail", "#");
    only("warning[retry-reaches-siblings]", &audited);
    let losing = elsewhere(failing("a.*", "direct")).queue("pause", later(to("in"))).bind("out", "pause", "b");
    only("warning[unroutable-dead-letters]", &losing);
}

#[test]
fn a_retry_that_is_sent_to_the_wrong_sibling_is_found() {
    let back = |to| retrying("a", to_key("", to)).bind("in", "mail", "a");
    assert_cures("warning[retry-reaches-siblings]", &back("mail"), r#"routing key "work""#, &back("work"));
}

#[test]
fn dead_letter_queues_that_mirror_the_keys_of_their_sources_need_no_names() {
    let mirrored = |first, second| {
        let topology = failing(first, "topic").queue("mail", to("out")).bind("in", "mail", second);
        topology.bind("out", "one", first).bind("out", "two", second)
    };
    let cured = |topology: &Sketch| topology.clone().queue("work", to_key("", "two")).queue("mail", to_key("", "one"));
    let same = mirrored("paid", "paid");
    assert_cures("warning[wrong-dead-letter-queue]", &same, r#"give "mail" the"#, &cured(&same));
    only("warning[wrong-dead-letter-queue]", &mirrored("a.*", "*.eu"));
    let by_headers = [("amq.headers", "work"), ("amq.headers", "mail"), ("amq.match", "one"), ("amq.match", "two")];
    let topology = sketch().queue("work", to("amq.match")).queue("mail", to("amq.match"));
    let topology = by_headers.iter().fold(topology, |all, (from, to)| all.bind(from, to, json!({"zone": "eu"})));
    only("warning[wrong-dead-letter-queue]", &topology);
    assert_sound(&mirrored("a.*", "b.*"));
    assert_sound(&failing("a", "topic").bind("out", "one", "a").bind("out", "two", "a"));
}

#[test]
fn a_loss_and_the_idle_part_that_explains_it_are_one_finding() {
    let lost = "error[unroutable-dead-letters]";
    let misspelt = work("a", to_key("", "kpet")).queue("kept", json!({}));
    assert_cures(lost, &misspelt, r#"did you mean "kept"?"#, &misspelt.clone().queue("work", to_key("", "kept")));

    let bare = work("a", to("out")).exchange_with(alternating("out", "direct", "rest")).exchange("rest", "fanout");
    let bare = bare.bind("out", "other", "z");
    assert_cures(lost, &bare, r#"bind a queue to "rest""#, &bare.clone().bind("rest", "kept", ""));
}

#[test]
fn a_ttl_does_not_make_a_working_queue_a_delay_queue() {
    let expiring = |name, pattern| {
        let topology = sketch().exchange("in", "topic").queue(name, later(to("amq.topic")));
        topology.bind("in", name, pattern).bind("amq.topic", "kept", "a.b")
    };
    only("warning[unroutable-dead-letters]", &expiring("work", "a.*"));
    only("warning[unroutable-dead-letters]", &expiring("wait", "a.*"));
    assert_sound(&expiring("work", "#"));
}

#[test]
fn a_queue_that_is_addressed_by_name_may_bind_for_its_dead_letters() {
    let topology = sketch().queue("work", to("amq.direct")).bind("amq.direct", "kept", "work");
    assert_sound(&topology);
    let found = findings(&[&topology.bind("amq.topic", "other", "a").file()]);
    assert_eq!(Vec::from_iter(found.iter().map(|finding| &finding["rule"])), ["unbound-queue"]);
}

#[test]
fn a_retry_that_has_lost_its_key_is_sent_back_by_name() {
    let retry = |back| work("a.*", to_key("", "pause")).queue("pause", later(back));
    let remedy = r#"give "pause" the dead-letter exchange "" and the dead-letter routing key "work""#;
    assert_cures("error[unroutable-dead-letters]", &retry(to("in")), remedy, &retry(to_key("", "work")));
}

#[test]
fn an_unused_dead_letter_exchange_is_known_by_its_queues_too() {
    let topology = work("a.*", later(json!({}))).exchange("out", "fanout").bind("out", "work.dlq", "");
    only("warning[unused-dead-letter-exchange]", &topology);
    assert_sound(&topology.bind("out", "other", ""));
}
