//! Reads what a command works on: a topology, and the messages to send through it.
//!
//! The `SOURCE` argument names [`files`] that hold a topology, a [`scenario`] or one of the [`presets`].
//! [`SourceArgs::load`] reads any of the three into a [`Source`]. The messages come from a [`messages`] file, from the
//! scenario or the preset, or else are made up from the bindings. [`traffic`] stores them in the form that timed loops
//! read.

pub mod files;
mod loader;
pub mod management;
pub mod messages;
pub mod presets;
pub mod scenario;
pub mod traffic;

pub use self::loader::{ROOT_VHOST, Source, SourceArgs};
