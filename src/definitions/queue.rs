//! A queue's entry, and how its arguments and policies combine into a capacity and an overflow.

use std::borrow::Cow;

use super::entry::{Entry, integer};
use super::error::{Cause, Warnings};
use super::json::to_headers;
use super::policy::{ApplyTo, Rules};
use crate::{Headers, Overflow, Queue, QueueOptions, Value};

/// A policy's keys. The queue arguments have the same names after `x-`.
pub(super) const LIMIT_KEYS: [&str; 2] = ["max-length", "overflow"];
pub(super) const DEAD_LETTER_KEYS: [&str; 2] = ["dead-letter-exchange", "dead-letter-routing-key"];

const TYPE: &str = "x-queue-type";
const MAX_LENGTH: &str = "x-max-length";
const OVERFLOW: &str = "x-overflow";
/// The capacity of a queue that blocks when full. RabbitMQ has no such queue, and ignores the argument.
const BLOCKING_CAPACITY: &str = "x-leveret-capacity";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn parse(name: &str) -> Self {
        match name {
            "quorum" | "rabbit_quorum_queue" => Self::Quorum,
            "stream" | "rabbit_stream_queue" => Self::Stream,
            _ => Self::Classic,
        }
    }

    fn of(arguments: &Headers) -> Option<Self> {
        arguments.get(TYPE)?.as_str().map(Self::parse)
    }

    fn apply_to(self) -> ApplyTo {
        match self {
            Self::Classic => ApplyTo::ClassicQueues,
            Self::Quorum => ApplyTo::QuorumQueues,
            Self::Stream => ApplyTo::Streams,
        }
    }

    /// Records the type among the arguments of a queue that names none, so that it is kept on export.
    pub fn assign(self, options: &mut QueueOptions) {
        let name = match self {
            Self::Classic => return,
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        };
        if Self::of(&options.arguments).is_none() {
            options.arguments = replace(&options.arguments, &[TYPE], [(TYPE, name.into())]);
        }
    }
}

/// What one set of arguments, or one policy, says about a queue's length.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Limit {
    max_length: Option<usize>,
    overflow: Option<Overflow>,
}

impl Limit {
    pub fn of_policy(definition: &Headers) -> Result<Self, Cause> {
        Self::read(definition, LIMIT_KEYS)
    }

    fn of_arguments(arguments: &Headers) -> Result<Self, Cause> {
        Self::read(arguments, [MAX_LENGTH, OVERFLOW])
    }

    fn read(table: &Headers, [max_length, overflow]: [&str; 2]) -> Result<Self, Cause> {
        let choices = "drop-head, reject-publish or reject-publish-dlx";
        Ok(Self {
            max_length: length(table, max_length)?,
            overflow: match table.get(overflow).filter(|value| **value != Value::Void).map(Value::as_str) {
                None => None,
                Some(Some("drop-head")) => Some(Overflow::DropHead),
                Some(Some("reject-publish" | "reject-publish-dlx")) => Some(Overflow::RejectPublish),
                Some(_) => return Err(format!("{overflow:?} must be {choices}")),
            },
        })
    }

    /// The shorter length, and this overflow in preference to the other.
    pub fn over(self, other: Self) -> Self {
        Self {
            max_length: self.max_length.into_iter().chain(other.max_length).min(),
            overflow: self.overflow.or(other.overflow),
        }
    }
}

fn length(table: &Headers, field: &str) -> Result<Option<usize>, Cause> {
    let Some(value) = table.get(field).filter(|value| **value != Value::Void) else { return Ok(None) };
    let length = usize::try_from(integer(field, value)?).map_err(|_| format!("{field:?} must not be negative"))?;
    Ok(Some(length))
}

/// Reads all but the capacity and overflow, which wait for the policies.
pub(super) fn read(entry: &mut Entry<'_>) -> Result<QueueOptions, Cause> {
    let mut options = QueueOptions {
        durable: entry.flag("durable")?.unwrap_or(true),
        auto_delete: entry.flag("auto_delete")?.unwrap_or(false),
        arguments: to_headers(entry.table("arguments")?),
        ..QueueOptions::default()
    };
    Limit::of_arguments(&options.arguments)?;
    if length(&options.arguments, BLOCKING_CAPACITY)? == Some(0) {
        return Err(format!("{BLOCKING_CAPACITY:?} must be at least 1"));
    }
    if let Some(name) = entry.text("type")? {
        QueueType::parse(&name).assign(&mut options);
    }
    Ok(options)
}

pub(super) fn apply_policies(queue: &mut Queue, rules: &Rules<'_>, warnings: &mut Warnings) -> Result<(), Cause> {
    (queue.options.capacity, queue.options.overflow) = bounds(queue, rules, warnings)?;
    let arguments = &mut queue.options.arguments;
    let object = QueueType::of(arguments).unwrap_or_default().apply_to();
    if let Some(definition) = rules.dead_letter(&queue.name, object, warnings)? {
        let inherited = (DEAD_LETTER_KEYS.into_iter())
            .filter_map(|key| Some((format!("x-{key}"), definition.get(key)?.clone())))
            .filter(|(argument, _)| arguments.get(argument).is_none());
        *arguments = replace(arguments, &[], inherited);
    }
    Ok(())
}

/// The capacity and overflow that a queue's arguments and policies amount to.
pub(super) fn bounds(
    queue: &Queue,
    rules: &Rules<'_>,
    warnings: &mut Warnings,
) -> Result<(Option<usize>, Overflow), Cause> {
    let arguments = &queue.options.arguments;
    let queue_type = QueueType::of(arguments).unwrap_or_default();
    let (own, policy) = (Limit::of_arguments(arguments)?, rules.limit(&queue.name, queue_type.apply_to(), warnings)?);
    // RabbitMQ's queue types disagree about whose overflow wins, and streams have no length limit.
    let limit = match queue_type {
        QueueType::Classic => own.over(policy),
        QueueType::Quorum => policy.over(own),
        QueueType::Stream => Limit::default(),
    };
    Ok(match limit.max_length {
        Some(length) => (Some(length), limit.overflow.unwrap_or(Overflow::DropHead)),
        None => (length(arguments, BLOCKING_CAPACITY)?, Overflow::Block),
    })
}

/// A queue's arguments, rewritten to state its capacity and overflow.
pub(super) fn arguments_with_bounds(options: &QueueOptions) -> Headers {
    let number = |length: usize| Value::Int(length.try_into().unwrap_or(i64::MAX));
    let limited = |overflow: &'static str| {
        let length = options.capacity.unwrap_or(QueueOptions::DEFAULT_CAPACITY);
        vec![(MAX_LENGTH, number(length)), (OVERFLOW, overflow.into())]
    };
    let bounds = match options.overflow {
        Overflow::Block => options.capacity.map(|length| (BLOCKING_CAPACITY, number(length))).into_iter().collect(),
        Overflow::DropHead => limited("drop-head"),
        Overflow::RejectPublish => limited("reject-publish"),
    };
    replace(&options.arguments, &[MAX_LENGTH, OVERFLOW, BLOCKING_CAPACITY], bounds)
}

fn replace(
    arguments: &Headers,
    old: &[&str],
    new: impl IntoIterator<Item = (impl Into<Cow<'static, str>>, Value<'static>)>,
) -> Headers {
    let kept = arguments.iter().filter(|(name, _)| !old.contains(&&**name)).cloned();
    let mut fields: Vec<_> = kept.chain(new.into_iter().map(|(name, value)| (name.into(), value))).collect();
    fields.sort();
    fields.into_iter().collect()
}
