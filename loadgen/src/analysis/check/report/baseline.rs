//! `--baseline`: the findings of an earlier `check --json`, which are not reported again.
//!
//! A finding is recognised by what it says and not by where it is, because entries move within a file and between
//! files. One known finding excuses one finding, so a second mistake of the same kind is still reported.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use ahash::AHashMap;
use anyhow::{Context, Result};
use leveret::definitions;
use regex::Regex;
use serde::Deserialize;

use super::Located;
use crate::analysis::check::finding::{Severity, rule};

/// The positions that messages cite, such as `(queues[3] and 2 more)`, `(line 9, column 2)` and `(orders.yaml:12)`.
const POSITION: &str =
    r"\(\w+\[\d+\]( and \d+ more)?\)|^bindings\[\d+\]|^the binding|\(line \d+(, column \d+)?\)|\([^()]*:\d+\)";

#[derive(Deserialize)]
pub struct Baseline {
    findings: Vec<Known>,
}

#[derive(Deserialize)]
struct Known {
    rule: String,
    severity: Severity,
    vhost: Option<String>,
    message: String,
    #[serde(default)]
    queues: BTreeSet<String>,
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self> {
        let text = File::open(path).and_then(definitions::read_text);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        serde_json::from_str(&text).with_context(|| format!("{} is not the output of `check --json`", path.display()))
    }

    /// Removes the known findings from `findings`, and returns how many there were.
    pub(super) fn remove_from(&self, findings: &mut Vec<Located<'_>>) -> usize {
        let position = Regex::new(POSITION).expect("the pattern is valid");
        // A message lists names in the order of the file, so the words are compared in sorted order.
        let words = |message: &str| {
            let message = position.replace_all(message, "");
            let mut words = Vec::from_iter(message.split([' ', ',', ':', ';']).filter(|it| !it.is_empty()));
            words.sort_unstable();
            words.join(" ")
        };
        let mut unused = AHashMap::<_, Vec<&Known>>::new();
        for known in &self.findings {
            unused.entry((&*known.rule, known.vhost.as_deref(), words(&known.message))).or_default().push(known);
        }

        let before = findings.len();
        let mut others = Vec::new();
        for located in findings.drain(..) {
            let key = (located.finding.rule, located.vhost, words(&located.finding.message));
            if !unused.get_mut(&key).is_some_and(|alike| take_one_that_covers(alike, &located)) {
                others.push(located);
            }
        }

        // A finding about several queues is worded anew when some of them are mended, or come first in the file.
        let mut of_several_queues = AHashMap::<_, Vec<&Known>>::new();
        for known in unused.into_values().flatten().filter(|known| known.queues.len() > 1) {
            of_several_queues.entry((&*known.rule, known.vhost.as_deref())).or_default().push(known);
        }
        for located in others {
            let alike = of_several_queues.get_mut(&(located.finding.rule, located.vhost));
            if located.finding.queues.is_empty() || !alike.is_some_and(|alike| take_one_that_covers(alike, &located)) {
                findings.push(located);
            }
        }
        before - findings.len()
    }
}

/// Removes a known finding that is at least as severe as `located` and has all its queues. Returns whether there was one.
fn take_one_that_covers(alike: &mut Vec<&Known>, Located { finding, .. }: &Located<'_>) -> bool {
    let covers = |known: &&Known| {
        known.severity <= finding.severity && finding.queues.iter().all(|queue| known.queues.contains(&**queue))
    };
    // A check of nothing must never pass.
    let found = alike.iter().position(covers).filter(|_| finding.rule != rule::NOTHING_CHECKED);
    found.map(|index| alike.swap_remove(index)).is_some()
}
