//! Models of the ring between a publisher and its worker: messages keep their order, and none is lost when the ring or
//! the engine closes.

use super::*;
use crate::engine::ring::Progress;

fn through_a_ring(options: QueueOptions) -> Arc<Engine<Payload>> {
    start(Builder::new().workers(1).force_path(Path::Ring), options)
}

#[test]
fn message_is_delivered_in_order_however_the_ring_closes() {
    explore_fully_fenced(2, || {
        let engine = through_a_ring(holding(30));
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
        (1..=3).for_each(|number| send(&mut publisher, &[number]).unwrap());
        publisher.send(Message::new("", "q", Track::new(4)).mandatory()).unwrap();
        assert_eq!(ready(&mut consumer), [1, 2, 3, 4]);
        assert_eq!(publisher.flush().unwrap().routed, 4);
    });
}

#[test]
fn flush_comes_after_the_workers_pushes() {
    explore(2, || {
        let engine = through_a_ring(holding(30));
        let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
        (1..=2).for_each(|number| send(&mut publisher, &[number]).unwrap());
        assert_eq!(publisher.flush().unwrap().routed, 2);
        assert_eq!(ready(&mut consumer), [1, 2]);
        assert!(engine.stats().routed_by_workers > 0);
    });
}

#[test]
fn publish_that_races_shutdown_is_delivered_or_refused() {
    for (path, workers, preemptions) in [(Path::Direct, 0, 3), (Path::Bulk, 0, 3), (Path::Ring, 1, 2)] {
        explore(preemptions, move || {
            let engine = start(Builder::new().workers(workers).force_path(path), holding(30));
            let (mut publisher, mut consumer) = (engine.publisher(), engine.consume("q").unwrap());
            send(&mut publisher, &[1]).unwrap();
            let racing = spawn(&engine, move |_| send(&mut publisher, &[2]).is_ok());
            engine.shutdown().unwrap();
            let received = consumer.iter().count();
            assert_eq!(received, 1 + usize::from(racing.join().unwrap()));
        });
    }
}

#[test]
fn progress_is_seen_after_the_workers_pushes() {
    assert_synchronizes(Progress::default, |progress| progress.advance(1), |progress| progress.delivered() == 1);
}

#[test]
fn view_is_found_old_after_the_new_one_is_in_place() {
    let with_view = || {
        let engine = without_workers(holding(2));
        (engine.core().view(), engine)
    };
    let is_old = |(view, engine): &(Arc<_>, Arc<Engine<Payload>>)| !engine.core().is_current(view);
    assert_synchronizes(with_view, |(_, engine)| _ = engine.declare_queue("new"), is_old);
}
