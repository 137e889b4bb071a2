//! The list of what a run declares. AMQP cannot list a broker's exchanges or queues, so a run leaves this in a queue
//! before it declares the rest, and `leveret clean` works from it if the run is killed.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lapin::options::QueueDeclareOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::{BasicProperties, ErrorKind};
use serde::{Deserialize, Serialize};

use super::connection::lanes::{in_parallel, open_lanes};
use super::connection::link::{Cluster, Link, answer};
use super::connection::wire::{PERSISTENT, short};
use super::namespace::Namespace;

/// Keeps each message far below any broker's limit on size.
const NAMES_PER_MESSAGE: usize = 1000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub exchanges: Vec<Arc<str>>,
    pub queues: Vec<Arc<str>>,
}

impl Manifest {
    /// Publishes it to the run's exchange for it, and waits until the broker has it.
    pub fn store(&self, run: &Namespace, link: &Link) -> Result<()> {
        let exchanges = self.exchanges.chunks(NAMES_PER_MESSAGE).map(|names| (names, &[][..]));
        let queues = self.queues.chunks(NAMES_PER_MESSAGE).map(|names| (&[][..], names));
        let (channel, exchange) = (link.channel()?, short(&run.manifest())?);
        link.call(channel.confirm_select(Default::default()))?;
        for (exchanges, queues) in exchanges.chain(queues) {
            let body = serde_json::to_vec(&Self { exchanges: exchanges.into(), queues: queues.into() })?;
            let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
            let publish = channel.basic_publish(exchange.clone(), "".into(), Default::default(), &body, properties);
            ensure!(link.call(async { publish.await?.await })?.is_ack(), "the broker refused it");
        }
        Ok(())
    }

    /// Reads it without taking it from its queue. A name that is not the run's is refused.
    fn fetch(run: &Namespace, link: &Link) -> Result<Self> {
        let (channel, mut manifest) = (link.channel()?, Self::default());
        while let Some(message) = link.call(channel.basic_get(short(&run.manifest())?, Default::default()))? {
            let part: Self = serde_json::from_slice(&message.data).context("it is damaged")?;
            manifest.exchanges.extend(part.exchanges);
            manifest.queues.extend(part.queues);
        }
        let is_own = manifest.exchanges.iter().chain(&manifest.queues).all(|name| run.owns(name));
        ensure!(is_own, "it names something that is not under the prefix");
        Ok(manifest)
    }

    /// Deletes all that it lists, and then the run's anchor and the manifest itself.
    pub fn delete_all(&self, run: &Namespace, link: &Link) -> Result<()> {
        let (lanes, timeout) = (open_lanes(std::slice::from_ref(link))?, link.timeout);
        let delete_exchanges = |names: &[Arc<str>]| {
            let delete = async |lane: &lapin::Channel, name: &Arc<str>| {
                answer(timeout, lane.exchange_delete(short(name)?, Default::default())).await
            };
            in_parallel(&lanes, names, delete).1
        };
        let delete_queues = |names: &[Arc<str>]| {
            let delete = async |lane: &lapin::Channel, name: &Arc<str>| {
                answer(timeout, lane.queue_delete(short(name)?, Default::default())).await.map(drop)
            };
            in_parallel(&lanes, names, delete).1
        };
        delete_exchanges(&self.exchanges)?;
        delete_queues(&self.queues)?;
        delete_exchanges(&[run.manifest().into()])?;
        delete_queues(&[run.anchor().into(), run.manifest().into()])
    }
}

/// Removes what the run with this prefix left. Returns its manifest, or `None` if that is gone.
pub fn clean(cluster: &Cluster, prefix: &str) -> Result<Option<Manifest>> {
    let run = Namespace::named(prefix)?;
    let link = cluster.connect_any("clean-up")?;
    let is_running = consumers_of(&run.anchor(), &link)?.is_some_and(|consumers| consumers > 0);
    ensure!(!is_running, "that run is still connected; stop it, and it cleans up by itself");
    let fetch = |_| Manifest::fetch(&run, &link).context("cannot read the list of what the run declared");
    let manifest = consumers_of(&run.manifest(), &link)?.map(fetch).transpose()?;
    manifest.as_ref().unwrap_or(&Manifest::default()).delete_all(&run, &link)?;
    Ok(manifest)
}

/// `None` if there is no such queue.
fn consumers_of(queue: &str, link: &Link) -> Result<Option<u32>> {
    let is_absent = |error: &lapin::Error| match error.kind() {
        ErrorKind::ProtocolError(refusal) => *refusal.kind() == AMQPErrorKind::Soft(AMQPSoftError::NOTFOUND),
        _ => false,
    };
    let (channel, name) = (link.channel()?, short(queue)?);
    link.call(async {
        match channel.queue_declare(name, QueueDeclareOptions::default().passive(), Default::default()).await {
            Err(error) if is_absent(&error) => Ok(None),
            found => found.map(|queue| Some(queue.consumer_count())),
        }
    })
}
