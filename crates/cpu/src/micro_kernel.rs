//! The ways in which a CPU multiplies and adds. Choice, cost, packing and emission all read this
//! one table.

use std::cell::OnceCell;

use netkiln_graph::DType::{self, BF16, F16, F32, I8, I16, U8};
use netkiln_kernel::{Architecture, Binary, Dot, Element, Features, Machine, Type, Val};

use crate::emit::arithmetic::{decode, element};

/// One step of a product: an operand from some rows meets an operand from some columns in one
/// accumulator.
#[derive(Debug)]
pub struct MicroKernel {
    pub name: &'static str,
    pub left: DType,
    pub right: DType,
    /// How many neighbouring depths of a column the right operand is packed with.
    pub group: usize,
    /// The CPU needs one of these, if there are any.
    pub features: Features,
    pub form: Form,
    /// What an update takes, where a float's multiply-add takes one.
    pub slots: f64,
    /// Whether an update is one instruction. Otherwise the product needs a register, but no update
    /// waits for another.
    pub is_fused: bool,
    /// `(left, right, sums)` to the next sums.
    pub update: for<'b> fn(Val<'b>, Val<'b>, Val<'b>) -> Val<'b>,
}

/// What an accumulator holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One row, with a column in each lane.
    Lanes,
    /// One row, with each column in two neighbouring lanes. So a CPU that multiplies pairs reads
    /// weights that are packed in fours for another.
    Halves,
    /// As `Lanes`, but each panel is first widened to pairs in scratch memory. That pays where many
    /// rows pass over it.
    Widened,
    /// As `Lanes`, but the steps come in the order of a [list](crate::byte_pairs), and only those
    /// that are split take the update.
    Listed,
    /// One row, with two sums of half precision for each column: those of the even and of the odd
    /// depths. From time to time they are added to a sum of single precision.
    Narrow,
    /// Two rows by two columns. A step takes two groups.
    Matrices,
    /// One row by one column, in the first lane.
    Across,
}

const ANY_CPU: Features = Features::empty();
const VNNI: Features = Features::AVX_VNNI.union(Features::AVX512_VNNI);

const FLOATS: MicroKernel = MicroKernel {
    name: "fma",
    left: F32,
    right: F32,
    group: 1,
    features: ANY_CPU,
    form: Form::Lanes,
    slots: 1.0,
    is_fused: true,
    update: |x, w, sums| x.mul_add(w, sums),
};

/// On Zen 3, `vpmaddwd` and its addition multiply 1.55 times as fast as floats.
const PAIRS: MicroKernel = MicroKernel {
    name: "pairs",
    left: I16,
    right: I16,
    group: 2,
    slots: 2.0 / 1.55,
    is_fused: false,
    update: |x, w, sums| x.builder.dot(Dot::Pairs, x, w, sums),
    ..FLOATS
};

const FUSED_PAIRS: MicroKernel =
    MicroKernel { name: "vpdpwssd", features: VNNI, slots: 1.0, is_fused: true, ..PAIRS };

const QUADS: MicroKernel = MicroKernel { left: I8, right: I8, group: 4, ..FLOATS };

static TABLE: [MicroKernel; 19] = [
    FLOATS,
    MicroKernel {
        name: "bfloat pairs",
        left: BF16,
        right: BF16,
        group: 2,
        features: Features::BF16,
        update: |x, w, sums| x.builder.dot(Dot::Bfloats, x, w, sums),
        ..FLOATS
    },
    MicroKernel {
        name: "half precision",
        left: F16,
        right: F16,
        group: 2,
        features: Features::FP16,
        form: Form::Narrow,
        update: |x, w, sums| x.builder.dot(Dot::Halves, x, w, sums),
        ..FLOATS
    },
    MicroKernel { right: BF16, ..FLOATS },
    MicroKernel { right: F16, ..FLOATS },
    MicroKernel { right: I8, ..FLOATS },
    PAIRS,
    MicroKernel { right: I8, ..PAIRS },
    MicroKernel { right: I8, group: 4, form: Form::Halves, ..PAIRS },
    MicroKernel { name: "widened pairs", right: I8, group: 4, form: Form::Widened, ..PAIRS },
    FUSED_PAIRS,
    MicroKernel { right: I8, ..FUSED_PAIRS },
    MicroKernel { right: I8, group: 4, form: Form::Halves, ..FUSED_PAIRS },
    MicroKernel {
        name: "vpdpbusd",
        left: U8,
        features: VNNI,
        update: |x, w, sums| x.builder.dot(Dot::MixedQuads, x, w, sums),
        ..QUADS
    },
    MicroKernel {
        name: "vpmaddubsw",
        left: U8,
        form: Form::Listed,
        slots: 1.44,
        is_fused: false,
        update: |x, w, sums| {
            let (b, pairs) = (x.builder, x.reinterpret(Type::VI16));
            [pairs & 0xff, pairs & !0xff].into_iter().fold(sums, |sums, half| {
                let products = b.dot(Dot::BytePairs, half.reinterpret(Type::VI8), w, pairs.like(0));
                b.dot(Dot::Pairs, products, pairs.like(1), sums)
            })
        },
        ..QUADS
    },
    MicroKernel {
        name: "sdot",
        features: Features::DOTPROD,
        update: |x, w, sums| x.builder.dot(Dot::SignedQuads, x, w, sums),
        ..QUADS
    },
    MicroKernel {
        name: "smmla",
        features: Features::I8MM,
        form: Form::Matrices,
        update: |x, w, sums| x.builder.dot(Dot::Matrices, x, w, sums),
        ..QUADS
    },
    MicroKernel {
        name: "smlad",
        features: Features::DSP,
        update: |x, w, sums| x.builder.dot(Dot::SignedQuads, x, w, sums),
        ..QUADS
    },
    MicroKernel {
        name: "vmladava",
        features: Features::HELIUM,
        group: 16,
        form: Form::Across,
        slots: 0.1,
        update: |x, w, sums| x.builder.dot(Dot::Across, x, w, sums),
        ..QUADS
    },
];

fn available(machine: &Machine) -> impl Iterator<Item = &'static MicroKernel> + use<> {
    let (features, has_lists) = (machine.features, has_byte_pairs(machine));
    TABLE.iter().filter(move |row| match row.form {
        Form::Listed => has_lists,
        _ => row.features.is_empty() || features.intersects(row.features),
    })
}

/// The kind of byte that `machine` multiplies by any bytes, if there is one.
pub fn byte_operand(machine: &Machine) -> Option<DType> {
    let rows = available(machine).filter(|row| row.form != Form::Listed);
    rows.map(|row| row.left).find(|left| left.size() == 1)
}

/// Whether `machine` multiplies unsigned bytes by weights that [suit](crate::suits_byte_pairs), and
/// by no others.
pub fn has_byte_pairs(machine: &Machine) -> bool {
    machine.architecture == Architecture::X86
        && machine.has_dot(Dot::BytePairs)
        && !machine.has_dot(Dot::MixedQuads)
}

impl MicroKernel {
    /// Those that `machine` has for these operands.
    pub fn matching(
        machine: &Machine,
        left: DType,
        right: DType,
    ) -> impl Iterator<Item = &'static MicroKernel> + use<> {
        available(machine).filter(move |row| (row.left, row.right) == (left, right))
    }

    /// The depths that one step takes in.
    pub fn depth(&self) -> usize {
        match self.form {
            Form::Lanes | Form::Listed | Form::Narrow | Form::Halves | Form::Across => self.group,
            Form::Widened => self.group / 2,
            Form::Matrices => self.group * 2,
        }
    }

    /// Slots for each depth of a vector of columns, in a large tile.
    pub fn slots_per_depth(&self) -> f64 {
        self.slots * if self.form == Form::Halves { 2.0 } else { 1.0 } / self.depth() as f64
    }

    /// Of the packed right operand, for one group of one column.
    pub fn group_bytes(&self) -> usize {
        self.group * self.right.size()
    }

    /// How many left and right operands a step has, in a tile of `rows` by `vectors` of results.
    pub fn operands(&self, rows: usize, vectors: usize) -> (usize, usize) {
        match self.form {
            Form::Lanes | Form::Listed | Form::Narrow | Form::Widened => (rows, vectors),
            Form::Halves => (rows, 2 * vectors),
            Form::Across => (rows, 4 * vectors),
            Form::Matrices => (rows.div_ceil(2), 2 * vectors),
        }
    }

    /// Whether each accumulator holds a vector of results as they are, and so can start from a
    /// bias.
    pub fn sums_are_results(&self) -> bool {
        matches!(self.form, Form::Lanes | Form::Listed | Form::Widened)
    }

    /// Registers that a step needs beside its operands and sums.
    pub fn temporaries(&self) -> usize {
        if matches!(self.form, Form::Matrices | Form::Listed) {
            2
        } else {
            usize::from(!self.is_fused)
        }
    }

    /// The type of the accumulators.
    pub fn sums(&self) -> Type {
        match self.form {
            Form::Narrow => Type::VI16,
            _ if self.left.is_float() => Type::VF32,
            _ => Type::VI32,
        }
    }

    /// The type of both operands in their registers.
    pub fn operand_type(&self) -> Type {
        match self.left.size() {
            1 => Type::VI8,
            2 => Type::VI16,
            _ => Type::VF32,
        }
    }

    /// Left operand `index`, given where each row of the tile has got to.
    pub fn load_left<'b>(&self, rows: &[Val<'b>], index: usize) -> Val<'b> {
        let b = rows[0].builder;
        let repeated = |row: usize| {
            b.load_repeated(self.operand_type(), self.depth() * self.left.size(), rows[row])
        };
        match self.form {
            _ if self.left == F32 => b.load_splat(Element::F32, rows[index]),
            Form::Lanes | Form::Listed | Form::Narrow | Form::Widened | Form::Halves => {
                repeated(index)
            }
            Form::Across => b.load_lanes(Type::VI8, Element::I8, rows[index]),
            Form::Matrices => b.interleave(
                repeated(2 * index),
                repeated((2 * index + 1).min(rows.len() - 1)),
                8,
                false,
            ),
        }
    }

    /// The right operands for one vector of columns, each loaded when it is taken. `next_group` is
    /// in bytes, and only floats may have a `count` of lanes.
    pub fn load_right<'b>(
        &self,
        address: Val<'b>,
        next_group: Val<'b>,
        count: Option<Val<'b>>,
    ) -> impl Iterator<Item = Val<'b>> {
        let (b, groups) = (address.builder, OnceCell::new());
        let load = move |address| b.load_lanes(self.operand_type(), element(self.right), address);
        (0..self.operands(1, 1).1).map(move |part| match self.form {
            _ if self.left == F32 => {
                decode(self.right, b.load_vector(element(self.right), address, count)).to(Type::F32)
            }
            Form::Lanes | Form::Listed | Form::Halves => {
                load(address + part * (b.lanes() / 2 * self.group_bytes()))
            }
            Form::Across => load(address + part * self.group_bytes()),
            Form::Narrow | Form::Widened => b.load_lanes(Type::VI16, Element::I16, address),
            Form::Matrices => {
                let &(first, second) =
                    groups.get_or_init(|| (load(address), load(address + next_group)));
                b.interleave(first, second, 4, part == 1)
            }
        })
    }

    /// The results of a tile of `rows`, a row's vectors together, from its accumulators.
    pub fn results<'b>(&self, sums: &[Val<'b>], rows: usize) -> Vec<Val<'b>> {
        let b = sums[0].builder;
        match self.form {
            Form::Lanes | Form::Listed | Form::Widened => sums.to_vec(),
            Form::Narrow => sums.iter().map(|&pairs| add_halves(pairs)).collect(),
            Form::Halves => sums.chunks(2).map(|pair| b.add_neighbours(pair[0], pair[1])).collect(),
            Form::Across => {
                let half = |pair: &[Val<'b>]| b.add_neighbours(pair[0], pair[1]);
                sums.chunks(4).map(|four| half(&[half(four), half(&four[2..])])).collect()
            }
            Form::Matrices => {
                let width = sums.len() / rows.div_ceil(2);
                let row = |row: usize| {
                    let pairs = sums[row / 2 * width..][..width].chunks(2);
                    pairs.map(move |pair| b.interleave(pair[0], pair[1], 8, row % 2 == 1))
                };
                (0..rows).flat_map(row).collect()
            }
        }
    }
}

/// The sum of each pair of half-precision floats, in single precision.
fn add_halves(pairs: Val) -> Val {
    let (b, words) = (pairs.builder, pairs.reinterpret(Type::VI32));
    // Only a load widens a half.
    let slot = b.stack(2 * b.lanes());
    let [even, odd] = [words, words >> 16].map(|half| {
        b.store(Element::I16, slot, half);
        b.load_vector(Element::F16, slot, None)
    });
    even + odd
}

/// A vector of groups of two or four bytes, as a vector of pairs for each two.
pub fn widen_group(address: Val, group: usize) -> Vec<Val> {
    if group == 2 {
        return vec![
            address.builder.load_lanes(Type::VI16, Element::I8, address).reinterpret(Type::VI32),
        ];
    }
    let bytes = address.builder.load_lanes(Type::VI16, Element::I16, address);
    let [even, odd] = [(bytes << 8) >> 8, bytes >> 8].map(|half| half.reinterpret(Type::VI32));
    vec![(even & 0xffff) | (odd << 16), even.binary(Binary::ShrU, 16) | (odd & !0xffff)]
}
