//! Interleaving, and sums of neighbours. A shuffle that crosses 128 bits costs about twice one that
//! does not.

use iced_x86::Mnemonic::*;
use netkiln_kernel::{Element, Value};

use super::inst::{Address, Arg, Base};
use super::{Selector, XMM, YMM, ZMM};
use crate::native::assemble::{Pattern, Symbol};
use crate::native::blocks::Reg;
use crate::native::partial::width;

/// The indices that turn a matrix of elements of `size` bytes on its side. Where it is less than
/// the register, each 128 bits hold one.
const fn transposing(rows: usize, columns: usize, size: usize) -> Pattern {
    let (mut pattern, mut element) = ([0; 64], 0);
    while element < 64 / size {
        let place = element % (rows * columns);
        pattern[element * size] = (place % rows * columns + place / rows) as u8;
        element += 1;
    }
    pattern
}

static BYTES_4_BY_4: Pattern = transposing(4, 4, 1);
static WORDS_2_BY_16: Pattern = transposing(2, 16, 2);
static DWORDS_4_BY_4: Pattern = transposing(4, 4, 4);
static QWORDS_4_BY_2: Pattern = transposing(4, 2, 8);

fn pattern(indices: &'static Pattern) -> Arg {
    Address::at(Base::Symbol(Symbol::Pattern(indices))).sized(ZMM)
}

/// The operand of a 256-bit `vpshufb`. Given a 32-bit lane and a byte of it, `source` names a byte
/// of the same half.
fn byte_indices(source: impl Fn(usize, usize) -> usize) -> Arg {
    Arg::constant(std::array::from_fn(|lane| {
        u32::from_le_bytes(std::array::from_fn(|byte| source(lane, byte) as u8))
    }))
}

impl Selector<'_> {
    pub(super) fn interleave(&mut self, x: Value, y: Value, bytes: u8, high: bool) -> Reg {
        let mnemonics = [
            [Vpunpcklbw, Vpunpcklwd, Vpunpckldq, Vpunpcklqdq],
            [Vpunpckhbw, Vpunpckhwd, Vpunpckhdq, Vpunpckhqdq],
        ];
        let (x, y) = (self.reg(x), self.narrow_operand(y));
        self.define(mnemonics[usize::from(high)][bytes.ilog2() as usize], x.bytes, &[x.into(), y])
    }

    /// Two shuffles and an addition start twice as often on Zen as `vphaddd` does, and AVX-512 has
    /// no such instruction.
    pub(super) fn add_neighbours(&mut self, x: Value, y: Value) -> Reg {
        let (x, y, bytes) = (self.reg(x).into(), self.reg(y).into(), self.vector_bytes);
        let [even, odd] = [0b10_00_10_00, 0b11_01_11_01]
            .map(|lanes| self.define(Vshufps, bytes, &[x, y, Arg::Immediate(lanes)]));
        // Each 128 bits now have two sums of `x`, and then two of `y`.
        let sums = self.define(Vpaddd, bytes, &[even.into(), odd.into()]);
        if !self.has_avx() {
            return sums;
        } else if !self.has_avx512() {
            return self.define(Vpermq, YMM, &[sums.into(), Arg::Immediate(0b11_01_10_00)]);
        }
        let indices = self.define(Vmovups, ZMM, &[pattern(&QWORDS_4_BY_2)]);
        self.define(Vpermq, ZMM, &[indices.into(), sums.into()])
    }

    pub(super) fn load_interleaved(
        &mut self,
        element: Element,
        bases: &[Value],
        offsets: [i32; 4],
    ) -> Reg {
        let bytes = self.lanes() * width(element);
        let rows: Vec<Arg> = bases
            .iter()
            .zip(offsets)
            .map(|(&base, offset)| self.address(base, offset).sized(bytes))
            .collect();
        match (self.has_avx512(), width(element)) {
            _ if !self.has_avx() => self.unpack_rows(&rows, width(element)),
            (false, 1) => self.interleave_bytes(&rows),
            (false, _) => self.interleave_words(rows[0], rows[1]),
            (true, 1) => {
                let first = self.define(Vmovups, XMM, &[rows[0]]).view(ZMM);
                let joined = (1..).zip(&rows[1..]).fold(first, |joined, (position, &row)| {
                    self.define(Vinserti128, ZMM, &[joined.into(), row, Arg::Immediate(position)])
                });
                let indices = self.define(Vmovups, ZMM, &[pattern(&DWORDS_4_BY_4)]);
                let dealt = self.define(Vpermd, ZMM, &[indices.into(), joined.into()]);
                self.define(Vpshufb, ZMM, &[dealt.into(), pattern(&BYTES_4_BY_4)])
            }
            (true, _) => {
                let first = self.define(Vmovups, YMM, &[rows[0]]).view(ZMM);
                let joined =
                    self.define(Vinserti64x4, ZMM, &[first.into(), rows[1], Arg::Immediate(1)]);
                let indices = self.define(Vmovups, ZMM, &[pattern(&WORDS_2_BY_16)]);
                self.define(Vpermw, ZMM, &[indices.into(), joined.into()])
            }
        }
    }

    /// Within 128 bits, unpacking is all that it takes.
    fn unpack_rows(&mut self, rows: &[Arg], size: u8) -> Reg {
        let load = if size == 1 { Vmovd } else { Vmovq };
        let rows = Vec::from_iter(rows.iter().map(|&row| self.define(load, XMM, &[row])));
        let words = match rows[..] {
            [first, second] if size == 2 => vec![first, second],
            _ => Vec::from_iter(rows.chunks(2).map(|pair| {
                self.define(Vpunpcklbw, XMM, &[pair[0].into(), pair[pair.len() - 1].into()])
            })),
        };
        self.define(Vpunpcklwd, XMM, &[words[0].into(), words[words.len() - 1].into()])
    }

    /// A load that broadcasts takes no other unit, and puts a row in both halves. One instruction
    /// for each further row then gathers the first four bytes of every row in the low half, and the
    /// other four in the high half.
    fn interleave_bytes(&mut self, rows: &[Arg]) -> Reg {
        let row = |s: &mut Self, row: usize| Arg::from(s.define(Vpbroadcastq, YMM, &[rows[row]]));
        let blend = |s: &mut Self, x: Arg, y: Arg, lanes: i64| {
            s.define(Vpblendd, YMM, &[x, y, Arg::Immediate(lanes)])
        };
        let (first, second) = (row(self, 0), row(self, 1));
        // With it goes the lane that holds each row, in either half.
        let (gathered, places): (Reg, [[usize; 4]; 2]) = match rows.len() {
            2 => (blend(self, first, second, 0b1100_1100), [[0, 2, 0, 0], [1, 3, 0, 0]]),
            3 => {
                let (pair, third) = (self.define(Vpunpckldq, YMM, &[first, second]), row(self, 2));
                (blend(self, pair.into(), third, 0b0010_0100), [[0, 1, 2, 0], [2, 3, 1, 0]])
            }
            _ => {
                let pair = blend(self, first, second, 0b1100_1100);
                let (third, fourth) = (row(self, 2), row(self, 3));
                let swapped =
                    self.define(Vshufps, YMM, &[third, fourth, Arg::Immediate(0b00_01_00_01)]);
                (
                    blend(self, pair.into(), swapped.into(), 0b0101_1010),
                    [[0, 2, 1, 3], [1, 3, 0, 2]],
                )
            }
        };
        let indices = byte_indices(|lane, row| places[lane / 4][row] * 4 + lane % 4);
        self.define(Vpshufb, YMM, &[gathered.into(), indices])
    }

    fn interleave_words(&mut self, first: Arg, second: Arg) -> Reg {
        let [first, second] =
            [first, second].map(|row| self.define(Vbroadcasti128, YMM, &[row]).into());
        let gathered = self.define(Vshufpd, YMM, &[first, second, Arg::Immediate(0b1100)]);
        let indices = byte_indices(|lane, byte| byte / 2 * 8 + lane % 4 * 2 + byte % 2);
        self.define(Vpshufb, YMM, &[gathered.into(), indices])
    }
}
