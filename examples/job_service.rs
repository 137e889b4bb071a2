//! A mail service with priorities, retries that back off, a dead-letter queue that an operator inspects and replays, and
//! a shutdown with a deadline. `docs/guides/work-queues.md` explains the parts.
//!
//!     cargo run --example job_service

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leveret::{Engine, Message, QueueOptions, SharedConsumer};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Mail = &'static str;

const WORKERS: usize = 4;
const MOST_ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(20);

/// Stands for a mail server, which may be down.
#[derive(Default)]
struct Server {
    is_down: AtomicBool,
    sent: Mutex<Vec<Mail>>,
}

impl Server {
    async fn send(&self, mail: Mail) -> std::result::Result<(), &'static str> {
        if self.is_down.load(Relaxed) {
            return Err("connection refused");
        }
        self.sent.lock().unwrap().push(mail);
        Ok(())
    }
}

struct Service {
    engine: Engine<Mail>,
    workers: JoinSet<()>,
}

impl Service {
    fn start(server: &Arc<Server>) -> Result<Self> {
        let engine = Engine::start()?;
        let options = QueueOptions::default().capacity(10_000).max_priority(9);
        engine.declare_queue_with("mail", options.dead_letter_exchange("").dead_letter_key("failed"))?;
        engine.declare_queue("failed")?;
        let mut workers = JoinSet::new();
        for _ in 0..WORKERS {
            workers.spawn(work(engine.share("mail")?, Arc::clone(server)));
        }
        Ok(Self { engine, workers })
    }

    /// Waits while the queue is full, which it is when an outage has filled it with retries.
    async fn submit(&self, mail: Mail, priority: u8, delay: Duration) -> Result<()> {
        self.engine.send_async(Message::new("", "mail", mail).priority(priority).delay(delay)).await?;
        Ok(())
    }

    /// What has failed for good, and why. Looking changes nothing.
    fn failures(&self) -> Result<Vec<String>> {
        let failed = self.engine.peek("failed", 100)?;
        Ok(failed.iter().map(|it| format!("{}: {}", it.payload(), it.rejection_cause().unwrap_or("?"))).collect())
    }

    fn replay_failures(&self) -> Result<()> {
        // Taken first, so that a mail which fails again at once is not replayed for ever.
        let failures = Vec::from_iter(self.engine.share("failed")?.try_iter());
        Ok(failures.into_iter().try_for_each(|failure| failure.replay())?)
    }

    /// Gives the workers until the deadline, and returns every mail that has not been sent.
    async fn stop(mut self, deadline: Duration) -> Result<Vec<Mail>> {
        self.engine.shutdown()?;
        let _ = tokio::time::timeout(deadline, async { while self.workers.join_next().await.is_some() {} }).await;
        // A worker that is cancelled drops its mail, which puts that mail back in the queue.
        self.workers.shutdown().await;
        Ok(self.engine.take_remaining().into_iter().map(|mail| mail.into_payload()).collect())
    }
}

/// Ends after a shutdown, once no mail can come back for a retry.
async fn work(mut jobs: SharedConsumer<Mail>, server: Arc<Server>) {
    while let Ok(job) = jobs.recv_async().await {
        let failures = job.returns();
        match server.send(job.payload()).await {
            Ok(()) => job.ack(),
            Err(_) if failures + 1 < MOST_ATTEMPTS => job.retry_after(FIRST_BACKOFF * 2u32.pow(failures)),
            Err(cause) => job.reject_with(cause),
        }
    }
}

/// Returns what happened, line by line.
async fn a_day_in_the_life() -> Result<Vec<String>> {
    let server = Arc::new(Server::default());
    let service = Service::start(&server)?;
    let mut log = Vec::new();

    service.submit("newsletter", 0, Duration::ZERO).await?;
    service.submit("password reset", 9, Duration::ZERO).await?;
    service.engine.drain_async().await;

    server.is_down.store(true, Relaxed);
    service.submit("invoice", 5, Duration::ZERO).await?;
    service.engine.drain_async().await;
    log.push(format!("failed: {:?}", service.failures()?));

    server.is_down.store(false, Relaxed);
    service.replay_failures()?;
    service.submit("reminder", 0, Duration::from_secs(86_400)).await?;
    let unsent = service.stop(Duration::from_millis(100)).await?;
    log.push(format!("sent: {:?}", server.sent.lock().unwrap()));
    log.push(format!("saved for the next start: {unsent:?}"));
    Ok(log)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    a_day_in_the_life().await?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

#[tokio::test]
async fn every_mail_is_sent_by_priority_or_saved() -> Result<()> {
    let expected = [
        r#"failed: ["invoice: connection refused"]"#,
        r#"sent: ["password reset", "newsletter", "invoice"]"#,
        r#"saved for the next start: ["reminder"]"#,
    ];
    assert_eq!(a_day_in_the_life().await?, expected);
    Ok(())
}
