//! The topologies that frameworks declare. Each passes `check --strict`. Each is then broken in every single way, and
//! where `simulate` shows that the break loses or duplicates dead letters or retries, `check` must name the place.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;
use crate::{File, leveret};

/// Enough levels for a first, a last and some in between, and few enough to send every delay.
const SHORT_LADDER: usize = 4;
/// The levels that NServiceBus and Celery declare.
const STOCK_LADDER: usize = 28;

/// A topology, with messages that take each of its paths for failures and delays.
struct Framework {
    topology: Sketch,
    /// The exchange and the key of each message.
    publishes: Vec<(String, String)>,
    /// The queues whose consumers reject each message once.
    rejecting: Vec<&'static str>,
}

impl Framework {
    /// Each of the `rejecting` queues gets one message by its name, so only failures depend on the bindings.
    fn rejecting(topology: Sketch, rejecting: &[&'static str]) -> Self {
        let publishes = rejecting.iter().map(|&queue| (String::new(), queue.into())).collect();
        Self { topology, publishes, rejecting: rejecting.to_vec() }
    }

    fn publishing(mut self, exchange: &str, key: &str) -> Self {
        self.publishes.push((exchange.into(), key.into()));
        self
    }

    /// Sends each delay of a short ladder to each of `addresses`.
    fn delaying(topology: Sketch, top_level: &str, addresses: &[&str]) -> Self {
        let mut framework = Self::rejecting(topology, &[]);
        for delay in 0..1 << SHORT_LADDER {
            let digits: String = format!("{delay:0SHORT_LADDER$b}").chars().flat_map(|digit| [digit, '.']).collect();
            for address in addresses {
                framework = framework.publishing(top_level, &format!("{digits}{address}"));
            }
        }
        framework
    }

    /// How many copies `simulate` brings to each queue that is no delay queue, if the topology is `topology`.
    fn arrivals(&self, topology: &Sketch) -> BTreeMap<String, u64> {
        let is_delay_queue = |name: &str| self.topology.queues[name]["arguments"]["x-message-ttl"].is_number();
        let lines = self.publishes.iter().map(|(exchange, key)| json!({"exchange": exchange, "routing_key": key}));
        let (file, messages) = (topology.file(), File::of_lines(&Vec::from_iter(lines)));
        let mut args = vec![format!("--messages={}", &*messages), format!("--count={}", self.publishes.len())];
        for name in topology.queues.keys() {
            args.push(format!("--consumer-count={name}={}", u8::from(!is_delay_queue(name))));
            if self.rejecting.contains(&&**name) {
                args.extend([format!("--reject={name}=100%"), format!("--reject-times={name}=1")]);
            }
        }
        let args = ["simulate", &file, "--json"].into_iter().chain(args.iter().map(String::as_str));
        let ran = leveret(&Vec::from_iter(args));
        let result = ran.json();
        let queues = result["per_queue"].as_object().unwrap().iter().filter(|(name, _)| !is_delay_queue(name));
        queues
            .map(|(name, figures)| (name.clone(), figures["received"].as_u64().unwrap()))
            .filter(|it| it.1 > 0)
            .collect()
    }
}

fn quorum() -> Value {
    json!({"x-queue-type": "quorum"})
}

/// Level `n` delays by 2^n seconds if its digit is 1. The highest level tests the first word.
fn ladder(levels: usize, name: impl Fn(usize) -> String, exit: &str) -> Sketch {
    let mut topology = sketch().exchange(exit, "topic");
    for level in 0..levels {
        let (this, next) = (name(level), level.checked_sub(1).map_or(exit.into(), &name));
        let arguments = json!({
            "x-queue-type": "quorum", "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
            "x-message-ttl": 1000u64 << level, "x-dead-letter-exchange": next,
        });
        let stars = "*.".repeat(levels - 1 - level);
        topology = topology.exchange(&this, "topic").queue(&this, arguments).bind(&this, &this, format!("{stars}1.#"));
        topology = topology.link(&this, &next, format!("{stars}0.#"));
    }
    topology
}

/// A queue behind a fanout exchange of the same name.
fn endpoint(topology: Sketch, name: &str, arguments: Value) -> Sketch {
    topology.exchange(name, "fanout").queue(name, arguments).bind(name, name, "")
}

/// The conventional routing topology, in which every endpoint subscribes to one event.
fn nservicebus(levels: usize, endpoints: &[&str], arguments: &Value) -> Sketch {
    let (exit, event) = ("nsb.v2.delay-delivery", "Shop.Events:OrderPlaced");
    let mut topology = ladder(levels, |level| format!("nsb.v2.delay-level-{level:02}"), exit).exchange(event, "fanout");
    for base_type in ["System:Object", "NServiceBus:IEvent"] {
        topology = topology.exchange(base_type, "fanout").link(event, base_type, "");
    }
    for name in endpoints {
        topology =
            endpoint(topology, name, arguments.clone()).link(exit, name, format!("#.{name}")).link(event, name, "");
    }
    endpoint(endpoint(topology, "error", quorum()), "audit", quorum())
}

/// Native delayed delivery, which Celery uses with quorum queues.
fn celery(levels: usize, queues: &[&str], arguments: &Value) -> Sketch {
    let exit = "celery_delayed_delivery";
    let mut topology = ladder(levels, |level| format!("celery_delayed_{level}"), exit).exchange("tasks", "topic");
    for &name in queues {
        let delayed = format!("#.{name}");
        topology = topology.queue(name, arguments.clone()).bind("tasks", name, name).bind("tasks", name, &*delayed);
        topology = topology.link(exit, "tasks", delayed);
    }
    topology
}

/// Two receive endpoints with delayed redelivery. MassTransit moves a failed message to `_error` by publishing it.
fn masstransit() -> Framework {
    let mut topology = sketch().exchange("Shop:IOrderEvent", "fanout").exchange("MassTransit:Fault", "fanout");
    let mut publishes = Vec::new();
    for (name, message) in [("submit-order", "Shop:OrderSubmitted"), ("ship-order", "Shop:OrderPaid")] {
        let [error, skipped, delay] = ["error", "skipped", "delay"].map(|suffix| format!("{name}_{suffix}"));
        let fault = format!("MassTransit:Fault--{message}--");
        topology = [name, &error, &skipped].iter().fold(topology, |all, queue| endpoint(all, queue, json!({})));
        topology = topology
            .exchange_with(
                json!({"name": delay, "type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}),
            )
            .link(&delay, name, "")
            .exchange(message, "fanout")
            .link(message, name, "")
            .link(message, "Shop:IOrderEvent", "")
            .exchange(&fault, "fanout")
            .link(&fault, "MassTransit:Fault", "");
        publishes.extend([error, skipped, delay].map(|exchange| (exchange, String::new())));
    }
    Framework { topology, publishes, rejecting: Vec::new() }
}

/// Consumer groups with `autoBindDlq`. `mail` also has `dlqTtl` and an empty `dlqDeadLetterExchange`, and so retries.
fn spring_cloud_stream() -> Framework {
    let groups = ["orders.billing", "orders.stock", "orders.mail"];
    let mut topology = sketch().exchange("orders", "topic").exchange("DLX", "direct");
    for queue in groups {
        topology = topology.queue(queue, to_key("DLX", queue)).bind("orders", queue, "#");
        topology = topology.bind("DLX", &format!("{queue}.dlq"), queue);
    }
    Framework::rejecting(topology.queue("orders.mail.dlq", later(to(""))), &groups)
}

/// One transport with three retries and one delay. Messenger publishes each to a queue for that very delay.
fn symfony_messenger() -> Framework {
    let topology =
        endpoint(endpoint(sketch(), "messages", json!({})), "failed", json!({})).exchange("delays", "direct");
    let mut framework = Framework::rejecting(topology, &[]).publishing("failed", "");
    let retries =
        [1000, 2000, 4000].map(|ms| (format!("delay_messages_messages_{ms}_retry"), ms, to_key("", "messages")));
    for (name, ms, route) in
        retries.into_iter().chain([("delay_messages__9000_delay".into(), 9000, to_key("messages", ""))])
    {
        let arguments = with(with(route, "x-message-ttl", ms), "x-expires", ms + 10_000);
        framework.topology = framework.topology.queue(&name, arguments).bind("delays", &name, &*name);
        framework = framework.publishing("delays", &name);
    }
    framework
}

/// Two workers with the `Maxretry` handler, which publishes a message to `-error` after its last attempt.
fn sneakers() -> Framework {
    let workers = ["mailer", "indexer"];
    let mut framework = Framework::rejecting(sketch().exchange("sneakers", "direct"), &workers);
    for name in workers {
        let [retry, error, requeue] = ["retry", "error", "retry-requeue"].map(|suffix| format!("{name}-{suffix}"));
        framework.topology = (framework.topology.queue(name, to(&retry)).bind("sneakers", name, name))
            .exchange(&retry, "topic")
            .queue(&retry, later(to(&requeue)))
            .bind(&retry, &retry, "#")
            .exchange(&requeue, "topic")
            .bind(&requeue, name, "#")
            .exchange(&error, "topic")
            .bind(&error, &error, "#");
        framework = framework.publishing(&error, name);
    }
    framework
}

/// Conventional routing, with the dead-letter queue that all listeners share by default.
fn wolverine() -> Framework {
    let (shared, listeners) = ("wolverine-dead-letter-queue", ["Shop.PlaceOrder", "Shop.ShipOrder", "Shop.BillOrder"]);
    let topology = sketch().exchange(shared, "fanout").bind(shared, shared, shared);
    let topology = listeners.iter().fold(topology, |all, name| endpoint(all, name, to(shared)));
    Framework::rejecting(topology, &listeners)
}

/// A topology with one thing wrong.
struct Break {
    label: String,
    topology: Sketch,
    /// A finding names the place if it has one of these names.
    places: Vec<String>,
}

/// `*.1.#` as `*.1x.#`. A key with no word of its own gets one.
fn misspelt(key: &str) -> String {
    let end = key.rfind(char::is_alphanumeric).map_or(key.len(), |last| last + 1);
    format!("{}x{}", &key[..end], &key[end..])
}

fn breaks(sound: &Sketch) -> Vec<Break> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut breaks = Vec::new();
    let mut add = |label: String, places: &[String], edit: &dyn Fn(&mut Sketch)| {
        let mut topology = sound.clone();
        edit(&mut topology);
        breaks.push(Break { label, topology, places: places.to_vec() });
    };
    for (index, binding) in sound.bindings.iter().enumerate() {
        let (ends, key) = ([text(&binding["source"]), text(&binding["destination"])], text(&binding["routing_key"]));
        add(format!("no binding {ends:?} {key}"), &ends, &|it| drop(it.bindings.remove(index)));
        add(format!("misspelt binding {ends:?} {key}"), &ends, &|it| {
            it.bindings[index]["routing_key"] = misspelt(&key).into()
        });
    }
    for (name, queue) in &sound.queues {
        let is_its_binding = |it: &Value| it["destination"] == **name && it["destination_type"] == "queue";
        let sources = sound.bindings.iter().filter(|it| is_its_binding(it)).map(|it| text(&it["source"]));
        add(format!("no queue {name}"), &Vec::from_iter(sources.chain([name.clone()])), &|it| {
            it.queues.remove(name);
            it.bindings.retain(|binding| !is_its_binding(binding));
        });
        for setting in ["x-dead-letter-exchange", "x-dead-letter-routing-key"] {
            let Some(value) = queue["arguments"][setting].as_str() else { continue };
            add(format!("no {setting} on {name}"), std::slice::from_ref(name), &|it| {
                it.queues.get_mut(name).unwrap()["arguments"].as_object_mut().unwrap().remove(setting);
            });
            add(format!("misspelt {setting} on {name}"), std::slice::from_ref(name), &|it| {
                it.queues.get_mut(name).unwrap()["arguments"][setting] = misspelt(value).into();
            });
        }
    }
    breaks
}

#[track_caller]
fn assert_passes(topology: &Sketch) {
    leveret(&["check", &topology.file(), "--strict"]).assert_prints(0, &["No mistakes found"]);
}

/// `only_noted` and `unseen` list the harmful breaks that get just a note or no finding, by the start of their labels.
/// What those leave is a sound topology of another design.
#[track_caller]
fn assert_breaks_are_named(framework: &Framework, only_noted: &[&str], unseen: &[&str]) {
    assert_passes(&framework.topology);
    let (known, sound) = (findings(&[&framework.topology.file()]), framework.arrivals(&framework.topology));
    assert!(sound.values().sum::<u64>() >= framework.publishes.len() as u64, "{sound:?}");

    let (mut harmful, mut wrong) = (0, Vec::new());
    for Break { label, topology, places } in breaks(&framework.topology) {
        // Without the queue that would fail on it, a message is lost before it can become a dead letter.
        let has_consumers = framework.rejecting.iter().all(|queue| topology.queues.contains_key(*queue));
        if !has_consumers || framework.arrivals(&topology) == sound {
            continue;
        }
        harmful += 1;
        let mut found = findings(&[&topology.file()]);
        found.retain(|it| it["rule"] != "delivery-limit-drops" && !known.contains(it));
        let names_place = |finding: &&Value| {
            let said = format!("{} {}", finding["message"].as_str().unwrap(), finding["remedy"].as_str().unwrap());
            places.iter().any(|place| said.contains(&format!("\"{place}\"")))
        };
        let fails = found.iter().filter(names_place).map(|finding| finding["severity"] != "note").max();
        let is_listed = |labels: &[&str]| labels.iter().any(|start| label.starts_with(start));
        if fails != (!is_listed(unseen)).then_some(!is_listed(only_noted)) {
            wrong.push(format!(
                "{label}: {:?}",
                Vec::from_iter(found.iter().map(|it| (&it["severity"], &it["message"])))
            ));
        }
    }
    assert!(wrong.is_empty() && harmful >= 5, "of {harmful} harmful breaks:\n{}", wrong.join("\n"));
}

#[test]
fn breaks_of_nservicebus_are_named() {
    let endpoints = ["Sales", "Billing", "Shipping"];
    let topology = nservicebus(SHORT_LADDER, &endpoints, &quorum());
    assert_breaks_are_named(&Framework::delaying(topology, "nsb.v2.delay-level-03", &endpoints), &[], &[]);
}

#[test]
fn breaks_of_celery_are_named() {
    let queues = ["mail", "reports"];
    let topology = celery(SHORT_LADDER, &queues, &quorum());
    assert_breaks_are_named(&Framework::delaying(topology, "celery_delayed_3", &queues), &[], &[]);
}

#[test]
fn breaks_of_masstransit_are_named() {
    assert_breaks_are_named(&masstransit(), &[], &[]);
}

#[test]
fn breaks_of_spring_cloud_stream_are_named() {
    assert_breaks_are_named(&spring_cloud_stream(), &[], &[]);
}

#[test]
fn breaks_of_symfony_messenger_are_named() {
    // Nothing in the file refers to a delay queue that is gone. Messenger declares and binds one before each use.
    assert_breaks_are_named(&symfony_messenger(), &[r#"no binding ["delays""#], &["no queue delay_"]);
}

#[test]
fn breaks_of_sneakers_are_named() {
    assert_breaks_are_named(&sneakers(), &[], &[]);
}

#[test]
fn breaks_of_wolverine_are_named() {
    // Wolverine lets each listener turn dead-lettering off.
    assert_breaks_are_named(&wolverine(), &["no x-dead-letter-exchange"], &[]);
}

/// The search counts its steps, and fails the check with `not-followed` if it needs too many.
#[test]
fn stock_ladders_with_a_thousand_endpoints_are_followed_to_the_end() {
    let names = Vec::from_iter((0..1000).map(|number| format!("endpoint{number}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    for framework in [nservicebus, celery] {
        assert_passes(&framework(STOCK_LADDER, &names, &quorum()));
        let dead_lettering = framework(STOCK_LADDER, &names, &to("amq.fanout"));
        assert_passes(&dead_lettering.bind("amq.fanout", "dlq", ""));
    }
}

#[test]
fn a_queue_with_no_way_out_of_a_stock_ladder_is_named() {
    let topology = celery(STOCK_LADDER, &["mail"], &json!({})).bind("tasks", "reports", "reports");
    let found = findings(&[&topology.file()]);
    assert_eq!(found.len(), 1, "{found:#?}");
    assert_eq!((&found[0]["rule"], &found[0]["severity"]), (&json!("no-exit-from-delay-ladder"), &json!("warning")));
    assert_eq!(found[0]["queues"], json!(["reports"]));
}

#[test]
fn a_retry_is_followed_through_a_stock_ladder() {
    let retrying = |arguments| celery(STOCK_LADDER, &["mail", "reports"], &json!({})).queue("mail", arguments);
    let with_key = |address| to_key("celery_delayed_27", &format!("{}1.0.1.{address}", "0.".repeat(25)));
    assert_passes(&retrying(with_key("mail")));
    let found = only("warning[unroutable-dead-letters]", &retrying(with_key("mial")));
    assert!(found["remedy"].as_str().unwrap().starts_with(r#"give "mail" a dead-letter routing key"#), "{found:#}");

    // With its own key, a message that came out of the ladder goes through it again.
    let rules = |topology: Sketch| Vec::from_iter(findings(&[&topology.file()]).iter().map(|it| it["rule"].clone()));
    let own_key = retrying(to("celery_delayed_27"));
    assert_eq!(rules(own_key.clone()), ["unroutable-dead-letters"]);
    // A sibling gets a copy both of a retry that does not wait and of one that does.
    let spreads = "retry-reaches-siblings";
    assert_eq!(rules(own_key.bind("tasks", "copy", "#.mail")), [spreads, spreads, "unroutable-dead-letters"]);
}

#[test]
fn a_level_that_copies_a_message_or_tests_the_wrong_word_is_named() {
    let sound = celery(SHORT_LADDER, &["mail"], &json!({}));
    let copying = sound.clone().link("celery_delayed_2", "celery_delayed_1", "*.1.#");
    let mut broken = vec![copying];
    for pattern in ["*.1.#", "*.0.#"] {
        let mut shifted = sound.clone();
        let binding = shifted.bindings.iter_mut().find(|binding| binding["routing_key"] == pattern).unwrap();
        binding["routing_key"] = format!("*.{pattern}").into();
        broken.push(shifted);
    }
    for topology in broken {
        let found = findings(&[&topology.file()]);
        assert_eq!(found.len(), 1, "{found:#?}");
        assert_eq!(
            (&found[0]["rule"], &found[0]["exchange"]),
            (&json!("broken-delay-ladder"), &json!("celery_delayed_2"))
        );
    }
}

#[test]
fn a_name_does_not_excuse_an_endpoint_with_no_way_out_of_a_ladder() {
    for name in ["scheduled", "audit", "error-reports"] {
        let topology = celery(SHORT_LADDER, &["mail"], &json!({})).bind("tasks", name, name);
        let found = findings(&[&topology.file()]);
        assert_eq!(found.len(), 1, "{found:#?}");
        assert_eq!((&found[0]["severity"], &found[0]["queues"]), (&json!("warning"), &json!([name])));
    }
    assert_passes(&celery(SHORT_LADDER, &["mail"], &to_key("tasks", "failed")).bind("tasks", "failed", "failed"));
}

#[test]
fn a_policy_that_cuts_off_the_long_delays_of_a_ladder_is_named() {
    let with_ttl = |ttl: u32| celery(SHORT_LADDER, &["mail"], &json!({})).policy("", 0, json!({"message-ttl": ttl}));
    assert_passes(&with_ttl(60_000));
    let found = findings(&[&with_ttl(3000).file()]);
    assert_eq!(found.len(), 1, "{found:#?}");
    assert_eq!(found[0]["rule"], "broken-delay-ladder");
    assert_eq!(found[0]["queues"], json!(["celery_delayed_3", "celery_delayed_2"]));
}

#[test]
fn an_endpoint_that_subscribes_to_nothing_needs_its_delay_binding_too() {
    for others in [&["Sales", "Billing"][..], &[]] {
        let unbound = endpoint(nservicebus(STOCK_LADDER, others, &quorum()), "Shipping", quorum());
        let says = r#"warning[no-exit-from-delay-ladder]: delayed messages for queue "Shipping" have"#;
        leveret(&["check", &unbound.file(), "--strict"]).assert_prints(1, &[says]);
        assert_passes(&unbound.link("nsb.v2.delay-delivery", "Shipping", "#.Shipping"));
    }
    assert_passes(&endpoint(celery(SHORT_LADDER, &["mail"], &json!({})), "other-application", json!({})));
}
