//! The map from queue ids to a caller's values. `examples/own_queues.rs` tests it under churn.

use std::sync::Arc;

use leveret::{QueueId, QueueMap, Router};

/// Ids that have had the same index, oldest first.
fn successors() -> [QueueId; 3] {
    let router = Router::new();
    let ids = ["a", "b", "c"].map(|name| (router.declare_queue(name).unwrap(), router.delete_queue(name).unwrap()).0);
    assert!(ids.iter().all(|id| id.index() == 0));
    ids
}

#[test]
fn a_stale_id_reads_changes_and_removes_only_its_own_value() {
    let (map, [oldest, stale, current]) = (QueueMap::new(), successors());
    assert_eq!(map.insert(current, "current"), None);
    assert_eq!((map.get(stale), map.remove(stale)), (None, None));
    assert_eq!(map.insert(stale, "late"), None);
    assert_eq!(map.insert(stale, "later"), Some(Arc::new("late")));

    let mut visited = Vec::new();
    map.for_each(&[oldest, stale, current], |id, value| visited.push((id, *value)));
    assert_eq!(visited, [(stale, "later"), (current, "current")]);
    assert_eq!(map.remove(stale), Some(Arc::new("later")));
    assert_eq!(map.get(current), Some(Arc::new("current")));
}

#[test]
fn a_value_that_is_removed_during_a_visit_is_dropped_after_it() {
    let (map, [queue, ..], value) = (QueueMap::new(), successors(), Arc::new(()));
    map.insert(queue, Arc::clone(&value));
    map.for_each(&[queue], |id, visited| {
        map.remove(id);
        assert_eq!(Arc::strong_count(visited), 2);
    });
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn writers_that_race_lose_nothing() {
    let (router, map) = (Router::new(), QueueMap::new());
    let queues = Vec::from_iter((0..2000).map(|number| router.declare_queue(&format!("q{number}")).unwrap()));
    std::thread::scope(|scope| {
        for part in queues.chunks(500) {
            scope.spawn(|| part.iter().for_each(|&queue| drop(map.insert(queue, queue))));
        }
    });
    assert!(queues.iter().all(|&queue| map.get(queue) == Some(Arc::new(queue))));
}
