//! A policy's pattern, read as the PCRE in RabbitMQ's Erlang reads it.
//!
//! `fancy_regex` has PCRE's groups, repeats and look-around, but not its escapes and classes. Those are rewritten
//! here into plain bytes and ranges of bytes. Erlang matches bytes and takes them for Latin-1, so `[äö]` is three
//! bytes, and `\w` matches the first byte of `ä`.

use std::fmt::{self, Write};

use fancy_regex::{BytesMode, CompileError, Regex, RegexBuilder};

/// Backtracking steps allowed for one pattern on one name.
const MAX_BACKTRACKING: usize = 100_000;
/// The size allowed for each compiled part of a pattern.
const MAX_COMPILED_BYTES: usize = 1 << 20;
/// PCRE's own limit on `{n,m}`.
const MAX_REPEAT: u32 = 65_535;

/// Why a pattern cannot be used.
pub(super) enum Fault {
    /// RabbitMQ refuses it too.
    Invalid(&'static str),
    /// RabbitMQ may well take it.
    Unsupported(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(cause) => f.write_str(cause),
            Self::Unsupported(cause) => f.write_str(cause),
        }
    }
}

pub(super) fn compile(pattern: &str) -> Result<Regex, Fault> {
    let rewritten = Rewriter { rest: pattern.as_bytes(), out: String::new(), depth: 0, can_repeat: false }.run()?;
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

/// Which bytes something matches.
type Bytes = [bool; 256];

fn bytes_where(test: impl Fn(char) -> bool) -> Bytes {
    std::array::from_fn(|byte| test(char::from(byte as u8)))
}

fn negated_if(negate: bool, bytes: Bytes) -> Bytes {
    bytes.map(|is_member| is_member != negate)
}

/// A POSIX class or a Unicode property, by name.
fn named_class(name: &[u8]) -> Option<Bytes> {
    let test: fn(char) -> bool = match name {
        b"alpha" | b"L" => char::is_alphabetic,
        b"alnum" => |c| c.is_alphabetic() || c.is_ascii_digit(),
        b"word" => |c| c.is_alphabetic() || c.is_ascii_digit() || c == '_',
        b"digit" | b"Nd" => |c| c.is_ascii_digit(),
        b"N" => char::is_numeric,
        b"lower" | b"Ll" => char::is_lowercase,
        b"upper" | b"Lu" => char::is_uppercase,
        b"xdigit" => |c| c.is_ascii_hexdigit(),
        b"space" => |c| c.is_ascii() && c.is_whitespace(),
        b"blank" => |c| matches!(c, ' ' | '\t'),
        b"ascii" => |c| c.is_ascii(),
        b"cntrl" => char::is_control,
        b"print" => |c| !c.is_control(),
        b"graph" => |c| !c.is_control() && c != ' ',
        b"punct" => |c| !c.is_control() && c != ' ' && !c.is_alphabetic() && !c.is_ascii_digit(),
        _ => return None,
    };
    Some(bytes_where(test))
}

/// What an escape or a member of a class stands for.
enum Item {
    Byte(u8),
    Class(Box<Bytes>),
}

struct Rewriter<'p> {
    rest: &'p [u8],
    out: String,
    /// How many groups are open.
    depth: usize,
    /// Whether a quantifier may come next.
    can_repeat: bool,
}

impl<'p> Rewriter<'p> {
    fn run(mut self) -> Result<String, Fault> {
        while let Some(byte) = self.next() {
            match byte {
                b'\\' => self.escape()?,
                b'[' => self.class()?,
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

    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    /// Takes what comes before `end`, and `end` with it.
    fn until(&mut self, end: &str) -> Option<&'p [u8]> {
        let length = self.rest.windows(end.len()).position(|window| window == end.as_bytes())?;
        let (taken, rest) = self.rest.split_at(length);
        self.rest = &rest[end.len()..];
        Some(taken)
    }

    fn take_while(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> &'p str {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take(most).take_while(|byte| test(byte)).count());
        self.rest = rest;
        str::from_utf8(taken).expect("the tests pass only ASCII")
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
        let greed = self.take_while(1, |byte| matches!(byte, b'?' | b'+'));
        self.write(format_args!("{quantifier}{greed}"), false);
        Ok(())
    }

    /// After a `{`, which is an ordinary character unless it starts `{n}`, `{n,}` or `{n,m}`.
    fn bounds(&mut self) -> Result<Option<String>, Fault> {
        let before = self.rest;
        let least = self.take_while(usize::MAX, u8::is_ascii_digit);
        let most = if self.eat(",") { self.take_while(usize::MAX, u8::is_ascii_digit) } else { least };
        if least.is_empty() || !self.eat("}") {
            self.rest = before;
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
        if self.eat("?#") {
            return self.until(")").map(drop).ok_or(Fault::Invalid("a comment is not closed"));
        }
        if self.rest.starts_with(b"*") && self.rest.get(1).is_some_and(u8::is_ascii_uppercase) {
            return Err(Fault::Unsupported("options such as (*UTF8) are not supported".to_owned()));
        }
        self.depth += 1;
        if !self.eat("?") {
            self.write("(", false);
        } else if let Some(kind) = [":", "=", "!", ">", "<=", "<!", "|"].into_iter().find(|kind| self.eat(kind)) {
            // With no captures to report, `(?|` is a plain group.
            self.write(format_args!("(?{}", kind.replace('|', ":")), false);
        } else if self.eat("<") || self.eat("P<") || self.eat("'") {
            let name = self.take_while(usize::MAX, |&byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if name.is_empty() || !(self.eat(">") || self.eat("'")) {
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
        let text = self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"-+_=&(".contains(byte));
        let are_flags = text.bytes().all(|byte| b"imsxJUX-".contains(&byte));
        let is_reference = text.starts_with(|first: char| first.is_ascii_digit() || "PRC&(+-".contains(first));
        match self.next() {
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

    /// After `\Q`.
    fn quoted(&mut self) -> &'p [u8] {
        self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest))
    }

    /// After a backslash outside a class.
    fn escape(&mut self) -> Result<(), Fault> {
        match self.next().ok_or(Fault::Invalid("it ends with a backslash"))? {
            b'Q' => self.quoted().iter().for_each(|&byte| self.literal(byte)),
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
                let more = self.take_while(usize::MAX, u8::is_ascii_digit);
                self.write(format_args!(r"\{}{more}", char::from(group)), true);
            }
            b'g' | b'k' => {
                let is_enclosed = self.eat("{") || self.eat("<") || self.eat("'");
                let is_of_name = |byte: &u8| is_enclosed && (byte.is_ascii_alphabetic() || *byte == b'_');
                let group = self.take_while(usize::MAX, |it| it.is_ascii_digit() || *it == b'-' || is_of_name(it));
                if group.is_empty() || (is_enclosed && self.next().is_none()) {
                    return Err(Fault::Invalid(r"\g or \k names no group"));
                }
                self.write(format_args!(r"\k<{group}>"), true);
            }
            other => match self.escaped_item(other)? {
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

    /// The escapes that mean the same inside a class and outside.
    fn escaped_item(&mut self, escape: u8) -> Result<Item, Fault> {
        let class = match escape.to_ascii_lowercase() {
            b'd' => named_class(b"digit"),
            b's' => named_class(b"space"),
            b'w' => named_class(b"word"),
            b'h' => Some(bytes_where(|c| matches!(c, ' ' | '\t' | '\u{a0}'))),
            b'v' => Some(bytes_where(|c| matches!(c, '\n'..='\r' | '\u{85}'))),
            b'p' => Some(self.property()?),
            b'l' | b'u' => return Err(Fault::Invalid(r"PCRE has no \l, \L, \u or \U")),
            _ => None,
        };
        if let Some(class) = class {
            return Ok(Item::Class(negated_if(escape.is_ascii_uppercase(), class).into()));
        }
        let number = |digits: &str, radix| u32::from_str_radix(digits, radix).unwrap_or(0);
        let is_octal = |byte: &u8| matches!(byte, b'0'..=b'7');
        let code = match escape {
            b'a' => 0x07,
            b'e' => 0x1b,
            b'f' => 0x0c,
            b'n' => 0x0a,
            b'r' => 0x0d,
            b't' => 0x09,
            b'c' => u32::from(self.next().ok_or(Fault::Invalid(r"it ends with \c"))?.to_ascii_uppercase() ^ 0x40),
            b'x' if self.eat("{") => {
                let digits = self.take_while(8, u8::is_ascii_hexdigit);
                if digits.is_empty() || !self.eat("}") { u32::MAX } else { number(digits, 16) }
            }
            b'x' => number(self.take_while(2, u8::is_ascii_hexdigit), 16),
            b'0'..=b'7' => number(&format!("{}{}", char::from(escape), self.take_while(2, is_octal)), 8),
            other => other.into(),
        };
        code.try_into().map(Item::Byte).map_err(|_| Fault::Invalid("an escape gives no byte"))
    }

    /// After `\p`.
    fn property(&mut self) -> Result<Bytes, Fault> {
        let (negate, name) = if self.eat("{") {
            (self.eat("^"), self.until("}"))
        } else {
            (false, Some(self.take_while(1, u8::is_ascii_uppercase).as_bytes()))
        };
        match name {
            Some(name @ [b'A'..=b'Z', ..]) => named_class(name)
                .map(|class| negated_if(negate, class))
                .ok_or_else(|| Fault::Unsupported(format!(r"\p{{{}}} is not supported", name.escape_ascii()))),
            _ => Err(Fault::Invalid(r"\p names no property")),
        }
    }

    /// After `[`.
    fn class(&mut self) -> Result<(), Fault> {
        if self.posix_name().is_some() {
            return Err(Fault::Invalid("a class such as [:alpha:] belongs inside [ ]"));
        }
        let negate = self.eat("^");
        let mut bytes = [false; 256];
        let mut is_first = true;
        loop {
            if self.eat(r"\Q") {
                for &byte in self.quoted() {
                    (bytes[usize::from(byte)], is_first) = (true, false);
                }
            } else if self.eat(r"\E") {
                continue;
            } else if !is_first && self.eat("]") {
                self.write_class(negate, &bytes);
                return Ok(());
            } else {
                self.add_members(&mut bytes)?;
                is_first = false;
            }
        }
    }

    /// Adds one byte, range or inner class. After an inner class, as in `[\w-.]`, a hyphen is an ordinary character.
    fn add_members(&mut self, bytes: &mut Bytes) -> Result<(), Fault> {
        let first = match self.member()? {
            Item::Byte(byte) => byte,
            Item::Class(class) => {
                *bytes = std::array::from_fn(|byte| bytes[byte] || class[byte]);
                return Ok(());
            }
        };
        let before = self.rest;
        let is_range = !self.rest.starts_with(b"-]") && self.eat("-");
        match if is_range { Some(self.member()?) } else { None } {
            Some(Item::Byte(last)) if last < first => return Err(Fault::Invalid("a range in a class is out of order")),
            Some(Item::Byte(last)) => bytes[first.into()..=last.into()].fill(true),
            Some(Item::Class(_)) | None => (self.rest, bytes[usize::from(first)]) = (before, true),
        }
        Ok(())
    }

    fn member(&mut self) -> Result<Item, Fault> {
        const UNCLOSED: Fault = Fault::Invalid("a [ is not closed");
        match self.next().ok_or(UNCLOSED)? {
            b'\\' => match self.next().ok_or(UNCLOSED)? {
                b'b' => Ok(Item::Byte(0x08)),
                b'N' => Err(Fault::Invalid(r"a class cannot hold \N")),
                escape => self.escaped_item(escape),
            },
            b'[' => match self.posix_name() {
                Some((negate, name)) => (named_class(name.as_bytes()).filter(|_| name.len() > 2))
                    .map(|class| Item::Class(negated_if(negate, class).into()))
                    .ok_or(Fault::Invalid("there is no such POSIX class")),
                None => Ok(Item::Byte(b'[')),
            },
            byte => Ok(Item::Byte(byte)),
        }
    }

    /// After `[`, takes `:name:]` or `:^name:]` if that is what follows.
    fn posix_name(&mut self) -> Option<(bool, &'p str)> {
        let before = self.rest;
        if self.eat(":") {
            let (negate, name) = (self.eat("^"), self.take_while(usize::MAX, u8::is_ascii_alphabetic));
            if self.eat(":]") {
                return Some((negate, name));
            }
        }
        self.rest = before;
        None
    }
}
