//! Bytes as string literals, which compilers read many times faster than lists of numbers.

use std::io::{self, Write};

/// Even if every byte is escaped, a row stays within the 4,095 characters that C promises a line.
pub const ROW_BYTES: usize = 960;

pub fn rows(bytes: usize) -> usize {
    bytes.div_ceil(ROW_BYTES).max(1)
}

pub fn declaration(bytes: usize) -> String {
    format!(
        "#define NK_ROWS {}\n\
         static _Alignas({}) const unsigned char nk_constants[NK_ROWS][{ROW_BYTES}];\n",
        rows(bytes),
        super::ALIGNMENT
    )
}

pub fn literal(bytes: &[u8]) -> String {
    let mut text = Vec::new();
    append_literal(bytes, &mut text);
    String::from_utf8(text).expect("it is ASCII")
}

fn append_literal(bytes: &[u8], text: &mut Vec<u8>) {
    text.push(b'"');
    for (position, &byte) in bytes.iter().enumerate() {
        // Two question marks could begin a trigraph.
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'?') {
            text.push(byte);
            continue;
        }
        let digits = [b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)];
        let may_be_short = !matches!(bytes.get(position + 1), Some(b'0'..=b'7'));
        let zeros = if may_be_short { usize::from(byte < 64) + usize::from(byte < 8) } else { 0 };
        text.push(b'\\');
        text.extend_from_slice(&digits[zeros..]);
    }
    text.push(b'"');
}

/// Prints what is written to it as the definition of the constants.
pub struct ConstantsWriter<'a> {
    out: &'a mut dyn Write,
    row: Vec<u8>,
    text: Vec<u8>,
}

const OPENING: &str = "
/* Each string fills its row, and leaves no room for a terminator. */
#if !defined __clang__ && defined __GNUC__ && __GNUC__ >= 15
#pragma GCC diagnostic ignored \"-Wunterminated-string-initialization\"
#elif defined __has_warning
#if __has_warning(\"-Wunterminated-string-initialization\")
#pragma clang diagnostic ignored \"-Wunterminated-string-initialization\"
#endif
#endif
";

impl<'a> ConstantsWriter<'a> {
    pub(super) fn begin(out: &'a mut dyn Write, data: &[u8]) -> io::Result<Self> {
        let alignment = super::ALIGNMENT;
        writeln!(
            out,
            "{OPENING}static _Alignas({alignment}) const unsigned char \
             nk_constants[NK_ROWS][{ROW_BYTES}] = {{"
        )?;
        let mut writer = ConstantsWriter { out, row: Vec::new(), text: Vec::new() };
        writer.write_all(data)?;
        Ok(writer)
    }

    fn end_row(&mut self) -> io::Result<()> {
        self.text.clear();
        append_literal(&self.row, &mut self.text);
        self.text.extend(b",\n");
        self.row.clear();
        self.out.write_all(&self.text)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.end_row()?;
        self.out.write_all(b"};\n")
    }
}

impl Write for ConstantsWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.row.len() == ROW_BYTES && !bytes.is_empty() {
            self.end_row()?;
        }
        let taken = bytes.len().min(ROW_BYTES - self.row.len());
        self.row.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_ends_a_literal_or_joins_an_escape() {
        assert_eq!(literal(b"a\"\\??/\n\x007\x008\xff"), r#""a\42\134\77\77/\12\0007\08\377""#);
    }
}
