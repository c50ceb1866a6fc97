//! Reads [`BlockStrips`] as the operands of a multiplier, a vector of columns at a time.
//!
//! The depth is taken in *turns* of a loop. A turn has *spans*, each of which has one scale, and a
//! span has *steps*. A quantized turn is 32 deep and a step is a quad; a step of floats is one
//! deep.

use netkiln_graph::{Coding, DType};
use netkiln_kernel::{Binary, Dot, Element, Op, Type, Val};
use netkiln_plan::{BlockStrips, Fields, Slice};

use crate::emit::arithmetic::{decode, element};
use crate::multiplier::Multiplier;

#[derive(Clone)]
pub struct Weights {
    pub strips: BlockStrips,
    pub multiplier: Multiplier,
}

/// The first of a vector of columns.
#[derive(Clone, Copy)]
pub struct Column<'b> {
    /// The start of all the strips.
    start: Val<'b>,
    strip: Val<'b>,
    within: Val<'b>,
}

/// What takes a span's levels to real numbers: `(level - zero) * scale - minimum`.
#[derive(Clone, Copy)]
pub struct Factors<'b> {
    pub scale: Val<'b>,
    zero: Val<'b>,
    minimum: Option<Val<'b>>,
}

impl Weights {
    pub fn coding(&self) -> Option<Coding> {
        self.strips.blocks.format().coding()
    }

    pub fn turn_depth(&self) -> usize {
        self.coding().map_or(1 << self.strips.blocks.depth().trailing_zeros().min(2), |_| 32)
    }

    pub fn turns(&self) -> usize {
        self.strips.blocks.depth() / self.turn_depth()
    }

    pub fn spans(&self) -> usize {
        32 / self.coding().and_then(|coding| coding.sub_block).unwrap_or(32)
    }

    /// The steps of one span.
    pub fn steps(&self, span: usize) -> std::ops::Range<usize> {
        let each = self.coding().map_or(self.turn_depth(), |_| 8) / self.spans();
        span * each..(span + 1) * each
    }

    /// The operands in a step.
    pub fn parts(&self) -> usize {
        self.coding().map_or(1, |_| self.multiplier.parts())
    }

    /// The power of two that integer sums take from each level, which keeps them small.
    pub fn centre(&self) -> i32 {
        self.coding().map_or(0, |coding| 1 << (coding.level_bits() - 1))
    }

    /// Whether the operands are already less the [centre](Self::centre).
    pub fn is_centred(&self) -> bool {
        self.multiplier == Multiplier::Integers(Dot::SignedQuads) && self.centre() == 128
    }

    /// Whether [`Weights::offset`] gives one.
    pub fn has_offset(&self) -> bool {
        self.coding().is_some_and(|coding| coding.zero.map(i32::from) != Some(self.centre()))
    }

    /// What is left to subtract from a centred level once it is scaled.
    pub fn offset<'b>(&self, Factors { scale, zero, minimum }: Factors<'b>) -> Option<Val<'b>> {
        let centre = f64::from(self.centre());
        self.has_offset().then(|| match minimum {
            // A format with a minimum has its zero at 0.
            Some(minimum) => scale.mul_add(-centre, minimum),
            None => (zero - centre) * scale,
        })
    }

    /// A column past the last strip reads that strip again.
    pub fn column<'b>(&self, start: Val<'b>, strip: Val<'b>, within: Val<'b>) -> Column<'b> {
        let strip = strip.min(self.strips.count() - 1) * self.strips.strip_bytes();
        Column { start, strip: start + strip + self.strips.start(), within }
    }

    /// Element `index` of the field that begins `field` bytes a row into the block of a turn.
    fn field<'b>(
        &self,
        column: Column<'b>,
        turn: Val<'b>,
        field: usize,
        bytes: usize,
        index: Val<'b>,
    ) -> Val<'b> {
        let (block, width) = (self.place(turn).0, self.strips.width);
        let offset = block * self.strips.block_bytes() + index * (width * bytes);
        column.strip + column.within * bytes + offset + field * width
    }

    /// The block of a turn, and its number within that.
    fn place<'b>(&self, turn: Val<'b>) -> (Val<'b>, Val<'b>) {
        match self.coding() {
            Some(coding) => {
                (turn.div_rem(coding.size / 32).0, turn.binary(Binary::RemU, coding.size / 32))
            }
            None => (turn * self.turn_depth(), turn.builder.index(0)),
        }
    }

    /// Asks for what this column's strip has `ahead` bytes after a turn.
    pub fn prefetch<'b>(&self, column: Column<'b>, turn: Val<'b>, ahead: usize) {
        let each = self.strips.strip_bytes().div_ceil(self.turns());
        for offset in (0..each).step_by(crate::cost::CACHE_LINE) {
            turn.builder.prefetch(column.strip + turn * each + (ahead + offset));
        }
    }

    /// `None` for floats.
    pub fn factors<'b>(
        &self,
        column: Column<'b>,
        turn: Val<'b>,
        span: usize,
    ) -> Option<Factors<'b>> {
        let (b, coding) = (turn.builder, self.coding()?);
        let (fields, part) = (Fields::of(&coding), self.place(turn).1 * self.spans() + span);
        let load = |dtype: DType, field, index| {
            b.load_vector(
                element(dtype),
                self.field(column, turn, field, dtype.size(), index),
                None,
            )
        };
        let own = |dtype, field| load(dtype, field, b.index(0)).to(Type::F32);
        let mut factors = Factors {
            scale: own(coding.scale, 0),
            zero: coding.zero.map_or_else(
                || own(DType::U8, fields.offset),
                |zero| b.int(Type::VF32, zero.into()),
            ),
            minimum: coding.has_minimum.then(|| own(DType::F16, fields.offset)),
        };
        if coding.sub_block.is_some() {
            let bytes = load(DType::I8, fields.sub_scales, part);
            let (scale, minimum) = match fields.sub_minimums {
                Some(field) => (bytes, load(DType::U8, field, part)),
                None if coding.has_minimum => (bytes & 15, (bytes >> 4) & 15),
                None => (bytes, bytes),
            };
            factors.scale = factors.scale * scale.to(Type::F32);
            factors.minimum = factors.minimum.map(|own| own * minimum.to(Type::F32));
        }
        Some(factors)
    }

    /// A quad's levels, each in a byte.
    fn levels<'b>(
        &self,
        coding: &Coding,
        column: Column<'b>,
        turn: Val<'b>,
        quad: usize,
    ) -> Val<'b> {
        let (b, first) = (turn.builder, self.place(turn).1 * coding.bits);
        let slice = |slice: Slice| {
            let at = self.field(column, turn, Fields::of(coding).codes, 4, first + slice.word);
            let word = b.load_vector(Element::I32, at, None);
            let moved = match slice.from.cmp(&slice.to) {
                std::cmp::Ordering::Less => word << (slice.to - slice.from),
                std::cmp::Ordering::Equal => word,
                std::cmp::Ordering::Greater => word.binary(Binary::ShrU, slice.from - slice.to),
            };
            if slice.bits == 8 { moved } else { moved & slice.mask() as i32 }
        };
        let codes =
            Slice::of(quad, coding.bits).into_iter().map(slice).reduce(|all, more| all | more);
        let codes = codes.expect("a quad has bits");
        let table = coding.table.map(|_| b.load_vector(Element::I32, column.start, None));
        table.map_or(codes, |table| b.pure(Op::Lookup, Type::VI32, &[table, codes]))
    }

    /// The operands of one step: `VF32`, or else the bits of the multiplier's factors in `VI32`.
    pub fn operands<'b>(
        &self,
        column: Column<'b>,
        turn: Val<'b>,
        step: usize,
        factors: Option<Factors<'b>>,
    ) -> Vec<Val<'b>> {
        let b = turn.builder;
        let Some((coding, Factors { scale, zero, minimum })) = self.coding().zip(factors) else {
            let dtype = self.strips.blocks.format().float().expect("it has no coding");
            let at = self.field(column, turn, 0, dtype.size(), b.index(step));
            return vec![decode(dtype, b.load_vector(element(dtype), at, None))];
        };
        let levels = self.levels(&coding, column, turn, step);
        let from =
            |byte: usize| if byte == 0 { levels } else { levels.binary(Binary::ShrU, 8 * byte) };
        match self.multiplier {
            Multiplier::Floats => {
                let real = |byte| {
                    let level =
                        if byte == 3 { from(byte) } else { from(byte) & 0xff }.to(Type::F32);
                    minimum.map_or_else(
                        || (level - zero) * scale,
                        |minimum| level.mul_add(scale, -minimum),
                    )
                };
                (0..4).map(real).collect()
            }
            Multiplier::Integers(Dot::Pairs) => vec![from(0) & 0x00ff_00ff, from(1) & 0x00ff_00ff],
            _ if self.is_centred() => vec![levels ^ 0x8080_8080_u32 as i32],
            _ => vec![levels],
        }
    }
}
