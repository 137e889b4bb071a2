//! The scenarios and results that were saved with each release still open.

use leveret_loadgen::load_test::results::RunResult;
use leveret_loadgen::load_test::sweep::SweepResult;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Shop, counts};

const FOLDERS: [&str; 2] = ["tests/data/0.1.0", "tests/data/0.2.0"];

/// Whether all that is in `old` is in `new`, in the same place.
fn contains(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => fields.iter().all(|(name, old)| contains(&new[name], old)),
        Value::Array(items) => items.iter().enumerate().all(|(index, old)| contains(&new[index], old)),
        _ => new == old,
    }
}

fn is_read_whole<T: Serialize + DeserializeOwned>(text: &str) -> bool {
    let read: T = serde_json::from_str(text).unwrap();
    contains(&serde_json::to_value(read).unwrap(), &serde_json::from_str(text).unwrap())
}

#[test]
fn results_are_read_whole() {
    for shop in FOLDERS.map(Shop::copy_of) {
        assert!(
            is_read_whole::<RunResult>(&shop.read("run.json"))
                && is_read_whole::<SweepResult>(&shop.read("sweep.json"))
        );
        for file in ["run.json", "sweep.json", "bench.json"] {
            assert!(shop.text(&format!("compare {file} {file}"), 0).0.contains("No regression"));
        }
    }
}

#[test]
fn the_scenario_makes_the_same_traffic_and_its_results_compare() {
    for shop in FOLDERS.map(Shop::copy_of) {
        let (old, new) = (serde_json::from_str(&shop.read("run.json")).unwrap(), shop.json("run scenario.toml", 0));
        let fields = ["published", "size", "expected", "delivered", "dropped", "bindings_hit", "consumers"];
        assert_eq!(counts(&new, fields), counts(&old, fields));

        shop.write("new.json", &new.to_string());
        assert_eq!(shop.json("compare run.json new.json --threshold 1e9%", 0)["ratios"]["expected"], 1.0);
        assert_eq!(shop.json("simulate scenario.toml", 0)["dropped"], old["dropped"]);
    }
}

#[test]
fn the_scenario_simulates_to_the_same_figures() {
    let shop = Shop::copy_of(FOLDERS[1]);
    let mut old: Value = serde_json::from_str(&shop.read("simulate.json")).unwrap();
    for field in ["leveret_version", "command", "machine", "warnings"] {
        old.as_object_mut().unwrap().remove(field).unwrap();
    }
    let new = shop.json("simulate scenario.toml", 0);
    assert!(contains(&new, &old), "{new}");
}
