//! A matrix of blocks, laid out so that one load serves as many of its rows as a vector has lanes.
//!
//! The rows come in strips. A strip has its blocks in order, and a block has its fields in order.
//! A field has one element for each row of the strip. Codes keep their own number of bits.

use half::f16;
use netkiln_graph::{Block, Blocks, Coding, DType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BlockStrips {
    pub blocks: Blocks,
    /// The rows in a strip. The last strip is filled up with zeros.
    pub width: usize,
}

/// Where the fields of a quantized block begin, in bytes for each row. The scale comes first.
#[derive(Clone, Copy, Debug)]
pub struct Fields {
    /// The minimum, or the zero point.
    pub offset: usize,
    /// A signed byte for each sub-block.
    pub sub_scales: usize,
    /// A byte for each. With `None`, any are in the high halves of the scales' bytes.
    pub sub_minimums: Option<usize>,
    /// For each 32 codes, a word for each bit that a code has. See [`Slice`].
    pub codes: usize,
    pub end: usize,
}

/// Some bits of four neighbouring codes, a *quad*, each in its own byte of a word.
///
/// Eight quads fill as many words as a code has bits. The first quads lie whole in the low bits of
/// a word each, and the others are cut up over the bits that this leaves.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub word: usize,
    /// The lowest bit in each byte of the word.
    pub from: usize,
    /// The lowest bit in the code.
    pub to: usize,
    pub bits: usize,
}

impl Slice {
    /// Those that make up one of eight quads.
    pub fn of(quad: usize, bits: usize) -> Vec<Slice> {
        if quad < bits {
            return vec![Slice { word: quad, from: 0, to: 0, bits }];
        }
        let (spare, first, mut slices, mut to) = (8 - bits, (quad - bits) * bits, Vec::new(), 0);
        while to < bits {
            let (word, used) = ((first + to) / spare, (first + to) % spare);
            slices.push(Slice { word, from: bits + used, to, bits: (spare - used).min(bits - to) });
            to += slices[slices.len() - 1].bits;
        }
        slices
    }

    /// Its bits in a quad.
    pub fn mask(&self) -> u32 {
        (((1 << self.bits) - 1) << self.to) * 0x0101_0101
    }
}

impl Fields {
    pub fn of(coding: &Coding) -> Fields {
        let (sub_scales, count) =
            (coding.header_bytes(), coding.sub_block.map_or(0, |each| coding.size / each));
        // A format with such short codes has no more than four bits in either.
        let are_apart = count > 0 && coding.has_minimum && coding.bits > 2;
        let codes = sub_scales + count * (1 + usize::from(are_apart));
        Fields {
            offset: coding.scale.size(),
            sub_scales,
            sub_minimums: are_apart.then_some(sub_scales + count),
            codes,
            end: codes + coding.size * coding.bits / 8,
        }
    }
}

impl BlockStrips {
    /// A coding's table of levels comes before the first strip, repeated over the widest vector.
    const TABLE_BYTES: usize = 64;

    /// Where the first strip begins.
    pub fn start(&self) -> usize {
        let table = self.blocks.format().coding().and_then(|coding| coding.table);
        table.map_or(0, |_| Self::TABLE_BYTES)
    }

    /// Of one block of a whole strip.
    pub fn block_bytes(&self) -> usize {
        let format = self.blocks.format();
        format.coding().map_or(format.bytes(), |coding| Fields::of(&coding).end) * self.width
    }

    pub fn strip_bytes(&self) -> usize {
        self.blocks.depth() / self.blocks.format().size() * self.block_bytes()
    }

    pub fn count(&self) -> usize {
        self.blocks.rows().div_ceil(self.width)
    }

    pub fn bytes(&self) -> usize {
        self.start() + self.count() * self.strip_bytes()
    }

    /// The bytes, a few strips at a time.
    pub(crate) fn pack(&self) -> impl Iterator<Item = Vec<u8>> {
        const RUN_BYTES: usize = 1 << 20;
        let (coding, each) = (self.blocks.format().coding(), self.strip_bytes());
        let table = coding.and_then(|coding| coding.table);
        let together = RUN_BYTES.div_ceil(each);
        let runs = (0..self.count()).step_by(together).map(move |first| {
            let mut packed = vec![0; each * together.min(self.count() - first)];
            let rows = (first * self.width..self.blocks.rows()).take(together * self.width);
            for (index, row) in rows.map(|row| self.blocks.row_bytes(row)).enumerate() {
                let (place, strip) = (index % self.width, &mut packed[index / self.width * each..]);
                match (&coding, self.blocks.format().bytes()) {
                    (Some(coding), _) => self.pack_row(coding, row, place, strip),
                    (None, 2) => self.spread::<2>(row, place, strip),
                    (None, _) => self.spread::<4>(row, place, strip),
                }
            }
            packed
        });
        table.map(|table| table.repeat(Self::TABLE_BYTES / table.len())).into_iter().chain(runs)
    }

    /// Puts elements of `SIZE` bytes in one row's place in each of the fields that `packed` begins
    /// with.
    fn spread<const SIZE: usize>(&self, elements: &[u8], place: usize, packed: &mut [u8]) {
        let fields = packed.as_chunks_mut::<SIZE>().0.chunks_mut(self.width);
        fields.zip(elements.as_chunks().0).for_each(|(field, element)| field[place] = *element);
    }

    fn pack_row(&self, coding: &Coding, row: &[u8], place: usize, packed: &mut [u8]) {
        let (format, fields, mut block) =
            (self.blocks.format(), Fields::of(coding), Block::new(coding));
        let slices: Vec<(usize, Slice, u32)> = (0..8)
            .flat_map(|quad| {
                Slice::of(quad, coding.bits)
                    .into_iter()
                    .map(move |slice| (quad, slice, slice.mask()))
            })
            .collect();
        let (half, parts) = (
            |x| f16::from_f32(x).to_le_bytes(),
            coding.sub_block.map_or(0, |each| coding.size / each),
        );
        for (bytes, packed) in row.chunks(format.bytes()).zip(packed.chunks_mut(self.block_bytes()))
        {
            block.read(format, bytes);
            match coding.scale {
                DType::F16 => self.spread::<2>(&half(block.scale), place, packed),
                _ => self.spread::<4>(&block.scale.to_le_bytes(), place, packed),
            }
            let offset = &mut packed[fields.offset * self.width..];
            if coding.has_minimum {
                self.spread::<2>(&half(block.minimum), place, offset);
            } else if coding.zero.is_none() {
                offset[place] = block.zero;
            }
            for part in 0..parts {
                let (scale, minimum) = (block.sub_scales[part] as u8, block.sub_minimums[part]);
                let at = |field: usize| (field + part) * self.width + place;
                packed[at(fields.sub_scales)] = scale;
                match fields.sub_minimums {
                    Some(field) => packed[at(field)] = minimum,
                    None if coding.has_minimum => packed[at(fields.sub_scales)] |= minimum << 4,
                    None => {}
                }
            }
            let runs = packed[fields.codes * self.width..]
                .as_chunks_mut()
                .0
                .chunks_mut(coding.bits * self.width);
            for (codes, packed) in block.codes.as_chunks::<4>().0.chunks(8).zip(runs) {
                let mut words = [0; 8];
                for &(quad, slice, mask) in &slices {
                    words[slice.word] |=
                        (u32::from_le_bytes(codes[quad]) & mask) >> slice.to << slice.from;
                }
                packed
                    .chunks_mut(self.width)
                    .zip(words)
                    .for_each(|(field, word)| field[place] = word.to_le_bytes());
            }
        }
    }
}
