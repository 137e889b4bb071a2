//! What names say about purpose. Routing cannot tell `a.dlq` from `b.dlq`, but whoever named them could.
//!
//! A name words a remedy, or adds a warning where a mistake has the very shape of a sound design. No name excuses
//! what the shape shows.

const DEAD_LETTER_WORDS: [&str; 7] = ["dlx", "dlq", "dle", "dead", "deadletter", "deadletters", "poison"];
const FAILURE_WORDS: [&str; 8] = ["error", "errors", "failed", "failures", "rejected", "skipped", "parking", "parked"];
const RETRY_WORDS: [&str; 5] = ["retry", "retries", "requeue", "wait", "backoff"];
const DELAY_WORDS: [&str; 5] = ["delay", "delayed", "later", "scheduled", "deferred"];

/// The words of a name in lower case: `orders`, `2` and `dlq` for `Orders2-DLQ`.
pub(super) fn words(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().collect();
    let belong_together = |&a: &char, &b: &char| {
        let is_hump = a.is_lowercase() && b.is_uppercase();
        (a.is_alphabetic() && b.is_alphabetic() && !is_hump) || (a.is_numeric() && b.is_numeric())
    };
    let words = characters.chunk_by(belong_together).filter(|word| word[0].is_alphanumeric());
    words.map(|word| word.iter().flat_map(|c| c.to_lowercase()).collect()).collect()
}

fn has_any(name: &str, wanted: &[&[&str]]) -> bool {
    words(name).iter().any(|word| wanted.iter().any(|list| list.contains(&word.as_str())))
}

/// `dlx`, `orders.dead-letter`.
pub(super) fn is_for_dead_letters(name: &str) -> bool {
    has_any(name, &[&DEAD_LETTER_WORDS])
}

/// Those, and `parking` or `orders_error`, which applications also fill themselves.
pub(super) fn is_for_failures(name: &str) -> bool {
    has_any(name, &[&DEAD_LETTER_WORDS, &FAILURE_WORDS])
}

/// Those, and `retry`: anything but a message's first stop.
pub(super) fn is_for_later(name: &str) -> bool {
    has_any(name, &[&DEAD_LETTER_WORDS, &FAILURE_WORDS, &RETRY_WORDS, &DELAY_WORDS])
}

/// `orders.retry` or `wait.5s`, but not `scheduled`.
pub(super) fn is_for_retries(name: &str) -> bool {
    has_any(name, &[&RETRY_WORDS])
}

/// `audit`, which gets a copy of what the other queues have processed.
pub(super) fn is_for_audit(name: &str) -> bool {
    has_any(name, &[&["audit"]])
}

/// The name that `name` adds one word to, if that word is `retry` or one for dead letters: `orders` for `orders-dlq`.
pub(super) fn owner(name: &str) -> Option<&str> {
    let (owner, word) = name.rsplit_once(['.', '-', '_'])?;
    DEAD_LETTER_WORDS.iter().chain(&["retry", "retries"]).any(|known| word.eq_ignore_ascii_case(known)).then_some(owner)
}

/// `orders.retry`, `delay-level-3`.
pub(crate) fn is_for_delays(name: &str) -> bool {
    has_any(name, &[&RETRY_WORDS, &DELAY_WORDS])
}

/// The words that are left when those of failure are taken out: `orders` for `orders.dlq`.
pub(super) fn subject(name: &str) -> Vec<String> {
    words(name)
        .into_iter()
        .filter(|word| !is_for_failures(word) && !["letter", "letters", "queue"].contains(&&**word))
        .collect()
}

/// The usual names for the queue that keeps the dead letters of `queue`.
pub(super) fn of_dead_letter_queues(queue: &str) -> impl Iterator<Item = String> {
    let words = || DEAD_LETTER_WORDS.into_iter().chain(FAILURE_WORDS);
    let joined =
        move |mark| words().flat_map(move |word| [format!("{queue}{mark}{word}"), format!("{word}{mark}{queue}")]);
    ['.', '-', '_'].into_iter().flat_map(joined).chain(words().map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_at_marks_humps_and_digits() {
        assert_eq!(words("Orders2-DLQ..größeDeadLetter"), ["orders", "2", "dlq", "größe", "dead", "letter"]);
        assert!(is_for_dead_letters("shopDLX") && !is_for_dead_letters("deadlines"));
    }
}
