//! From codes to numbers. Results lie in the codes' memory order, so that a transposed weight
//! streams through.

use std::cmp::Reverse;

use half::{bf16, f16};

use super::Encoded;
use crate::tensor::{advance, dense_strides};
use crate::{DType, Tensor, inverse_order, permute};

/// The bytes of an f32, which become a tensor's without a copy.
type Real = [u8; 4];

impl Encoded {
    /// The f32 values. Their strides are the codes' if those have no gaps.
    pub fn decode(&self) -> Tensor {
        let (ordered, back) = self.in_memory_order();
        ordered.filled(DType::F32, ordered.reals().into_flattened()).transposed(&back)
    }

    /// Those of [`Encoded::decode`]'s result.
    pub fn decoded_strides(&self) -> Vec<usize> {
        let (ordered, back) = self.in_memory_order();
        permute(&dense_strides(ordered.shape()), &back)
    }

    /// The codes less their zero points, as i8 if they fit and else as i16, and the greatest
    /// magnitude among them. `None` unless they are integers that an i16 holds.
    pub fn steps(&self) -> Option<(Tensor, u16)> {
        if self.codes.dtype().is_float() {
            return None;
        }
        let (ordered, back) = Encoded { scales: None, ..self.clone() }.in_memory_order();
        let reals = ordered.reals();
        let steps = || reals.iter().map(|&real| f32::from_le_bytes(real) as i16);
        if !steps().zip(&reals).all(|(step, &real)| f32::from(step) == f32::from_le_bytes(real)) {
            return None;
        }
        let (least, greatest) = (steps().min()?, steps().max()?);
        let tensor = match (i8::try_from(least), i8::try_from(greatest)) {
            (Ok(_), Ok(_)) => ordered.filled(DType::I8, steps().map(|step| step as u8).collect()),
            _ => ordered.filled(DType::I16, steps().flat_map(i16::to_le_bytes).collect()),
        };
        Some((tensor.transposed(&back), least.unsigned_abs().max(greatest.unsigned_abs())))
    }

    /// With the axes from the longest stride to the shortest, and the order that restores them.
    fn in_memory_order(&self) -> (Encoded, Vec<usize>) {
        let mut order: Vec<usize> = (0..self.block.len()).collect();
        order.sort_by_key(|&axis| (self.shape()[axis] != 1, Reverse(self.codes.strides()[axis])));
        (self.transposed(&order), inverse_order(&order))
    }

    fn filled(&self, dtype: DType, bytes: Vec<u8>) -> Tensor {
        Tensor::from_bytes(dtype, self.shape(), bytes.into())
            .expect("there is an element for each code")
    }

    /// The values in row-major order.
    fn reals(&self) -> Vec<Real> {
        let mut reals = widen(&self.codes);
        if let Some(zero_points) = &self.zero_points {
            self.update_by_block(&mut reals, zero_points, |code, zero_point| code - zero_point);
        }
        if let Some(scales) = &self.scales {
            self.update_by_block(&mut reals, scales, |steps, scale| steps * scale);
        }
        reals
    }

    fn update_by_block(
        &self,
        reals: &mut [Real],
        parameters: &Tensor,
        update: impl Fn(f32, f32) -> f32,
    ) {
        let stored = parameters.without_broadcast();
        let (shape, grid, values) = (self.shape(), stored.shape(), widen(&stored));
        let update_run = |run: &mut [Real], value: Real| {
            let value = f32::from_le_bytes(value);
            run.iter_mut()
                .for_each(|real| *real = update(f32::from_le_bytes(*real), value).to_le_bytes());
        };
        // A row starts at the last axis along which the parameters vary, and has a run for each
        // block of that axis.
        let Some(last) = grid.iter().rposition(|&blocks| blocks > 1) else {
            return update_run(reals, values[0]);
        };
        let inner: usize = shape[last + 1..].iter().product();
        let mut at = vec![0; last];
        for row in reals.chunks_mut(shape[last] * inner) {
            let owner = (0..last).fold(0, |owner, axis| {
                owner * grid[axis] + at[axis] / self.block[axis] % grid[axis]
            });
            let runs = row.chunks_mut(self.block[last] * inner);
            runs.zip(&values[owner * grid[last]..])
                .for_each(|(run, &value)| update_run(run, value));
            advance(&mut at, &shape[..last]);
        }
    }
}

/// The elements in row-major order.
fn widen(tensor: &Tensor) -> Vec<Real> {
    fn each<const N: usize>(bytes: &[u8], widen: impl Fn([u8; N]) -> f32) -> Vec<Real> {
        bytes.as_chunks().0.iter().map(|&element| widen(element).to_le_bytes()).collect()
    }
    let bytes = &tensor.to_dense_bytes()[..];
    let nibbles = |widen: fn(u8) -> f32| {
        let pairs: Vec<[Real; 2]> = bytes
            .iter()
            .map(|&byte| [byte & 15, byte >> 4].map(|nibble| widen(nibble).to_le_bytes()))
            .collect();
        let mut reals = pairs.into_flattened();
        reals.truncate(tensor.len());
        reals
    };
    match tensor.dtype() {
        DType::U4 => nibbles(f32::from),
        DType::I4 => nibbles(|nibble| f32::from((nibble << 4) as i8 >> 4)),
        DType::U8 => each(bytes, |[byte]| byte.into()),
        DType::I8 => each(bytes, |byte| i8::from_le_bytes(byte).into()),
        DType::U16 => each(bytes, |pair| u16::from_le_bytes(pair).into()),
        DType::I16 => each(bytes, |pair| i16::from_le_bytes(pair).into()),
        DType::F16 => each(bytes, |pair| f16::from_le_bytes(pair).to_f32_const()),
        DType::BF16 => each(bytes, |pair| bf16::from_le_bytes(pair).to_f32()),
        _ => each(bytes, f32::from_le_bytes),
    }
}
