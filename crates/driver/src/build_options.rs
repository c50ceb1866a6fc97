//! How to build a model.

use std::path::PathBuf;

use crate::{Device, Precision, Target};

/// Choices about the code that is built.
#[derive(Clone, Debug, Default)]
pub struct BuildOptions {
    pub(crate) name: Option<String>,
    pub(crate) target: Option<Target>,
    pub(crate) device: Device,
    pub(crate) precision: Precision,
    pub(crate) gpu: u16,
    pub(crate) without_threads: bool,
    pub(crate) shared_memory: bool,
    pub(crate) small_weights: bool,
    pub(crate) max_ram: Option<usize>,
    pub(crate) max_tensor_bytes: Option<usize>,
    pub(crate) pins: Vec<(String, String)>,
    pub(crate) weights_file: Option<Option<PathBuf>>,
    pub(crate) weights_in_parts: bool,
    pub(crate) debug: bool,
    pub(crate) explain: bool,
    pub(crate) trace: bool,
    pub(crate) executable: bool,
    pub(crate) is_source: bool,
}

impl BuildOptions {
    /// The defaults: for this host, with threads, and as fast as can be.
    pub fn new() -> BuildOptions {
        BuildOptions::default()
    }

    /// What the library's functions begin with, and its header is called. By default it comes from
    /// the file's name.
    pub fn name(mut self, name: &str) -> BuildOptions {
        self.name = Some(name.to_owned());
        self
    }

    /// The system and CPU to build for.
    pub fn target(mut self, target: Target) -> BuildOptions {
        self.target = Some(target);
        self
    }

    /// What the library computes on.
    pub fn device(mut self, device: Device) -> BuildOptions {
        self.device = device;
        self
    }

    /// How narrow the floats may be that products multiply.
    pub fn precision(mut self, precision: Precision) -> BuildOptions {
        self.precision = precision;
        self
    }

    /// Which GPU the sessions of a model that is compiled into this process use, counting from 1.
    /// With 0 they take the best. A built file's caller says this at init.
    pub fn gpu(mut self, number: u16) -> BuildOptions {
        self.gpu = number;
        self
    }

    /// Whether the library can start threads. Without them it imports nothing, and can still use a
    /// host's.
    pub fn threads(mut self, threads: bool) -> BuildOptions {
        self.without_threads = !threads;
        self
    }

    /// Whether a WebAssembly module has a memory that threads can share, and so can use several.
    pub fn shared_memory(mut self, shared: bool) -> BuildOptions {
        self.shared_memory = shared;
        self
    }

    /// Overrides the cost model for the nodes whose names match a glob. A later pin wins over an
    /// earlier one.
    pub fn pin(mut self, pattern: &str, choice: &str) -> BuildOptions {
        self.pins.push((pattern.to_owned(), choice.to_owned()));
        self
    }

    /// Keeps the weights in a file of their own, by default `NAME.weights` beside the library. The
    /// library's caller maps it, and passes it to `NAME_init_with`.
    pub fn weights_file(mut self, path: Option<PathBuf>) -> BuildOptions {
        self.weights_file = Some(path);
        self
    }

    /// Whether a built file has DWARF, with the listing that it refers to beside it. The code is
    /// the same either way.
    pub fn debug_info(mut self, debug: bool) -> BuildOptions {
        self.debug = debug;
        self
    }

    /// The most bytes that a microcontroller's context, inputs and outputs may take together.
    /// Layers are computed band by band if need be, and a model that cannot fit is refused.
    pub fn max_ram(mut self, bytes: usize) -> BuildOptions {
        self.max_ram = Some(bytes);
        self
    }

    /// Whether to keep weights at their original size, though larger ones would be faster.
    pub fn optimize_for_size(mut self, small: bool) -> BuildOptions {
        self.small_weights = small;
        self
    }
}
