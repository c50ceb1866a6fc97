//! Lets a memory plan follow sizes that are only known when a context is made.
//!
//! The buffers keep the order in which they lie at their typical sizes. Each then begins at the
//! greatest end of those that are below it while it lives, which keeps them apart at any sizes.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use netkiln_graph::Dim;

use crate::affine::own_symbol;

/// The first and the last step that need a buffer.
pub type Life = (usize, usize);

/// No size that is derived may pass this.
const MAX_DERIVED: i64 = 1 << 50;

/// A size that is computed once for a context: the greatest of some others. They depend on those
/// derived before it, and on the free dimensions, which here stand for the largest that the context
/// will be called with.
pub type Derived = (netkiln_graph::Symbol, Vec<Dim>);

/// Sizes to derive, each only once.
pub struct Derivations(IndexMap<Vec<Dim>, Dim>, &'static str);

impl Derivations {
    /// `name` begins the names of the symbols.
    pub fn new(name: &'static str) -> Derivations {
        Derivations(IndexMap::new(), name)
    }

    /// A number, or a symbol plus a number, that stands for the greatest of `sizes`.
    pub fn greatest(&mut self, mut sizes: Vec<Dim>) -> Dim {
        // Of those that differ by a number, only the greatest matters.
        let number = |size: &Dim| {
            size.terms().find(|(_, atoms)| atoms.is_empty()).map_or(0, |(number, _)| number)
        };
        sizes.sort_by_cached_key(|size| (size - number(size), -number(size)));
        sizes.dedup_by_key(|size| &*size - number(size));
        if let [size] = &sizes[..]
            && size.terms().map(|(_, atoms)| atoms.len()).sum::<usize>() <= 1
            && self.is_derived(size)
        {
            return size.clone();
        }
        let symbol = own_symbol(&format!("{} {}", self.1, self.0.len()), (0, MAX_DERIVED));
        self.0.entry(sizes).or_insert(symbol.into()).clone()
    }

    fn is_derived(&self, size: &Dim) -> bool {
        size.symbols().iter().all(|symbol| symbol.max() == MAX_DERIVED)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn into_list(self) -> impl Iterator<Item = Derived> {
        self.0.into_iter().filter_map(|(sizes, symbol)| Some((symbol.as_symbol()?.clone(), sizes)))
    }
}

/// The end of the highest buffer so far, from each time on.
pub struct Skyline(BTreeMap<usize, Dim>);

impl Skyline {
    pub fn new() -> Skyline {
        Skyline([(0, Dim::ZERO)].into())
    }

    /// Gives the offset of a buffer that lies on all those so far.
    pub fn stack(
        &mut self,
        bytes: &Dim,
        (birth, death): Life,
        derivations: &mut Derivations,
    ) -> Dim {
        for time in [birth, death + 1] {
            let height =
                self.0.range(..=time).next_back().expect("the first time has a height").1.clone();
            self.0.insert(time, height);
        }
        let covered = self.0.extract_if(birth..=death, |_, _| true).map(|(_, height)| height);
        let offset = derivations.greatest(covered.collect());
        self.0.insert(birth, &offset + bytes);
        offset
    }

    pub fn top(self, derivations: &mut Derivations) -> Dim {
        derivations.greatest(self.0.into_values().collect())
    }
}
