//! One publisher: a connection of its own, and a window of messages that await their confirms.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use lapin::{Channel, Event};

use super::connection::link::{Link, plainly, within};
use super::session::Session;
use crate::load_test::backend_api::{Obstacle, Sender, Sent, Stamp};
use crate::support::interrupt;

/// How long a flush sleeps between looks at Ctrl-C.
const NAP: Duration = Duration::from_millis(100);
/// After Ctrl-C, the longest wait for a confirm.
const HURRY: Duration = Duration::from_secs(1);

/// Resolves to whether the broker took the message.
type Confirm = MaybeDone<BoxFuture<'static, lapin::Result<bool>>>;

pub struct Publisher<'a> {
    session: &'a Session<'a>,
    channel: Arc<Channel>,
    events: BoxStream<'static, Event>,
    /// By ticket, oldest first.
    window: VecDeque<(u64, Confirm)>,
    /// The last confirm, or the publish that ended an empty window.
    waiting_since: Instant,
    /// The broker's reason, while it blocks publishers.
    blocked: Option<String>,
    unconfirmed: Vec<Range<u64>>,
    payload: Vec<u8>,
    link: Link,
}

impl<'a> Publisher<'a> {
    pub fn open(session: &'a Session<'a>, link: Link) -> Result<Self> {
        let channel = link.channel()?;
        link.call(channel.confirm_select(Default::default())).context("cannot ask for publisher confirms")?;
        Ok(Self {
            session,
            channel: Arc::new(channel),
            events: link.connection.events_listener().boxed(),
            window: VecDeque::new(),
            waiting_since: Instant::now(),
            blocked: None,
            unconfirmed: Vec::new(),
            payload: Vec::new(),
            link,
        })
    }

    fn publish(&mut self, position: usize, stamp: Stamp) -> Result<()> {
        let (exchange, key, properties) = self.session.encode(position)?;
        self.payload.resize(self.session.plan.size(position).max(Stamp::LEAST_BYTES), 0);
        stamp.write_to(&mut self.payload);
        let (channel, payload) = (self.channel.clone(), self.payload.clone());
        let publish = async move {
            let written = channel.basic_publish(exchange, key, Default::default(), &payload, properties).await?;
            drop(payload);
            Ok(written.await?.is_ack())
        };
        // The first poll queues the frames. Waiting for each message to be written would cost a thread switch apiece.
        let mut confirm = maybe_done(publish.boxed());
        (&mut confirm).now_or_never();
        if self.window.is_empty() {
            self.waiting_since = Instant::now();
        }
        self.window.push_back((stamp.ticket, confirm));
        Ok(())
    }

    /// Takes in the confirms that have come, after waiting up to `patience` for the oldest.
    fn settle(&mut self, patience: Duration) -> Result<()> {
        if let Some((_, oldest)) = self.window.front_mut().filter(|_| !patience.is_zero()) {
            within(patience, oldest);
        }
        let before = self.window.len();
        while let Some((ticket, oldest)) = self.window.front_mut() {
            let ticket = *ticket;
            let Some(outcome) = take_ready(oldest) else { break };
            self.window.pop_front();
            self.record(ticket, &outcome);
            outcome.map_err(plainly).map_err(|error| self.cause().unwrap_or(error)).context("publishing failed")?;
        }
        if self.window.len() < before {
            self.waiting_since = Instant::now();
        }
        self.check_progress()
    }

    fn record(&mut self, ticket: u64, outcome: &lapin::Result<bool>) {
        // A nack is how a full reject-publish queue says so. Without such a queue, it means that the broker failed.
        if outcome.as_ref().is_ok_and(|&acked| acked || self.session.some_queue_refuses) {
            return;
        }
        match self.unconfirmed.last_mut() {
            Some(range) if range.end == ticket => range.end += 1,
            _ => self.unconfirmed.push(ticket..ticket + 1),
        }
    }

    /// Catches up with the connection's events, and returns the first error among them.
    fn cause(&mut self) -> Option<anyhow::Error> {
        while let Some(Some(event)) = self.events.next().now_or_never() {
            match event {
                Event::ConnectionBlocked(reason) => self.blocked = Some(reason),
                Event::ConnectionUnblocked => self.blocked = None,
                Event::Error(error) => return Some(plainly(error)),
                _ => {}
            }
        }
        None
    }

    fn check_progress(&mut self) -> Result<()> {
        if let Some(error) = self.cause() {
            return Err(error.context("publishing failed"));
        }
        let limit = if interrupt::requested() { HURRY } else { self.link.timeout };
        if self.window.is_empty() || self.waiting_since.elapsed() < limit {
            return Ok(());
        }
        match &self.blocked {
            Some(reason) => bail!("the broker blocked publishers for {limit:?}: {reason}"),
            None => bail!("the broker confirmed nothing for {limit:?} (see --broker-timeout)"),
        }
    }

    fn room(&self) -> usize {
        self.session.confirm_window() - self.window.len()
    }
}

fn take_ready(confirm: &mut Confirm) -> Option<lapin::Result<bool>> {
    (&mut *confirm).now_or_never()?;
    Pin::new(confirm).take_output()
}

impl Sender for Publisher<'_> {
    fn send(
        &mut self,
        position: usize,
        stamps: impl ExactSizeIterator<Item = Stamp>,
        patience: Duration,
    ) -> Result<Sent> {
        self.settle(Duration::ZERO)?;
        let mut held = None;
        if self.room() == 0 {
            let start = Instant::now();
            self.settle(patience)?;
            let why =
                if self.blocked.is_some() { "the broker blocked publishers" } else { "the confirm window was full" };
            held = Some((Obstacle::Other(why), start.elapsed()));
        }
        let accepted = stamps.len().min(self.room());
        self.session.published.fetch_add(accepted as u64, Relaxed);
        (position..).zip(stamps.take(accepted)).try_for_each(|(position, stamp)| self.publish(position, stamp))?;
        Ok(Sent { accepted, held })
    }

    fn flush(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !self.window.is_empty() {
            outcome = self.settle(NAP);
        }
        // Confirms need not come in order, so some behind the one that failed may be in.
        while let Some((ticket, mut confirm)) = self.window.pop_front() {
            let overdue = || Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
            self.record(ticket, &take_ready(&mut confirm).unwrap_or_else(overdue));
        }
        outcome
    }

    fn take_unconfirmed(&mut self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.unconfirmed)
    }
}
