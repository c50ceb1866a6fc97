//! An ad-hoc code signature: a hash of each page, with no certificate. macOS on arm64 loads nothing
//! without one.

use std::io::{self, Write};

use object::macho;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::layout::Layout;
use crate::record::{c_string, padded};

const PAGE: usize = 4096;
const HASH_BYTES: u8 = 32;
const SHA256: u8 = 2;
/// The container's header and its one entry, aligned to eight.
const CONTAINER_BYTES: u32 = 24;
/// The first version of the code directory that names the executable segment, and its size.
const VERSION: u32 = 0x2_0400;
const DIRECTORY_BYTES: u32 = 88;

pub struct Signature<'a> {
    pub identifier: &'a str,
    /// The bytes of the file before the signature.
    pub signed_bytes: u32,
    /// The size of the executable segment, with which the file begins.
    pub text_bytes: u64,
}

impl Signature<'_> {
    fn pages(&self) -> u32 {
        self.signed_bytes.div_ceil(PAGE as u32)
    }

    fn name(&self) -> Vec<u8> {
        padded(c_string(self.identifier), 16)
    }

    pub fn size(&self) -> u32 {
        CONTAINER_BYTES
            + DIRECTORY_BYTES
            + self.name().len() as u32
            + self.pages() * u32::from(HASH_BYTES)
    }

    /// All but the hashes. Unlike the rest of the file, it is big-endian.
    fn header(&self) -> Vec<u8> {
        let words =
            |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<u8>>();
        let (entries, directory_slot, special_pages) = (1, 0, 0);
        // Tools replace a linker's signature without being forced to.
        let flags = macho::CS_ADHOC.0 | macho::CS_LINKER_SIGNED.0;
        let (name_offset, hashes_offset) =
            (DIRECTORY_BYTES, DIRECTORY_BYTES + self.name().len() as u32);
        [
            words(&[
                macho::CSMAGIC_EMBEDDED_SIGNATURE,
                self.size(),
                entries,
                directory_slot,
                CONTAINER_BYTES,
                0,
            ]),
            words(&[macho::CSMAGIC_CODEDIRECTORY, self.size() - CONTAINER_BYTES, VERSION, flags]),
            words(&[hashes_offset, name_offset, special_pages, self.pages(), self.signed_bytes]),
            vec![HASH_BYTES, SHA256, 0, PAGE.ilog2() as u8],
            // There is no scatter list, team or 64-bit limit.
            vec![0; 24],
            [0, self.text_bytes, 0].map(u64::to_be_bytes).concat(),
            self.name(),
        ]
        .concat()
    }

    /// Writes the file, and then its signature.
    pub fn write_after(&self, file: &Layout, out: &mut dyn Write) -> Result<(), Error> {
        let mut pages = Pages { out, hasher: Sha256::new(), filled: 0, hashes: Vec::new() };
        file.write(&mut pages)?;
        if pages.filled > 0 {
            pages.finish_page();
        }
        Ok(pages.out.write_all(&[self.header(), pages.hashes].concat())?)
    }
}

/// Hashes what passes through it.
struct Pages<'a> {
    out: &'a mut dyn Write,
    hasher: Sha256,
    filled: usize,
    hashes: Vec<u8>,
}

impl Pages<'_> {
    fn finish_page(&mut self) {
        self.hashes.extend(self.hasher.finalize_reset());
        self.filled = 0;
    }
}

impl Write for Pages<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(&bytes[..bytes.len().min(PAGE - self.filled)])?;
        self.hasher.update(&bytes[..count]);
        self.filled += count;
        if self.filled == PAGE {
            self.finish_page();
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
