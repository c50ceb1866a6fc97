//! Reading and building models.

use std::collections::BTreeMap;
use std::path::PathBuf;

use netkiln_driver::{
    DType, Extent, Loss, ModelOptions, ModelOptionsExt, Optimizer, Target, Tensor, Weights,
};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyList;

use crate::cancellation::cancellably;
use crate::device::Placement;
use crate::library::{Library, weights_of};
use crate::{Error, raise};

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[derive(FromPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

/// An array's type by NumPy's name, its shape, and its little-endian bytes.
type Array = (String, Vec<usize>, PyBackedBytes);

#[derive(FromPyObject)]
struct Options {
    shapes: BTreeMap<String, Vec<Size>>,
    dims: BTreeMap<String, (i64, i64)>,
    expected: BTreeMap<String, i64>,
    consts: BTreeMap<String, Array>,
    samples: BTreeMap<String, Array>,
    feeds: Vec<String>,
    fetches: Vec<String>,
    states: BTreeMap<String, String>,
    signature: Option<String>,
    weights: Option<String>,
    config: Option<PathBuf>,
    allowed_folders: Vec<PathBuf>,
    definitions: Vec<PathBuf>,
    externs: Vec<String>,
    gradients: Vec<(String, String)>,
    cotangents: bool,
    loss: Option<String>,
    trained: Vec<String>,
    optimizer: Option<String>,
    learning_rate: Option<f32>,
}

fn tensor(name: &str, (dtype, shape, bytes): &Array) -> PyResult<Tensor> {
    let known = DType::ALL.into_iter().find(|known| known.numpy_name() == dtype);
    let dtype = known.ok_or_else(|| {
        Error::new_err(format!(
            "`{name}` is {dtype}, and only booleans, integers and floats can be given"
        ))
    })?;
    Tensor::from_bytes(dtype, shape, bytes.to_vec()).map_err(raise)
}

/// What a keyword's value stands for, if it is given.
fn choose<T: Copy>(
    keyword: &str,
    given: Option<&str>,
    choices: &[(&str, T)],
) -> PyResult<Option<T>> {
    let find = |given: &str| {
        choices.iter().find(|choice| choice.0 == given).map(|choice| choice.1).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
            Error::new_err(format!("{keyword} can be {}, not `{given}`", names.join(" or ")))
        })
    };
    given.map(find).transpose()
}

impl Options {
    fn convert(self) -> PyResult<ModelOptions> {
        let extent = |size| match size {
            Size::Fixed(fixed) => Extent::Fixed(fixed),
            Size::Named(name) => Extent::Named(name),
        };
        let widths = [("f16", Weights::F16), ("int8", Weights::Int8), ("int4", Weights::Int4)];
        let losses =
            [("softmax-cross-entropy", Loss::SoftmaxCrossEntropy), ("mse", Loss::MeanSquaredError)];
        let optimizers = [("sgd", Optimizer::Sgd), ("adam", Optimizer::Adam)];
        let mut all = ModelOptions::new().cotangents(self.cotangents);
        all = choose("weights", self.weights.as_deref(), &widths)?
            .into_iter()
            .fold(all, ModelOptions::weights);
        all = choose("loss", self.loss.as_deref(), &losses)?
            .into_iter()
            .fold(all, ModelOptions::loss);
        all = choose("optimizer", self.optimizer.as_deref(), &optimizers)?
            .into_iter()
            .fold(all, ModelOptions::optimizer);
        all = self.gradients.iter().fold(all, |all, (output, tensor)| all.gradient(output, tensor));
        all = self.trained.iter().fold(all, |all, pattern| all.train(pattern));
        all = self.learning_rate.into_iter().fold(all, ModelOptions::learning_rate);
        all = self.config.iter().fold(all, ModelOptions::config);
        all = self.allowed_folders.iter().fold(all, ModelOptions::allow_folder);
        all = self.definitions.iter().fold(all, ModelOptions::define_operator);
        all = self.externs.iter().fold(all, |all, operator| all.extern_operator(operator));
        for (name, array) in &self.consts {
            all = all.constant(name, tensor(name, array)?);
        }
        for (name, array) in &self.samples {
            all = all.sample(name, tensor(name, array)?);
        }
        all = self
            .shapes
            .into_iter()
            .fold(all, |all, (input, shape)| all.shape(&input, shape.into_iter().map(extent)));
        all = self
            .dims
            .iter()
            .fold(all, |all, (name, &(least, greatest))| all.dim(name, least..=greatest));
        all = self.expected.iter().fold(all, |all, (name, &size)| all.expecting(name, size));
        all = self.feeds.iter().fold(all, |all, tensor| all.feed(tensor));
        all = self.fetches.iter().fold(all, |all, tensor| all.fetch(tensor));
        all = self.states.iter().fold(all, |all, (output, input)| all.state(output, input));
        Ok(self.signature.iter().fold(all, |all, key| all.signature(key)))
    }
}

/// The interface that an ONNX file declares, as JSON, with its open dimensions. `None` for other
/// formats.
#[pyfunction]
pub fn declared(source: Source) -> PyResult<Option<String>> {
    let declared = match source {
        Source::Bytes(bytes) => netkiln_import::declared_in_bytes(bytes.to_vec()),
        Source::Path(path) => netkiln_import::declared(&path),
    };
    let declared = declared.map_err(|error| Error::new_err(error.to_string()))?;
    Ok(declared.map(|declared| declared.as_json().to_string()))
}

/// The parts of an ONNX model that falls back, as JSON.
#[pyfunction]
pub fn partition(
    source: Source,
    kept_out: Vec<String>,
    refused: BTreeMap<usize, String>,
    definitions: Vec<PathBuf>,
) -> PyResult<String> {
    use netkiln_import::{self as import, Cuts, Definition, Part};
    let cut = || {
        let mut cuts = Cuts { kept_out, refused, ..Cuts::default() };
        cuts.operators.definitions = Definition::read_all(&definitions)?;
        match source {
            Source::Bytes(bytes) => import::partition(bytes.to_vec().into(), &cuts),
            Source::Path(path) => import::partition(import::read_file(&path)?, &cuts),
        }
    };
    let parts = cut().map_err(|error| Error::new_err(error.to_string()))?;
    Ok(parts.iter().map(Part::as_json).collect::<serde_json::Value>().to_string())
}

#[pyclass(frozen)]
pub struct Model(netkiln_driver::Model);

#[pymethods]
impl Model {
    /// Adds the path of each file that it reads to `reads`, even if it fails.
    #[new]
    fn new(py: Python, source: Source, options: Options, reads: &Bound<PyList>) -> PyResult<Model> {
        let options = options.convert()?;
        let load = || match source {
            Source::Bytes(bytes) => netkiln_driver::Model::from_bytes(bytes.to_vec(), &options),
            Source::Path(path) => netkiln_driver::Model::load(path, &options),
        };
        let (model, files) = cancellably(py, || netkiln_import::track_reads(load))?;
        files.into_iter().try_for_each(|file| reads.append(file.path.into_os_string()))?;
        model.map(Model).map_err(raise)
    }

    fn build(
        &self,
        py: Python,
        path: PathBuf,
        name: Option<&str>,
        target: (Option<String>, Option<String>, Option<String>),
        placement: Placement,
    ) -> PyResult<()> {
        let (target, cpu, tune) = target;
        let target = Target::new(target.as_deref(), cpu.as_deref())
            .and_then(|target| tune.as_deref().into_iter().try_fold(target, Target::tuned));
        let options = placement.options()?.target(target.map_err(raise)?);
        let options = name.iter().fold(options, |options, name| options.name(name));
        for warning in self.0.warnings() {
            py.import("warnings")?.call_method1("warn", (warning,))?;
        }
        cancellably(py, || self.0.build(path, &options))?.map_err(raise)
    }

    fn has_variables(&self) -> bool {
        !self.0.graph().variables.is_empty()
    }

    fn is_random(&self) -> bool {
        let mut is_random = false;
        self.0.graph().graph.walk(&mut |node| is_random |= node.op == netkiln_graph::Op::Seed);
        is_random
    }

    /// A hash of the optimized graph, which holds all of the model that the code depends on:
    /// options and external data too.
    fn digest(&self, py: Python) -> PyResult<String> {
        let mut hasher = blake3::Hasher::new();
        py.detach(|| netkiln_graph::write_kiln(self.0.graph(), &mut hasher))?;
        Ok(hasher.finalize().to_string())
    }

    /// Compiles for this CPU, and shares what weights it can with `others`. A `cache` is a folder
    /// that the build is taken from or kept in, and its key there.
    fn compile(
        &self,
        py: Python,
        threads: usize,
        placement: Placement,
        others: Vec<Py<Library>>,
        cache: Option<(PathBuf, String)>,
    ) -> PyResult<Library> {
        let mut shared = weights_of(&others).with(placement.options()?);
        let library = cancellably(py, || match cache {
            None => shared.compile(&self.0),
            // SAFETY: the user vouches for the folder, as for any that holds code, and the key
            // hashes model, CPU and device.
            Some((folder, key)) => unsafe { shared.cached(&self.0, Some("native"), &folder, &key) },
        })?;
        Library::new(py, library.map_err(raise)?, threads)
    }
}
