//! RabbitMQ's six tutorials, in one process.
//!
//!     cargo run --example tutorials

mod t1_hello;
mod t2_work_queues;
mod t3_publish_subscribe;
mod t4_routing;
mod t5_topics;
mod t6_rpc;

/// What a tutorial has to say, line by line.
type Lines = Result<Vec<String>, Box<dyn std::error::Error + Send + Sync>>;

fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    for (title, lines) in [
        ("1. Hello, world", t1_hello::run()?),
        ("2. Work queues", t2_work_queues::run()?),
        ("3. Publish and subscribe", t3_publish_subscribe::run()?),
        ("4. Routing", t4_routing::run()?),
        ("5. Topics", t5_topics::run()?),
        ("6. Remote procedure calls", t6_rpc::run()?),
    ] {
        println!("{title}");
        lines.iter().for_each(|line| println!("    {line}"));
    }
    Ok(())
}
