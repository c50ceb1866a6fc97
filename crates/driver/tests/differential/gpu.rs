//! The builds of a problem for a GPU. The cost model would leave much of a small problem on the
//! CPU, so pins decide.

use netkiln_driver::{BuildOptions, Device, Model};
use netkiln_graph::{self as graph, Graph, Origin};

use crate::guarded::{SEED, Touching};

/// Names each node after the pin that it is to have.
fn scatter(graph: &mut Graph, random: &mut fastrand::Rng, names: &mut Vec<&str>) {
    for node in &mut graph.nodes {
        let name = ["cpu", "gpu", "free"][random.usize(..3)];
        node.origin = Origin::new(name, node.op.name());
        names.push(name);
        node.op.regions_mut().for_each(|inner| scatter(inner, random, names));
    }
}

/// One with all that can be on the GPU, and one whose tensors go back and forth.
pub fn builds(
    built: &graph::Model,
    rewritten: &graph::Model,
) -> [(&'static str, Model, BuildOptions, Touching); 2] {
    let mut random = fastrand::Rng::with_seed(!SEED.get());
    let [whole, mut mixed] =
        if random.bool() { [built, rewritten] } else { [rewritten, built] }.map(Clone::clone);
    let (on_gpu, mut names) = (BuildOptions::new().device(Device::Gpu), Vec::new());
    scatter(&mut mixed.graph, &mut random, &mut names);
    let pins = ["cpu", "gpu"].into_iter().filter(|name| names.contains(name));
    let scattered = pins.fold(on_gpu.clone(), |options, name| options.pin(name, name));
    let pinned = if whole.graph.nodes.is_empty() { on_gpu } else { on_gpu.pin("*", "gpu") };
    [
        ("on the GPU", Model::from_graph(whole), pinned, Touching::End),
        ("on both", Model::from_graph(mixed), scattered, Touching::Start),
    ]
}
