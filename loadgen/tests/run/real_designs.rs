//! `simulate` and `run` on the designs that teams really have, and on what differs between versions of RabbitMQ.

use serde_json::{Value, json};

use crate::{Shop, assert_close, counts, dead_letters_to, number};

const GREEN: &str = "verdict good";

fn designs() -> Shop {
    Shop::copy_of("tests/data/simulate")
}

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part} in {text}"));
}

#[test]
fn a_delay_queue_that_is_published_to_gets_no_consumer() {
    let words = "simulate published-delay-queue.json --messages published-delay-queue.jsonl -C 100";
    let result = designs().json(words, 0);
    assert_close(&result["seconds"], 30.1, 0.01);
    assert_eq!(result["per_queue"]["work"]["processed"], 100);
    assert_mentions(&result["warnings"], &["taken for a delay queue", "work.retry.30s"]);
}

#[test]
fn a_name_tells_a_delay_queue_from_a_work_queue_with_a_ttl_and_either_choice_is_said() {
    let shop = Shop::new();
    for (exchange, queue, reading) in
        [("wait", "in30s", "delay_queue"), ("in", "mailRetry", "delay_queue"), ("in", "mail", "consumed")]
    {
        let definitions = json!({
            "exchanges": [{"name": exchange, "type": "fanout"}],
            "queues": [{"name": queue, "arguments": dead_letters_to("next", json!({"x-message-ttl": 50}))}, {"name": "next"}],
            "bindings": [{"source": exchange, "destination": queue, "destination_type": "queue", "routing_key": ""}],
        });
        shop.write("shop.json", &definitions.to_string());
        shop.write_messages([json!({"exchange": exchange})]);
        for command in ["simulate", "run"] {
            let result = shop.json(&format!("{command} SHOP -C 10"), 0);
            assert_eq!(result["per_queue"][queue]["reading"], reading);
            match reading {
                "consumed" => assert_mentions(&result["assumptions"], &["nothing waits for its TTL in", queue]),
                _ => assert_mentions(&result["warnings"], &["taken for a delay queue", queue]),
            }
        }
    }
}

#[test]
fn a_pattern_that_gives_consumers_to_a_possible_delay_queue_is_said_to() {
    let shop = Shop::new();
    let hold = json!({"name": "hold", "arguments": dead_letters_to("next", json!({"x-message-ttl": 50}))});
    let binding =
        json!({"source": "amq.fanout", "destination": "hold", "destination_type": "queue", "routing_key": ""});
    shop.write("shop.json", &json!({"queues": [hold, {"name": "next"}], "bindings": [binding]}).to_string());
    shop.write_messages([json!({"exchange": "amq.fanout"})]);
    for (queues, is_said) in [("*", true), ("hold", false)] {
        let result = shop.json(&format!("simulate SHOP -C 10 --consumer-delay {queues}=1us"), 0);
        assert_eq!(result["per_queue"]["hold"]["processed"], 10);
        assert_eq!(result["assumptions"].to_string().contains("a pattern describes also read"), is_said, "{result}");
    }
}

#[test]
fn a_ladder_with_no_way_out_processes_nothing_and_its_last_queue_holds_the_dead_letters() {
    let words = "simulate nservicebus-endpoint-removed.json --messages nservicebus-delay-10s.jsonl -C 100";
    let result = designs().json(words, 0);
    assert_eq!(counts(&result, ["processed", "dropped", "held_dead_letters"]), [0, 0, 100]);
    assert_close(&result["seconds"], 10.1, 0.1);
}

#[test]
fn a_dead_letter_that_no_queue_takes_is_held_only_where_at_least_once_is_in_force() {
    for (overflow, target, [dropped, held]) in [
        ("reject-publish", "absent", [0, 10]),
        ("reject-publish", "full", [0, 7]),
        ("drop-head", "absent", [10, 0]),
        ("drop-head", "full", [7, 0]),
    ] {
        let source = json!({
            "x-queue-type": "quorum", "x-message-ttl": 10,
            "x-dead-letter-strategy": "at-least-once", "x-overflow": overflow,
        });
        let full = json!({"x-max-length": 3, "x-overflow": "reject-publish"});
        let shop = Shop::with_queues(&[("source", dead_letters_to(target, source)), ("full", full)]);
        for command in ["simulate", "run"] {
            let words = format!("{command} SHOP -C 10 --consumer-count full=0");
            let result = shop.json(&words, 0);
            let gone = number(&result["dropped"]) as u64 + result["rejected"].as_u64().unwrap_or(0);
            assert_eq!(json!([gone, result["held_dead_letters"]]), json!([dropped, held]), "{words}: {result}");
            assert!(!shop.page(&words, 0).contains(GREEN));
        }
    }
}

#[test]
fn a_quorum_queue_takes_dead_letters_past_its_limit() {
    for command in ["simulate", "run"] {
        let words =
            format!("{command} quorum-dlq-reject-publish.json --messages q.jsonl -C 100 --consumer-count dlq=0");
        assert_eq!(designs().json(&words, 0)["parked"], 100, "{command}");
    }
}

/// A message that always fails blocks the one consumer until its TTL, unless it is requeued behind the others.
#[test]
fn a_quorum_queue_with_no_delivery_limit_requeues_to_the_back_before_4_3() {
    let processed = |shop: &Shop, source: &str| {
        let load = "-C 100 --consumer-delay q=100ms --reject q=10% --requeue q";
        number(&shop.json(&format!("simulate {source} {load}"), 0)["processed"])
    };
    let unlimited = "quorum-unlimited-requeue.json --messages q.jsonl";
    assert_eq!(processed(&designs(), &format!("{unlimited} --rabbitmq 4.2")), 90.0);
    assert!(processed(&designs(), &format!("{unlimited} --rabbitmq 4.3")) < 20.0);

    // In version 3.13, a queue has no limit unless it is given one.
    let shop = Shop::with_queues(&[("q", json!({"x-queue-type": "quorum", "x-message-ttl": 60_000}))]);
    assert_eq!(processed(&shop, "SHOP --rabbitmq 3.13"), 90.0);
}

/// Plays ten messages that are requeued 30 times each, which is more than the default delivery limit.
fn requeued_30_times(command: &str, file: &str, flags: &str) -> Value {
    let words = format!("{command} {file} -C 10 --reject jobs=100% --reject-times jobs=30 --requeue jobs {flags}");
    designs().json(&words, 0)
}

#[test]
fn a_nack_counts_towards_the_delivery_limit_only_before_4_3() {
    for command in ["simulate", "run"] {
        let play = |flags| requeued_30_times(command, "43-quorum-nack.json", flags);
        assert_eq!(counts(&play("--nack jobs"), ["processed", "delivered"]), [10, 310]);
        assert_eq!(counts(&play("--nack jobs --rabbitmq 4.2"), ["dropped", "delivered"]), [10, 210]);
        let by_reject = play("");
        assert_eq!(counts(&by_reject, ["dropped", "delivered"]), [10, 210]);
        assert_mentions(&by_reject["assumptions"], &["basic.reject", "--nack"]);
    }
    let for_ever = designs().json("simulate 43-quorum-nack.json -C 1 --reject jobs=100% --requeue jobs --nack jobs", 1);
    assert_eq!(for_ever["endless_loop"], "jobs");
}

#[test]
fn an_export_of_3_13_is_played_by_its_rules() {
    assert_eq!(requeued_30_times("simulate", "313-quorum-no-limit.json", "")["processed"], 10);

    let shop = designs();
    shop.write_messages([json!({"exchange": "", "routing_key": "jobs"})]);
    let words = "simulate 313-leader-locator.json --messages seen.jsonl -C 10 --consumer-count jobs=0";
    assert_eq!(counts(&shop.json(words, 0), ["parked", "dead_lettered"]), [10, 0]);
    assert_eq!(counts(&shop.json(&format!("{words} --rabbitmq 4.2"), 0), ["parked", "dead_lettered"]), [0, 10]);
}

#[test]
fn a_setting_that_is_not_modelled_is_named_everywhere_and_nothing_is_green() {
    let shop = designs();
    for command in ["simulate", "run", "run --repeat 2", "sweep --values 100 --warmup 0s"] {
        let words = format!("{command} 43-delayed-retry.json -C 5 --consumer-delay q=1us");
        let (out, err) = shop.text(&words, 0);
        assert_eq!((out + &err).matches("x-delayed-retry-type").count(), 1, "{command}");
        assert_mentions(&shop.json(&words, 0)["not_modelled"], &["x-delayed-retry-type"]);
        let page = shop.page(&words, 0);
        assert!(page.contains("x-delayed-retry-type") && !page.contains(GREEN), "{page}");
    }
}

#[test]
fn whatever_else_makes_a_play_differ_from_rabbitmq_is_named_and_not_green() {
    let policy = |name, limit| json!({"name": name, "pattern": "^q$", "definition": {"max-length": limit}});
    let hash = json!({"name": "h", "type": "x-consistent-hash", "arguments": {"hash-property": "message_id"}});
    let federated = json!({"name": "p", "pattern": "^amq.topic$", "definition": {"federation-upstream-set": "all"}});
    let stream = json!({"name": "q", "arguments": {"x-queue-type": "stream"}});
    for (section, entries, field, phrase) in [
        ("parameters", json!([{"component": "shovel", "name": "s", "value": {}}]), "not_modelled", "effect of shovel"),
        ("policies", json!([federated]), "not_modelled", "federation-upstream-set"),
        ("queues", json!([stream]), "not_modelled", "x-queue-type"),
        ("policies", json!([policy("a", 50), policy("b", 60)]), "source_warnings", "RabbitMQ may pick either"),
        ("exchanges", json!([hash]), "source_warnings", "hash-property"),
    ] {
        let shop = Shop::with_queues(&[("q", json!({}))]);
        let mut definitions = json!({"queues": [{"name": "q"}], "exchanges": [{"name": "amq.topic", "type": "topic"}]});
        definitions[section] = entries;
        shop.write("shop.json", &definitions.to_string());
        for command in ["simulate", "run"] {
            let words = format!("{command} SHOP -C 5 --consumer-delay q=1us");
            let (out, err) = shop.text(&format!("{words} --html report.html"), 0);
            assert_eq!((out + &err).matches(phrase).count(), 1, "{command}: {phrase}");
            let (page, result) = (shop.read("report.html"), shop.json(&words, 0));
            assert!(page.contains(phrase) && !page.contains(GREEN), "{command}: {phrase}");
            assert_mentions(&result[field], &[phrase]);
            assert_eq!(result["assumptions"].to_string().contains("a hash picks other"), section == "exchanges");
        }
    }
}

#[test]
fn a_setting_that_is_allowed_for_or_that_no_message_meets_leaves_the_page_green() {
    let played = json!({
        "x-queue-type": "quorum", "x-single-active-consumer": true,
        "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
    });
    let shop = Shop::with_queues(&[("q", dead_letters_to("idle", played)), ("idle", json!({"x-expires": 9000}))]);
    let page = shop.page("simulate SHOP -C 5 --consumer-delay q=1us", 0);
    assert_mentions(page, &[GREEN, "Every queue that got messages keeps up"]);
}

#[test]
fn rounds_name_what_they_assume() {
    let (shop, words) = (designs(), "run five-queues.json --repeat 2 -C 5");
    let phrase = "five-queues.json: a consumer that takes no time";
    assert_mentions(shop.text(&format!("{words} --html report.html"), 0).0, &[phrase]);
    assert_mentions(shop.read("report.html"), &[phrase]);
    assert_mentions(&shop.json(words, 0)["assumptions"], &[phrase]);
}

#[test]
fn the_page_is_green_only_if_every_queue_was_examined() {
    let shop = designs();
    let delays = |queues: &str, delay: &str| -> String {
        queues.chars().map(|queue| format!(" --consumer-delay {queue}={delay}")).collect()
    };
    let words = |flags: &str| format!("simulate five-queues.json -C 100 {flags}");
    for (flags, verdict) in [
        (delays("abcde", "1us"), "Every queue keeps up"),
        (String::new(), "5 queues not examined"),
        (delays("abcd", "1us"), "1 queue not examined"),
        (delays("bcde", "1us") + " --consumer-count a=0", "1 queue filling up with no consumer"),
    ] {
        let page = shop.page(&words(&flags), 0);
        assert_mentions(&page, &[verdict]);
        assert_eq!(page.contains(GREEN), verdict == "Every queue keeps up");
    }

    let assumed = words(&delays("abcd", "1us"));
    assert_mentions(shop.text(&assumed, 0).0, &["assumed: a consumer that takes no time reads \"e\""]);
    assert_mentions(shop.page(&assumed, 0), &["Assumed: a consumer that takes no time reads &quot;e&quot;"]);
    assert_mentions(&shop.json(&assumed, 0)["assumptions"], &["a consumer that takes no time"]);

    let (summary, _) = shop.text(&words(&delays("abcde", "5ms")), 0);
    "abcde".chars().for_each(|queue| assert_mentions(&summary, &[&format!("queue \"{queue}\" needs 5 consumers")]));
}

#[test]
fn idle_consumers_take_a_burst_that_comes_through_a_delay_queue() {
    let shop = designs();
    assert_eq!(counts(&shop.json("simulate burst-through-delay.toml", 0), ["processed", "dropped"]), [1000, 0]);
    // Of each hundred, thirty find a consumer and ten a place in the queue.
    let result = shop.json("simulate burst-through-delay.toml --consumer-count work=30", 0);
    assert_eq!(counts(&result, ["processed", "dropped"]), [400, 600]);
}

#[test]
fn an_export_of_one_vhost_plays_a_sample_that_names_the_vhost() {
    for command in ["simulate", "run"] {
        let words = format!("{command} one-vhost-export.json --messages one-vhost-sample.jsonl -C 10");
        assert_eq!(designs().json(&words, 0)["processed"], 10);
    }
}

#[test]
fn a_run_that_kept_its_schedule_and_lost_messages_to_a_ttl_names_the_expiry() {
    let shop = Shop::with_queues(&[("work", json!({"x-message-ttl": 20}))]);
    let result = shop.json("run SHOP --phase 20:250ms --phase 4:1s --consumer-delay work=300ms", 0);
    assert_eq!(result["shortfall"], "drops");
    assert_mentions(&result["warnings"], &["publishers kept to the mean rate", "expired by a TTL in queue"]);
    assert!(!result["warnings"].to_string().contains("could not hold"), "{result}");
}

#[test]
fn summaries_explain_their_words() {
    let shop = Shop::new();
    let explained = ["one copy for each queue that it reaches", "parked where nobody reads", "Left: still queued"];
    for command in ["simulate", "run"] {
        let words = format!("{command} SHOP -C 100 --consumer-count audit=0");
        assert_mentions(shop.text(&words, 0).0, &explained);
        assert_mentions(shop.page(&words, 0), &explained);
    }
    let (help, _) = shop.text("run --help", 0);
    let (_, tuning) = help.split_once("Tuning the in-process engine").unwrap();
    assert_mentions(tuning, &["--workers", "--queue-capacity", "--busy-poll"]);
}

#[test]
fn a_queue_that_the_version_would_not_create_is_named_and_not_green() {
    let transient = json!({"name": "q", "durable": false});
    let transient_quorum = json!({"name": "q", "durable": false, "arguments": {"x-queue-type": "quorum"}});
    for (file, flags, is_refused) in [
        (json!({"rabbit_version": "4.3.5", "queues": [transient]}), "", true),
        (json!({"rabbit_version": "4.3.5", "queues": [transient]}), "--rabbitmq 4.2", false),
        (json!({"queues": [transient]}), "--rabbitmq 4.3", true),
        (json!({"queues": [transient]}), "", false),
        (json!({"queues": [transient_quorum]}), "", true),
    ] {
        let shop = Shop::with_queues(&[("q", json!({}))]);
        shop.write("shop.json", &file.to_string());
        for command in ["simulate", "run"] {
            let words = format!("{command} SHOP -C 5 --consumer-delay q=1us {flags}");
            let (out, err) = shop.text(&format!("{words} --html report.html"), 0);
            let page = shop.read("report.html");
            assert_eq!(page.contains(GREEN), !is_refused, "{words}: {file}");
            for output in [out + &err, page, shop.json(&words, 0)["not_modelled"].to_string()] {
                assert_eq!(output.contains("refusal of queue"), is_refused, "{words}: {file}");
            }
        }
    }
}

#[test]
fn an_unroutable_message_is_in_the_headline_and_a_direct_reply_is_not_one() {
    for (key, unroutable, headline) in
        [("nowhere", 5, "5 messages unroutable"), ("amq.rabbitmq.reply-to.abc", 0, "Every queue keeps up")]
    {
        let shop = Shop::with_queues(&[("q", json!({}))]);
        shop.write_messages(["q", key].map(|key| json!({"exchange": "", "routing_key": key})));
        for command in ["simulate", "run"] {
            let result = shop.json(&format!("{command} SHOP -C 10"), 0);
            assert_eq!(result["unroutable"], unroutable, "{command}: {key}");
            assert_eq!(result["assumptions"].to_string().contains("direct reply"), unroutable == 0);
        }
        let page = shop.page("simulate SHOP -C 10 --consumer-delay q=1us", 0);
        assert_mentions(&page, &[headline]);
        assert_eq!(page.contains(GREEN), unroutable == 0);
    }
}
