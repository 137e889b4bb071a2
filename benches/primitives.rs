//! The library's `unsafe` types beside what safe code would use in their place. `results/unsafe.md` has the figures.

#![allow(dead_code, unused_imports)]

#[path = "../src/cpu.rs"]
mod cpu;
#[path = "../src/sync/mod.rs"]
mod sync;

use criterion::{Criterion, criterion_group, criterion_main};
use std::hint::black_box;
use std::sync::{Arc, Mutex, mpsc};
use sync::{Claim, Link, Stack, Unique};

/// Gives a message to some queues, takes the copies back, and writes the message again.
fn copies(criterion: &mut Criterion) {
    for count in [1, 4] {
        let (queues, mut group) = (vec![(); count], criterion.benchmark_group(format!("{count} copies")));
        let (mut spare, mut copies) = (Some(Unique::new(0_u64)), Vec::new());
        group.bench_function("Shared", |bencher| {
            bencher.iter(|| {
                let mut message = spare.take().unwrap();
                *message += 1;
                message.distribute(&queues, |(), copy| copies.push(copy));
                spare = black_box(&mut copies).drain(..).find_map(|copy| copy.release());
            })
        });
        let (mut spare, mut copies) = (Some(Arc::new(0_u64)), Vec::new());
        group.bench_function("Arc", |bencher| {
            bencher.iter(|| {
                let mut message = spare.take().unwrap();
                *Arc::get_mut(&mut message).unwrap() += 1;
                copies.extend(std::iter::repeat_n(message, count));
                spare = black_box(&mut copies).drain(..).find(|copy| Arc::strong_count(copy) == 1);
            })
        });
    }
}

/// Passes eight parcels through a queue.
fn queue(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("eight parcels");
    let (stack, mut parcels) = (Stack::default(), Vec::from_iter((0..8).map(Link::new)));
    group.bench_function("Stack", |bencher| {
        bencher.iter(|| {
            parcels.drain(..).for_each(|parcel| stack.push_link(parcel));
            let mut taken = black_box(&stack).take_all();
            parcels.extend(std::iter::from_fn(|| taken.next_link()));
        })
    });
    let ((sender, receiver), mut parcels) = (mpsc::channel(), Vec::from_iter((0..8).map(Box::new)));
    group.bench_function("mpsc", |bencher| {
        bencher.iter(|| {
            parcels.drain(..).for_each(|parcel| sender.send(parcel).unwrap());
            parcels.extend(black_box(&receiver).try_iter());
        })
    });
}

/// Takes a queue's consumer's end, and gives it back.
fn claim(criterion: &mut Criterion) {
    let (mut group, claim, mutex) = (criterion.benchmark_group("claim"), Claim::new(0_u64), Mutex::new(0_u64));
    group.bench_function("Claim", |bencher| bencher.iter(|| black_box(&claim).try_with(|count| *count += 1).unwrap()));
    group.bench_function("Mutex", |bencher| bencher.iter(|| *black_box(&mutex).try_lock().unwrap() += 1));
}

/// Finds the dots of a key, and a tag in a group.
fn vectors(criterion: &mut Criterion) {
    let (mut group, text, tags) = (criterion.benchmark_group("dots and a tag"), *b"order.eu.created", [7; 16]);
    group.bench_function("SSE2", |bencher| {
        bencher.iter(|| cpu::positions_of(b'.', black_box(&text)) ^ cpu::positions_of_tag(7, black_box(&tags)))
    });
    group.bench_function("portable", |bencher| {
        use cpu::portable::{positions_of, positions_of_tag};
        bencher.iter(|| positions_of(b'.', black_box(&text)) ^ positions_of_tag(7, black_box(&tags)))
    });
}

/// Reads 64 scattered entries of a large table, and branches on each as a caller would.
fn prefetching(criterion: &mut Criterion) {
    let scatter =
        |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0x2545_f491_4f6c_dd1d);
    let (mut group, table) = (criterion.benchmark_group("64 cold entries"), Vec::from_iter((0..1 << 24).map(scatter)));
    let mut places = (0..).map(|number| &table[(scatter(number) >> 40) as usize]);
    for (name, prefetches) in [("prefetched", true), ("plain", false)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                let entries: [&u64; 64] = std::array::from_fn(|_| places.next().unwrap());
                entries.iter().filter(|_| prefetches).for_each(|&entry| cpu::prefetch(entry));
                entries.into_iter().filter(|&entry| entry >> 63 == 1).map(black_box).count()
            })
        });
    }
}

criterion_group!(benches, copies, queue, claim, vectors, prefetching);
criterion_main!(benches);
