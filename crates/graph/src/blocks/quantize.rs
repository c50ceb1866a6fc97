//! Makes blocks: of floats, which it rounds, and of weights that are encoded already.

use half::f16;

use super::{BlockFormat, Blocks};
use crate::{DType, Encoded, Result, Tensor, ensure};

impl Blocks {
    /// Rounds each of `rows` to `F16`, `Q8_0` or `Q4_0`, to the bytes that llama.cpp would.
    pub fn quantize(
        format: BlockFormat,
        rows: impl ExactSizeIterator<Item = Vec<f32>>,
    ) -> Result<Blocks> {
        let (count, mut bytes) = (rows.len(), Vec::new());
        for row in rows {
            ensure!(
                row.len().is_multiple_of(format.size()),
                "rows of {} weights are not whole blocks of {format}",
                row.len()
            );
            bytes.reserve_exact((count * row.len() / format.size() * format.bytes()) - bytes.len());
            for block in row.chunks(format.size()) {
                ensure!(block.iter().all(|x| x.is_finite()), "a weight is not finite");
                let furthest =
                    block.iter().fold(0f32, |far, &x| if x.abs() > far.abs() { x } else { far });
                // The weight that is furthest from zero takes the one 4-bit level, -8, that has no
                // opposite.
                let scale = match format {
                    BlockFormat::F16 => block[0],
                    BlockFormat::Q8_0 => furthest.abs() / 127.0,
                    BlockFormat::Q4_0 => furthest / -8.0,
                    _ => return Err(crate::invalid!("weights cannot be rounded to {format}")),
                };
                ensure!(f16::from_f32(scale).is_finite(), "{furthest} is too large for {format}");
                bytes.extend(f16::from_f32(scale).to_le_bytes());
                let inverse = if scale == 0.0 { 0.0 } else { scale.recip() };
                if format == BlockFormat::Q8_0 {
                    bytes.extend(block.iter().map(|x| (x * inverse).round() as i8 as u8));
                } else if format == BlockFormat::Q4_0 {
                    let nibble = |x: f32| ((x * inverse + 8.5) as u8).min(15);
                    bytes.extend((0..16).map(|at| nibble(block[at]) | nibble(block[at + 16]) << 4));
                }
            }
        }
        Blocks::new(
            format,
            Tensor::from_bytes(DType::U8, &[count, bytes.len() / count.max(1)], bytes.into())?,
        )
    }

    /// The same values, if `weights` is a matrix of 4- or 8-bit integers with a scale for each
    /// block of a row. Its last block is filled up with zeros.
    pub fn from_encoded(weights: &Encoded) -> Option<Blocks> {
        let (&[rows, depth], &[1, size], scales) =
            (weights.shape(), weights.block(), weights.scales()?)
        else {
            return None;
        };
        let dtype = weights.codes().dtype();
        if !dtype.is_integer() || dtype.bits() > 8 || !size.is_multiple_of(32) {
            return None;
        }
        // Signed codes are made unsigned by inverting their highest bit.
        let (bits, per_block) = (dtype.bits() as usize, 1 << size.trailing_zeros().min(8));
        let (middle, sign) = (1u8 << (bits - 1), u8::from(dtype.is_signed()) << (bits - 1));
        let zero = |value: f64| {
            let zero = value + f64::from(sign);
            (f64::from(zero as u8) == zero && zero < f64::from(middle) * 2.0).then_some(zero as u8)
        };
        let zeros: Vec<u8> = match weights.zero_points() {
            Some(given) => {
                given.scalars().map(|value| zero(value.as_f64())).collect::<Option<_>>()?
            }
            None => vec![sign; scales.len()],
        };
        let scales = scales.to_vec::<f32>();
        let has_half_scale = scales.iter().all(|&scale| f16::from_f32(scale).to_f32() == scale);
        let has_zero_point = zeros.iter().any(|&zero| zero != middle);
        let format = BlockFormat::Linear {
            bits: bits as u8,
            size: per_block as u16,
            has_half_scale,
            has_zero_point,
        };

        let (dense, blocks) = (weights.codes().to_dense_bytes(), depth.div_ceil(per_block));
        let mut bytes = Vec::with_capacity(rows * blocks * format.bytes());
        for (row, start) in
            (0..rows).flat_map(|row| (0..depth).step_by(per_block).map(move |at| (row, at)))
        {
            let owner = row * depth.div_ceil(size) + start / size;
            match has_half_scale {
                true => bytes.extend(f16::from_f32(scales[owner]).to_le_bytes()),
                false => bytes.extend(scales[owner].to_le_bytes()),
            }
            bytes.extend(has_zero_point.then_some(zeros[owner]));
            let code = |at: usize| match (row * depth + at) * bits {
                _ if at >= depth => zeros[owner],
                bit => dense[bit / 8] >> (bit % 8) & (u8::MAX >> (8 - bits)) ^ sign,
            };
            let places = start..start + per_block;
            match bits {
                4 => bytes.extend(places.step_by(2).map(|at| code(at) | code(at + 1) << 4)),
                _ => bytes.extend(places.map(code)),
            }
        }
        let shape = [rows, blocks * format.bytes()];
        Blocks::new(format, Tensor::from_bytes(DType::U8, &shape, bytes.into()).ok()?).ok()
    }
}
