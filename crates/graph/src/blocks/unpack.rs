//! From a block's bytes to its parts.

use half::f16;

use super::BlockFormat::{self, *};
use super::Coding;

/// The parts of one quantized block, as its [`Coding`] describes them. Those that the format lacks
/// keep their neutral values.
#[derive(Clone, Debug)]
pub struct Block {
    pub scale: f32,
    pub minimum: f32,
    pub zero: u8,
    pub sub_scales: [i8; 16],
    pub sub_minimums: [u8; 16],
    pub codes: [u8; 256],
}

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

/// Puts fields of `BITS` into `codes`, from the bit `place` up. The bytes come in runs of `RUN`,
/// and each run gives the lowest field of all its bytes before the next field.
fn spread<const BITS: usize, const RUN: usize>(bytes: &[u8], codes: &mut [u8], place: u8) {
    let outputs = codes.as_chunks_mut::<RUN>().0.chunks_mut(8 / BITS);
    for (run, fields) in bytes.as_chunks::<RUN>().0.iter().zip(outputs) {
        for (field, codes) in fields.iter_mut().enumerate() {
            for (code, byte) in codes.iter_mut().zip(run) {
                let value = byte >> (field * BITS) & ((1 << BITS) - 1);
                *code = if place == 0 { value } else { *code | value << place };
            }
        }
    }
}

impl Block {
    pub fn new(coding: &Coding) -> Block {
        Block {
            scale: 1.0,
            minimum: 0.0,
            zero: coding.zero.unwrap_or(0),
            sub_scales: [1; 16],
            sub_minimums: [1; 16],
            codes: [0; 256],
        }
    }

    /// Takes in one block of a quantized format.
    pub fn read(&mut self, format: BlockFormat, bytes: &[u8]) {
        let codes = &mut self.codes;
        // Where the scale is. A minimum follows it.
        let mut scale = 0;
        match format {
            F32 | F16 | BF16 => unreachable!("floats have no codes"),
            Q4_0 | Q4_1 | IQ4_NL => spread::<4, 16>(&bytes[bytes.len() - 16..], codes, 0),
            Q5_0 | Q5_1 => {
                let (fifths, rest) = bytes[bytes.len() - 20..].split_at(4);
                spread::<4, 16>(rest, codes, 0);
                spread::<1, 1>(fifths, codes, 4);
            }
            Q8_0 => codes.iter_mut().zip(&bytes[2..]).for_each(|(code, byte)| *code = byte ^ 128),
            Q2_K => {
                spread::<2, 32>(&bytes[16..80], codes, 0);
                self.sub_scales = std::array::from_fn(|part| (bytes[part] & 15) as i8);
                self.sub_minimums = std::array::from_fn(|part| bytes[part] >> 4);
                scale = 80;
            }
            Q3_K => {
                spread::<2, 32>(&bytes[32..96], codes, 0);
                spread::<1, 32>(&bytes[..32], codes, 2);
                let mut scales = [0; 16];
                spread::<4, 8>(&bytes[96..104], &mut scales, 0);
                spread::<2, 4>(&bytes[104..108], &mut scales, 4);
                (self.sub_scales, scale) = (scales.map(|scale| scale as i8 - 32), 108);
            }
            Q4_K | Q5_K => {
                spread::<4, 32>(&bytes[bytes.len() - 128..], codes, 0);
                if format == Q5_K {
                    spread::<1, 32>(&bytes[16..48], codes, 4);
                }
                for part in 0..4 {
                    let [scale, minimum, rest] = [4, 8, 12].map(|start| bytes[start + part]);
                    self.sub_scales[part] = (scale & 63) as i8;
                    self.sub_minimums[part] = minimum & 63;
                    self.sub_scales[part + 4] = (rest & 15 | scale >> 6 << 4) as i8;
                    self.sub_minimums[part + 4] = rest >> 4 | minimum >> 6 << 4;
                }
            }
            Q6_K => {
                spread::<4, 64>(&bytes[..128], codes, 0);
                spread::<2, 32>(&bytes[128..192], codes, 4);
                self.sub_scales = std::array::from_fn(|part| bytes[192 + part] as i8);
                scale = 208;
            }
            IQ4_XS => {
                spread::<4, 16>(&bytes[8..], codes, 0);
                let mut scales = [0; 16];
                spread::<4, 1>(&bytes[4..8], &mut scales, 0);
                spread::<2, 1>(&bytes[2..4], &mut scales, 4);
                self.sub_scales = scales.map(|scale| scale as i8 - 32);
            }
            Linear { bits, size, has_half_scale, has_zero_point } => {
                let (header, rest) =
                    bytes.split_at(bytes.len() - usize::from(size / 8 * u16::from(bits)));
                match bits {
                    4 => spread::<4, 1>(rest, codes, 0),
                    _ => codes[..rest.len()].copy_from_slice(rest),
                }
                if has_zero_point {
                    self.zero = header[header.len() - 1];
                }
                if !has_half_scale {
                    return self.scale = f32::from_le_bytes(header.as_chunks().0[0]);
                }
            }
        }
        self.scale = half(&bytes[scale..]);
        self.minimum = match format {
            Q4_1 | Q5_1 => -half(&bytes[scale + 2..]),
            Q2_K | Q4_K | Q5_K => half(&bytes[scale + 2..]),
            _ => 0.0,
        };
    }

    pub fn values(&self, coding: &Coding) -> impl Iterator<Item = f32> {
        let Coding { size, table, sub_block, .. } = *coding;
        self.codes[..size].iter().enumerate().map(move |(index, &code)| {
            let (part, level) = (
                index / sub_block.unwrap_or(size),
                table.map_or(code, |table| table[usize::from(code)]),
            );
            let scale = self.scale * f32::from(self.sub_scales[part]);
            (f32::from(level) - f32::from(self.zero)) * scale
                - self.minimum * f32::from(self.sub_minimums[part])
        })
    }
}
