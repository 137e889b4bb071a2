//! `leveret sweep`.

use serde_json::Value;

use crate::{Shop, number};

fn column(result: &Value, field: &str) -> Vec<f64> {
    result["points"].as_array().unwrap().iter().map(|point| number(&point[field])).collect()
}

#[test]
fn the_answer_is_the_highest_rate_that_held() {
    let shop = Shop::new();
    let result = shop.json("sweep SHOP --values 1,5G -z 400ms --warmup 0s --max-p99 1m", 0);
    assert_eq!(column(&result, "rate"), [1.0, 5e9]);
    assert_eq!(result["points"][1]["rate_held"], false);
    assert_eq!(result["max_sustained_rate"], 1.0);
    assert!(shop.text("sweep SHOP --values 1,0 -z 1h", 2).1.contains("--values holds 0"));

    assert_eq!(shop.json("sweep SHOP --values 1k -C 10 --max-p99 1ns", 1)["max_sustained_rate"], Value::Null);
}

#[test]
fn a_search_starts_from_the_flat_out_rate() {
    let result = Shop::new().json("sweep SHOP -z 20ms --warmup 0s", 0);
    let rates = column(&result, "rate");
    assert!(rates.len() >= 7 && rates.is_sorted(), "{rates:?}");
    assert!(rates[rates.len() - 1] <= number(&result["flat_out_rate"]));
    assert!(rates.contains(&number(&result["max_sustained_rate"])));
}

#[test]
fn workers_and_sizes_vary() {
    let shop = Shop::new();
    let sweep = |words: &str| shop.json(&format!("sweep {words} -C 100 --warmup 0s"), 0);
    assert_eq!(column(&sweep("SHOP --vary workers --values 0,2"), "workers"), [0.0, 2.0]);
    assert_eq!(column(&sweep("fanout-16 --vary size --values 3,30"), "delivered"), [300.0, 3000.0]);
    assert!(shop.text("sweep SHOP --vary size", 2).1.contains("only a preset"));
    assert!(shop.text("sweep SHOP --vary workers --values 0,1 -C 100", 0).0.contains("█"));
}
