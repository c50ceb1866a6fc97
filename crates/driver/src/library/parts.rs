//! Weights that a library's code does not hold.

use std::sync::Arc;

use blake3::Hash;
use memmap2::Mmap;

/// The parts of one library's weights, in its order.
#[derive(Default)]
pub struct Parts {
    pub held: Vec<(Hash, Arc<Mmap>)>,
    pub addresses: Vec<usize>,
}

impl FromIterator<(Hash, Arc<Mmap>)> for Parts {
    fn from_iter<I: IntoIterator<Item = (Hash, Arc<Mmap>)>>(parts: I) -> Parts {
        let held: Vec<_> = parts.into_iter().collect();
        Parts { addresses: held.iter().map(|part| part.1.as_ptr() as usize).collect(), held }
    }
}
