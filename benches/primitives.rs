//! The library's `unsafe` types beside what safe code would use in their place. `results/unsafe.md` has the figures.

#![allow(dead_code, unused_imports)]

#[path = "../src/ablation.rs"]
mod ablation;
#[path = "../src/clock.rs"]
mod clock;
#[path = "../src/cpu.rs"]
mod cpu;
#[path = "../src/id.rs"]
mod id;
#[path = "../src/sync/mod.rs"]
mod sync;

use criterion::{Criterion, criterion_group, criterion_main};
use std::hint::black_box;
use std::sync::{Arc, Mutex, mpsc};
use sync::{Cursor, Item, List, Run, TryLock, Unique, epoch};

type Message = [u64; 16];

/// Gives a message to some queues, and drops the copies.
fn copies(criterion: &mut Criterion) {
    for count in [1, 4] {
        let mut group = criterion.benchmark_group(format!("{count} copies"));
        group.bench_function("Shared", |bencher| {
            bencher.iter(|| Unique::new(Message::default).split(count).for_each(|copy| drop(black_box(copy))))
        });
        group.bench_function("Arc", |bencher| {
            let copies = || std::iter::repeat_n(Arc::new(Message::default()), count);
            bencher.iter(|| copies().for_each(|copy| drop(black_box(copy))))
        });
    }
}

/// Makes 256 messages on this thread, and has another read and drop them.
fn hand_over(criterion: &mut Criterion) {
    fn bench<M: std::ops::Deref<Target = Message> + Send>(bencher: &mut criterion::Bencher, make: impl Fn() -> M) {
        let (sender, receiver) = mpsc::sync_channel::<Vec<M>>(16);
        std::thread::scope(|scope| {
            scope.spawn(|| receiver.into_iter().flatten().map(|message| message[15]).sum::<u64>());
            bencher.iter(move || sender.send((0..256).map(|_| make()).collect()));
        });
    }
    let mut group = criterion.benchmark_group("256 messages to another thread");
    group.bench_function("pool", |bencher| bench(bencher, || Unique::new(Message::default)));
    group.bench_function("Box", |bencher| bench(bencher, Box::<Message>::default));
}

/// Gives 256 messages to 16 queues, whose consumers drop them as batches.
fn runs(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("256 messages to 16 queues");
    let messages = || (0..256).map(|_| Unique::new(Message::default));
    group.bench_function("Run", |bencher| bencher.iter(|| black_box(Vec::from_iter(Run::split(messages(), 16)))));
    group.bench_function("Vec", |bencher| {
        bencher.iter(|| black_box(vec![Vec::from_iter(messages().map(Unique::share)); 16]))
    });
}

/// Passes eight messages through a queue.
fn queue(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("eight messages");
    let (list, mut cursor) = (List::new(), Cursor::default());
    let mut items = Vec::from_iter((0..8).map(|_| Item::One(Unique::new(|| 0).share())));
    group.bench_function("List", |bencher| {
        bencher.iter(|| {
            let guard = epoch::pin();
            items.drain(..).for_each(|item| assert!(list.push_before(u64::MAX, item, &guard).is_ok()));
            items.extend(std::iter::from_fn(|| black_box(&list).pop_before(u64::MAX, &mut cursor)).map(|it| it.1));
        })
    });
    let ((sender, receiver), mut items) = (mpsc::channel(), Vec::from_iter((0..8).map(Box::new)));
    group.bench_function("mpsc", |bencher| {
        bencher.iter(|| {
            items.drain(..).for_each(|item| sender.send(item).unwrap());
            items.extend(black_box(&receiver).try_iter());
        })
    });
}

/// Uses a value that another thread could take away.
fn lock(criterion: &mut Criterion) {
    let (mut group, lock, mutex) = (criterion.benchmark_group("lock"), TryLock::new(0_u64), Mutex::new(0_u64));
    group.bench_function("TryLock", |bencher| bencher.iter(|| *black_box(&lock).try_lock().unwrap() += 1));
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

criterion_group!(benches, copies, hand_over, runs, queue, lock, vectors, prefetching);
criterion_main!(benches);
