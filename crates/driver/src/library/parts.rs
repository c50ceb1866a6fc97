//! Weights that a library's code does not hold.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use blake3::Hash;
use bytes::Bytes;
use memmap2::Mmap;

/// The parts of one library's weights, in its order.
#[derive(Default)]
pub struct Parts {
    pub held: Vec<(Hash, Arc<Mmap>)>,
    addresses: Vec<usize>,
    /// In place of parts, for a library that was built with a weights file.
    file: Option<Bytes>,
}

impl Parts {
    pub fn in_file(file: Bytes) -> Parts {
        Parts { file: Some(file), ..Parts::default() }
    }

    /// The options `weights` and `weights_size`.
    pub fn as_options(&self) -> (*const c_void, usize) {
        match &self.file {
            Some(file) => (file.as_ptr().cast(), file.len()),
            None if self.addresses.is_empty() => (null(), 0),
            None => (self.addresses.as_ptr().cast(), 0),
        }
    }
}

impl FromIterator<(Hash, Arc<Mmap>)> for Parts {
    fn from_iter<I: IntoIterator<Item = (Hash, Arc<Mmap>)>>(parts: I) -> Parts {
        let held: Vec<_> = parts.into_iter().collect();
        let addresses = held.iter().map(|part| part.1.as_ptr() as usize).collect();
        Parts { held, addresses, file: None }
    }
}
