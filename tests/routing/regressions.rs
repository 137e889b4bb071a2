//! Inputs that once went wrong.

use leveret::{Binding, Router, TopologyError};

#[test]
fn a_repeated_argument_counts_once_and_unbinds_cleanly() -> Result<(), TopologyError> {
    let router = Router::new();
    let single = |queue: &str| Binding::queue("amq.match", queue, "").arguments([("a", 1)]);
    let doubled = |second| Binding::queue("amq.match", "q", "").arguments([("a", 1), ("a", second)]);
    // So many fill the short list under this condition, and `q` goes elsewhere.
    for name in (0..24).map(|number| number.to_string()).chain(["q".into()]) {
        router.declare_queue(&name)?;
        router.add_binding(&single(&name))?;
    }
    let (queue, headers) = (router.declare_queue("q")?, single("q").arguments);
    let reaches_queue = || router.reader().route("amq.match", "", &headers).unwrap().contains(&queue);

    router.remove_binding(&single("0"))?;
    router.add_binding(&doubled(1))?;
    router.remove_binding(&single("q"))?;
    router.remove_binding(&doubled(1))?;
    assert!(!reaches_queue());
    router.add_binding(&doubled(2))?;
    assert!(reaches_queue());
    Ok(())
}

#[test]
fn a_pattern_that_is_hit_many_times_gives_each_queue_once() -> Result<(), TopologyError> {
    let router = Router::new();
    let queues = router.edit(|edit| {
        let names = (0..1000).map(|number| number.to_string());
        let bind =
            |name: String| edit.declare_queue(&name).and_then(|id| edit.bind("amq.topic", &name, "#.a.#").map(|()| id));
        names.map(bind).collect::<Result<Vec<_>, _>>()
    })?;
    let mut found = router.reader().route("amq.topic", ["a"; 2000].join("."), &[]).unwrap().to_vec();
    found.sort();
    assert_eq!(found, queues);
    Ok(())
}
