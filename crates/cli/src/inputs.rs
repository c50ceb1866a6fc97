//! The inputs of commands that run a model, and a model that fits them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use netkiln_driver::{
    BuildOptions, Error, Extent, FreeDim, Library, Model, ModelOptions, Port, Signature, Target,
    Tensor, TensorExt, printable,
};
use netkiln_graph::{self as graph, Scalar};

use crate::arguments::{CodeArguments, GpuArgument, ModelArguments, named_file};
use crate::{arrays, built, progress};

/// The first bound that is tried for a size that the data decides, how it grows, and the last.
const FIRST_ROOM: i64 = 1 << 10;
const ROOM_GROWTH: i64 = 16;
const MAX_ROOM: i64 = 1 << 30;

/// A larger input must be given.
const MAX_INVENTED_BYTES: usize = 1 << 30;

/// The status of a call that passed a bound.
const BOUND_PASSED: i32 = 5;

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub model: ModelArguments,
    /// The inputs, keyed by name
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// One input
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = named_file)]
    input: Vec<(String, PathBuf)>,
    /// The weights of a library that was built with --weights-file [default: NAME.weights beside
    /// it]
    #[arg(long, value_name = "FILE")]
    weights_file: Option<PathBuf>,
    /// How many threads to run on
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: u16,
    /// The one level of CPU to compile for, which this machine must have
    #[arg(long, value_name = "LEVEL", default_value = "native")]
    cpu: String,
    #[command(flatten)]
    gpu: GpuArgument,
    #[command(flatten)]
    pub code: CodeArguments,
}

/// What to do about an input that is not given.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    Refuse,
    Invent,
}

impl RunArguments {
    pub fn target(&self) -> netkiln_driver::Result<Target> {
        if self.cpu.contains(',') {
            return Err(Error::Refused(
                "--cpu takes one level here, since only one would run".to_owned(),
            ));
        }
        Target::new(None, Some(&self.cpu))
    }

    pub fn build_options(&self) -> netkiln_driver::Result<BuildOptions> {
        Ok(self.code.options()?.target(self.target()?).gpu(self.gpu.number()))
    }

    /// Calls `attempt` with the library that is given in place of a model, or else with the model
    /// compiled.
    pub fn with_library<T>(
        &self,
        missing: Missing,
        attempt: impl Fn(&Library, &[Tensor]) -> netkiln_driver::Result<T>,
    ) -> Result<T> {
        if !built::is_built(&self.model.model) {
            return self.with_model(missing, |_, model, inputs| {
                attempt(&model.compile(&self.build_options()?)?, inputs)
            });
        }
        ensure!(
            !self.model.has_options(),
            "a library's model options were settled when it was built"
        );
        let (library, inputs) = self.open(&self.model.model, missing)?;
        Ok(progress::during("running", || attempt(&library, &inputs))?)
    }

    /// A built library, and its inputs in order.
    pub fn open(&self, path: &Path, missing: Missing) -> Result<(Library, Vec<Tensor>)> {
        ensure!(
            self.cpu == "native" && !self.code.are_given(),
            "a library's code was settled when it was built"
        );
        let library = built::open(path, self.weights_file.as_deref(), self.gpu.number())?;
        let typical = Vec::from_iter(
            library.signature().dims.iter().map(|dim| dim.bound().unwrap_or(dim.min.max(1))),
        );
        let inputs = in_order(library.signature(), &typical, &self.given()?, missing)?;
        Ok((library, inputs))
    }

    /// Calls `attempt` with the model's options, the model and its inputs in order. Sizes that the
    /// data decides get more room each time that it runs out.
    pub fn with_model<T>(
        &self,
        missing: Missing,
        attempt: impl Fn(&ModelOptions, &Model, &[Tensor]) -> netkiln_driver::Result<T>,
    ) -> Result<T> {
        ensure!(
            !built::is_built(&self.model.model),
            "this takes the model itself, and not a file built from it"
        );
        ensure!(self.weights_file.is_none(), "--weights-file is for a library, and not a model");
        let given = self.given()?;
        let options = given.iter().fold(self.model.options()?, |options, (name, value)| {
            options.sample(name, value.clone())
        });
        let (mut open, mut room) = (Vec::<String>::new(), FIRST_ROOM);
        loop {
            let options =
                open.iter().fold(options.clone(), |options, name| options.dim(name, 0..=room));
            let model = match progress::during("reading the model", || {
                Model::load(&self.model.model, &options)
            }) {
                Err(Error::Unbounded(name)) if !open.contains(&name) => {
                    open.push(name);
                    continue;
                }
                loaded => loaded?,
            };
            let typical = Vec::from_iter(model.graph().dims.iter().map(graph::Symbol::typical));
            let inputs = in_order(&model.signature(), &typical, &given, missing)?;
            match progress::during("compiling and running", || attempt(&options, &model, &inputs)) {
                Err(Error::Status { status: BOUND_PASSED, .. })
                    if !open.is_empty() && room < MAX_ROOM =>
                {
                    room *= ROOM_GROWTH
                }
                done => return Ok(done?),
            }
        }
    }

    fn given(&self) -> Result<BTreeMap<String, Tensor>> {
        let mut given = BTreeMap::new();
        if let Some(file) = &self.inputs {
            given.extend(arrays::read_npz(file)?);
        }
        for (name, file) in &self.input {
            given.insert(name.clone(), arrays::read_npy(file)?);
        }
        Ok(given)
    }
}

/// `typical` has a size for each free dimension.
fn in_order(
    signature: &Signature,
    typical: &[i64],
    given: &BTreeMap<String, Tensor>,
    missing: Missing,
) -> Result<Vec<Tensor>> {
    let dims = || signature.dims.iter().zip(typical);
    let find =
        |port: &Port| given.get(&port.name).or_else(|| given.get(&format!("{}:0", port.name)));
    // A free dimension that no given input shows is at its bound, or else at the size that it was
    // planned for.
    let shown = |dim: &FreeDim| {
        let mut axes = signature
            .inputs
            .iter()
            .flat_map(|port| port.shape.iter().zip(find(port).map_or(&[][..], Tensor::shape)));
        axes.find(|(extent, _)| matches!(extent, Extent::Named(name) if *name == dim.name))
            .map(|(_, &size)| size as i64)
    };
    let sizes: Vec<i64> = dims().map(|(dim, &size)| shown(dim).unwrap_or(size)).collect();
    let is_extent = |dim: &FreeDim| {
        let mut extents = signature.inputs.iter().flat_map(|port| &port.shape);
        extents.any(|extent| matches!(extent, Extent::Named(name) if *name == dim.name))
    };
    for (dim, size) in dims().filter(|(dim, _)| {
        missing == Missing::Invent
            && dim.bound().is_none()
            && shown(dim).is_none()
            && is_extent(dim)
    }) {
        let name = printable(&dim.name);
        eprintln!("note: the made-up inputs have {name}={size}; --dim gives another size");
    }
    let input = |port: &Port| {
        let shape: Vec<usize> =
            port.shape.iter().map(|extent| signature.length(extent, &sizes).unwrap_or(1)).collect();
        let bytes = port
            .dtype
            .bytes_for(shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent)));
        match find(port) {
            Some(value) => Ok(value.clone()),
            None if missing == Missing::Invent && bytes <= MAX_INVENTED_BYTES => {
                Ok(invent(port, &shape))
            }
            None => bail!(
                "the input `{0}`, {1}, is not given; give it with --inputs or --input {0}=FILE.npy",
                port.name,
                port.type_text()
            ),
        }
    };
    signature.inputs.iter().map(input).collect()
}

/// Floats from -1 to 1, any bytes, and otherwise zeros and ones, which are valid as masks and as
/// indices.
fn invent(port: &Port, shape: &[usize]) -> Tensor {
    let dtype = port.dtype;
    let mut random = fastrand::Rng::with_seed(port.name.bytes().map(u64::from).sum());
    let element = |_: &[usize]| match dtype {
        _ if dtype.is_float() => Scalar::from_f64(dtype, random.f64() * 2.0 - 1.0),
        netkiln_driver::DType::I8 | netkiln_driver::DType::U8 => {
            Scalar::from_bits(dtype, random.u8(..).into())
        }
        _ => Scalar::from_i64(dtype, random.i64(0..=1)),
    };
    Tensor::from_view(&graph::Tensor::from_fn(dtype, shape, element))
}
