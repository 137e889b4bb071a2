//! Writing to a terminal or a pipe: users' text stays text, colour is optional, and a closed pipe is no error.

use std::borrow::Cow;
use std::fmt::{self, Display, Write as _};
use std::io::{self, BufWriter, Write};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

/// Whether a terminal would act on `c`, reorder the text around it, or show nothing for it.
fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// `text` with control, direction and invisible characters spelt out (`\n`, `\u{1b}`), so that it fills one line.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_hidden(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// `text` escaped and in double quotes, so that an empty name or a trailing space shows.
pub fn quote(text: &str) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        f.write_str(&escape(text))?;
        f.write_char('"')
    })
}

/// `text` escaped and cut to `width` characters, ending in `…` if it was cut.
pub fn clip(text: &str, width: usize) -> String {
    let text = escape(text);
    if text.chars().nth(width).is_none() {
        return text.into_owned();
    }
    text.chars().take(width.saturating_sub(1)).chain(['…']).collect()
}

/// `1234567` as `1,234,567`.
pub fn thousands(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 queue`, `1,200 queues`. For nouns whose plural ends in a plain `s`.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number as u64), if number == 1 { "" } else { "s" })
}

/// What a piece of text means to the reader, which decides its colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Warning,
    Bad,
    Strong,
    Faint,
}

/// Colours text if its stream is a terminal that wants it (`NO_COLOR`, `CLICOLOR`, `CLICOLOR_FORCE`, `TERM=dumb`).
#[derive(Clone, Copy, Debug, Default)]
pub struct Palette {
    coloured: bool,
}

impl Palette {
    pub fn stdout() -> Self {
        Self { coloured: anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never }
    }

    pub fn stderr() -> Self {
        Self { coloured: anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never }
    }

    /// `text` in the colour of `tone`. Width and alignment apply to the text alone.
    pub fn paint(self, tone: Tone, text: impl Display) -> impl Display {
        let style = match tone {
            _ if !self.coloured => Style::new(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default().bold(),
            Tone::Bad => AnsiColor::Red.on_default().bold(),
            Tone::Strong => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
        };
        fmt::from_fn(move |f| {
            write!(f, "{style}")?;
            text.fmt(f)?;
            write!(f, "{style:#}")
        })
    }
}

/// Buffered standard output. Once its reader has gone (`| head`), writes are discarded, so that the command still
/// ends with its own exit status. Flush it before returning, or a full disk goes unreported.
pub struct Output {
    buffer: BufWriter<io::Stdout>,
    closed: bool,
}

/// Opens [`Output`]. Use it in place of `println!`, which panics on a closed pipe.
pub fn stdout() -> Output {
    Output { buffer: BufWriter::with_capacity(1 << 16, io::stdout()), closed: false }
}

impl Output {
    /// Whether the reader has gone, so that a long listing can stop early.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    fn unless_closed(&mut self, action: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<()>) -> io::Result<()> {
        if self.closed {
            return Ok(());
        }
        match action(&mut self.buffer) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.closed = true,
            Err(error) => {
                return Err(io::Error::new(error.kind(), format!("cannot write to standard output: {error}")));
            }
            Ok(()) => {}
        }
        Ok(())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_closed(|buffer| buffer.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed(Write::flush)
    }
}

/// Prints `text` as it is; the caller has escaped what came from users.
pub fn print(text: impl Display) -> io::Result<()> {
    let mut out = stdout();
    write!(out, "{text}")?;
    out.flush()
}

/// Prints `value` as indented JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = stdout();
    serde_json::to_writer_pretty(InertJson(&mut out), value)?;
    writeln!(out)?;
    out.flush()
}

/// Writes `value` as one line of JSON.
pub fn write_json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(InertJson(&mut *out), value)?;
    out.write_all(b"\n")
}

/// Rewrites as `\uXXXX` the hidden characters that JSON allows in strings, such as the one-character CSI.
/// `serde_json` writes whole characters, and these occur nowhere but in strings.
struct InertJson<W>(W);

impl<W: Write> Write for InertJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|&byte| byte < 0x7f) {
            return self.0.write(bytes);
        }
        for c in str::from_utf8(bytes).map_err(io::Error::other)?.chars() {
            if c >= '\x7f' && is_hidden(c) {
                write!(self.0, "\\u{:04x}", u32::from(c))?;
            } else {
                write!(self.0, "{c}")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Prints `warning: …` on standard error, escaped. Line breaks are kept, and later lines indented.
pub fn warn(message: impl Display) {
    announce(Tone::Warning, "warning:", &message.to_string());
}

/// Prints `error: …` on standard error, as [`warn`] does. Pass `format_args!("{error:#}")` for a chain of causes.
pub fn error(message: impl Display) {
    announce(Tone::Bad, "error:", &message.to_string());
}

/// Prints `note: …` on standard error, as [`warn`] does.
pub fn note(message: impl Display) {
    announce(Tone::Strong, "note:", &message.to_string());
}

fn announce(tone: Tone, label: &str, message: &str) {
    let lines: Vec<_> = message.lines().map(escape).collect();
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(io::stderr(), "{} {}", Palette::stderr().paint(tone, label), lines.join("\n  "));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelt_out_and_others_kept() {
        assert_eq!(escape("\x1b[2J\r\n\u{9b}\u{202e}"), r"\u{1b}[2J\r\n\u{9b}\u{202e}");
        assert_eq!(quote("<b>größe 日本 ").to_string(), "\"<b>größe 日本 \"");
        assert_eq!((clip("größe", 5), clip("größer", 5)), ("größe".into(), "größ…".into()));
    }

    #[test]
    fn json_keeps_its_meaning_without_hidden_characters() {
        let (name, mut line) = ("é\x1b\x7f\u{9b}\u{202e}", Vec::new());
        write_json_line(&mut line, &name).unwrap();
        assert!(!str::from_utf8(&line).unwrap().trim_end().contains(is_hidden));
        assert_eq!(serde_json::from_slice::<String>(&line).unwrap(), name);
    }

    #[test]
    fn colour_does_not_count_towards_width() {
        assert_eq!(format!("{:>4}", Palette { coloured: true }.paint(Tone::Strong, "ab")), "\x1b[1m  ab\x1b[0m");
        assert_eq!(format!("{:>4}", Palette::default().paint(Tone::Strong, "ab")), "  ab");
    }

    #[test]
    fn numbers_are_grouped() {
        assert_eq!([0, 999, 1000, 1234567].map(thousands), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([counted(1, "queue"), counted(1200, "queue")], ["1 queue", "1,200 queues"]);
    }
}
