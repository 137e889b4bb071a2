//! The parts of a pattern that stand for one byte: escapes and classes.

use super::cursor::{Cursor, Fault};

/// Which bytes something matches.
pub(super) type Bytes = [bool; 256];

fn bytes_where(test: impl Fn(char) -> bool) -> Bytes {
    std::array::from_fn(|byte| test(char::from(byte as u8)))
}

fn negated_if(negate: bool, bytes: Bytes) -> Bytes {
    bytes.map(|is_member| is_member != negate)
}

/// A POSIX class or a Unicode property, by name.
pub(super) fn named_class(name: &[u8]) -> Option<Bytes> {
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
pub(super) enum Item {
    Byte(u8),
    Class(Box<Bytes>),
}

impl<'p> Cursor<'p> {
    /// The escapes that mean the same inside a class and outside.
    pub fn escaped_item(&mut self, escape: u8) -> Result<Item, Fault> {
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

    /// After `[`: whether the class is negated, and its members.
    pub fn class(&mut self) -> Result<(bool, Bytes), Fault> {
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
                return Ok((negate, bytes));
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
