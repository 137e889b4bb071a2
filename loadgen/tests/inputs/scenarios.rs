use std::fs;
use std::path::Path;
use std::time::Duration;

use leveret::{Overflow, Value};
use leveret_loadgen::input::scenario::{Arrival, Consumers, Delay, Pace};
use leveret_loadgen::input::traffic::Purpose;
use leveret_loadgen::input::{Source, SourceArgs};

use crate::{data, load};

fn scenario(text: &str, args: SourceArgs) -> Result<Source, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(data("definitions/shop/definitions.json"), folder.path().join("shop.json")).unwrap();
    let path = folder.path().join("test.toml");
    fs::write(&path, text).unwrap();
    load(&path, args)
}

#[test]
fn the_examples_and_the_manual_load() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = fs::read_to_string(package.join("../docs/reference/scenarios.md")).unwrap();
    let text = manual.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    scenario(&format!("cycle = 100\n{text}"), SourceArgs::default()).unwrap().given_messages().unwrap();

    let mut examples: Vec<_> =
        package.join("scenarios").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    examples.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    assert!(examples.len() > 3);
    for path in examples {
        let source = load(&path, SourceArgs::default()).unwrap();
        source.scenario.unwrap().messages(1).take(100).for_each(|message| drop(message.unwrap()));
    }
}

const FULL: &str = r#"
topology = "shop.json"
seed = 7
cycle = 4000

[load]
rate = "2.5k"
burst = 50
warmup = "1.5s"

[[stream]]
exchange = "shop.events"
weight = 3
key = "order.{id}"
size = "{10..12}"

[[stream]]
exchange = "amq.headers"
headers = { n = { int = "{7..7}" }, text = "7", CC = ["k{1..1}"], pick = { one_of = [true] } }

[[queue]]
name = "audit.log"
delay = "2ms"
max_length = 9
overflow = "drop-head"
"#;

#[test]
fn a_scenario_sets_load_limits_and_traffic() {
    let source = scenario(FULL, SourceArgs::default()).unwrap();
    let described = source.scenario.as_ref().unwrap();
    assert_eq!(described.load.rate, Some(2500.0));
    assert_eq!(described.load.arrival, Arrival::Burst(50.try_into().unwrap()));
    assert_eq!(described.load.warmup, Some(Duration::from_millis(1500)));
    let slow =
        Consumers { pace: Some(Pace::Delay(Delay::fixed(Duration::from_millis(2)))), ..Consumers::of("audit.log") };
    assert_eq!(described.consumers, [slow]);
    let queue = source.topology().unwrap().queues.iter().find(|queue| &*queue.name == "audit.log").unwrap();
    assert_eq!((queue.options.capacity, queue.options.overflow), (Some(9), Overflow::DropHead));

    let traffic = source.traffic(Purpose::Engine).unwrap();
    let (orders, others): (Vec<_>, Vec<_>) = (0..4000).partition(|&index| traffic.get(index).headers.is_empty());
    assert!((2850..3150).contains(&orders.len()));
    assert_eq!(traffic.distinct_keys(), orders.len() + 1);
    assert!(orders.iter().all(|&index| matches!(traffic.payload_size(index), Some(10..=12))));
    assert_eq!(traffic.payload_size(others[0]), None);
    let cc = Value::Array([Value::from("k1")].into());
    let headers = [("CC", cc), ("n", 7.into()), ("pick", true.into()), ("text", "7".into())];
    assert_eq!(traffic.publish(others[0]).headers, headers.into());
}

#[test]
fn the_seed_flag_overrides_the_file() {
    let messages =
        |seed| scenario(FULL, SourceArgs { seed, ..SourceArgs::default() }).unwrap().given_messages().unwrap();
    assert!(messages(None) == messages(Some(7)));
    assert!(messages(None) != messages(Some(8)));
}

#[test]
fn mistakes_get_their_line_and_a_suggestion() {
    for (rest, expected) in [
        ("[load]\nraet = 5", r#"line 3: unknown field `raet`; did you mean "rate"?"#),
        ("[load]\narrival = 'poison'", r#"did you mean "poisson"?"#),
        ("[load]\nduration = 10", "line 3: expected a time with its unit"),
        ("[load]\narrival = 'burst'", "line 3: say how many"),
        ("[[streams]]\nexchange = ''", r#"did you mean "stream"?"#),
        ("[[stream]]\nexchange = 'shop.event'", r#"line 3: no exchange "shop.event"; did you mean "shop.events"?"#),
        ("[[stream]]\nexchange = 'shop.audit'", "is internal"),
        ("[[stream]]\nexchange = ''\nkey = '{9..1}'", "line 4: in {9..1}: the range ends before it starts"),
        ("[[stream]]\nexchange = ''\nweight = -1", "line 4: a weight must be"),
        ("[[stream]]\nexchange = ''\nsize = 99_000_000", "line 4: size must be from 0"),
        (&format!("[[stream]]\nexchange = ''\nkey = '{}'", "k".repeat(5000)), "line 4: the routing key has 5000 bytes"),
        ("[load]\npublishers = 5000", "line 3: expected a whole number from 1 to 1,024"),
        ("[load]\nsize = 99_000_000", "line 3: expected a whole number from 0 to 16,777,216"),
        ("[load]\nrate = 1e12", "line 3: a rate is from"),
        ("[load]\nduration = '0s'", "line 3: duration must be more than zero"),
        ("[load]\nmax_dropped = 0.5", "line 3: expected a number of copies"),
        ("[load]\nrate = 5\n[[phase]]\nrate = 5\nduration = '1s'", "line 3: phases take the place"),
        ("[[phase]]\nrate = 5", "missing field `duration`"),
        ("[[phase]]\nrate = 0\nduration = '1s'", "line 4: every phase's rate is zero"),
        ("[[queue]]\nname = 'audit.log'\nconsumers = 1e9", "line 4: expected a whole number from 0 to 65,535"),
        ("[[queue]]\nname = 'audit.log'\ndelay = '9ms..1ms'", "line 4: the range ends before it starts"),
        ("[[queue]]\nname = 'nothing.*'", r#"line 3: no queue matches "nothing.*""#),
        ("[[queue]]\nname = 'audit.log'\nreject = 2", "line 4: expected a share from 0 to 1"),
        ("[[queue]]\nname = 'audit.lgo'", r#"line 3: no queue "audit.lgo"; did you mean "audit.log"?"#),
        ("version = 2\nnovelty = true", "line 2: this leveret reads scenarios of version 1, not 2"),
    ] {
        let source = scenario(&format!("topology = 'shop.json'\n{rest}"), SourceArgs::default());
        let error = source.and_then(|source| source.given_messages().map_err(|error| error.to_string())).unwrap_err();
        assert!(error.contains("test.toml") && error.contains(expected), "{error}");
    }
}

#[test]
fn heavy_messages_make_a_shorter_cycle_unless_the_file_insists() {
    let headers: Vec<_> = (0..1024).map(|name| format!("h{name} = '{{uuid}}'")).collect();
    let stream = format!("[[stream]]\nexchange = ''\nheaders = {{ {} }}", headers.join(", "));
    let source = scenario(&format!("topology = 'shop.json'\n{stream}"), SourceArgs::default()).unwrap();
    assert!(source.scenario.unwrap().messages(1).size_hint().1 < Some(2000));

    let insistent = scenario(&format!("topology = 'shop.json'\ncycle = 200_000\n{stream}"), SourceArgs::default());
    assert!(insistent.err().unwrap().contains("test.toml: line 2: cycle is too long"));
}
