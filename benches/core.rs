//! Criterion benchmarks of each exchange kind, of edits and of the pipeline, for catching regressions:
//! `cargo bench -p leveret`. The comparison with other crates is in `benches/peers`.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use leveret::{Binding, Builder, Edit, Headers, Message, Query, Router, TopologyError};
use std::hint::black_box;

const QUEUES: usize = 100;
const BINDINGS: usize = 1000;
/// More distinct keys than a reader's cache holds, so that the matchers are what is timed.
const MESSAGES: usize = 1 << 17;
const BATCH: usize = 256;

/// An exchange, its `n`th binding, and a message that matches that binding.
struct Shape {
    exchange: &'static str,
    binding: fn(usize) -> (String, Headers),
    message: fn(usize, usize) -> (String, Headers),
}

fn key(text: String) -> (String, Headers) {
    (text, Headers::new())
}

fn tenant(n: usize) -> (String, Headers) {
    (String::new(), Headers::from([("format", "pdf".into()), ("tenant", format!("t{n}"))]))
}

/// Four of ten headers, with four values each: no condition is selective.
fn dense(n: usize, headers: usize) -> (String, Headers) {
    let header = |at: usize| (format!("h{}", (n + at) % 10), ((n / 10) >> (2 * ((n + at) % 10 % 4)) & 3) as i64);
    let mut headers = Vec::from_iter((0..headers).map(header));
    headers.sort();
    (String::new(), headers.into_iter().collect())
}

const SHAPES: [Shape; 5] = [
    Shape {
        exchange: "amq.direct",
        binding: |n| key(format!("device.{n}")),
        message: |n, _| key(format!("device.{n}")),
    },
    Shape { exchange: "amq.fanout", binding: |_| key(String::new()), message: |_, id| key(id.to_string()) },
    Shape {
        exchange: "amq.topic",
        binding: |n| key(if n % 2 == 0 { format!("*.service{n}.#") } else { format!("eu.service{n}.*.created") }),
        message: |n, id| key(format!("eu.service{n}.{id:x}.created")),
    },
    Shape { exchange: "amq.headers", binding: tenant, message: |n, _| tenant(n) },
    Shape { exchange: "amq.match", binding: |n| dense(n, 4), message: |n, _| dense(n, 10) },
];

impl Shape {
    fn binding(&self, n: usize) -> Binding {
        let (key, arguments) = (self.binding)(n);
        Binding::queue(self.exchange, format!("q{}", n % QUEUES), key).arguments(arguments)
    }

    fn declare(&self, bindings: usize, edit: &mut Edit) -> Result<(), TopologyError> {
        (0..QUEUES).try_for_each(|queue| edit.declare_queue(&format!("q{queue}")).map(drop))?;
        (0..bindings).try_for_each(|n| edit.add_binding(&self.binding(n)))
    }

    fn messages(&self) -> Vec<(String, Headers)> {
        (0..MESSAGES).map(|id| (self.message)(id * 7919 % BINDINGS, id)).collect()
    }
}

fn routing(criterion: &mut Criterion) {
    for shape in &SHAPES {
        let (router, messages) = (Router::new(), shape.messages());
        router.edit(|edit| shape.declare(BINDINGS, edit)).unwrap();
        let (mut reader, exchange) = (router.reader(), router.snapshot().exchange_id(shape.exchange).unwrap());
        let mut batches = messages.chunks(BATCH).cycle();
        let mut group = criterion.benchmark_group(format!("route/{}", shape.exchange));
        group.throughput(Throughput::Elements(BATCH as u64));
        group.bench_function("single", |bencher| {
            bencher.iter(|| {
                for (key, headers) in batches.next().unwrap() {
                    assert!(!black_box(reader.route(exchange, key, headers).unwrap()).is_empty());
                }
            })
        });
        group.bench_function("batch", |bencher| {
            bencher.iter(|| {
                let queries = batches.next().unwrap().iter().map(|(key, headers)| Query::new(exchange, key, headers));
                assert!(reader.route_batch(queries).iter().all(|queues| !black_box(queues.unwrap()).is_empty()));
            })
        });
    }
}

fn edits(criterion: &mut Criterion) {
    for (shape, bindings) in SHAPES.iter().flat_map(|shape| [(shape, 100), (shape, 100_000)]) {
        let (router, extra) = (Router::new(), shape.binding(bindings).arguments([("extra", true)]));
        router.edit(|edit| shape.declare(bindings, edit)).unwrap();
        criterion.bench_function(&format!("bind and unbind/{}/{bindings}", shape.exchange), |bencher| {
            bencher.iter(|| router.add_binding(&extra).and_then(|()| router.remove_binding(&extra)).unwrap())
        });
    }
}

fn pipeline(criterion: &mut Criterion) {
    for (shape, workers) in SHAPES.iter().flat_map(|shape| [(shape, 0), (shape, 1)]) {
        let (engine, messages) = (Builder::new().workers(workers).start::<[u64; 8]>().unwrap(), shape.messages());
        engine.edit(|edit| shape.declare(BINDINGS, edit)).unwrap();
        let (mut publisher, mut consumer, mut batch) = (engine.publisher(), engine.consumer(), Vec::new());
        (0..QUEUES).for_each(|queue| consumer.join(&format!("q{queue}")).unwrap());
        let reading = std::thread::spawn(move || {
            std::iter::from_fn(|| {
                Some(consumer.recv_batch(4096).ok()?.iter().map(|copy| copy.payload()[7]).sum::<u64>())
            })
            .sum::<u64>()
        });
        let mut group = criterion.benchmark_group(format!("pipeline/{}", shape.exchange));
        group.throughput(Throughput::Elements(MESSAGES as u64)).sample_size(10);
        group.bench_function(format!("{workers} workers"), |bencher| {
            bencher.iter(|| {
                for messages in messages.chunks(4 * BATCH) {
                    batch.extend(
                        messages
                            .iter()
                            .map(|(key, headers)| Message::new(shape.exchange, key, [1; 8]).headers(headers.clone())),
                    );
                    publisher.send_batch(&mut batch).unwrap();
                }
                publisher.flush().unwrap()
            })
        });
        engine.shutdown().unwrap();
        assert_eq!(reading.join().unwrap(), engine.stats().enqueued);
    }
}

criterion_group!(benches, routing, edits, pipeline);
criterion_main!(benches);
