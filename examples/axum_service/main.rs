//! A web service with a pool of workers, retries, server-sent events, metrics and a graceful shutdown.
//!
//!     cargo run --example axum_service
//!     curl -N localhost:3000/events &
//!     curl -d 'flaky report' localhost:3000/jobs
//!     curl localhost:3000/metrics

#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use futures_util::{Stream, StreamExt};
use leveret::{Engine, ExchangeKind, Overflow, QueueOptions, SharedConsumer};
use tokio::net::TcpListener;

type Bus = Engine<String>;
type Failure = Box<dyn Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let interrupted = async { _ = tokio::signal::ctrl_c().await };
    serve(TcpListener::bind("127.0.0.1:3000").await?, interrupted).await
}

async fn serve(listener: TcpListener, stop: impl Future<Output = ()> + Send + 'static) -> Result<(), Failure> {
    let bus = Bus::start()?;
    bus.declare_exchange("events", ExchangeKind::Topic)?;
    // After three attempts a job is dead-lettered, and so becomes an event too.
    let jobs = QueueOptions::default().capacity(1000).delivery_limit(2);
    bus.declare_queue_with("jobs", jobs.dead_letter_exchange("events").dead_letter_key("job.failed"))?;
    bus.bind("amq.direct", "jobs", "job")?;
    for _ in 0..4 {
        tokio::spawn(work(bus.share("jobs")?, bus.clone()));
    }

    let routes = axum::Router::new()
        .route("/jobs", post(submit))
        .route("/events", get(events))
        .route("/metrics", get(async |State(bus): State<Bus>| bus.metrics().to_prometheus()))
        .with_state(bus.clone());
    let finish = async move {
        stop.await;
        // New jobs are now unroutable. The others are finished, and their events sent.
        _ = bus.unbind("amq.direct", "jobs", "job");
        _ = tokio::time::timeout(Duration::from_secs(30), bus.drain_async()).await;
        // This ends the workers and the event streams.
        _ = bus.shutdown();
    };
    Ok(axum::serve(listener, routes).with_graceful_shutdown(finish).await?)
}

async fn submit(State(bus): State<Bus>, job: String) -> StatusCode {
    match bus.try_publish("amq.direct", "job", job) {
        Ok(outcome) if outcome.queues > 0 => StatusCode::ACCEPTED,
        Err(error) if error.refusal.is_full() => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn work(mut jobs: SharedConsumer<String>, bus: Bus) -> Result<(), Failure> {
    while let Ok(job) = jobs.recv_async().await {
        let fails = job.payload().starts_with("doomed") || (job.payload().starts_with("flaky") && job.returns() == 0);
        if fails {
            let delay = Duration::from_millis(50) * 2_u32.pow(job.returns());
            job.retry_after(delay);
        } else {
            bus.publish_async("events", "job.done", job.payload().clone()).await?;
            job.ack();
        }
    }
    Ok(())
}

async fn events(State(bus): State<Bus>) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, StatusCode> {
    // A slow client loses its oldest events, and holds nobody up. Its queue goes when it does.
    let latest = QueueOptions::default().capacity(256).overflow(Overflow::DropHead);
    let events = bus.subscribe_with("events", ["job.*"], latest).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(Sse::new(events.map(|event| {
        let sent = Event::default().event(event.routing_key()).data(event.payload());
        Ok(if event.missed() > 0 { sent.comment(format!("{} missed", event.missed())) } else { sent })
    })))
}
