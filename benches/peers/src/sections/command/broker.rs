//! RabbitMQ beside the engine, and the load generator beside a bare loop over its AMQP client.

use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use futures_util::{StreamExt, TryStreamExt, stream};
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::{Channel, Connection};
use leveret_jobs::Bench;
use leveret_loadgen::support::terminal::thousands;
use leveret_loadgen::support::units::short;

use crate::command::leveret;
use crate::page::{Page, times};
use crate::trial::{Samples, turns};

const WORKLOADS: [&str; 4] = ["fanout-16", "topic-events-100", "headers-100", "direct-1k"];

/// The defaults of `leveret run --uri`.
const CONFIRM_WINDOW: usize = 1000;
const PREFETCH: u16 = 500;
const PAYLOAD: [u8; 64] = [0; 64];

/// One timed run.
struct Sample {
    messages: f64,
    seconds: f64,
    cpu_seconds: f64,
}

impl Sample {
    fn of_run(arguments: &[&str]) -> Result<Self> {
        let run = leveret(&[&["run", "--json"], arguments].concat())?;
        Ok(Self {
            messages: run.number("published")?,
            seconds: run.number("seconds")?,
            cpu_seconds: run.number("cpu_seconds")?,
        })
    }
}

/// Each contender's messages a second, cores in use, and microseconds of CPU a message.
#[derive(Default)]
struct Figures {
    rate: Samples,
    cores: Samples,
    cost: Samples,
}

impl Figures {
    fn interleaved(rounds: usize, contenders: &[(&str, &dyn Fn() -> Result<Sample>)]) -> Result<Self> {
        let mut figures = Self::default();
        for (name, measure) in (0..rounds).flat_map(|round| turns(round, contenders.len())).map(|turn| contenders[turn])
        {
            let Sample { messages, seconds, cpu_seconds } = measure().with_context(|| name.to_owned())?;
            figures.rate.add(name, messages / seconds);
            figures.cores.add(name, cpu_seconds / seconds);
            figures.cost.add(name, 1e6 * cpu_seconds / messages);
        }
        Ok(figures)
    }
}

/// Needs the node of `scripts/broker.sh with`.
pub fn measure(bench: &Bench) -> Result<Option<Page>> {
    let Ok(uri) = env::var("LEVERET_TEST_URI") else { return Ok(None) };
    let mut page = Page::new("RabbitMQ");
    page.text(
        "A networked broker does far more work than an in-process engine. It frames and parses each message, crosses \
         sockets twice, confirms, tracks acknowledgements and can write to disk. These figures show what leaving the \
         process costs; they do not rank two routers.",
    );
    page.text(
        "The broker is the one RabbitMQ node of `scripts/broker.sh`, on loopback and on the same cores as the load \
         generator, with classic queues and transient messages. This page is rewritten only when the benchmarks run \
         under `scripts/broker.sh with`.",
    );
    beside_the_engine(bench, &uri, &mut page)?;
    beside_a_bare_loop(bench, &uri, &mut page)?;
    Ok(Some(page))
}

fn beside_the_engine(bench: &Bench, uri: &str, page: &mut Page) -> Result<()> {
    let length = format!("{}ms", bench.millis(1000).as_millis());
    let rows = WORKLOADS.map(|name| {
        let arguments = [name, "--duration", &length, "--warmup", "100ms"];
        let (engine, broker) =
            (|| Sample::of_run(&arguments), || Sample::of_run(&[&arguments[..], &["--uri", uri]].concat()));
        let Figures { rate, cores, .. } =
            Figures::interleaved(bench.rounds(3), &[("engine", &engine), ("broker", &broker)])?;
        Ok(vec![
            name.to_owned(),
            rate.cell("engine", short),
            rate.cell("broker", short),
            format!("{:.2}", cores.median("broker")),
        ])
    });
    page.heading("The same workloads");
    page.text(
        "Messages a second from `leveret run`, flat out, without and with `--uri`. Every copy is checked in both.",
    );
    let columns = ["Workload", "Engine", "RabbitMQ", "Cores that the generator used against RabbitMQ"];
    page.table(&columns, rows.into_iter().collect::<Result<Vec<_>>>()?);
    Ok(())
}

fn beside_a_bare_loop(bench: &Bench, uri: &str, page: &mut Page) -> Result<()> {
    let (count, folder) = (bench.count(30_000), tempfile::tempdir()?);
    let file = folder.path().join("one-queue.json").display().to_string();
    fs::write(&file, r#"{"queues": [{"name": "only"}]}"#)?;
    let messages = folder.path().join("messages.jsonl").display().to_string();
    fs::write(&messages, r#"{"exchange": "", "routing_key": "only"}"#)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let generator = || Sample::of_run(&[&file, "--messages", &messages, "--count", &count.to_string(), "--uri", uri]);
    let contenders: [(_, &dyn Fn() -> _); 2] =
        [("`leveret run`", &generator), ("bare lapin loop", &|| runtime.block_on(bare_loop(uri, count)))];
    let Figures { rate, cores, cost } = Figures::interleaved(bench.rounds(5), &contenders)?;

    page.heading("The generator beside a bare loop");
    page.text(format_args!(
        "{} messages through one queue, with the same confirm window, prefetch and batched acknowledgements. The \
         bare loop pipelines its publishes too, but checks and times nothing. The generator reaches {} its rate.",
        thousands(count as u64),
        times(rate.median(contenders[0].0) / rate.median(contenders[1].0)),
    ));
    let row = |name: &str| {
        vec![
            name.to_owned(),
            rate.cell(name, short),
            format!("{:.2}", cores.median(name)),
            format!("{:.1} µs", cost.median(name)),
        ]
    };
    page.table(&["Client", "Messages a second", "Cores", "CPU a message"], contenders.map(|(name, _)| row(name)));
    Ok(())
}

async fn open(uri: &str) -> lapin::Result<(Connection, Channel)> {
    let connection = Connection::connect(uri, Default::default()).await?;
    let channel = connection.create_channel().await?;
    Ok((connection, channel))
}

/// Sends `count` messages through a queue that the broker names, and that goes with its connection.
async fn bare_loop(uri: &str, count: usize) -> Result<Sample> {
    let ((_publishing, outward), (_consuming, inward)) = (open(uri).await?, open(uri).await?);
    outward.confirm_select(Default::default()).await?;
    inward.basic_qos(PREFETCH, Default::default()).await?;
    let queue = inward.queue_declare("".into(), QueueDeclareOptions::exclusive(), Default::default()).await?;
    let deliveries =
        inward.basic_consume(queue.name().clone(), "".into(), Default::default(), Default::default()).await?;

    let (start, cpu) = (Instant::now(), ProcessTime::now());
    let consumer = tokio::spawn(deliveries.take(count).try_for_each(async |delivery| {
        if delivery.delivery_tag.is_multiple_of(u64::from(PREFETCH / 2)) {
            delivery.ack(BasicAckOptions { multiple: true }).await?;
        }
        Ok(())
    }));
    let publish = async |_| {
        let (options, properties) = Default::default();
        let confirm = outward.basic_publish("".into(), queue.name().clone(), options, &PAYLOAD, properties).await?;
        ensure!(confirm.await?.is_ack(), "the broker refused a message");
        Ok(())
    };
    stream::iter(0..count).map(&publish).buffer_unordered(CONFIRM_WINDOW).try_collect::<()>().await?;
    consumer.await??;
    Ok(Sample {
        messages: count as f64,
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: cpu.elapsed().as_secs_f64(),
    })
}
