//! Finding out when the work is done: for the whole engine in a drain, and for one queue after a shutdown.

mod closed;
mod drain;
