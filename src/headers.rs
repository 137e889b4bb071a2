//! An owned list of headers or arguments.
//!
//! Copying five borrowed headers would take about ten allocations. So a thread keeps a few of the copies that it drops,
//! and writes its next copies over them.

use crate::ablation::Speedup;
use crate::{Header, Value};
use std::borrow::Cow;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::{fmt, num::NonZero, ops::Deref, sync::Arc};

/// The headers of a message, or the arguments of a binding, exchange or queue. Clones share one list.
///
/// If a name repeats, the first one counts.
///
/// ```
/// use leveret::{Headers, Value};
///
/// let headers = Headers::from([("region", Value::from("eu")), ("attempt", Value::from(2))]);
/// assert_eq!(headers.get("attempt"), Some(&Value::Int(2)));
/// assert_eq!(headers.len(), 2);
/// ```
#[derive(Clone)]
pub struct Headers(Storage);

#[derive(Clone)]
enum Storage {
    Static(&'static [Header<'static>]),
    Shared(Arc<[Header<'static>]>, Summary),
}

/// Facts about a list, packed into one word. With smaller fields the compiler moves a `Headers` in odd pieces, and each
/// read of it then stalls the processor.
#[derive(Clone, Copy)]
struct Summary(NonZero<u64>);

impl Summary {
    fn new(len: usize, bytes: usize, is_copy: bool) -> Self {
        let len = u32::try_from(len).expect("a list has fewer than 2^32 headers");
        let bytes = u16::try_from(bytes).unwrap_or(u16::MAX);
        let word = u64::from(len) | u64::from(bytes) << 32 | u64::from(is_copy) << 48;
        Self(NonZero::new(word).expect("an empty list is static"))
    }

    /// How many of the list's headers count. A list that has been reused can be longer.
    #[inline(always)]
    fn len(self) -> usize {
        self.0.get() as u32 as usize
    }

    /// About how much heap memory the list owns. Any amount from 64 KiB on is given as that.
    #[inline(always)]
    fn bytes(self) -> usize {
        ((self.0.get() >> 32) as u16).into()
    }

    /// Whether the list is a copy of borrowed headers, which the next such copy can be written over.
    #[inline(always)]
    fn is_copy(self) -> bool {
        self.0.get() >> 48 == 1
    }
}

/// The most heap memory that a thread's spare lists own together.
const SPARE_BYTES: usize = 16 << 10;

/// Lists that this thread has dropped, each with its size in bytes, and the sum of those sizes.
type Spares = (Vec<(Arc<[Header<'static>]>, usize)>, usize);

thread_local!(static SPARES: RefCell<Spares> = const { RefCell::new((Vec::new(), 0)) });

impl Headers {
    /// No headers. Does not allocate.
    #[inline]
    pub const fn new() -> Self {
        Self::from_static(&[])
    }

    /// Headers that live as long as the program. Clones of them touch no reference count.
    #[inline]
    pub const fn from_static(headers: &'static [Header<'static>]) -> Self {
        Self(Storage::Static(headers))
    }

    /// The value of the header with this name.
    pub fn get(&self, name: &str) -> Option<&Value<'static>> {
        find(self, name)
    }

    fn shared(list: Arc<[Header<'static>]>, len: usize, is_copy: bool) -> Self {
        let bytes = size_of_val(&*list) + list.iter().map(heap_bytes).sum::<usize>();
        Self(Storage::Shared(list, Summary::new(len, bytes, is_copy)))
    }

    /// About how much heap memory they own. Any amount from 64 KiB on is given as that.
    #[inline(always)]
    pub(crate) fn heap_bytes(&self) -> usize {
        if let Storage::Shared(_, summary) = self.0 { summary.bytes() } else { 0 }
    }

    #[inline]
    pub(crate) fn none() -> &'static Self {
        static NONE: Headers = Headers::new();
        &NONE
    }
}

/// The heap memory that one header owns.
#[inline]
fn heap_bytes((name, value): &Header) -> usize {
    let of_text = |text: &Cow<str>| if let Cow::Owned(text) = text { text.capacity() } else { 0 };
    of_text(name)
        + match value {
            Value::Str(text) => of_text(text),
            Value::Void | Value::Bool(_) | Value::Int(_) | Value::Float(_) => 0,
            Value::Bytes(bytes) => bytes.len(),
            // Too rare to be worth measuring: such headers are neither dropped late nor reused.
            Value::Array(_) | Value::Table(_) => u16::MAX.into(),
        }
}

pub(crate) fn find<'h, 'a>(headers: &'h [Header<'a>], wanted: &str) -> Option<&'h Value<'a>> {
    headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value)
}

impl Default for Headers {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Headers {
    type Target = [Header<'static>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Storage::Static(headers) => headers,
            Storage::Shared(list, summary) => &list[..summary.len()],
        }
    }
}

impl<N: Into<Cow<'static, str>>, V: Into<Value<'static>>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut headers = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).peekable();
        if headers.peek().is_none() {
            return Self::new();
        }
        let list: Arc<[Header]> = headers.collect();
        let len = list.len();
        Self::shared(list, len, false)
    }
}

impl<N: Into<Cow<'static, str>>, V: Into<Value<'static>>, const COUNT: usize> From<[(N, V); COUNT]> for Headers {
    fn from(pairs: [(N, V); COUNT]) -> Self {
        pairs.into_iter().collect()
    }
}

/// Copies whatever the headers borrow.
impl From<&[Header<'_>]> for Headers {
    fn from(headers: &[Header<'_>]) -> Self {
        if headers.is_empty() {
            return Self::new();
        }
        if let Some(mut list) = take_spare()
            && let Some(places) = Arc::get_mut(&mut list).and_then(|list| list.get_mut(..headers.len()))
        {
            places.iter_mut().zip(headers).for_each(|(place, header)| overwrite(place, header));
            return Self::shared(list, headers.len(), true);
        }
        let copy = |(name, value): &Header| (String::from(&**name).into(), value.clone().into_owned());
        Self::shared(headers.iter().map(copy).collect(), headers.len(), true)
    }
}

#[inline]
fn take_spare() -> Option<Arc<[Header<'static>]>> {
    let take = |(lists, total_bytes): &mut Spares| {
        let (list, bytes) = lists.pop()?;
        *total_bytes -= bytes;
        Some(list)
    };
    SPARES.try_with(|spares| take(&mut spares.borrow_mut())).ok()?
}

/// Copies a header into the memory of an earlier one.
#[inline(always)]
fn overwrite((name, value): &mut Header<'static>, (new_name, new_value): &Header) {
    // Most messages have the same names as the last.
    if name != new_name {
        (**new_name).clone_into(name.to_mut());
    }
    match (value, new_value) {
        (Value::Str(text), Value::Str(new_text)) => (**new_text).clone_into(text.to_mut()),
        (Value::Int(number), Value::Int(new_number)) => *number = *new_number,
        (value, _) => *value = new_value.clone().into_owned(),
    }
}

impl Drop for Headers {
    #[inline(always)]
    fn drop(&mut self) {
        if matches!(self.0, Storage::Shared(_, summary) if summary.is_copy()) {
            keep_as_spare(std::mem::replace(&mut self.0, Storage::Static(&[])));
        }
    }
}

fn keep_as_spare(storage: Storage) {
    let Storage::Shared(list, summary) = storage else { return };
    let _ = SPARES.try_with(|spares| {
        let ((lists, total_bytes), bytes) = (&mut *spares.borrow_mut(), summary.bytes());
        if Arc::strong_count(&list) == 1 && *total_bytes + bytes <= SPARE_BYTES && Speedup::HeaderReuse.is_on() {
            *total_bytes += bytes;
            lists.push((list, bytes));
        }
    });
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (name, value))).finish()
    }
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Headers {}

impl Ord for Headers {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl PartialOrd for Headers {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Headers {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
