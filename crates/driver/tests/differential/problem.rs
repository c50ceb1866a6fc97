//! Builds a random problem, and judges its compiled code.

use std::cell::RefCell;
use std::ops::{Range, RangeInclusive};

use netkiln_driver::{Precision, Target, TargetExt, TensorExt};
use netkiln_graph::{self as graph, Builder, DType, Dim, Expr, Port, Scalar, Symbol, Tensor, Type};
use netkiln_optimize as optimize;

use crate::guarded::{Guarded, PINNED, PRECISION, SEED, Touching, build_options};

/// An extent as the graph has it, and as the call has it.
#[derive(Clone)]
pub struct Size {
    pub dim: Dim,
    pub value: usize,
}

impl From<usize> for Size {
    fn from(value: usize) -> Size {
        Size { dim: value.into(), value }
    }
}

pub fn fixed(extents: &[usize]) -> Vec<Size> {
    extents.iter().map(|&extent| extent.into()).collect()
}

pub struct Problem {
    pub b: Builder,
    random: RefCell<fastrand::Rng>,
    inputs: RefCell<Vec<Tensor>>,
}

impl Problem {
    pub fn number(&self, range: RangeInclusive<usize>) -> usize {
        self.random.borrow_mut().usize(range)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.number(1..=odds) == 1
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.number(0..=choices.len() - 1)].clone()
    }

    /// Overrides the CPU's cost model, wherever `choice` applies.
    pub fn pin(&self, choice: &'static str) {
        PINNED.set(Some(choice));
    }

    /// Lets a CPU multiply narrower floats.
    pub fn allow(&self, precision: Precision) {
        PRECISION.set(precision);
    }

    pub fn order(&self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        self.random.borrow_mut().shuffle(&mut order);
        order
    }

    /// An extent that is given at run time. On this machine, half of them have no bound.
    pub fn free(&self, range: RangeInclusive<usize>) -> Size {
        let number = self.random.borrow_mut().u32(..);
        let (name, least, greatest) =
            (format!("d{number}"), *range.start() as i64, *range.end() as i64 + 3);
        let symbol = match number % 4 {
            _ if std::env::var_os("NETKILN_TARGET").is_some() => Symbol::new(name, least, greatest),
            0 => Symbol::open(name, least, least),
            1 => Symbol::open(name, least, 4 * greatest),
            _ => Symbol::new(name, least, greatest),
        };
        Size { dim: symbol.into(), value: self.number(range) }
    }

    /// An extent that is sometimes given at run time.
    pub fn size(&self, range: RangeInclusive<usize>) -> Size {
        if self.one_in(4) { self.free(range) } else { self.number(range).into() }
    }

    /// Floats from -1 to 1, and integers over their whole range.
    pub fn values(&self, dtype: DType, shape: &[usize]) -> Tensor {
        let mut random = self.random.borrow_mut();
        Tensor::from_fn(dtype, shape, |_| match dtype {
            _ if dtype.is_float() => Scalar::from_f64(dtype, random.f64() * 2.0 - 1.0),
            DType::Bool => Scalar::from_i64(dtype, random.i64(0..=1)),
            _ => Scalar::from_i64(dtype, random.i64(..)),
        })
    }

    pub fn given(&self, shape: &[Size], value: Tensor) -> Expr<'_> {
        let name = format!("x{}", self.inputs.borrow().len());
        let input = self.b.input(
            name.as_str(),
            Type::new(value.dtype(), shape.iter().map(|size| size.dim.clone())),
        );
        self.inputs.borrow_mut().push(value);
        input
    }

    pub fn input(&self, dtype: DType, shape: &[Size]) -> Expr<'_> {
        self.given(
            shape,
            self.values(dtype, &shape.iter().map(|size| size.value).collect::<Vec<_>>()),
        )
    }

    pub fn constant(&self, dtype: DType, shape: &[usize]) -> Expr<'_> {
        self.b.constant(self.values(dtype, shape))
    }

    /// A constant if it can be and chance has it so, and otherwise an input.
    pub fn operand(&self, dtype: DType, shape: &[Size]) -> Expr<'_> {
        match shape.iter().map(|size| size.dim.as_usize()).collect::<Option<Vec<_>>>() {
            Some(shape) if !self.one_in(3) => self.constant(dtype, &shape),
            _ => self.input(dtype, shape),
        }
    }
}

/// Runs `count` problems: as they are built, after rewrites, and for a machine with tiny caches and
/// tasks. Each runs on one thread and on several.
pub fn trials(count: u64, build: impl Fn(&Problem) -> Vec<Expr>) {
    trials_judged_by(judge, count, build);
}

fn seeds(count: u64) -> Range<u64> {
    let number = |text: &str| text.parse::<u64>().expect("a number");
    match std::env::var("NETKILN_SEED") {
        Ok(seed) => seed
            .split_once("..")
            .map_or_else(|| number(&seed)..number(&seed) + 1, |(a, b)| number(a)..number(b)),
        Err(_) => 0..count * std::env::var("NETKILN_TRIALS").map_or(1, |times| number(&times)),
    }
}

pub type Judge = fn(&graph::Model, &[Tensor]) -> Result<(), String>;

pub fn trials_judged_by(judge: Judge, count: u64, build: impl Fn(&Problem) -> Vec<Expr>) {
    let mut failures = Vec::new();
    for seed in seeds(count) {
        SEED.set(seed);
        PINNED.set(None);
        PRECISION.set(Precision::F32);
        let problem = Problem {
            b: Builder::new(),
            random: fastrand::Rng::with_seed(seed).into(),
            inputs: RefCell::default(),
        };
        let outputs = build(&problem)
            .into_iter()
            .enumerate()
            .map(|(index, y)| (Port::from(&*format!("y{index}")), y));
        let model = problem
            .b
            .finish(outputs.collect(), &[])
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let inputs = problem.inputs.take();
        let judged =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| judge(&model, &inputs)));
        if let Err(why) = judged.unwrap_or(Err("a panic".to_owned())) {
            failures.push(if failures.is_empty() {
                format!("seed {seed}: {why}\n{model}")
            } else {
                format!("seed {seed}: {why}")
            });
        }
    }
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

pub fn judge(model: &graph::Model, inputs: &[Tensor]) -> Result<(), String> {
    let expected = graph::evaluate(model, inputs);
    let inputs: Vec<netkiln_driver::Tensor> =
        inputs.iter().map(netkiln_driver::Tensor::from_view).collect();
    let (rewritten, _) = optimize::optimize(model.clone(), &optimize::Options::default())
        .map_err(|error| error.to_string())?;
    if std::env::var("NETKILN_DEVICE").is_ok_and(|device| device == "gpu") {
        return crate::gpu::builds(model, &rewritten).into_iter().try_for_each(
            |(form, model, options, touching)| {
                let library =
                    Guarded::build(&model, &options).map_err(|error| format!("{form}: {error}"))?;
                agrees(&library.call(&inputs, 1, touching), &expected)
                    .map_err(|why| format!("{form}: {why}"))
            },
        );
    }
    let (triple, cpu) = (std::env::var("NETKILN_TARGET").ok(), std::env::var("NETKILN_CPU").ok());
    let target = Target::new(
        triple.as_deref(),
        if triple.is_some() { cpu.as_deref() } else { cpu.as_deref().or(Some("native")) },
    )
    .unwrap();
    let mut random = fastrand::Rng::with_seed(!SEED.get());
    let (either, scale) = (if random.bool() { model } else { &rewritten }, 1 << random.u32(6..=12));
    // A default build packs its weights for several levels at once.
    let is_default = cpu.is_none() && random.bool();
    let shipped =
        if is_default { Target::new(triple.as_deref(), None).unwrap() } else { target.clone() };
    let forms = [
        ("as built", model, target.clone()),
        ("rewritten", &rewritten, shipped),
        ("in miniature", either, target.in_miniature(scale)),
    ];
    for (form, model, target) in forms {
        let model = netkiln_driver::Model::from_graph(model.clone());
        if triple.is_some() {
            crate::foreign::judge(target, &model, &inputs, &expected)
                .map_err(|why| format!("{form}: {why}"))?;
            continue;
        }
        let library = Guarded::build(&model, &build_options(target))
            .map_err(|error| format!("{form}: {error}"))?;
        let actual = library.run(&inputs, 1, Touching::End);
        agrees(&actual, &expected).map_err(|why| format!("{form}: {why}"))?;
        let bits =
            |tensors: Vec<Tensor>| Vec::from_iter(tensors.iter().map(Tensor::to_dense_bytes));
        if actual.is_ok() && library.run(&inputs, 3, Touching::Start).map(bits) != actual.map(bits)
        {
            return Err(format!("{form}: three threads give other bits than one"));
        }
    }
    Ok(())
}

/// Whether a call gave the evaluator's outputs, or the status of its fault.
fn agrees(
    actual: &Result<Vec<Tensor>, i32>,
    expected: &graph::Result<Vec<Tensor>>,
) -> Result<(), String> {
    match (actual, expected) {
        (Ok(actual), Ok(expected)) => {
            actual.iter().zip(expected).enumerate().try_for_each(|(index, (actual, expected))| {
                compare(actual, expected).map_err(|why| format!("output {index} {why}"))
            })
        }
        (Err(status), Err(graph::Error::Fault { fault, .. })) if *status == fault.status() => {
            Ok(())
        }
        _ => Err(format!("{:?}, not {:?}", actual.as_ref().err(), expected.as_ref().err())),
    }
}

/// Integers are exact. Floats may differ by rounding, which for a sum is relative to its largest
/// terms.
pub fn compare(actual: &Tensor, expected: &Tensor) -> Result<(), String> {
    if actual.ty() != expected.ty() {
        return Err(format!("is {}, not {}", actual.ty(), expected.ty()));
    }
    let tolerance = match expected.dtype() {
        DType::F64 => 1e-11,
        DType::F32 => 3e-5,
        DType::F16 => 2e-3,
        _ => 2e-2,
    };
    let scale =
        expected.to_f64s().into_iter().map(f64::abs).filter(|size| *size < 1e4).fold(1.0, f64::max);
    let close = |a: f64, e: f64| {
        a == e
            || (a.is_nan() && e.is_nan())
            || (a - e).abs() <= tolerance * scale.max(e.abs().min(f64::MAX))
    };
    let same = |a: Scalar, e: Scalar| {
        if e.dtype().is_float() { close(a.as_f64(), e.as_f64()) } else { a == e }
    };
    match actual.scalars().zip(expected.scalars()).enumerate().find(|&(_, (a, e))| !same(a, e)) {
        Some((at, (actual, wanted))) => {
            Err(format!("of {} is {actual} at {at}, not {wanted}", expected.ty()))
        }
        None => Ok(()),
    }
}
