//! Many requests at once, each on a channel of its own.

use std::cell::{Cell, OnceCell};

use anyhow::Result;
use futures_util::future::join_all;
use lapin::Channel;

use super::link::{Link, RUNTIME};

/// Requests in flight during set-up and clean-up. A broker commits concurrent changes to its disk together.
const LANES: usize = 16;

pub fn open_lanes(links: &[Link]) -> Result<Vec<Channel>> {
    // Two channels stay free for other work, on a broker that allows few.
    let allowed = usize::from(links[0].connection.configuration().channel_max()).saturating_sub(2) / 2;
    links.iter().cycle().take(LANES.min(allowed).max(links.len())).map(Link::channel).collect()
}

/// Makes one request for each item, until one fails. Returns the items that were started; none is still in flight.
pub fn in_parallel<'i, T>(
    lanes: &[Channel],
    items: &'i [T],
    request: impl AsyncFn(&Channel, &T) -> Result<()>,
) -> (&'i [T], Result<()>) {
    let (next, failure) = (Cell::new(0), OnceCell::new());
    RUNTIME.block_on(join_all(lanes.iter().map(async |lane| {
        while let Some(item) = items.get(next.get()).filter(|_| failure.get().is_none()) {
            next.set(next.get() + 1);
            if let Err(error) = request(lane, item).await {
                // The first failure is the cause; later ones may only follow from it.
                let _ = failure.set(error);
            }
        }
    })));
    (&items[..next.get()], failure.into_inner().map_or(Ok(()), Err))
}
