//! Streams the file's sections into a [`Reader`], an entry at a time and with no tree of the whole.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::entry::{Entry, is_misspelling};
use super::error::{Cause, Error, Quoted};
use super::json::Borrowed;
use crate::Value;
use crate::settings::Version;

pub(super) const LAVINMQ_VERSION: &str = "lavinmq_version";

/// Fields that mark a file as definitions, whichever of them a reader wants.
const FAMILIAR_FIELDS: [&str; 12] = [
    "vhosts",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
    "users",
    "permissions",
    "global_parameters",
    "rabbit_version",
    "rabbitmq_version",
    LAVINMQ_VERSION,
];

/// The version of RabbitMQ that a top-level field names, if it is a field that does.
pub(super) fn stated_version(name: &str, value: &Value<'_>) -> Option<Version> {
    match (name, value) {
        ("rabbit_version" | "rabbitmq_version", Value::Str(release)) => Version::nearest(release),
        _ => None,
    }
}

/// Takes a file's entries as they are parsed.
pub(super) trait Reader {
    /// The top-level lists whose entries it wants.
    const SECTIONS: &[&str];
    /// The other top-level fields that it wants whole, whatever their shape.
    const WHOLE_FIELDS: &[&str] = &[];

    fn entry(&mut self, section: &'static str, index: u32, entry: &mut Entry<'_>) -> Result<(), Cause>;

    /// Any other top-level field, emptied unless it is wanted whole, and any section that is null or `{}`.
    fn other_field(&mut self, name: &str, value: &Value<'_>);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Strict,
    /// With comments and trailing commas.
    Lenient,
}

pub(super) fn parse(text: &str, syntax: Syntax, reader: &mut impl Reader) -> Result<(), Error> {
    if text.trim().is_empty() {
        return Err(Error::new("empty; expected RabbitMQ definitions, a JSON object".to_owned()));
    }
    if text.bytes().take(2).any(|byte| byte == 0) {
        return Err(Error::new("not UTF-8 text (UTF-16 needs a byte-order mark); save the file as UTF-8".to_owned()));
    }
    let mut parser = serde_json_lenient::Deserializer::from_str(text);
    parser.set_allow_comments(syntax == Syntax::Lenient);
    parser.set_ignore_trailing_commas(syntax == Syntax::Lenient);
    Discreet(Document(reader))
        .deserialize(&mut parser)
        .and_then(|()| parser.end())
        .map_err(|error| Error::from_parser(&error))
}

/// Refuses a misplaced string or number without quoting it, as serde would.
struct Discreet<V>(V);

impl<'de, V: Visitor<'de, Value = ()>> Discreet<V> {
    fn refuse<E: de::Error>(self, found: &str) -> Result<(), E> {
        Err(E::custom(format_args!("expected {}, not {found}", &self.0 as &dyn de::Expected)))
    }
}

impl<'de, V: Visitor<'de, Value = ()>> DeserializeSeed<'de> for Discreet<V> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, V: Visitor<'de, Value = ()>> Visitor<'de> for Discreet<V> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        self.refuse("a string")
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        self.refuse("a number")
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.refuse("a number")
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.refuse("a number")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.0.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<(), A::Error> {
        self.0.visit_seq(seq)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        self.0.visit_map(map)
    }
}

struct Document<'r, R>(&'r mut R);

impl<'de, R: Reader> Visitor<'de> for Document<'_, R> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(r#"RabbitMQ definitions (an object with "exchanges", "queues" and "bindings")"#)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<(), A::Error> {
        Discreet(self).refuse("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (mut familiar, mut foreign) = (false, false);
        while let Some(name) = Borrowed::next_name(&mut map)? {
            familiar |= FAMILIAR_FIELDS.contains(&&*name);
            if let Some(section) = R::SECTIONS.iter().find(|section| **section == name) {
                map.next_value_seed(Discreet(List { reader: self.0, section }))?;
            } else if let Some(proper) = R::SECTIONS.iter().find(|section| is_misspelling(&name, section)) {
                let found = Quoted(&name);
                return Err(de::Error::custom(format_args!("RabbitMQ does not read {found}; write {proper:?}")));
            } else {
                let seed = if R::WHOLE_FIELDS.contains(&&*name) { Borrowed::TABLE } else { Borrowed::SKIPPED };
                self.0.other_field(&name, &map.next_value_seed(seed)?);
                foreign = true;
            }
        }
        if foreign && !familiar { Discreet(self).refuse("an object with none of them") } else { Ok(()) }
    }
}

struct List<'r, R> {
    reader: &'r mut R,
    section: &'static str,
}

impl<'de, R: Reader> Visitor<'de> for List<'_, R> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} to be a list", self.section)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.reader.other_field(self.section, &Value::Void);
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        match Borrowed::next_name(&mut map)? {
            Some(_) => Discreet(self).refuse("an object"),
            None => self.visit_unit(),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let Self { reader, section } = self;
        let mut entry = Entry::default();
        let mut index = 0;
        while seq.next_element_seed(Discreet(Item { reader, section, index, entry: &mut entry }))?.is_some() {
            index += 1;
        }
        Ok(())
    }
}

struct Item<'r, 'de, R> {
    reader: &'r mut R,
    section: &'static str,
    index: u32,
    /// One buffer serves the whole section.
    entry: &'r mut Entry<'de>,
}

impl<'de, R: Reader> Visitor<'de> for Item<'_, 'de, R> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] to be an object", self.section, self.index)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { reader, section, index, entry } = self;
        entry.fields.clear();
        while let Some(name) = Borrowed::next_name(&mut map)? {
            entry.fields.push((name, map.next_value_seed(Borrowed::TABLE)?));
        }
        // Refusing from in here lets the parser add the position of the entry's closing brace.
        reader
            .entry(section, index, entry)
            .map_err(|cause| de::Error::custom(format_args!("{section}[{index}]: {cause}")))
    }
}
