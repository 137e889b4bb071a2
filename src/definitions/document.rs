//! Streams the file's sections into a [`Loader`], an entry at a time and with no tree of the whole.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::entry::{Entry, is_misspelling};
use super::error::{Error, Quoted};
use super::json::Borrowed;
use super::loader::{Loader, SECTIONS, Section};

/// Fields that mark a file as definitions even though it holds no topology.
const OTHER_FIELDS: [&str; 5] = ["users", "permissions", "global_parameters", "rabbit_version", "rabbitmq_version"];

pub(super) fn parse(text: &str) -> Result<Loader, Error> {
    if text.trim().is_empty() {
        return Err(Error::new("empty; expected RabbitMQ definitions, a JSON object".to_owned()));
    }
    if text.bytes().take(2).any(|byte| byte == 0) {
        return Err(Error::new("not UTF-8 text (UTF-16 needs a byte-order mark); save the file as UTF-8".to_owned()));
    }
    let mut loader = Loader::default();
    let mut parser = serde_json_lenient::Deserializer::from_str(text);
    Discreet(Document(&mut loader))
        .deserialize(&mut parser)
        .and_then(|()| parser.end())
        .map_err(|error| Error::from_parser(&error))?;
    Ok(loader)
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

struct Document<'l>(&'l mut Loader);

impl<'de> Visitor<'de> for Document<'_> {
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
            if let Some(section) = SECTIONS.iter().find(|section| section.name == name) {
                map.next_value_seed(Discreet(List { loader: self.0, section }))?;
                familiar = true;
            } else if let Some(section) = SECTIONS.iter().find(|section| is_misspelling(&name, section.name)) {
                let (found, proper) = (Quoted(&name), section.name);
                return Err(de::Error::custom(format_args!("RabbitMQ does not read {found}; write {proper:?}")));
            } else {
                map.next_value_seed(Borrowed::SKIPPED)?;
                familiar |= OTHER_FIELDS.contains(&&*name);
                foreign = true;
            }
        }
        if foreign && !familiar { Discreet(self).refuse("an object with none of them") } else { Ok(()) }
    }
}

struct List<'l> {
    loader: &'l mut Loader,
    section: &'static Section,
}

impl<'de> Visitor<'de> for List<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} to be a list", self.section.name)
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        Borrowed::next_name(&mut map)?.map_or(Ok(()), |_| Discreet(self).refuse("an object"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let Self { loader, section } = self;
        let mut entry = Entry::default();
        let mut index = 0;
        while seq.next_element_seed(Discreet(Item { loader, section, index, entry: &mut entry }))?.is_some() {
            index += 1;
        }
        Ok(())
    }
}

struct Item<'l, 'de> {
    loader: &'l mut Loader,
    section: &'static Section,
    index: u32,
    /// One buffer serves the whole section.
    entry: &'l mut Entry<'de>,
}

impl<'de> Visitor<'de> for Item<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] to be an object", self.section.name, self.index)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { loader, section, index, entry } = self;
        entry.fields.clear();
        while let Some(name) = Borrowed::next_name(&mut map)? {
            entry.fields.push((name, map.next_value_seed(Borrowed::TABLE)?));
        }
        // Refusing from in here lets the parser add the position of the entry's closing brace.
        loader
            .add(section, index, entry)
            .map_err(|cause| de::Error::custom(format_args!("{}[{index}]: {cause}", section.name)))
    }
}
