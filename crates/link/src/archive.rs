//! A static library in the GNU format, with one member. It is written here because archive crates need the whole
//! member in memory, and ours holds the weights.

use std::io::Write;

use crate::Error;

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_BYTES: usize = 60;
/// A header has ten decimal digits for the size.
const LARGEST_MEMBER: u64 = 9_999_999_999;

pub fn write(
    symbols: &[&str],
    size: u64,
    out: &mut dyn Write,
    member: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
) -> Result<(), Error> {
    if size > LARGEST_MEMBER {
        return Err(Error::TooLarge("a static library"));
    }
    let mut names: Vec<u8> = symbols.iter().flat_map(|name| name.bytes().chain([0])).collect();
    names.resize(names.len().next_multiple_of(2), 0);
    let index_bytes = 4 + 4 * symbols.len() + names.len();
    let member_offset = (MAGIC.len() + HEADER_BYTES + index_bytes) as u32;

    out.write_all(MAGIC)?;
    out.write_all(header("/", index_bytes as u64).as_bytes())?;
    out.write_all(&(symbols.len() as u32).to_be_bytes())?;
    out.write_all(&member_offset.to_be_bytes().repeat(symbols.len()))?;
    out.write_all(&names)?;
    out.write_all(header("model.o/", size).as_bytes())?;
    member(out)?;
    Ok(out.write_all(&b"\n"[..size as usize % 2])?)
}

/// The time, owner and group are zero, so that the file is reproducible.
fn header(name: &str, size: u64) -> String {
    format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{size:<10}`\n", 0, 0, 0, 644)
}
