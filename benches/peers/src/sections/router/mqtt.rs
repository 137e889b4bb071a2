//! Matching in MQTT's syntax, against the same table in AMQP's syntax and against published matchers.

use anyhow::{Context, Result, ensure};
use leveret_jobs::Bench;
use leveret_jobs::workload::Workload;
use leveret_loadgen::load_test::bench::routing::Calls;
use leveret_loadgen::support::terminal::thousands;
use leveret_loadgen::support::units::short;

use crate::matchup::{Contender, HERMES, Input, RMQTT};
use crate::page::{Page, percent, times};
use crate::trial::{Samples, Trial, interleave, least};

const MQTT: &str = "`ExchangeKind::Mqtt`";
const AMQP: &str = "`ExchangeKind::Topic`";
const CONTENDERS: [&str; 4] = [MQTT, AMQP, HERMES, RMQTT];

pub fn measure(bench: &Bench) -> Result<Page> {
    let (mut page, mut rows) = (Page::new("MQTT subscriptions"), Vec::new());
    for size in [100, 10_000, 1_000_000] {
        let name = thousands(size as u64);
        let samples = time_table(bench, size).with_context(|| format!("{name} subscriptions"))?;
        let extra = samples.ratio(MQTT, AMQP) - 1.0;
        page.at_most(format_args!("{name} subscriptions: time beyond AMQP's syntax"), extra, 0.1, percent);
        let speedup = least([HERMES, RMQTT].map(|published| samples.ratio(published, MQTT)));
        page.at_least(format_args!("{name} subscriptions: against the fastest published matcher"), speedup, 2.0, times);
        if speedup < 1.0 {
            page.loss(format_args!("{name} MQTT subscriptions: {} of the fastest published matcher.", times(speedup)));
        }
        rows.push([name].into_iter().chain(CONTENDERS.map(|contender| samples.cell(contender, short))).collect());
    }
    page.text(
        "Nanoseconds a message on one thread, in single calls. The time includes splitting the topic and reading every \
         subscriber's id. The tables have the shape of topic-fleet-1m: each device has the filters \
         `tenant/site/device/cmd/#` and `tenant/site/device/state/metric`, and each tenant has `tenant/+/+/state/metric`. \
         hermes-broker-core has NATS's wildcards, so it is given the same table in that syntax.",
    );
    page.table(&[&["Subscriptions"], &CONTENDERS[..]].concat(), rows);
    page.text(
        "rumqttd is not measured, because it has no matcher that can be used alone. Its router tests a new topic against \
         every filter, and caches the answer.",
    );
    Ok(page)
}

fn time_table(bench: &Bench, size: usize) -> Result<Samples> {
    let preset = bench.preset("topic-fleet-1m")?.resized(bench.count(size))?;
    let (mqtt, amqp) = (&Workload::in_mqtt(bench, preset)?, &Workload::new(bench, preset)?);
    let (topics, keys) = (&Input::new(mqtt, &mqtt.traffic)?, &Input::new(amqp, &amqp.traffic)?);
    let (_, expected) = Contender::leveret(amqp, Calls::Single).time(keys);
    let contenders = [
        (MQTT, Contender::leveret(mqtt, Calls::Single), topics),
        (AMQP, Contender::leveret(amqp, Calls::Single), keys),
        (HERMES, Contender::hermes(amqp), keys),
        (RMQTT, Contender::rmqtt(mqtt), topics),
    ];
    let trials = contenders.map(|(name, mut contender, input)| {
        Trial::new(name, move || {
            // The untimed pass brings this contender's table back into the caches, whichever contender came before.
            contender.time(input);
            let (cost, found) = contender.time(input);
            ensure!(found == expected, "found {found:?} in place of {expected:?}");
            Ok(cost)
        })
    });
    interleave(bench.rounds(11), trials)
}
