//! Locals, which values share because engines allow a function only 50,000.

use netkiln_kernel::{Function, Region, Value};
use wasm_encoder::ValType;

pub struct Locals {
    params: u32,
    declared: Vec<ValType>,
    free: Vec<(ValType, u32)>,
}

impl Locals {
    pub fn new(params: usize) -> Locals {
        Locals { params: params as u32, declared: Vec::new(), free: Vec::new() }
    }

    pub fn take(&mut self, ty: ValType) -> u32 {
        if let Some(position) = self.free.iter().rposition(|&(free, _)| free == ty) {
            return self.free.swap_remove(position).1;
        }
        self.declared.push(ty);
        self.params + self.declared.len() as u32 - 1
    }

    pub fn release(&mut self, local: u32) {
        self.free.push((self.declared[(local - self.params) as usize], local));
    }

    pub fn into_declared(self) -> Vec<ValType> {
        self.declared
    }
}

/// For each value, the position in its own region of the last instruction that uses it or holds a
/// use of it. What the region yields is used just past its end.
pub fn last_uses(function: &Function) -> Vec<usize> {
    let values = function.types.len();
    let mut walk = Walk { depths: vec![0; values], last: vec![0; values], positions: Vec::new() };
    walk.region(&function.body);
    walk.last
}

struct Walk {
    depths: Vec<usize>,
    last: Vec<usize>,
    /// In each region that is open.
    positions: Vec<usize>,
}

impl Walk {
    fn region(&mut self, region: &Region) {
        let depth = self.positions.len();
        self.positions.push(0);
        self.define(&region.params, depth);
        for inst in &region.insts {
            self.touch(&inst.args);
            inst.regions.iter().for_each(|inner| self.region(inner));
            self.define(&inst.results, depth);
            self.positions[depth] += 1;
        }
        self.touch(&region.yields);
        self.positions.pop();
    }

    fn define(&mut self, values: &[Value], depth: usize) {
        values.iter().for_each(|value| self.depths[value.index()] = depth);
        self.touch(values);
    }

    fn touch(&mut self, values: &[Value]) {
        values.iter().for_each(|value| {
            self.last[value.index()] = self.positions[self.depths[value.index()]]
        });
    }
}
