//! Queue names in a scenario or a flag, where a `*` stands for any text.

use ahash::AHashMap;

/// Finds the queues that a name or a pattern stands for.
pub struct QueueNames<'a> {
    names: Vec<&'a str>,
    /// Several vhosts may have a queue of one name.
    places: AHashMap<&'a str, Vec<usize>>,
}

impl<'a> QueueNames<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        let (names, mut places) = (Vec::from_iter(names), AHashMap::<_, Vec<_>>::new());
        for (place, &name) in names.iter().enumerate() {
            places.entry(name).or_default().push(place);
        }
        Self { names, places }
    }

    /// A queue may have a `*` in its own name. That name then stands for the one queue.
    pub fn is_pattern(&self, name: &str) -> bool {
        name.contains('*') && !self.places.contains_key(name)
    }

    /// The places, among the names given, of the queues that `name` stands for.
    pub fn find(&self, name: &str) -> Vec<usize> {
        if self.is_pattern(name) {
            (0..self.names.len()).filter(|&place| matches(name, self.names[place])).collect()
        } else {
            self.places.get(name).cloned().unwrap_or_default()
        }
    }

    /// The order in which to apply `entries`, if each overrides those before it: patterns first, then exact names.
    pub fn by_precedence<'e, T>(&self, entries: &'e [T], name: impl Fn(&T) -> &str) -> Vec<&'e T> {
        let mut ordered = Vec::from_iter(entries);
        ordered.sort_by_key(|entry| !self.is_pattern(name(entry)));
        ordered
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    // Taking the earliest occurrence of each part leaves the most room for the later parts.
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_unless_a_queue_has_that_name() {
        let names = QueueNames::new(["billing", "billing.eu", "billing.eu.wait", "mail.*", "mail.eu", "aba"]);
        for (name, places) in [
            ("*", &[0, 1, 2, 3, 4, 5][..]),
            ("billing", &[0]),
            ("billing*", &[0, 1, 2]),
            ("billing.*", &[1, 2]),
            ("*.eu", &[1, 4]),
            ("b*.*.*t", &[2]),
            ("mail.*", &[3]),
            ("ab*ba", &[]),
            ("bill", &[]),
        ] {
            assert_eq!(names.find(name), places, "{name}");
        }
    }
}
