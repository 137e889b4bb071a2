//! Workers share a queue. Each task goes to one that is free, and comes back if that one fails to acknowledge it.

use std::{thread, time::Duration};

use leveret::{Engine, SharedConsumer};

pub fn run() -> crate::Lines {
    let engine = Engine::start()?;
    engine.declare_queue("tasks")?;
    for task in ["first.", "second...", "third", "fourth.."] {
        engine.publish("", "tasks", task)?;
    }

    // This worker dies with a task in its hands.
    let mut tasks = engine.share("tasks")?;
    drop(tasks.recv()?);

    let workers = [tasks.clone(), tasks].map(|tasks| thread::spawn(|| work(tasks)));
    engine.drain();
    engine.shutdown()?;
    let mut lines = workers.map(|worker| worker.join().expect("a worker panicked")).concat();
    lines.sort();
    Ok(lines)
}

fn work(tasks: SharedConsumer<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    for task in tasks {
        // Each dot stands for some work.
        thread::sleep(Duration::from_millis(10) * task.payload().matches('.').count() as u32);
        lines.push(format!("{} done at attempt {}", task.payload(), task.returns() + 1));
        task.ack();
    }
    lines
}

#[test]
fn every_task_is_done_once() {
    let done = ["first. done at attempt 2", "fourth.. done at attempt 1", "second... done at attempt 1"];
    assert_eq!(run().unwrap(), [&done[..], &["third done at attempt 1"]].concat());
}
