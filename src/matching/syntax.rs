//! How AMQP, MQTT and NATS write patterns and keys, and which patterns and keys they forbid.
//!
//! All three protocols cut a key into words at a separator, and have one wildcard for a single word and one for many.
//! MQTT calls the words levels, and NATS calls them tokens. The topic matcher needs to know no more than that. The rest
//! of this module is the rules of MQTT 5 (sections 1.5.4, 4.7 and 4.8.2) and of nats-server.

use crate::{ExchangeKind, SubjectError};

/// The start of an MQTT filter that asks for a shared subscription.
const SHARED_SUBSCRIPTION: &str = "$share/";

/// The protocol whose patterns and keys an exchange takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Syntax {
    #[default]
    Amqp,
    Mqtt,
    Nats,
}

/// What one word of a pattern takes from a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part<'a> {
    /// Exactly this word.
    Literal(&'a str),
    /// Any one word.
    One,
    /// Any number of words, or none.
    Many,
}

impl Syntax {
    /// The syntax of a kind of exchange that matches patterns.
    pub(crate) fn of(kind: &ExchangeKind) -> Option<Self> {
        match kind {
            ExchangeKind::Topic => Some(Self::Amqp),
            ExchangeKind::Mqtt => Some(Self::Mqtt),
            ExchangeKind::Nats => Some(Self::Nats),
            _ => None,
        }
    }

    pub(crate) fn separator(self) -> u8 {
        if self == Self::Mqtt { b'/' } else { b'.' }
    }

    /// The wildcard for one word, and the wildcard for many.
    pub(crate) fn wildcards(self) -> [&'static str; 2] {
        match self {
            Self::Amqp => ["*", "#"],
            Self::Mqtt => ["+", "#"],
            Self::Nats => ["*", ">"],
        }
    }

    /// The words of a key or a pattern. The empty text has none.
    pub(crate) fn words(self, text: &str) -> impl Iterator<Item = &str> {
        text.split(char::from(self.separator())).skip(usize::from(text.is_empty()))
    }

    /// The meaning of a pattern. NATS's `>` needs at least one word, so it gives two parts.
    pub(crate) fn parts(self, pattern: &str) -> impl Iterator<Item = Part<'_>> {
        let [one, many] = self.wildcards();
        let parts_of = move |word| match word {
            _ if word == one => [Some(Part::One), None],
            _ if word == many => [(self == Self::Nats).then_some(Part::One), Some(Part::Many)],
            _ => [Some(Part::Literal(word)), None],
        };
        self.words(pattern).flat_map(parts_of).flatten()
    }

    /// Whether a key or a pattern is one of MQTT's `$` topics, which a wildcard in the first level does not match.
    #[inline(always)]
    pub(crate) fn is_reserved(self, text: &[u8]) -> bool {
        self == Self::Mqtt && text.first() == Some(&b'$')
    }

    pub(crate) fn check_pattern(self, pattern: &str) -> Result<(), SubjectError> {
        if self == Self::Amqp {
            return Ok(());
        }
        self.check_text(pattern.as_bytes())?;
        if self == Self::Mqtt && pattern.starts_with(SHARED_SUBSCRIPTION) {
            return Err(SubjectError::SharedSubscription);
        }
        let [one, many] = self.wildcards();
        let mut words = self.words(pattern).peekable();
        while let Some(word) = words.next() {
            if word == many && words.peek().is_some() {
                return Err(SubjectError::WildcardNotLast(many));
            }
            // To NATS, a wildcard character inside a longer word is an ordinary character.
            let inside_word = [one, many].into_iter().find(|&wildcard| word != wildcard && word.contains(wildcard));
            if let (Self::Mqtt, Some(wildcard)) = (self, inside_word) {
                return Err(SubjectError::WildcardInLevel(wildcard));
            }
        }
        Ok(())
    }

    pub(crate) fn check_key(self, key: &[u8]) -> Result<(), SubjectError> {
        self.check_text(key)?;
        // nats-server takes a wildcard in a key as an ordinary word, and delivers the message.
        let wildcard = self.wildcards().into_iter().find(|wildcard| key.contains(&wildcard.as_bytes()[0]));
        match (self, wildcard) {
            (Self::Mqtt, Some(wildcard)) => Err(SubjectError::WildcardInKey(wildcard)),
            _ => Ok(()),
        }
    }

    /// The rules that hold for patterns and keys alike.
    fn check_text(self, text: &[u8]) -> Result<(), SubjectError> {
        let forbidden = match self {
            Self::Amqp => None,
            _ if text.is_empty() => return Err(SubjectError::Empty),
            Self::Mqtt => {
                let text = str::from_utf8(text).map_err(|_| SubjectError::NotUtf8)?;
                text.chars().find(|&character| is_forbidden_in_mqtt(character))
            }
            Self::Nats if text.split(|&byte| byte == b'.').any(<[u8]>::is_empty) => {
                return Err(SubjectError::EmptyToken);
            }
            // These characters end a subject in the protocol's text, so no client can send one inside a subject.
            Self::Nats => text.iter().find(|byte| b" \t\r\n".contains(byte)).map(|&byte| char::from(byte)),
        };
        forbidden.map_or(Ok(()), |character| Err(SubjectError::Character(character)))
    }
}

/// MQTT forbids U+0000, and lets a server refuse the other control characters and Unicode's non-characters. Mosquitto
/// refuses them all.
fn is_forbidden_in_mqtt(character: char) -> bool {
    character.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&character) || u32::from(character) & 0xfffe == 0xfffe
}

impl ExchangeKind {
    /// Says why the protocol of an [`Mqtt`](Self::Mqtt) or [`Nats`](Self::Nats) exchange forbids a routing key. The
    /// other kinds take any key.
    ///
    /// Routing does not refuse a forbidden key: the key matches no binding. A server that must also tell its client can
    /// ask here first.
    ///
    /// ```
    /// use leveret::{ExchangeKind, SubjectError};
    ///
    /// assert_eq!(ExchangeKind::Mqtt.check_key("hall/+/humidity"), Err(SubjectError::WildcardInKey("+")));
    /// assert_eq!(ExchangeKind::Nats.check_key("hall..humidity"), Err(SubjectError::EmptyToken));
    /// assert_eq!(ExchangeKind::Mqtt.check_key("hall//humidity"), Ok(()));
    /// ```
    pub fn check_key(&self, key: impl AsRef<[u8]>) -> Result<(), SubjectError> {
        Syntax::of(self).map_or(Ok(()), |syntax| syntax.check_key(key.as_ref()))
    }
}
