//! Multiply-adds that round once, for which WebAssembly has no instruction: an engine may split
//! the relaxed one.

use netkiln_kernel::{Inst, Type};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::ValType;

use super::body::Body;

/// The bits of a double's mantissa that go to its low part.
const LOW_BITS: u32 = 27;
/// Above this, the partial products could overflow though the result does not.
const NEAR_OVERFLOW: f64 = f64::MAX / 8.0;

fn double(value: f64) -> Instruction<'static> {
    F64Const(value.into())
}

fn halves(first: u8, second: u8) -> Instruction<'static> {
    I8x16Shuffle(std::array::from_fn(
        |byte| if byte < 8 { first } else { second } * 8 + byte as u8 % 8,
    ))
}

impl Body<'_> {
    pub fn fused_multiply_add(&mut self, inst: &Inst) {
        let [a, b, c] = [0, 1, 2].map(|position| self.get(inst.args[position]));
        match self.type_of(inst.results[0]) {
            // A double holds the product of two singles exactly.
            Type::F32 => {
                self.emit([
                    a,
                    F64PromoteF32,
                    b,
                    F64PromoteF32,
                    F64Mul,
                    c,
                    F64PromoteF32,
                    F64Add,
                    F32DemoteF64,
                ]);
            }
            Type::VF32 => {
                let low = |x: &Instruction<'static>| vec![x.clone(), F64x2PromoteLowF32x4];
                let high = |x: &Instruction<'static>| {
                    vec![x.clone(), x.clone(), halves(1, 1), F64x2PromoteLowF32x4]
                };
                for [a, b, c] in [[&a, &b, &c].map(low), [&a, &b, &c].map(high)] {
                    self.emit(
                        [a, b, vec![F64x2Mul], c, vec![F64x2Add, F32x4DemoteF64x2Zero]].concat(),
                    );
                }
                self.emit([halves(0, 2)]);
            }
            _ => self.fuse_doubles(a, b, c),
        }
    }

    /// Adds back the product's rounding error, which Dekker's method finds from the halves of each
    /// factor.
    fn fuse_doubles(&mut self, a: Instruction, b: Instruction, c: Instruction) {
        let locals = [ValType::F64; 7].map(|ty| self.locals.take(ty));
        let [scale, product, error, a_high, a_low, b_high, b_low] = locals;
        self.emit([
            double(0.25),
            double(1.0),
            c.clone(),
            F64Abs,
            double(NEAR_OVERFLOW),
            F64Gt,
            Select,
        ]);
        self.emit([
            LocalTee(scale),
            b,
            F64Mul,
            LocalTee(b_low),
            a,
            LocalTee(a_low),
            F64Mul,
            LocalSet(product),
        ]);
        for (high, low) in [(a_high, a_low), (b_high, b_low)] {
            self.emit([
                LocalGet(low),
                LocalGet(low),
                I64ReinterpretF64,
                I64Const(1 << (LOW_BITS - 1)),
                I64Add,
            ]);
            self.emit([
                I64Const(-1 << LOW_BITS),
                I64And,
                F64ReinterpretI64,
                LocalTee(high),
                F64Sub,
                LocalSet(low),
            ]);
        }
        self.emit([
            LocalGet(product),
            c,
            LocalGet(scale),
            F64Mul,
            F64Add,
            LocalGet(product),
            F64Neg,
        ]);
        for (x, y) in [(a_high, b_high), (a_high, b_low), (a_low, b_high), (a_low, b_low)] {
            self.emit([LocalGet(x), LocalGet(y), F64Mul, F64Add]);
        }
        // An infinite product has no error to add.
        self.emit([
            LocalTee(error),
            double(-0.0),
            LocalGet(error),
            F64Abs,
            double(f64::INFINITY),
            F64Lt,
            Select,
        ]);
        self.emit([F64Add, LocalGet(scale), F64Div]);
        locals.into_iter().for_each(|local| self.locals.release(local));
    }
}
