//! Half precision, which WebAssembly lacks. Each conversion replaces the vector on top of the
//! operand stack.

use wasm_encoder::Instruction::{self, *};
use wasm_encoder::ValType;

use super::body::{Body, splat};

const EXPONENT: u32 = 0x7f80_0000;
const MANTISSA_BITS: u32 = 23;
/// How many more bits of mantissa a single has.
const EXTRA_BITS: i32 = 13;
const HALF_SIGN: u32 = 0x8000;
const HALF_EXPONENT: u32 = 0x7c00;
const HALF_NAN: u32 = 0x7e00;

fn power_of_two(exponent: i32) -> Instruction<'static> {
    splat(((127 + exponent) as u32) << MANTISSA_BITS)
}

impl Body<'_> {
    /// From halves in the low bits of the lanes. Multiplying moves the exponent's bias and
    /// normalizes denormals.
    pub fn widen_halves(&mut self) {
        let half = self.locals.take(ValType::V128);
        self.emit([LocalTee(half), splat(HALF_SIGN - 1), V128And, I32Const(EXTRA_BITS), I32x4Shl]);
        self.emit([power_of_two(112), F32x4Mul]);
        // Infinity and NaN keep the largest exponent.
        self.emit([LocalGet(half), splat(HALF_EXPONENT), V128And, splat(HALF_EXPONENT), I32x4Eq]);
        self.emit([splat(EXPONENT), V128And, V128Or]);
        self.emit([LocalGet(half), splat(HALF_SIGN), V128And, I32Const(16), I32x4Shl, V128Or]);
        self.locals.release(half);
    }

    /// To halves in the low bits of the lanes. Adding a large enough power of two does the
    /// rounding.
    pub fn narrow_to_halves(&mut self) {
        let [single, sum] = [ValType::V128; 2].map(|ty| self.locals.take(ty));
        // Four times the magnitude, or infinity if no half can hold it.
        self.emit([
            LocalTee(single),
            F32x4Abs,
            power_of_two(112),
            F32x4Mul,
            power_of_two(-110),
            F32x4Mul,
        ]);
        self.emit([LocalGet(single), splat(EXPONENT), V128And, power_of_two(-14), I32x4MaxU]);
        self.emit([splat(15 << MANTISSA_BITS), I32x4Add, F32x4Add]);
        // The mantissa's leading bit carries into the exponent.
        self.emit([LocalTee(sum), I32Const(EXTRA_BITS), I32x4ShrU, splat(HALF_EXPONENT), V128And]);
        self.emit([LocalGet(sum), splat(0xfff), V128And, I32x4Add]);
        self.emit([splat(HALF_NAN), LocalGet(single), LocalGet(single), F32x4Eq, V128Bitselect]);
        self.emit([LocalGet(single), I32Const(16), I32x4ShrU, splat(HALF_SIGN), V128And, V128Or]);
        self.locals.release(single);
        self.locals.release(sum);
    }
}
