//! The text form, and the `.kiln` file that holds it. `docs/text-form.md` describes both.

mod cursor;
mod parse;
mod parse_op;
mod print;

use std::borrow::Cow;
use std::io::{self, Write};

use bytes::Bytes;

use crate::{Model, Op, Result, Symbol, invalid, verify};

/// The latest version of the text form. A file is given the earliest that has all its ops and kinds
/// of dimension, for older readers' sake.
const VERSION: u32 = 3;

/// The version that an op came with.
fn version_of(op: &Op) -> u32 {
    match op {
        Op::BlockProduct(_) | Op::BlockRows(_) | Op::Attention(_) => 3,
        Op::Encoded(_) | Op::Forest(_) => 2,
        _ => 1,
    }
}

/// What each constant's offset in the file is a multiple of.
const ALIGNMENT: usize = 64;

/// Text without the byte order mark that editors on Windows begin it with.
fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The UTF-8 text of a file that people edit, with each line ended by a line feed.
pub fn plain_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let bytes = without_mark(bytes);
    let text = str::from_utf8(bytes).map_err(|cause| {
        let line = bytes[..cause.valid_up_to()].split(|&byte| byte == b'\n').count();
        invalid!("line {line} is not UTF-8; save the file in that encoding")
    })?;
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    })
}

/// The first line that is neither blank nor a comment, by which a text format is told. The bytes
/// need not be text.
pub fn first_statement<'a>(bytes: &'a [u8], comment: &str) -> &'a [u8] {
    let mut lines =
        without_mark(bytes).split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    lines.find(|line| !line.is_empty() && !line.starts_with(comment.as_bytes())).unwrap_or_default()
}

/// Whether some bytes start as the text form does, after any blank lines and comments.
pub fn is_kiln(bytes: &[u8]) -> bool {
    first_statement(bytes, "//").split(u8::is_ascii_whitespace).next() == Some(b"kiln")
}

/// Reads and verifies a `.kiln` file, or the text alone. Large constants stay views of `bytes`.
pub fn read_kiln(bytes: impl Into<Bytes>) -> Result<Model> {
    let bytes: Bytes = bytes.into();
    let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    let text = plain_text(&bytes[..end])?;
    let data = bytes.slice((end + 1).next_multiple_of(ALIGNMENT).min(bytes.len())..);
    let model = parse::parse(&text, data, bytes.len())?;
    verify(&model)?;
    Ok(model)
}

/// The value of a size as it is printed, where each named dimension has the given value.
pub fn size_from_text<'a>(
    text: &str,
    dims: impl IntoIterator<Item = (&'a str, i64)>,
) -> Option<usize> {
    let symbols = dims
        .into_iter()
        .map(|(name, value)| (name.to_owned(), Symbol::new(name, value, value)))
        .collect();
    let size = cursor::Cursor(text).sum(&symbols, 0).ok()?;
    size.substitute(&|symbol| Some(symbol.min().into())).as_usize()
}

/// Writes a `.kiln` file. A model's `Display` is the text of it.
pub fn write_kiln(model: &Model, out: &mut impl Write) -> io::Result<()> {
    let (text, constants) = print::print(model);
    let bytes =
        constants.iter().map(|constant| constant.ty().max_bytes()).fold(0, usize::saturating_add);
    model.allowance.check_weights(bytes).map_err(io::Error::other)?;
    out.write_all(text.as_bytes())?;
    let mut padding = (text.len() + 1).next_multiple_of(ALIGNMENT) - text.len();
    for constant in constants {
        let bytes = constant.to_dense_bytes();
        out.write_all(&[0; ALIGNMENT][..padding])?;
        out.write_all(&bytes)?;
        padding = bytes.len().next_multiple_of(ALIGNMENT) - bytes.len();
    }
    Ok(())
}

impl std::fmt::Display for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&print::print(self).0)
    }
}
