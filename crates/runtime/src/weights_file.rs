//! Weights in a file of their own: a header of 64 bytes, and then the packed weights as a library
//! would hold them.
//!
//! The header is 64-bit little-endian words: [`MAGIC`], which ends in the format's version; the
//! weights' size; the two words of their checksum; and zeros. Packing suits one build, so a library
//! takes only its own file.

use std::io;

use netkiln_kernel::{Element, Type, Val};

const MAGIC: [u8; 8] = *b"kilnwts1";
pub const HEADER_BYTES: usize = 64;

/// The weights' size, and Fletcher's two running sums over their 64-bit words. A library checks
/// those about as fast as it can read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checksum {
    size: usize,
    sums: [u64; 2],
}

#[derive(Default)]
struct Summer {
    checksum: Checksum,
    /// Bytes that do not yet make a word.
    pending: Vec<u8>,
}

impl io::Write for Summer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.checksum.size += bytes.len();
        self.pending.extend(bytes);
        let (words, rest) = self.pending.as_chunks::<8>();
        for word in words {
            let [sum, weighted] = &mut self.checksum.sums;
            *sum = sum.wrapping_add(u64::from_le_bytes(*word));
            *weighted = weighted.wrapping_add(*sum);
        }
        self.pending = rest.to_vec();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Checksum {
    /// Of the weights that `write` writes.
    pub fn of(write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>) -> io::Result<Checksum> {
        let mut summer = Summer::default();
        write(&mut summer).map(|()| summer.checksum)
    }

    fn words(self) -> [u64; HEADER_BYTES / 8] {
        [u64::from_le_bytes(MAGIC), self.size as u64, self.sums[0], self.sums[1], 0, 0, 0, 0]
    }

    /// What comes before the weights in their file.
    pub fn header(self) -> Vec<u8> {
        self.words().map(u64::to_le_bytes).concat()
    }

    pub fn file_bytes(self) -> usize {
        HEADER_BYTES + self.size
    }

    /// Whether `file`, which has the right length, holds these weights.
    pub(crate) fn holds_for(self, file: Val) -> Val {
        let b = file.builder;
        let sums = b.fold((0, self.size, 8), &[b.int(Type::I64, 0); 2], |at, sums| {
            let sum = sums[0] + b.load(Element::I64, file + at + HEADER_BYTES);
            vec![sum, sums[1] + sum]
        });
        let header = self.words().into_iter().enumerate();
        let same =
            header.map(|(index, word)| b.load(Element::I64, file + index * 8).eq(word as i64));
        same.fold(sums[0].eq(self.sums[0] as i64) & sums[1].eq(self.sums[1] as i64), |all, one| {
            all & one
        })
    }
}
