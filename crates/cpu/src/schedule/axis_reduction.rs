//! Reductions, running totals, softmax and normalization: passes along some axes, for each point of
//! the others.

use netkiln_graph::{DType, Dim, Reduction};
use netkiln_kernel::{Machine, Type, Unary, Val, math};
use netkiln_plan::affine::{count, is, typical, typical_count, upper};
use netkiln_plan::{AxisReduction, AxisReductionKind, Formula};

use super::loops::{Grid, LoopBody, Span, Walk, fold_nest, nest};
use super::{MIN_LANES, Schedule, Scheduled, sort};
use crate::cost::CACHE_LINE;
use crate::emit::arithmetic::{constant, element, held_as, reduce};
use crate::emit::{Body, Frame, Point, fits_lane, strands};
use crate::kernel::{Kernel, Work};

/// Partial results that are kept apart along a pass, so that each addition need not wait for the
/// last.
const CHAINS: usize = 4;
/// A formula that costs this much keeps the units busy by itself, and gains nothing from being
/// unrolled.
const LONG_FORMULA: usize = 16;
/// Rows of so many scores make a tensor that is likely to outgrow the caches.
const LONG_ROW: usize = 512;
/// The most vectors in a row that is short.
const SHORT_ROW: usize = 8;
/// How many bytes ahead short rows are prefetched.
const STREAM_AHEAD: usize = 4096;
/// What the passes after the first cost for each element, beside the store.
const LATER_PASSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Vectors {
    None,
    /// Along the last reduced axis; the lanes are combined at the end.
    Along,
    /// Along the last kept axis; each lane is a pass of its own.
    Across,
    /// As `Along`, but the rows are short. So a vector's worth of them have their lanes combined
    /// together, and are stored together.
    Rows,
}

struct AxisReductions {
    shape: Vec<Dim>,
    axis_reduction: AxisReduction,
    store: Formula,
    kept: usize,
    grid: Grid,
    vectors: Vectors,
    /// Vectors that are reduced together when `Across`, to use whole cache lines.
    together: usize,
}

pub fn choose(mut kernel: Kernel, machine: &Machine) -> Scheduled {
    let rank = kernel.shape.len();
    let Work::AxisReduction(AxisReduction { axes, .. }) = kernel.work else {
        unreachable!("chosen by its work")
    };
    let axes = kernel.coalesce(rank - axes..rank);
    let kept = kernel.coalesce(0..kernel.shape.len() - axes);
    let vectors = choose_vectors(&mut kernel, kept);
    let Kernel { shape, work: Work::AxisReduction(axis_reduction), store } = kernel else {
        unreachable!("chosen by its work")
    };
    let has_short_rows = matches!(axis_reduction.kind, AxisReductionKind::Reduce(_))
        && axis_reduction.input.dtype() == DType::F32
        && axis_reduction.input.cost() <= SHORT_ROW
        && fits_lane(store.dtype())
        && axes == 1
        && shape[kept].as_usize().is_some_and(|row| row <= SHORT_ROW * machine.lanes)
        && typical(&shape[kept - 1]) >= 2 * machine.lanes
        && !machine.is_micro();
    let vectors = if vectors == Vectors::Along && has_short_rows { Vectors::Rows } else { vectors };

    let length = typical_count(&shape[kept..]);
    let passes = if matches!(axis_reduction.kind, AxisReductionKind::Reduce(_)) {
        0
    } else {
        LATER_PASSES + store.cost()
    };
    let width = if vectors == Vectors::None { 1 } else { machine.lanes };
    let cycles_each =
        (length.saturating_mul(axis_reduction.input.cost() + 1 + passes) / (2 * width)).max(1);
    let across = vectors == Vectors::Across;
    let is_short = axis_reduction.input.cost() + store.cost() < LONG_FORMULA;
    let together = match axis_reduction.kind {
        AxisReductionKind::Reduce(_) if across && is_short => 8,
        AxisReductionKind::Normalize { .. } if across && !machine.is_micro() => 8,
        _ => 1,
    };
    let grid = Grid::filled(
        &shape[..kept],
        machine.tuning.task_cycles / cycles_each,
        if across || vectors == Vectors::Rows { width * together } else { 1 },
    );
    let reduced = count(&shape[kept..]);
    let scratch_bytes = match axis_reduction.kind {
        AxisReductionKind::Softmax if across => reduced * machine.vector_bytes(),
        AxisReductionKind::Softmax => (reduced + machine.lanes) * 8,
        AxisReductionKind::ArgSort { .. } => reduced * sort::BYTES_FOR_EACH,
        _ => Dim::ZERO,
    };
    let (tasks, cycles) = (grid.tasks(), typical_count(&shape[..kept]).saturating_mul(cycles_each));
    let schedule = AxisReductions {
        shape,
        axis_reduction: AxisReduction { axes, ..axis_reduction },
        store,
        kept,
        grid,
        vectors,
        together,
    };
    Scheduled { scratch_bytes, ..Scheduled::new(tasks, cycles, schedule) }
}

/// Takes vectors along the axis that most loads are dense in, and moves that axis to the end of its
/// kind.
fn choose_vectors(kernel: &mut Kernel, kept: usize) -> Vectors {
    let Work::AxisReduction(axis_reduction) = &kernel.work else {
        unreachable!("chosen by its work")
    };
    let rank = kernel.shape.len();
    let candidates = match axis_reduction.kind {
        _ if !fits_lane(axis_reduction.input.dtype()) => 0,
        AxisReductionKind::ArgSort { .. } => 0,
        AxisReductionKind::Cumulative(_) => kept,
        _ => rank,
    };
    let merit = |axis: usize| {
        let strides = || axis_reduction.input.views().map(|view| &view.at.strides[axis]);
        let (dense, level) =
            (strides().filter(|s| is(s, 1)).count(), strides().filter(|s| is(s, 0)).count());
        (dense + level, dense, typical(&kernel.shape[axis]).min(64))
    };
    let long_enough = (0..candidates).filter(|&axis| upper(&kernel.shape[axis]) >= MIN_LANES);
    let Some(axis) = long_enough.max_by_key(|&axis| merit(axis)) else { return Vectors::None };
    let mut order: Vec<usize> = (0..rank).filter(|&other| other != axis).collect();
    order.insert(if axis < kept { kept - 1 } else { rank - 1 }, axis);
    kernel.permute(&order);
    if axis < kept { Vectors::Across } else { Vectors::Along }
}

impl Schedule for AxisReductions {
    fn describe(&self) -> String {
        format!("reduction with vectors {:?} in blocks of {:?}", self.vectors, self.grid.blocks)
            .to_lowercase()
    }

    fn emit<'b>(&self, frame: &Frame<'b>, task: Val<'b>, scratch: Val<'b>) {
        let axis = self.kept - 1;
        let vectors = matches!(self.vectors, Vectors::Across | Vectors::Rows);
        let walk = Walk { axis, extent: &self.shape[axis], vectors, unroll: self.together };
        let block = self.grid.block(frame, task);
        let (input, store) =
            (Body::new(frame, &self.axis_reduction.input), Body::new(frame, &self.store));
        let pass = Pass { schedule: self, frame, input, store, scratch };
        nest(&block[..axis], &|outer| {
            let mut at = outer.to_vec();
            at.resize(self.shape.len(), frame.b.index(0));
            walk.each(frame, (&Point::scalar(at), block[axis]), &|rows| match self
                .axis_reduction
                .kind
            {
                AxisReductionKind::Reduce(kind) if self.vectors == Vectors::Rows => {
                    pass.reduce_rows(&rows[0], kind)
                }
                AxisReductionKind::Reduce(kind) => pass.reduce(rows, kind),
                AxisReductionKind::Cumulative(kind) => pass.accumulate(&rows[0], kind),
                AxisReductionKind::Softmax => pass.softmax(&rows[0]),
                AxisReductionKind::Normalize { epsilon, subtract_mean } => {
                    pass.normalize(rows, epsilon, subtract_mean)
                }
                AxisReductionKind::ArgSort { descending } => {
                    let (dtype, length) =
                        (self.axis_reduction.input.dtype(), frame.size(&self.shape[self.kept]));
                    let at = |position| rows[0].with(self.kept, position);
                    let order = sort::arg_sort(dtype, descending, length, scratch, &|i| {
                        pass.input.value(&at(i))
                    });
                    frame.b.each((0, length, 1), |i| pass.store.store(&at(i), Some(order(i))));
                }
            });
        });
    }
}

struct Pass<'a, 'b> {
    schedule: &'a AxisReductions,
    frame: &'a Frame<'b>,
    input: Body<'a, 'b>,
    store: Body<'a, 'b>,
    scratch: Val<'b>,
}

type Step<'a, 'b> = &'a dyn Fn(&Point<'b>, Val<'b>) -> Val<'b>;

impl<'b> Pass<'_, 'b> {
    fn along(&self) -> bool {
        matches!(self.schedule.vectors, Vectors::Along | Vectors::Rows)
    }

    fn dtype(&self) -> DType {
        self.schedule.axis_reduction.input.dtype()
    }

    fn identity(&self, kind: Reduction) -> Val<'b> {
        let identity = constant(self.frame.b, kind.identity(self.dtype()));
        match self.schedule.vectors {
            Vectors::None => identity,
            _ if identity.ty() == Type::Bool => {
                self.frame.b.int(Type::Mask, identity.as_int().unwrap_or(0))
            }
            _ => identity.splat(),
        }
    }

    /// Visits the reduced points of `row`, `unroll` at a time.
    fn visit(
        &self,
        row: &Point<'b>,
        unroll: usize,
        carried: &[Val<'b>],
        body: LoopBody<'_, 'b, Point<'b>>,
    ) -> Vec<Val<'b>> {
        let AxisReductions { shape, kept, .. } = self.schedule;
        let axis = shape.len() - 1;
        let spans: Vec<Span> =
            shape[*kept..axis].iter().map(|extent| Span::whole(self.frame, extent)).collect();
        let walk = Walk { axis, extent: &shape[axis], vectors: self.along(), unroll };
        fold_nest(&spans, carried, &|outer, carried| {
            let mut from = row.clone();
            from.at[*kept..axis].copy_from_slice(outer);
            walk.fold(self.frame, (&from, Span::whole(self.frame, &shape[axis])), &carried, body)
        })
    }

    fn each(&self, row: &Point<'b>, body: &dyn Fn(&Point<'b>)) {
        let unroll = if self.schedule.store.cost() < 8 { 2 } else { 1 };
        self.visit(row, unroll, &[], &|points, carried| {
            points.iter().for_each(body);
            carried
        });
    }

    /// The reduction over `row`, where `step` takes a point into a partial result. It is the same
    /// in every lane if the vectors lie along the row.
    fn total(
        &self,
        row: &Point<'b>,
        kind: Reduction,
        chains: usize,
        step: Step<'_, 'b>,
    ) -> Val<'b> {
        let chains =
            chains.min(typical(&self.schedule.shape[self.schedule.shape.len() - 1]).div_ceil(16));
        let partials =
            self.visit(row, chains, &vec![self.identity(kind); chains], &|points, mut partials| {
                let next = self.frame.in_strands(&Vec::from_iter(0..points.len()), |&chain| {
                    let (point, partial) = (&points[chain], partials[chain]);
                    let count = if self.along() { point.count() } else { None };
                    self.frame.first_lanes(count, step(point, partial), partial)
                });
                partials[..next.len()].copy_from_slice(&next);
                partials
            });
        let combine = |x, y| reduce(kind, self.dtype(), x, y);
        let total = partials.into_iter().reduce(combine).expect("there is at least one chain");
        if self.along() { total.across_lanes(combine) } else { total }
    }

    fn reduce(&self, rows: &[Point<'b>], kind: Reduction) {
        let step = |point: &Point<'b>, partial| {
            reduce(kind, self.dtype(), partial, self.input.value(point))
        };
        let chains =
            if self.schedule.axis_reduction.input.cost() < LONG_FORMULA { CHAINS } else { 1 };
        let totals = self.totals(rows, kind, chains, &|_, point, partial| step(point, partial));
        for (row, total) in rows.iter().zip(totals) {
            self.store.store(row, Some(if self.along() { total.first_lane() } else { total }));
        }
    }

    /// For the row in each lane of `rows`.
    fn reduce_rows(&self, rows: &Point<'b>, kind: Reduction) {
        let (frame, axis) = (self.frame, self.schedule.kept - 1);
        let combine = |x, y| reduce(kind, self.dtype(), x, y);
        let partial = |lane: usize| {
            let lane = rows.count().map_or(frame.b.index(lane), |count| (count - 1).min(lane));
            let row = Point::scalar(rows.with(axis, rows.at[axis] + lane).at);
            self.prefetch_after(&row);
            let identity = self.identity(kind);
            self.visit(&row, SHORT_ROW, &[identity], &|points, _| {
                let value = |point: &Point<'b>| {
                    frame.first_lanes(point.count(), self.input.value(point), identity)
                };
                Vec::from_iter(points.iter().map(value).reduce(combine))
            })
        };
        self.store.store(rows, Some(frame.totals(&partial, &combine)[0]));
    }

    /// Asks for a later short row, of each tensor that outgrows the second cache.
    fn prefetch_after(&self, row: &Point<'b>) {
        let (frame, AxisReductions { shape, kept, axis_reduction, .. }) =
            (self.frame, self.schedule);
        for view in axis_reduction.input.views() {
            let bytes = typical(&shape[*kept]) * view.dtype.size();
            let is_streamed = is(&view.at.strides[*kept], 1)
                && view.at.varies(kept - 1)
                && typical_count(&shape[..*kept]).saturating_mul(bytes)
                    > frame.machine.tuning.l2_bytes;
            if is_streamed {
                let rows = STREAM_AHEAD.div_ceil(bytes);
                let later = frame.address(view, &row.at)
                    + frame.bytes(view, &(&view.at.strides[kept - 1] * rows));
                (0..bytes).step_by(CACHE_LINE).for_each(|offset| frame.b.prefetch(later + offset));
            }
        }
    }

    /// The point of `row` that has the reduced coordinates of `point`.
    fn beside(&self, row: &Point<'b>, point: &Point<'b>) -> Point<'b> {
        let kept = self.schedule.kept;
        Point { at: [&row.at[..kept], &point.at[kept..]].concat(), ..*row }
    }

    /// As [`Pass::total`] for each of `rows`, in one pass. `step` is also told the row's number.
    fn totals(
        &self,
        rows: &[Point<'b>],
        kind: Reduction,
        chains: usize,
        step: &dyn Fn(usize, &Point<'b>, Val<'b>) -> Val<'b>,
    ) -> Vec<Val<'b>> {
        if let [row] = rows {
            return vec![self.total(row, kind, chains, &|point, partial| step(0, point, partial))];
        }
        let chains = chains.min(2 * CHAINS / rows.len()).max(1);
        let start = vec![self.identity(kind); chains * rows.len()];
        let partials = self.visit(&rows[0], chains, &start, &|points, mut partials| {
            for (point, partials) in points.iter().zip(partials.chunks_mut(rows.len())) {
                for (row, partial) in partials.iter_mut().enumerate() {
                    *partial = step(row, &self.beside(&rows[row], point), *partial);
                }
            }
            partials
        });
        let total = |row: usize| {
            let own = partials[row..].iter().step_by(rows.len()).copied();
            own.reduce(|x, y| reduce(kind, self.dtype(), x, y))
        };
        (0..rows.len()).filter_map(total).collect()
    }

    fn accumulate(&self, row: &Point<'b>, kind: Reduction) {
        self.visit(row, 1, &[self.identity(kind)], &|points, partial| {
            let total = reduce(kind, self.dtype(), partial[0], self.input.value(&points[0]));
            self.store.store(&points[0], Some(total));
            vec![total]
        });
    }

    fn softmax(&self, row: &Point<'b>) {
        let b = self.frame.b;
        let held = if held_as(self.dtype()) == Type::F64 { DType::F64 } else { DType::F32 };
        let pitch = held.size()
            * if self.schedule.vectors == Vectors::Across { self.frame.lanes() } else { 1 };
        let slot = |point: &Point<'b>| self.scratch + point.at[self.schedule.kept] * pitch;
        let is_long = self.along() && typical(&self.schedule.shape[self.schedule.kept]) >= LONG_ROW;
        // A NaN may be missed here, but its exponential spoils the sum all the same.
        let greatest = self.total(row, Reduction::Max, CHAINS, &|point, partial| {
            partial.max(self.input.value(point))
        });
        let sum = self.total(
            row,
            Reduction::Sum,
            strands(self.frame.machine).max(2),
            &|point, partial| {
                let power = math::exp_nonpositive(self.input.value(point) - greatest);
                b.store(element(held), slot(point), power);
                // The results' lines arrive while the exponentials keep the units busy.
                if is_long {
                    b.prefetch(self.frame.address(self.schedule.store.target(), &point.at));
                }
                partial + power
            },
        );
        let scale = sum.like(1.0) / sum;
        self.each(row, &|point| {
            let power = match point.lanes {
                Some(_) => b.load_vector(element(held), slot(point), None),
                None => b.load(element(held), slot(point)),
            };
            self.store.store(point, Some(power * scale));
        });
    }

    /// Two passes find the variance, which stays accurate when the mean is large.
    fn normalize(&self, rows: &[Point<'b>], epsilon: f32, subtract_mean: bool) {
        let length = self
            .frame
            .size(&count(&self.schedule.shape[self.schedule.kept..]))
            .to(held_as(self.dtype()));
        let length = if self.schedule.vectors == Vectors::None { length } else { length.splat() };
        let averages = |step: &dyn Fn(usize, &Point<'b>, Val<'b>) -> Val<'b>| {
            let sums = self.totals(rows, Reduction::Sum, CHAINS, step);
            Vec::from_iter(sums.into_iter().map(|sum| sum / length))
        };
        let means = subtract_mean.then(|| averages(&|_, point, sum| sum + self.input.value(point)));
        let centred = |row: usize, point: &Point<'b>| {
            means.iter().fold(self.input.value(point), |x, means| x - means[row])
        };
        let variances = averages(&|row, point, sum| {
            let x = centred(row, point);
            x.mul_add(x, sum)
        });
        let scale = |variance: Val<'b>| {
            variance.like(1.0) / (variance + f64::from(epsilon)).unary(Unary::Sqrt)
        };
        let scales = Vec::from_iter(variances.into_iter().map(scale));
        self.each(&rows[0], &|first| {
            self.frame.in_strands(&Vec::from_iter(0..rows.len()), |&row| {
                let point = if row == 0 { first.clone() } else { self.beside(&rows[row], first) };
                self.store.store(&point, Some(centred(row, &point) * scales[row]));
            });
        });
    }
}
