//! The least and greatest element of each value, where a type or a clamp says. Integer algorithms
//! rest on them.

use netkiln_graph::{Binary, Model, Node, Op, Reduction, Value};
use rustc_hash::FxHashMap;

type Range = (f64, f64);

pub struct Ranges<'a> {
    model: &'a Model,
    known: FxHashMap<Value, Range>,
}

impl Ranges<'_> {
    pub fn new(model: &Model) -> Ranges<'_> {
        Ranges { model, known: FxHashMap::default() }
    }

    fn of(&self, value: Value) -> Range {
        let dtype = self.model.type_of(value).dtype;
        let (least, greatest) =
            if dtype.is_integer() { dtype.integer_range() } else { (i128::MIN, i128::MAX) };
        let known = self
            .known
            .get(&value)
            .filter(|known| least as f64 <= known.0 && known.1 <= greatest as f64);
        known.copied().unwrap_or((least as f64, greatest as f64))
    }

    /// No element of `value` is further from zero.
    pub fn magnitude(&self, value: Value) -> u64 {
        let (least, greatest) = self.of(value);
        greatest.max(-least).ceil() as u64
    }

    /// Each node is learnt after those that it reads.
    pub fn learn(&mut self, node: &Node) {
        let of = |input: usize| self.of(node.inputs[input]);
        let hull = |a: Range, b: Range| (a.0.min(b.0), a.1.max(b.1));
        let range = match &node.op {
            Op::Constant(tensor) if tensor.len() == 1 => {
                let Some(value) = tensor.as_splat() else { return };
                (value.as_f64(), value.as_f64())
            }
            Op::Binary(Binary::Min) => (of(0).0.min(of(1).0), of(0).1.min(of(1).1)),
            Op::Binary(Binary::Max) => (of(0).0.max(of(1).0), of(0).1.max(of(1).1)),
            Op::Binary(Binary::Sub) => (of(0).0 - of(1).1, of(0).1 - of(1).0),
            Op::Binary(Binary::Add) => (of(0).0 + of(1).0, of(0).1 + of(1).1),
            // NaN is cast to zero.
            Op::Cast(_) => hull(of(0), (0.0, 0.0)),
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => of(0),
            Op::Pool { kind: Reduction::Max, window, .. } if !window.is_padded() => of(0),
            Op::Concat { .. } | Op::Pad { .. } => (0..node.inputs.len()).map(of).fold(of(0), hull),
            _ => return,
        };
        self.known.insert(node.outputs[0], range);
    }
}
