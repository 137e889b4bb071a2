//! A policy's pattern, read as the PCRE in RabbitMQ's Erlang reads it.
//!
//! `fancy_regex` has PCRE's groups, repeats and look-around, but not its escapes and classes. Those are rewritten
//! here into plain bytes and ranges of bytes. Erlang matches bytes and takes them for Latin-1, so `[äö]` is three
//! bytes, and `\w` matches the first byte of `ä`.

mod class;
mod cursor;

use std::fmt::{self, Write};

use fancy_regex::{BytesMode, CompileError, Regex, RegexBuilder};

use class::{Bytes, Item, named_class};
use cursor::Cursor;
pub(super) use cursor::Fault;

/// Backtracking steps allowed for one pattern on one name.
const MAX_BACKTRACKING: usize = 100_000;
/// The size allowed for each compiled part of a pattern.
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// PCRE's own limit on `{n,m}`.
const MAX_REPEAT: u32 = 65_535;

pub(super) fn compile(pattern: &str) -> Result<Regex, Fault> {
    let rewritten =
        Rewriter { pattern: Cursor { rest: pattern.as_bytes() }, out: String::new(), depth: 0, can_repeat: false }
            .run()?;
    RegexBuilder::new(&rewritten)
        .bytes_mode(BytesMode::Ascii)
        .backtrack_limit(MAX_BACKTRACKING)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .max_prog_size(MAX_COMPILED_BYTES / 16)
        .build()
        .map_err(|error| match &error {
            fancy_regex::Error::CompileError(cause) => match **cause {
                CompileError::LookBehindNotConst | CompileError::VariableLookBehindRequiresFeature => {
                    Fault::Invalid("a look-behind must have a fixed length")
                }
                CompileError::InvalidBackref(_) => Fault::Invalid("it refers to a group that it does not have"),
                _ => Fault::Unsupported(error.to_string()),
            },
            _ => Fault::Unsupported(error.to_string()),
        })
}

/// Text that every name which the pattern matches starts with. It is empty unless the pattern plainly has one.
pub(super) fn prefix(pattern: &str) -> String {
    let mut prefix = String::new();
    let Some(rest) = pattern.strip_prefix('^').filter(|rest| !rest.contains('|')) else { return prefix };
    let mut rest = Cursor { rest: rest.as_bytes() };
    while let Some(byte) = rest.next() {
        let literal = match byte {
            b'\\' if rest.eat(".") => '.',
            _ if byte.is_ascii_alphanumeric() || b"-_:/".contains(&byte) => byte.into(),
            _ => break,
        };
        // A quantifier may make it optional, even from behind a comment or an empty quotation.
        if ["?", "*", "{", "(?", r"\Q", r"\E"].into_iter().any(|mark| rest.eat(mark)) {
            break;
        }
        prefix.push(literal);
    }
    prefix
}

struct Rewriter<'p> {
    pattern: Cursor<'p>,
    out: String,
    /// How many groups are open.
    depth: usize,
    /// Whether a quantifier may come next.
    can_repeat: bool,
}

impl Rewriter<'_> {
    fn run(mut self) -> Result<String, Fault> {
        while let Some(byte) = self.pattern.next() {
            match byte {
                b'\\' => self.escape()?,
                b'[' => {
                    let (negate, bytes) = self.pattern.class()?;
                    self.write_class(negate, &bytes);
                }
                b'(' => self.open_group()?,
                b')' => {
                    self.depth = self.depth.checked_sub(1).ok_or(Fault::Invalid("a ) closes no group"))?;
                    self.write(")", true);
                }
                b'*' | b'+' | b'?' => self.repeat(&char::from(byte).to_string())?,
                b'{' => match self.bounds()? {
                    Some(bounds) => self.repeat(&bounds)?,
                    None => self.literal(byte),
                },
                b'^' | b'$' | b'|' => self.write(char::from(byte), false),
                // Under `(?x)`, space and `#` have a meaning.
                b'.' | b'#' | b' ' | b'\t' | b'\n' => self.write(char::from(byte), true),
                _ => self.literal(byte),
            }
        }
        if self.depth > 0 { Err(Fault::Invalid("a ( is not closed")) } else { Ok(self.out) }
    }

    fn write(&mut self, text: impl fmt::Display, can_repeat: bool) {
        write!(self.out, "{text}").expect("writing to a string does not fail");
        self.can_repeat = can_repeat;
    }

    fn literal(&mut self, byte: u8) {
        if byte.is_ascii_alphabetic() {
            self.write(char::from(byte), true);
        } else {
            self.write(format_args!(r"\x{byte:02x}"), true);
        }
    }

    fn write_class(&mut self, negate: bool, bytes: &Bytes) {
        let mut ranges = String::new();
        let mut start = 0;
        for run in bytes.chunk_by(|a, b| a == b) {
            if run[0] {
                ranges += &format!(r"\x{start:02x}-\x{:02x}", start + run.len() - 1);
            }
            start += run.len();
        }
        self.write(format_args!("[{}{ranges}]", if negate { "^" } else { "" }), true);
    }

    fn repeat(&mut self, quantifier: &str) -> Result<(), Fault> {
        if !self.can_repeat {
            return Err(Fault::Invalid("a *, + or ? has nothing to repeat"));
        }
        let greed = self.pattern.take_while(1, |byte| matches!(byte, b'?' | b'+'));
        self.write(format_args!("{quantifier}{greed}"), false);
        Ok(())
    }

    /// After a `{`, which is an ordinary character unless it starts `{n}`, `{n,}` or `{n,m}`.
    fn bounds(&mut self) -> Result<Option<String>, Fault> {
        let before = self.pattern.rest;
        let least = self.pattern.take_while(usize::MAX, u8::is_ascii_digit);
        let most = if self.pattern.eat(",") { self.pattern.take_while(usize::MAX, u8::is_ascii_digit) } else { least };
        if least.is_empty() || !self.pattern.eat("}") {
            self.pattern.rest = before;
            return Ok(None);
        }
        let number = |digits: &str| digits.parse().ok().filter(|&number: &u32| number <= MAX_REPEAT);
        match (number(least), number(most)) {
            (Some(least), None) if most.is_empty() => Ok(Some(format!("{{{least},}}"))),
            (Some(least), Some(most)) if least <= most => Ok(Some(format!("{{{least},{most}}}"))),
            _ => Err(Fault::Invalid("the numbers in a {} are too large or out of order")),
        }
    }

    fn open_group(&mut self) -> Result<(), Fault> {
        if self.pattern.eat("?#") {
            return self.pattern.until(")").map(drop).ok_or(Fault::Invalid("a comment is not closed"));
        }
        if self.pattern.rest.starts_with(b"*") && self.pattern.rest.get(1).is_some_and(u8::is_ascii_uppercase) {
            return Err(Fault::Unsupported("options such as (*UTF8) are not supported".to_owned()));
        }
        self.depth += 1;
        if !self.pattern.eat("?") {
            self.write("(", false);
        } else if let Some(kind) = [":", "=", "!", ">", "<=", "<!", "|"].into_iter().find(|kind| self.pattern.eat(kind))
        {
            // With no captures to report, `(?|` is a plain group.
            self.write(format_args!("(?{}", kind.replace('|', ":")), false);
        } else if self.pattern.eat("<") || self.pattern.eat("P<") || self.pattern.eat("'") {
            let name = self.pattern.take_while(usize::MAX, |&byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if name.is_empty() || !(self.pattern.eat(">") || self.pattern.eat("'")) {
                return Err(Fault::Invalid("a group's name is not a word"));
            }
            self.write(format_args!("(?<{name}>"), false);
        } else {
            self.flags_or_reference()?;
        }
        Ok(())
    }

    /// After `(?`: flags such as `i)` and `i:`, a reference such as `P=name)` and `1)`, or a condition.
    fn flags_or_reference(&mut self) -> Result<(), Fault> {
        let text = self.pattern.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"-+_=&(".contains(byte));
        let are_flags = text.bytes().all(|byte| b"imsxJUX-".contains(&byte));
        let is_reference = text.starts_with(|first: char| first.is_ascii_digit() || "PRC&(+-".contains(first));
        match self.pattern.next() {
            Some(b':') if are_flags => self.write(format_args!("(?{text}:"), false),
            Some(b')') if are_flags || is_reference => {
                self.depth -= usize::from(!text.starts_with('('));
                if !text.is_empty() {
                    self.write(format_args!("(?{text})"), !are_flags);
                }
            }
            _ if text.starts_with('(') => return Err(Fault::Unsupported("this condition is not supported".to_owned())),
            _ => return Err(Fault::Invalid("a (? starts no kind of group")),
        }
        Ok(())
    }

    /// After a backslash outside a class.
    fn escape(&mut self) -> Result<(), Fault> {
        match self.pattern.next().ok_or(Fault::Invalid("it ends with a backslash"))? {
            b'Q' => self.pattern.quoted().iter().for_each(|&byte| self.literal(byte)),
            b'E' => {}
            b'b' => self.word_boundary(['=', '!', '!', '=']),
            b'B' => self.word_boundary(['=', '=', '!', '!']),
            assertion @ (b'A' | b'z' | b'Z' | b'K') => {
                self.write(format_args!(r"\{}", char::from(assertion)), false);
            }
            b'G' => self.write(r"\A", false),
            b'N' => self.write(r"[^\n]", true),
            b'C' | b'X' => self.write("(?s:.)", true),
            b'R' => self.write(r"(?>\r\n|[\n-\r\x85])", true),
            group @ b'1'..=b'9' => {
                let more = self.pattern.take_while(usize::MAX, u8::is_ascii_digit);
                self.write(format_args!(r"\{}{more}", char::from(group)), true);
            }
            b'g' | b'k' => {
                let is_enclosed = self.pattern.eat("{") || self.pattern.eat("<") || self.pattern.eat("'");
                let is_of_name = |byte: &u8| is_enclosed && (byte.is_ascii_alphabetic() || *byte == b'_');
                let group =
                    self.pattern.take_while(usize::MAX, |it| it.is_ascii_digit() || *it == b'-' || is_of_name(it));
                if group.is_empty() || (is_enclosed && self.pattern.next().is_none()) {
                    return Err(Fault::Invalid(r"\g or \k names no group"));
                }
                self.write(format_args!(r"\k<{group}>"), true);
            }
            other => match self.pattern.escaped_item(other)? {
                Item::Byte(byte) => self.literal(byte),
                Item::Class(bytes) => self.write_class(false, &bytes),
            },
        }
        Ok(())
    }

    /// The regex engine's own `\b` knows only ASCII words. Each of the two alternatives looks behind and then ahead
    /// for a byte of a word, and `signs` say whether it must be there.
    fn word_boundary(&mut self, signs: [char; 4]) {
        let word = named_class(b"word").expect("a known class");
        for (before, sign) in ["(?:(?<", ")(?", ")|(?<", ")(?"].into_iter().zip(signs) {
            self.write(format_args!("{before}{sign}"), false);
            self.write_class(false, &word);
        }
        self.write("))", false);
    }
}
