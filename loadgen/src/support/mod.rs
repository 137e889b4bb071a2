//! Small services that every command uses, and that know nothing about routing.
//!
//! [`terminal`] and [`output_file`] write results, [`units`] reads and prints quantities, and [`suggest`] proposes a
//! correction for a misspelt name. [`interrupt`] handles Ctrl-C, [`heap`] counts allocated bytes, and [`provenance`]
//! records the machine and the command that produced a result. [`tls`] reads certificates.

pub mod heap;
pub mod interrupt;
pub mod output_file;
pub mod provenance;
pub mod suggest;
pub mod terminal;
pub mod tls;
pub mod units;
