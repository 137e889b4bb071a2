//! The writer's record of every binding.
//!
//! Matchers keep only what routing needs. The ledger knows whether a binding exists, finds the bindings of a queue or
//! exchange that is being deleted, and lists them all. No reader sees the ledger, so it is changed in place, and keeps
//! a journal in order to undo a failed edit.

use crate::Headers;
use crate::hash::hash_any;
use crate::matching::BindOrder;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

/// A source exchange's index, and a destination's [slot](crate::matching::Target::slot).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ends {
    pub(super) destination: u32,
    pub(super) source: u32,
}

/// A binding's key in the ledger. It has a hash of the binding key and the arguments, so that a search need not follow
/// pointers to compare those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub(super) ends: Ends,
    hash: u32,
    /// Tells apart bindings with the same hash.
    twin: u32,
}

impl Line {
    fn all(ends: RangeInclusive<Ends>) -> RangeInclusive<Self> {
        Self { ends: *ends.start(), hash: 0, twin: 0 }..=Self { ends: *ends.end(), hash: u32::MAX, twin: u32::MAX }
    }
}

/// The rest of a binding, in two words: most have nothing but a key.
#[derive(Clone)]
pub(super) enum Details {
    Key(Box<str>),
    Full(Box<(Box<str>, Headers, BindOrder)>),
}

impl Details {
    pub(super) fn new(key: &str, arguments: Headers, order: BindOrder) -> Self {
        if arguments.is_empty() && order == BindOrder::default() {
            Self::Key(key.into())
        } else {
            Self::Full(Box::new((key.into(), arguments, order)))
        }
    }

    pub(super) fn parts(&self) -> (&str, &Headers, BindOrder) {
        match self {
            Self::Key(key) => (key, Headers::none(), BindOrder::default()),
            Self::Full(full) => (&full.0, &full.1, full.2),
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    lines: BTreeMap<Line, Details>,
    /// An index by source: each source exchange, paired with each of its destinations.
    outgoing: BTreeSet<(u32, u32)>,
    /// What the changed lines held before, oldest first.
    journal: Vec<(Line, Option<Details>)>,
}

impl Ledger {
    /// Returns the line of a binding if it exists, and otherwise a free line for it as the error.
    pub(super) fn find(&self, ends: Ends, key: &str, arguments: &Headers) -> Result<Line, Line> {
        let mut free = Line { ends, hash: hash_any((key, arguments)) as u32, twin: 0 };
        for (&line, details) in self.lines.range(free..).take_while(move |(line, _)| Line { twin: 0, ..**line } == free)
        {
            let (its_key, its_arguments, _) = details.parts();
            if (its_key, its_arguments) == (key, arguments) {
                return Ok(line);
            }
            free.twin += u32::from(free.twin == line.twin);
        }
        Err(free)
    }

    pub(super) fn insert(&mut self, line: Line, details: Details) {
        self.write(line, Some(details));
        self.journal.push((line, None));
    }

    pub(super) fn remove(&mut self, line: Line) -> &Details {
        let details = self.write(line, None);
        self.journal.push((line, details));
        self.journal.last().and_then(|(_, details)| details.as_ref()).expect("the line was in use")
    }

    fn write(&mut self, line: Line, details: Option<Details>) -> Option<Details> {
        let Ends { source, destination } = line.ends;
        if let Some(details) = details {
            self.outgoing.insert((source, destination));
            return self.lines.insert(line, details);
        }
        let before = self.lines.remove(&line);
        if self.first_between(line.ends..=line.ends).is_none() {
            self.outgoing.remove(&(source, destination));
        }
        before
    }

    fn first_between(&self, ends: RangeInclusive<Ends>) -> Option<Line> {
        self.lines.range(Line::all(ends)).next().map(|(&line, _)| line)
    }

    /// Any binding that leads to a destination.
    pub(super) fn first_to(&self, destination: u32) -> Option<Line> {
        self.first_between(Ends { destination, source: 0 }..=Ends { destination, source: u32::MAX })
    }

    /// The source of each binding that leads to a destination.
    pub(super) fn sources_of(&self, destination: u32) -> impl Iterator<Item = u32> {
        let ends = Ends { destination, source: 0 }..=Ends { destination, source: u32::MAX };
        self.lines.range(Line::all(ends)).map(|(line, _)| line.ends.source)
    }

    /// Any binding that leads from an exchange.
    pub(super) fn first_from(&self, source: u32) -> Option<Line> {
        let &(_, destination) = self.outgoing.range((source, 0)..=(source, u32::MAX)).next()?;
        self.first_between(Ends { destination, source }..=Ends { destination, source })
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (Ends, &Details)> {
        self.lines.iter().map(|(line, details)| (line.ends, details))
    }

    pub(super) fn commit(&mut self) {
        self.journal.clear();
        self.journal.shrink_to(16);
    }

    pub(super) fn roll_back(&mut self) {
        while let Some((line, before)) = self.journal.pop() {
            self.write(line, before);
        }
        self.commit();
    }
}
