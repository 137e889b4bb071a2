//! A request names the key to reply to, and carries an id that tells the replies apart.

use std::error::Error;
use std::thread;

use leveret::{Engine, Message, SharedConsumer, Value};

pub fn run() -> crate::Lines {
    let engine = Engine::start()?;
    engine.declare_queue("fibonacci")?;
    let (requests, same_engine) = (engine.share("fibonacci")?, engine.clone());
    let server = thread::spawn(move || serve(requests, &same_engine));

    let (mut replies, mut lines) = (engine.subscribe("amq.direct", ["client-1"])?, Vec::new());
    for (id, number) in [(1, 10), (2, 30)] {
        let headers = [("reply-to", Value::from("client-1")), ("correlation-id", Value::from(id))];
        engine.send(Message::new("", "fibonacci", number).headers(headers))?;
        let reply = replies.iter().find(|reply| reply.headers().get("correlation-id") == Some(&Value::from(id)));
        lines.push(format!("fib({number}) = {}", reply.ok_or("the server has gone")?.payload()));
    }
    engine.shutdown()?;
    server.join().expect("the server panicked")?;
    Ok(lines)
}

fn serve(requests: SharedConsumer<u64>, engine: &Engine<u64>) -> Result<(), Box<dyn Error + Send + Sync>> {
    for request in requests {
        let Some(reply_to) = request.headers().get("reply-to").and_then(Value::as_str) else {
            request.reject();
            continue;
        };
        let (answer, _) = (0..*request.payload()).fold((0, 1), |(this, next), _| (next, this + next));
        engine.send(Message::new("amq.direct", reply_to, answer).headers(request.headers().clone()))?;
        request.ack();
    }
    Ok(())
}

#[test]
fn each_request_gets_its_own_reply() {
    assert_eq!(run().unwrap(), ["fib(10) = 55", "fib(30) = 832040"]);
}
