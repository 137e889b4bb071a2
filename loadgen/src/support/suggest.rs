//! "Did you mean": the known name that a misspelt one was probably meant to be.

use super::terminal::quote;

/// Comparing two names costs the product of their lengths, and nobody types one longer than this.
const LONGEST_TYPED_NAME: usize = 255;

/// The candidate nearest to `name`, if it is near enough to be a slip: one edit in three characters and three at
/// most, case and surrounding space aside. Of equally near ones, the first in byte order.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wanted = name.trim().to_lowercase();
    if wanted.is_empty() || wanted.len() > LONGEST_TYPED_NAME {
        return None;
    }
    let length = wanted.chars().count();
    let allowed = (length / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|&candidate| candidate != name && !candidate.is_empty())
        .filter(|candidate| candidate.trim().chars().count().abs_diff(length) <= allowed)
        .map(|candidate| (strsim::osa_distance(&wanted, &candidate.trim().to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// `; did you mean "orders"?` to end an error with, or nothing if no candidate is near.
pub fn hint<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(name, candidates).map(|nearest| format!("; did you mean {}?", quote(nearest))).unwrap_or_default()
}

/// Suggestions for many names. Each one scans every candidate, so they stop after a fixed amount of work: a file
/// with 100,000 unknown names among 100,000 known ones gets them for its first few.
#[derive(Default)]
pub struct Hints {
    compared: usize,
}

impl Hints {
    const MOST_COMPARED: usize = 500_000;

    /// As [`hint`], while the allowance lasts.
    pub fn hint<'a>(&mut self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
        if self.compared >= Self::MOST_COMPARED {
            return String::new();
        }
        hint(name, candidates.into_iter().inspect(|_| self.compared += 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_are_matched_and_other_names_are_not() {
        let known = ["", "rate", "shop.unrouted", "shop.events"];
        for (typed, meant) in [
            ("shop.unroutd", Some("shop.unrouted")),
            ("raet", Some("rate")),
            (" SHOP.EVENTS", Some("shop.events")),
            ("shop.dead", None),
            ("x", None),
        ] {
            assert_eq!(closest(typed, known), meant, "{typed}");
        }
        assert_eq!(hint("raet", known), "; did you mean \"rate\"?");
    }
}
