//! Schedules: how each kind of work is cut into tasks, blocks and register tiles, and the code for
//! one task.

mod attention;
mod axis_reduction;
mod blocks;
mod contract;
mod forest;
mod line;
mod loops;
mod map;
mod scored;
mod sort;
mod tile;
mod transform;
mod window;
mod winograd;

use netkiln_graph::Dim;
use netkiln_kernel::{Element, Machine, Type, Val};
use netkiln_plan::affine::typical;
use netkiln_plan::{BlockStrips, View, Whole};

pub use self::loops::unravel;
use crate::emit::{Frame, Point, strands};
use crate::kernel::{Kernel, Work};

/// Along a shorter axis, scalars beat a vector that is mostly empty.
const MIN_LANES: usize = 4;

pub trait Schedule {
    /// The choices that were made, for people to read.
    fn describe(&self) -> String;

    /// Every element is computed by one task, in a way that does not depend on which thread runs
    /// it.
    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, scratch: Val<'b>);
}

pub struct Scheduled {
    pub tasks: Dim,
    /// An estimate, at the typical sizes.
    pub cycles: usize,
    /// What each thread needs for itself.
    pub scratch_bytes: Dim,
    /// The cycles that its shortcut is expected to save of those, if it takes one.
    pub saved: Option<f64>,
    pub schedule: Box<dyn Schedule>,
}

impl Scheduled {
    fn new(tasks: Dim, cycles: usize, schedule: impl Schedule + 'static) -> Scheduled {
        Scheduled {
            tasks,
            cycles,
            scratch_bytes: Dim::ZERO,
            saved: None,
            schedule: Box::new(schedule),
        }
    }

    /// With fewer tasks than this, waking other threads would cost more than they save.
    pub fn shared_from(&self, machine: &Machine) -> usize {
        let each = self.cycles as f64 / typical(&self.tasks) as f64;
        ((2.0 * machine.tuning.task_cycles as f64 / each).ceil() as usize)
            .clamp(2, i32::MAX as usize)
    }
}

pub fn choose(kernel: &Kernel, machine: &Machine) -> Scheduled {
    let choose = match kernel.work {
        Work::Map | Work::Scatter => map::choose,
        Work::AxisReduction(_) => axis_reduction::choose,
        Work::Contraction(_) => contract::choose,
        Work::Window(_) => window::choose,
        Work::Attention(_) => scored::choose,
        Work::Forest(_) => forest::choose,
        Work::Whole(..) => choose_whole,
        Work::WinogradInput(_) | Work::WinogradOutput(_) => winograd::choose,
        Work::LineInput(_) | Work::LineOutput(_) => line::choose,
    };
    choose(kernel.clone(), machine)
}

fn choose_whole(kernel: Kernel, machine: &Machine) -> Scheduled {
    let Kernel { shape, work: Work::Whole(whole, width), store } = kernel else {
        unreachable!("chosen by its work")
    };
    match whole {
        Whole::Round { input } => {
            blocks::round::choose(shape, input, store.target().clone(), machine)
        }
        Whole::Product { left, weights, blocks, rounds } => {
            let strips = BlockStrips { blocks, width };
            blocks::product::choose((shape, store), [left, weights], (strips, rounds), machine)
        }
        Whole::Rows { indices, weights, blocks } => blocks::rows::choose(
            (shape, store),
            [indices, weights],
            BlockStrips { blocks, width },
            machine,
        ),
        Whole::Attention(work) => attention::choose((shape, store), work, machine),
    }
}

/// What [`prepared`] takes at the start of scratch memory.
const PREPARED_BYTES: usize = 64;

/// Runs `prepare`, unless this thread's last task ran it for the same `key`, and gives the `Bool`
/// that it gave. The pool clears the first byte when a thread comes to a job.
fn prepared<'b>(
    (task, key): (Val<'b>, Val<'b>),
    scratch: Val<'b>,
    prepare: impl FnOnce() -> Val<'b>,
) -> Val<'b> {
    let (b, [is_used, result, last_key]) = (task.builder, [0, 1, 8].map(|at| scratch + at));
    let is_stale =
        task.eq(0) | b.load(Element::U8, is_used).eq(0) | b.load(Element::Index, last_key).ne(key);
    b.when(is_stale, || {
        b.store(Element::U8, result, prepare().to(Type::I32));
        b.store(Element::U8, is_used, b.int(Type::I32, 1));
        b.store(Element::Index, last_key, key);
    });
    b.load(Element::U8, result).ne(0)
}

/// Whether `view` spans so much that it is likely to come from main memory. Prefetching anything
/// smaller gains nothing.
fn outgrows_cache(frame: &Frame, shape: &[Dim], view: &View) -> bool {
    let spans = shape
        .iter()
        .zip(&view.at.strides)
        .map(|(extent, stride)| typical(extent).saturating_mul(typical(stride)));
    spans.max().unwrap_or(0).saturating_mul(view.dtype.size()) > 6 * frame.machine.tuning.l2_bytes
}

/// The address of the first group of the column at `point`, in an operand that is packed in strips.
/// The column is on the last axis, and is a multiple of `width`.
fn in_strips<'b>(
    frame: &Frame<'b>,
    packed: &View,
    point: &Point<'b>,
    (strip, width): (usize, usize),
    group_bytes: usize,
) -> Val<'b> {
    let (axis, column) = (point.at.len() - 1, point.at[point.at.len() - 1]);
    let within =
        if width.is_multiple_of(strip) { frame.b.index(0) } else { column.div_rem(strip).1 };
    frame.address(packed, &point.with(axis, column - within).at) + within * group_bytes
}

/// Takes a tile of results through a kernel's formula, given the way to do so for the one at a row
/// and a column.
///
/// A long formula would spill the tile anyway, so then the tile goes to the stack, and the formula
/// is emitted for a few rows, in a loop.
fn finish_tile<'b>(
    frame: &Frame<'b>,
    cost: usize,
    tile: &[Val<'b>],
    width: usize,
    finish: &dyn Fn(Val<'b>, usize, Val<'b>),
) {
    const LONG_FORMULA: usize = 12;
    let (b, bytes, height) = (frame.b, frame.machine.vector_bytes(), tile.len() / width);
    if cost < LONG_FORMULA || height == 1 {
        let each = |(at, &result)| finish(b.index(at / width), at % width, result);
        return tile.iter().enumerate().for_each(each);
    }
    let element = if tile[0].ty().is_float() { Element::F32 } else { Element::I32 };
    let saved = b.stack(tile.len() * bytes);
    tile.iter()
        .enumerate()
        .for_each(|(index, &result)| b.store(element, saved + index * bytes, result));
    let rows = |first: Val<'b>, count: usize| {
        frame.in_strands(&Vec::from_iter(0..count * width), |&at| {
            let result = b.load_vector(element, saved + first * (width * bytes) + at * bytes, None);
            finish(first + at / width, at % width, result)
        });
    };
    let together = (strands(frame.machine) / width).max(1);
    let whole = height - height % together;
    b.each((0, whole, together), |first| rows(first, together));
    rows(b.index(whole), height - whole);
}
