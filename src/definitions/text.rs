//! Turns a file's bytes into text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The largest input that is read: 1 GiB, or about seven million bindings.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

/// Reads UTF-8, or UTF-16 that starts with a byte-order mark, up to [`MAX_FILE_BYTES`].
///
/// ```
/// assert_eq!(leveret::definitions::read_text(&b"\xff\xfeh\0i\0"[..])?, "hi");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn read_text(reader: impl Read) -> io::Result<String> {
    decode(reader, 0)
}

pub(super) fn read_file(path: &Path) -> io::Result<String> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    decode(file, if metadata.is_file() { metadata.len() } else { 0 })
}

fn decode(reader: impl Read, expected_bytes: u64) -> io::Result<String> {
    check_size(expected_bytes)?;
    let mut bytes = Vec::with_capacity(expected_bytes as usize);
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    decoder.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64)?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        io::Error::new(io::ErrorKind::InvalidData, format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_FILE_BYTES {
        let cause = format!("larger than the limit of {} GiB", MAX_FILE_BYTES >> 30);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(())
}
