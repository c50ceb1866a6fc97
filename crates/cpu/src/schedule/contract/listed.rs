//! A run of depth whose steps are taken in the order of a [list](crate::byte_pairs).

use netkiln_kernel::{Convert, Dot, Element, Type, Val};

use crate::byte_pairs::{GROUP, HEADER};
use crate::micro_kernel::MicroKernel;

const ENTRY: usize = size_of::<u16>();

/// One tile's pass over one run.
pub struct ListedRun<'a, 'b> {
    pub micro_kernel: &'static MicroKernel,
    /// The first element of each row.
    pub rows: Vec<Val<'b>>,
    /// The weights of the first step, and the bytes from one depth's to the next's.
    pub right: Val<'b>,
    pub pitch: Val<'b>,
    pub vectors: usize,
    pub list: Val<'b>,
    pub steps: usize,
    /// Is told of some steps by their number and their weights. It moves the values that are
    /// carried after the sums.
    pub prefetch: &'a dyn Fn(usize, Val<'b>, &mut [Val<'b>]),
}

/// The bytes of the list for a run of `steps`.
pub fn list_bytes(steps: usize) -> usize {
    (HEADER + steps) * ENTRY
}

impl<'b> ListedRun<'_, 'b> {
    /// `carried` begins with the sums.
    pub fn emit(&self, carried: &[Val<'b>]) -> Vec<Val<'b>> {
        let b = self.list.builder;
        let [joined, single] = [0, 1].map(|class| self.list + entry(self.list + class * ENTRY));
        // A constant would be loaded for each use, which costs a sixth on Zen 3.
        let ones = b.int(Type::VI16, 1);
        let add_together = |depths: &[Val<'b>], row: Val<'b>, ones, sums: &mut [Val<'b>]| {
            let mut halves = vec![b.int(Type::VI16, 0); self.vectors];
            for &depth in depths {
                let x = self.micro_kernel.load_left(&[row + depth], 0);
                for (half, w) in halves.iter_mut().zip(self.weights(depth)) {
                    *half = b.dot(Dot::BytePairs, x, w, *half);
                }
            }
            let zero = sums[0].like(0);
            let wide = Vec::from_iter(halves.iter().map(|&x| b.dot(Dot::Pairs, x, ones, zero)));
            sums.iter_mut().zip(wide).for_each(|(sum, wide)| *sum = *sum + wide);
        };
        let add_apart = |depths: &[Val<'b>], row: Val<'b>, _, sums: &mut [Val<'b>]| {
            let x = self.micro_kernel.load_left(&[row + depths[0]], 0);
            for (sum, w) in sums.iter_mut().zip(self.weights(depths[0])) {
                *sum = (self.micro_kernel.update)(x, w, *sum);
            }
        };
        let carried = [carried, &[ones]].concat();
        let carried = self.class((self.list + HEADER * ENTRY, joined), 2, carried, &add_together);
        let carried = self.class((joined, single), 1, carried, &add_together);
        let end = self.list + list_bytes(self.steps);
        let mut carried = self.class((single, end), 1, carried, &add_apart);
        carried.pop();
        carried
    }

    /// Takes the entries from `start` to `end`, `together` at a time. `add` is given their depths,
    /// a row, the last of the carried values, and the row's sums.
    fn class(
        &self,
        (start, end): (Val<'b>, Val<'b>),
        together: usize,
        carried: Vec<Val<'b>>,
        add: &impl Fn(&[Val<'b>], Val<'b>, Val<'b>, &mut [Val<'b>]),
    ) -> Vec<Val<'b>> {
        start.builder.fold((start, end, together * ENTRY), &carried, |at, mut carried| {
            let depths = Vec::from_iter((0..together).map(|index| entry(at + index * ENTRY)));
            let (&mut ones, others) = carried.split_last_mut().expect("the ones are carried");
            let (sums, ahead) = others.split_at_mut(self.rows.len() * self.vectors);
            for (&row, sums) in self.rows.iter().zip(sums.chunks_mut(self.vectors)) {
                add(&depths, row, ones, sums);
            }
            (self.prefetch)(together, self.right + depths[0] * self.pitch, ahead);
            carried
        })
    }

    /// Each is loaded when it is taken, so that it needs no register.
    fn weights(&self, depth: Val<'b>) -> impl Iterator<Item = Val<'b>> {
        let (b, first) = (depth.builder, self.right + depth * self.pitch);
        (0..).map(move |index| {
            b.load_lanes(Type::VI8, Element::I8, first + index * b.lanes() * GROUP)
        })
    }
}

fn entry(address: Val) -> Val {
    address.builder.load(Element::U16, address).convert(Convert::Unsigned, Type::Index)
}
