//! Rounds rows to 8 bits in runs of 32, in the forms that this machine's products read.
//!
//! Each run becomes a *record* of 64 bytes: its levels as bytes, and then the fields below. After
//! the records of all the rows come 64 more bytes for each, with the levels in 16 bits. There each
//! four are in the order 0, 2, 1, 3, as the even and the odd bytes of a quad of weights are.

use std::ops::Add;

use netkiln_graph::{BlockProduct, Dim};
use netkiln_kernel::{Binary, Convert, Element, Machine, Op, Type, Val};
use netkiln_plan::View;
use netkiln_plan::affine::typical_count;

use crate::emit::Frame;
use crate::multiplier::Multiplier;
use crate::schedule::loops::Grid;
use crate::schedule::{Schedule, Scheduled};

const RUN: usize = BlockProduct::ROUNDED;
pub const RECORD_BYTES: usize = 64;

/// The f32 step between levels.
pub const STEP: usize = 32;

/// Where the sums of one of a run's `spans` equal parts are. First come two i16, which are minus
/// the sums of the first two and of the last two levels of its quads. Then comes the f32 sum of its
/// rounded values.
pub fn sums_of(span: usize, spans: usize) -> usize {
    STEP + 4 + 8 * (spans - 1 + span)
}

const RUN_CYCLES: usize = 25;

struct Round {
    input: View,
    target: View,
    shape: Vec<Dim>,
    grid: Grid,
}

pub fn choose(shape: Vec<Dim>, input: View, target: View, machine: &Machine) -> Scheduled {
    let runs = typical_count(&shape[1..]) / RUN;
    let grid = Grid::filled(&shape[..1], machine.tuning.task_cycles / (runs * RUN_CYCLES), 1);
    let cycles = typical_count(&shape) / RUN * RUN_CYCLES;
    Scheduled::new(grid.tasks(), cycles, Round { input, target, shape, grid })
}

fn swapped(x: Val, distance: u8) -> Val {
    x.builder.pure(Op::SwapLanes(distance), x.ty(), &[x])
}

fn total<'b>(vectors: &[Val<'b>], combine: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) -> Val<'b> {
    vectors.iter().copied().reduce(combine).expect("a run has a vector")
}

impl Round {
    fn run<'b>(&self, frame: &Frame<'b>, from: Val<'b>, record: Val<'b>, words: Val<'b>) {
        let (b, lanes) = (frame.b, frame.lanes());
        let load = |index: usize| b.load_vector(Element::F32, from + index * 4, None);
        let reals: Vec<Val> = (0..RUN).step_by(lanes).map(load).collect();
        // As integers, magnitudes keep their order and NaN is the greatest.
        let bits: Vec<Val> =
            reals.iter().map(|x| x.abs().convert(Convert::Bits, Type::I32)).collect();
        let greatest = total(&bits, Val::max).across_lanes(Val::max);
        let greatest = greatest.max(BlockProduct::LEAST_MAGNITUDE.to_bits() as i32);
        let greatest = greatest.convert(Convert::Bits, Type::F32);
        let (step, inverse) = (greatest * (1.0 / 127.0), greatest.like(127.0) / greatest);
        b.store(Element::F32, record + STEP, step.first_lane());

        let levels: Vec<Val> =
            reals.iter().map(|&x| (x * inverse).convert(Convert::Nearest, Type::I32)).collect();
        let (as_bytes, as_words) = Multiplier::rounded_forms(frame.machine);
        let is_middle = ((frame.lane_numbers() + 1) & 2).eq(2);
        for (index, &level) in levels.iter().enumerate() {
            if as_bytes {
                b.store(Element::I8, record + index * lanes, level);
            }
            if as_words {
                let ordered = is_middle.select(swapped(swapped(level, 1), 2), level);
                b.store(Element::I16, words + index * lanes * 2, ordered);
            }
        }

        let pair_sums = |half: &[Val<'b>]| {
            let distances = [1, 4, 8].into_iter().filter(|&distance| usize::from(distance) < lanes);
            distances.fold(total(half, Val::add), |sum, distance| sum + swapped(sum, distance))
        };
        let halves: Vec<Val> = levels.chunks(levels.len() / 2).map(pair_sums).collect();
        let spans = [(0, 1, halves[0] + halves[1]), (0, 2, halves[0]), (1, 2, halves[1])];
        for (span, count, first) in spans {
            let (at, last) = (record + sums_of(span, count), swapped(first, 2));
            let word = (-first & 0xffff) | (-last).binary(Binary::Shl, 16);
            b.store(Element::I32, at, word.first_lane());
            b.store(Element::F32, at + 4, ((first + last).to(Type::F32) * step).first_lane());
        }
    }
}

impl Schedule for Round {
    fn describe(&self) -> String {
        format!("to bytes, {} rows at a time", self.grid.blocks[0])
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, _: Val<'b>) {
        let (b, rows, zero) = (frame.b, self.grid.block(frame, task)[0], frame.b.index(0));
        let rounded =
            Rounded::new(frame, &self.target, &self.shape[0], typical_count(&self.shape[1..]));
        b.each((rows.start, rows.end, 1), |row| {
            let from = frame.address(&self.input, &[row, zero]);
            b.each((0, rounded.pitch / RECORD_BYTES, 1), |run| {
                let at = row * rounded.pitch + run * RECORD_BYTES;
                self.run(frame, from + run * (RUN * 4), rounded.records + at, rounded.words + at);
            });
        });
    }
}

/// Where rounded rows are.
#[derive(Clone, Copy)]
pub struct Rounded<'b> {
    pub records: Val<'b>,
    pub words: Val<'b>,
    /// From one row to the next, in both.
    pub pitch: usize,
}

impl<'b> Rounded<'b> {
    pub fn new(frame: &Frame<'b>, view: &View, rows: &Dim, depth: usize) -> Rounded<'b> {
        let (records, pitch) = (frame.address(view, &[]), depth / RUN * RECORD_BYTES);
        Rounded { records, words: records + frame.size(rows) * pitch, pitch }
    }
}
