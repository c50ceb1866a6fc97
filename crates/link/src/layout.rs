//! A file as pieces at known offsets, so that it is written from front to back and the weights are
//! never held.

use std::io::{self, Read, Write};

use netkiln_module::{Blob, Module};

use crate::Error;

pub enum Contents<'m> {
    Bytes(Vec<u8>),
    Stream(&'m dyn Blob),
}

impl<'m> Contents<'m> {
    pub fn weights(module: &'m Module) -> Contents<'m> {
        module.weights.as_deref().map_or(Contents::Bytes(Vec::new()), Contents::Stream)
    }

    fn blob(&self) -> &dyn Blob {
        match self {
            Contents::Bytes(bytes) => bytes,
            Contents::Stream(blob) => *blob,
        }
    }

    pub fn size(&self) -> u64 {
        self.blob().size()
    }
}

impl From<Vec<u8>> for Contents<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Contents::Bytes(bytes)
    }
}

/// Zeros fill the gaps.
#[derive(Default)]
pub struct Layout<'m> {
    pieces: Vec<(u64, Contents<'m>)>,
}

impl<'m> Layout<'m> {
    pub fn of(bytes: Vec<u8>) -> Layout<'m> {
        Layout { pieces: vec![(0, bytes.into())] }
    }

    pub fn size(&self) -> u64 {
        self.pieces.last().map_or(0, |(offset, contents)| offset + contents.size())
    }

    /// Adds a piece at or past the end.
    pub fn put(&mut self, offset: u64, contents: impl Into<Contents<'m>>) {
        assert!(offset >= self.size(), "the pieces of a file overlap");
        self.pieces.push((offset, contents.into()));
    }

    pub fn push(&mut self, contents: impl Into<Contents<'m>>) {
        self.put(self.size(), contents);
    }

    pub fn append(&mut self, other: Layout<'m>) {
        let start = self.size();
        other.pieces.into_iter().for_each(|(offset, contents)| self.put(start + offset, contents));
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<(), Error> {
        let mut out = Counted { out, written: 0 };
        for (offset, contents) in &self.pieces {
            io::copy(&mut io::repeat(0).take(offset - out.written), &mut out)?;
            contents.blob().write_to(&mut out)?;
            let (promised, written) = (contents.size(), out.written - offset);
            if promised != written {
                return Err(Error::WeightsSize { promised, written });
            }
        }
        Ok(())
    }
}

/// Gives out offsets one after another.
pub struct Cursor(pub u64);

impl Cursor {
    pub fn take(&mut self, alignment: u64, size: u64) -> u64 {
        let start = self.0.next_multiple_of(alignment);
        self.0 = start + size;
        start
    }
}

struct Counted<'a> {
    out: &'a mut dyn Write,
    written: u64,
}

impl Write for Counted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
