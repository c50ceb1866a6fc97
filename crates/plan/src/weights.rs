//! The constants of a library, each at its offset. Each is packed as it is written, so only a few
//! are held at a time.

use std::sync::mpsc::sync_channel;
use std::{io, thread};

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::constant::Constant;

const ALIGNMENT: usize = 64;

/// More would outrun the writing, and only hold more memory.
const PACKERS: usize = 2;

/// A constant of this size is a part of the weights by itself. Smaller ones are not worth a mapping
/// each.
const MIN_PART_BYTES: usize = 16 << 10;

/// The weights of all of a library's plans, which hold once what they pack alike.
#[derive(Clone, Debug)]
pub struct WeightStore {
    /// The first has every constant that is not a part by itself.
    parts: Vec<Weights>,
    /// The part of each large constant, if they are kept apart.
    apart: Option<FxHashMap<Constant, usize>>,
}

impl WeightStore {
    /// `in_parts` keeps large constants apart, so that other builds can share them.
    pub fn new(in_parts: bool) -> WeightStore {
        WeightStore { parts: vec![Weights::default()], apart: in_parts.then(FxHashMap::default) }
    }

    /// Gives the constant's part, and its offset there.
    pub(crate) fn place(&mut self, constant: &Constant) -> (usize, usize) {
        let apart = self.apart.as_mut().filter(|_| constant.bytes() >= MIN_PART_BYTES);
        let part =
            apart.map_or(0, |apart| *apart.entry(constant.clone()).or_insert(self.parts.len()));
        self.parts.resize_with(self.parts.len().max(part + 1), Weights::default);
        (part, self.parts[part].add(constant.clone()))
    }

    pub fn parts(&self) -> &[Weights] {
        &self.parts
    }

    /// All the weights, unless they are in parts.
    pub fn whole(&self) -> Option<&Weights> {
        self.apart.is_none().then(|| &self.parts[0])
    }

    pub fn size(&self) -> usize {
        self.parts.iter().map(Weights::size).sum()
    }
}

/// Constants in the order of their first use, which is the order that suits prefetching.
#[derive(Clone, Debug, Default)]
pub struct Weights {
    /// Each with its offset.
    constants: IndexMap<Constant, usize>,
    size: usize,
}

impl Weights {
    /// Gives the constant's offset.
    fn add(&mut self, constant: Constant) -> usize {
        *self.constants.entry(constant).or_insert_with_key(|constant| {
            let offset = self.size;
            self.size += constant.bytes().next_multiple_of(ALIGNMENT);
            offset
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Threads take turns at packing, each a little ahead of the writing.
    pub fn write_to(&self, out: &mut dyn io::Write) -> io::Result<()> {
        thread::scope(|scope| {
            let packer = |first: usize| {
                let (sender, packed) = sync_channel(0);
                let own = self.constants.keys().skip(first).step_by(PACKERS);
                let pack_all = move || {
                    own.flat_map(Constant::runs).try_for_each(|run| sender.send(run)).is_ok()
                };
                thread::Builder::new().spawn_scoped(scope, pack_all).ok().map(|_| packed)
            };
            let packers: Vec<_> = (0..PACKERS).map(packer).collect();
            self.constants.keys().zip(packers.iter().cycle()).try_for_each(|(constant, packer)| {
                let mut runs: Box<dyn Iterator<Item = _>> = match packer {
                    Some(packer) => Box::new(packer.iter()),
                    // A thread that cannot start leaves its share to this one.
                    None => constant.runs(),
                };
                let mut left = constant.bytes();
                while left > 0 {
                    netkiln_graph::checkpoint();
                    let run = runs.next().ok_or_else(|| io::Error::other("packing stopped"))?;
                    out.write_all(&run[..left.min(run.len())])?;
                    left = left.saturating_sub(run.len());
                }
                out.write_all(
                    &[0; ALIGNMENT]
                        [..constant.bytes().next_multiple_of(ALIGNMENT) - constant.bytes()],
                )
            })
        })
    }
}
