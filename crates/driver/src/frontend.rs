//! From a model's file to its graph, with all that the model options add.

use std::path::Path;

use netkiln_graph::Model as Graph;
use netkiln_import::{Config, Definition, FileNode, Trained};
use netkiln_optimize::Narrow;
use netkiln_optimize::gradient::{self, LOOP_BOUND};

use crate::{Error, ModelOptions, Result};

/// The way from a file to an optimized graph, under some model options.
/// [`Model::load`](crate::Model::load) goes all of it at once.
#[derive(Clone, Copy)]
pub struct Frontend<'a>(&'a ModelOptions);

impl Frontend<'_> {
    pub fn new(options: &ModelOptions) -> Frontend<'_> {
        Frontend(options)
    }

    /// What the importer is given, with the files that the options name read.
    pub fn import_options(self) -> Result<netkiln_import::Options> {
        import_options(self.0).map_err(Error::import)
    }

    /// The nodes as the file joins them, for the formats that tell.
    pub fn file_nodes(self, path: &Path) -> Result<Vec<FileNode>> {
        netkiln_import::file_nodes(path, &self.import_options()?).map_err(Error::import)
    }

    /// The graph before any rewrite, unless gradients are to be added to it.
    pub fn read(self, path: &Path) -> Result<Graph> {
        read(Source::Path(path), self.0)
    }

    /// As [`read`](Self::read), from memory.
    pub fn read_bytes(self, bytes: Vec<u8>) -> Result<Graph> {
        read(Source::Bytes(bytes), self.0)
    }

    /// Runs the rewrites that `rules` allow, and then [narrows](Self::narrow) the weights.
    pub fn optimize(
        self,
        graph: Graph,
        rules: &netkiln_optimize::Options,
    ) -> Result<(Graph, netkiln_optimize::Report)> {
        let (graph, report) = netkiln_optimize::optimize(graph, rules).map_err(Error::refused)?;
        Ok((self.narrow(graph)?, report))
    }

    /// Whether the options ask for narrower weights than the file's.
    pub fn narrows(self) -> bool {
        self.0.narrow.is_some()
    }

    /// An optimized graph with its weights as narrow as the options want them.
    pub fn narrow(self, graph: Graph) -> Result<Graph> {
        let Some(narrow) = self.0.narrow else { return Ok(graph) };
        netkiln_optimize::narrow_weights(&graph, narrow).map_err(Error::refused)
    }
}

enum Source<'a> {
    Path(&'a Path),
    Bytes(Vec<u8>),
}

fn read(source: Source, options: &ModelOptions) -> Result<Graph> {
    let (mut import, mut derivation) =
        (import_options(options).map_err(Error::import)?, options.derivation.clone());
    if !derivation.is_empty() {
        derivation.max_iterations = import.dims.remove(LOOP_BOUND).map(|bounds| *bounds.end());
    }
    let model = match source {
        Source::Path(path) => netkiln_import::load(path, &import),
        Source::Bytes(bytes) => netkiln_import::load_bytes(bytes, &import),
    };
    let model = model.map_err(Error::import)?;
    derivation.trained = trained(&model, &options.trained)?;
    if derivation.is_empty() {
        return Ok(model);
    }
    // Recognized composites have better gradients than their parts, and what is folded first needs
    // none.
    let (model, _) =
        netkiln_optimize::optimize(model, &Default::default()).map_err(Error::refused)?;
    gradient::derive(&model, &derivation).map_err(Error::refused)
}

fn import_options(options: &ModelOptions) -> netkiln_import::Result<netkiln_import::Options> {
    let mut import = options.import.clone();
    import.samples.retain(|name, _| !options.derivation.adds_input(name));
    import.wrt = options.derivation.gradients.iter().map(|(_, tensor)| tensor.clone()).collect();
    import.block_format = options.narrow.map(Narrow::block_format);
    import.trained = Trained::new(&options.trained)?;
    import.operators.definitions = Definition::read_all(&options.definitions)?;
    import.config = options.config.as_deref().map(Config::read).transpose()?;
    Ok(import)
}

/// The weights that the patterns name: variables of floats, which the model itself never changes.
fn trained(model: &Graph, patterns: &[String]) -> Result<Vec<String>> {
    let (params, next) =
        (&model.graph.params[model.inputs.len()..], &model.graph.results[model.outputs.len()..]);
    let weights = model.variables.iter().zip(params.iter().zip(next));
    let weights = weights
        .filter(|(variable, (now, next))| now == next && variable.initial.dtype().is_float());
    let mut names = Vec::new();
    for pattern in patterns {
        let chosen = Trained::new(std::slice::from_ref(pattern)).map_err(Error::import)?;
        let before = names.len();
        names.extend(
            weights
                .clone()
                .map(|(variable, _)| variable.name.clone())
                .filter(|name| chosen.contains(name)),
        );
        if names.len() == before {
            return Err(Error::Refused(format!(
                "--train names `{pattern}`, which matches no weight of floats"
            )));
        }
    }
    Ok(names)
}
