//! Generated files and policy patterns, judged here and by RabbitMQ.

use leveret::definitions::Definitions;
use leveret::definitions::import::{self, Version};
use leveret::policy::Standing;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::Node;

const VHOST: &str = "importing";
const USER: &str = "importer";

const SETTINGS: &str = "alternate-exchange consumer-timeout dead-letter-exchange dead-letter-routing-key \
    dead-letter-strategy delayed-retry-min delivery-limit expires ha-mode ha-params initial-cluster-size max-age \
    max-in-memory-bytes max-in-memory-length max-length max-length-bytes max-priority message-ttl overflow \
    queue-leader-locator queue-master-locator queue-mode queue-type queue-version quorum-initial-group-size \
    single-active-consumer stream-filter-size-bytes stream-max-segment-size-bytes target-group-size team";

/// Values that some setting takes, and values on either side of each limit.
fn values() -> Vec<Value> {
    let numbers = [-1, 0, 1, 2, 16, 255, 256, 3_000_000_001, 315_360_000_001_i64].map(Value::from);
    let texts = "5 7D 0s all lazy balanced min-masters at-least-once reject-publish-dlx".split(' ').map(Value::from);
    numbers.into_iter().chain(texts).chain([json!(true), json!(1.0), json!(null), json!([])]).collect()
}

impl Node {
    /// Runs an Erlang function on each line, and returns whether it gave `true`. Failing counts as `false`.
    fn holds_for_each(&self, function: &str, lines: &[String]) -> Vec<bool> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.join("\n")).unwrap();
        let script = format!(
            "{{ok, Text}} = file:read_file({:?}), F = {function}, \
             [io:format(\"~p~n\", [(catch F(Line)) =:= true]) || Line <- binary:split(Text, <<10>>, [global])], ok.",
            file.path()
        );
        let answers = Vec::from_iter(self.ctl(&["eval", &script]).lines().filter_map(|line| line.parse().ok()));
        assert_eq!(answers.len(), lines.len());
        answers
    }
}

#[track_caller]
fn assert_agree(cases: &[String], theirs: &[bool], ours: impl Fn(&str) -> bool) {
    let differing = cases.iter().zip(theirs).filter(|&(case, theirs)| ours(case) != *theirs);
    let differing = Vec::from_iter(differing.map(|(case, theirs)| format!("RabbitMQ says {theirs}: {case}")));
    assert!(differing.is_empty(), "{} of {} differ:\n{}", differing.len(), cases.len(), differing.join("\n"));
    assert!(theirs.contains(&true) && theirs.contains(&false));
}

/// A sound file whose names end in `serial`.
fn sound_file(serial: usize) -> Value {
    let [queue, exchange, policy] = ["q", "x", "p"].map(|name| format!("{name}{serial}"));
    let body = json!({"pattern": "^none$", "priority": 0, "apply-to": "all", "definition": {"max-length": 1}});
    let mut file = json!({
        "vhosts": [{"name": VHOST}],
        "policies": [body],
        "parameters": [{"name": policy, "component": "operator_policy", "value": body}],
        "exchanges": [{"name": exchange, "type": "direct", "durable": true, "auto_delete": false, "arguments": {}}],
        "queues": [{"name": queue, "durable": true, "auto_delete": false, "arguments": {}}],
        "bindings": [{"source": exchange, "destination": queue, "destination_type": "queue", "routing_key": "1"}],
    });
    file["policies"][0]["name"] = policy.into();
    for section in ["policies", "parameters", "exchanges", "queues", "bindings"] {
        file[section][0]["vhost"] = VHOST.into();
    }
    file
}

/// One setting with one value, as a queue's argument, in a policy or in an operator policy.
fn with_setting(file: Value, rng: &mut SmallRng) -> Value {
    let name = *Vec::from_iter(SETTINGS.split_whitespace()).choose(rng).unwrap();
    let mut value = values().choose(rng).unwrap().clone();
    // A queue that expires within moments may be gone before it is looked for.
    if name == "expires" && matches!(value.as_i64(), Some(1..=256)) {
        value = 60_000.into();
    }
    let mut file = match *["classic", "quorum", "stream", "policies", "parameters"].choose(rng).unwrap() {
        "policies" => return with(file, "/policies/0/definition", json!({name: value})),
        "parameters" => return with(file, "/parameters/0/value/definition", json!({name: value})),
        queue_type => with(file, "/queues/0/arguments", json!({"x-queue-type": queue_type})),
    };
    file["queues"][0]["arguments"][format!("x-{name}")] = value;
    file
}

fn with(mut file: Value, place: &str, value: Value) -> Value {
    let (parent, field) = place.rsplit_once('/').unwrap();
    file.pointer_mut(parent).unwrap()[field] = value;
    file
}

/// Ways to change a file's structure, each a list of places and their new values.
fn structural_changes() -> Vec<Vec<(&'static str, Value)>> {
    let mut changes = Vec::new();
    for (place, values) in [
        ("/queues/0/durable", json!([false, "true", 1, null])),
        ("/queues/0/auto_delete", json!([true, "false", null])),
        ("/queues/0/arguments", json!([[], null, "", {"a": [null]}, {"x-queue-type": "rabbit_quorum_queue"}])),
        ("/queues/0/arguments", json!([{"x-queue-type": "undefined"}, {"x-queue-type": ""}])),
        ("/queues/0/vhost", json!(["elsewhere"])),
        ("/exchanges/0/type", json!(["fanout", "Topic", "x-local-random", "x-consistent-hash", 1, null])),
        ("/exchanges/0/durable", json!([false, "true", null])),
        ("/exchanges/0/internal", json!([true, "true"])),
        ("/exchanges/0/arguments", json!([[], null, {"alternate-exchange": 1}, {"a": null}])),
        ("/bindings/0/source", json!(["", "absent", "amq.match", "amq.rabbitmq.trace", "amq.mine"])),
        ("/bindings/0/destination", json!(["absent", ""])),
        ("/bindings/0/destination_type", json!(["exchange", "q", null])),
        ("/bindings/0/routing_key", json!(["", 404, null])),
        ("/bindings/0/arguments", json!([[], null, {"x-match": "most"}, {"a": {"b": null}}])),
        ("/policies/0/priority", json!([-1, 1.5, "1", null])),
        ("/policies/0/apply-to", json!(["streams", "queue", null])),
        ("/policies/0/pattern", json!(["", "(", 1, null])),
        ("/policies/0/definition", json!([{}, [], null, "max-length"])),
        (
            "/policies/0/definition",
            json!([
                {"ha-mode": "all", "ha-params": 1},
                {"ha-mode": "all", "ha-sync-mode": "automatic", "ha-sync-batch-size": 5},
                {"ha-mode": "all", "ha-promote-on-failure": "always", "ha-promote-on-shutdown": "when-synced"},
                {"ha-mode": "all", "ha-sync-mode": "always"},
                {"ha-mode": "exactly", "ha-params": 2},
                {"ha-mode": "exactly", "ha-params": "2"},
                {"ha-mode": "nodes", "ha-params": ["a@b"]},
                {"ha-mode": "nodes", "ha-params": [1]},
                {"ha-sync-mode": "manual"},
                {"ha-sync-batch-size": 5},
            ]),
        ),
        ("/parameters/0/value/definition", json!([{"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "manual"}])),
        ("/parameters/0/value/note", json!(["unknown"])),
        (
            "/permissions",
            json!([[], null, {}, [{"user": "nobody", "vhost": VHOST, "configure": "", "write": "", "read": ""}]]),
        ),
    ] {
        changes.extend(values.as_array().unwrap().iter().map(|value| vec![(place, value.clone())]));
    }
    for mut user in [
        json!({"password": "x"}),
        json!({"tags": ""}),
        json!({"password": "x", "tags": null}),
        json!({"password": "x", "administrator": true}),
        json!({"password": "x", "password_hash": "", "tags": []}),
        json!({"password": 12, "tags": []}),
    ]
    .into_iter()
    .chain(
        ["", "change_me", "abc", "ab==", "ab=", "ab cd", "abc=abcd"].map(|it| json!({"password_hash": it, "tags": []})),
    ) {
        user["name"] = USER.into();
        changes.push(vec![("/users", json!([user]))]);
    }
    for (section, mut permission) in [
        ("/permissions", json!({"configure": "", "write": ".*", "read": ""})),
        ("/permissions", json!({"configure": "*", "write": "", "read": ""})),
        ("/permissions", json!({"configure": "", "write": ""})),
        ("/topic_permissions", json!({"exchange": "absent", "write": "", "read": ""})),
        ("/topic_permissions", json!({"exchange": "amq.topic", "write": "*", "read": ""})),
        ("/topic_permissions", json!({"exchange": "amq.topic", "read": ""})),
    ] {
        (permission["user"], permission["vhost"]) = (USER.into(), VHOST.into());
        changes.push(vec![("/users", json!([{"name": USER, "tags": []}])), (section, json!([permission]))]);
    }
    for (kind, place, values) in [
        ("fanout", "/bindings/0/routing_key", json!([404, null])),
        ("headers", "/bindings/0/routing_key", json!([404])),
        ("topic", "/bindings/0/routing_key", json!(["#.a.#.b.#", 404, null])),
        ("headers", "/bindings/0/arguments", json!([{"x-match": "any-with-x"}, {"x-match": "most"}, {"x-match": 1}])),
        ("x-consistent-hash", "/bindings/0/routing_key", json!(["0", "+2", "10001", "one", 1])),
        (
            "x-consistent-hash",
            "/exchanges/0/arguments",
            json!([{"hash-property": "message_id"}, {"hash-property": "id"}]),
        ),
    ] {
        let values = values.as_array().unwrap().iter().cloned();
        changes.extend(values.map(|value| vec![("/exchanges/0/type", kind.into()), (place, value)]));
    }
    changes
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn rabbitmq_refuses_just_what_is_judged_refused() {
    let (node, mut rng) = (Node::take(), SmallRng::seed_from_u64(3));
    let mut files = Vec::new();
    for change in structural_changes() {
        files.push(change.into_iter().fold(sound_file(files.len()), |file, (place, value)| with(file, place, value)));
    }
    for (section, entry) in sound_file(0).as_object().unwrap().iter().filter(|(section, _)| *section != "vhosts") {
        // 3.13 imports an exchange without `auto_delete`, and then cannot delete the queues that are bound to it.
        let can_go = |field: &&String| section != "exchanges" || *field != "auto_delete";
        for field in entry[0].as_object().unwrap().keys().filter(can_go) {
            let mut file = sound_file(files.len());
            file[section][0].as_object_mut().unwrap().remove(field);
            files.push(file);
        }
    }
    // An import takes the broker a while, and most pairs of setting and value are refused, so draw each kind apart.
    let version: Version = node.ctl(&["version"]).trim().parse().unwrap();
    let is_sound = |file: &str| import::judge(file, Some(version)).unwrap().refusals.is_empty();
    for wants_sound in [true, false].repeat(100) {
        let mut drawn = std::iter::repeat_with(|| with_setting(sound_file(files.len()), &mut rng));
        files.extend(drawn.find(|file| is_sound(&file.to_string()) == wants_sound));
    }
    let files = Vec::from_iter(files.iter().map(Value::to_string));

    // An import can report success and make no queue. Each queue and policy is removed, as they slow the next import.
    let imports = format!(
        "fun(File) -> \
            Outcome = (catch rabbit_definitions:import_raw(File)), \
            Queues = rabbit_amqqueue:list(V = <<{VHOST:?}>>), \
            [catch rabbit_amqqueue:delete(Q, false, false, <<>>) || Q <- Queues], \
            [rabbit_runtime_parameters:clear_component(C, <<>>) || C <- [<<\"policy\">>, <<\"operator_policy\">>]], \
            Outcome =:= ok andalso Queues =/= [] andalso rabbit_vhost:exists(V) \
         end"
    );
    let imported = node.holds_for_each(&imports, &files);
    node.ctl(&["delete_vhost", VHOST]);
    node.ctl(&["delete_user", USER]);
    assert_agree(&files, &imported, is_sound);
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn an_imported_queue_has_the_type_and_the_policy_that_it_has_here() {
    let node = Node::take();
    let version: Version = node.ctl(&["version"]).trim().parse().unwrap();
    let quorum_by_default = || ("/vhosts/0/metadata", json!({"default_queue_type": "quorum"}));
    let locator = || ("/policies/0/definition", json!({"queue-leader-locator": "balanced"}));
    let changes = [
        vec![("/queues/0/type", json!("quorum"))],
        vec![("/vhosts/0/default_queue_type", json!("quorum"))],
        vec![("/vhosts/0/queuetype", json!("quorum"))],
        vec![quorum_by_default(), ("/queues/0/arguments", json!({"x-queue-type": "undefined"}))],
        vec![locator()],
        vec![quorum_by_default(), locator()],
    ];
    let cases = changes.map(|change| {
        let file = with(sound_file(0), "/policies/0/pattern", json!("^q"));
        let file = change.into_iter().fold(file, |file, (place, value)| with(file, place, value)).to_string();
        let definitions = Definitions::from_slice_for(file.as_bytes(), Some(version)).unwrap();
        let queue = &definitions.vhosts[VHOST].queues[0];
        let has_policy = queue.policies().any(|(_, standing)| standing == Standing::Wins);
        format!("rabbit_{}_queue\t{has_policy}\t{file}", queue.settings().queue_type)
    });
    let agrees = format!(
        "fun(Case) -> \
            [Type, HasPolicy, File] = binary:split(Case, <<9>>, [global]), \
            ok = rabbit_definitions:import_raw(File), \
            [Q] = rabbit_amqqueue:list(V = <<{VHOST:?}>>), \
            rabbit_vhost:delete(V, <<>>), \
            Found = [amqqueue:get_type(Q), rabbit_policy:name(Q) =/= none], \
            lists:map(fun erlang:atom_to_binary/1, Found) =:= [Type, HasPolicy] \
         end"
    );
    assert_eq!(node.holds_for_each(&agrees, &cases), [true; 6], "{cases:#?}");
}

#[test]
#[ignore = "needs RabbitMQ: see scripts/broker.sh"]
fn patterns_compile_and_match_as_on_rabbitmq() {
    const PARTS: &str = r"a b A ä 1 . \. - _ ^ $ * + ? | ( ) (?: (?i) (?! (?<= (?<n> [ [^ ] a-z { } {2} {1,} {,2} && < \Q \E
        \w \W \d \s \b \B \< \y \x61 \055 \p{L} [:alpha:] [:^digit:] (a|b) [a-] .*";
    const NAMES: [&str; 7] = ["a", "ab", "A.b", "aa-1", "äb", "b_ {2}", "[a]<&"];
    let (node, mut rng) = (Node::take(), SmallRng::seed_from_u64(2));
    let parts = Vec::from_iter(PARTS.split_whitespace());
    let mut pattern = || String::from_iter((0..rng.random_range(1..7)).map(|_| *parts.choose(&mut rng).unwrap()));
    let patterns = Vec::from_iter((0..4000).map(|_| pattern()));
    let file = |pattern: &str, name: &str| {
        let policy = json!({"name": "p", "pattern": pattern, "definition": {"max-length": 1}});
        json!({"policies": [policy], "exchanges": [{"name": name, "type": "direct"}]}).to_string()
    };

    let compiles = node.holds_for_each("fun(Pattern) -> element(1, re:compile(Pattern)) =:= ok end", &patterns);
    assert_agree(&patterns, &compiles, |it| import::judge(file(it, "x"), None).unwrap().refusals.is_empty());

    // A few, such as a repeated look-ahead, are refused on loading as unsupported.
    let valid = Vec::from_iter(patterns.iter().zip(compiles).filter_map(|(it, compiles)| compiles.then_some(it)));
    let loaded = Vec::from_iter(valid.iter().filter(|it| Definitions::from_slice(file(it, "x").as_bytes()).is_ok()));
    assert!(loaded.len() * 200 >= valid.len() * 199, "{} of {}", loaded.len(), valid.len());
    let pairs =
        Vec::from_iter(loaded.iter().flat_map(|pattern| NAMES.iter().map(move |name| format!("{pattern}\t{name}"))));
    let finds = "fun(Pair) -> [P, Name] = binary:split(Pair, <<9>>), re:run(Name, P, [{capture, none}]) =:= match end";
    assert_agree(&pairs, &node.holds_for_each(finds, &pairs), |pair| {
        let (pattern, name) = pair.split_once('\t').unwrap();
        let definitions = Definitions::from_slice(file(pattern, name).as_bytes()).unwrap();
        definitions.vhosts["/"].exchanges[0].policies().next().is_some()
    });
}
