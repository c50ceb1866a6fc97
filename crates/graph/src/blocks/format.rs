//! The formats of blocks, each as a description that decoding, packing and kernels all read.

use std::fmt;

use crate::DType;

/// How the bytes of one block stand for numbers. All but `Linear` are GGUF's, under its names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "these are the formats' own names")]
pub enum BlockFormat {
    F32,
    F16,
    BF16,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    /// A scale, perhaps a zero point in a byte, and then the codes, lowest bits first.
    Linear {
        /// 4 or 8.
        bits: u8,
        /// 32, 64, 128 or 256.
        size: u16,
        has_half_scale: bool,
        has_zero_point: bool,
    },
}

/// What a quantized block is made of. An element is `(level - zero) * scale - minimum`, where the
/// level is the unsigned code, or else the code's entry in a table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coding {
    /// The elements in a block: a multiple of 32.
    pub size: usize,
    /// Of a code.
    pub bits: usize,
    pub table: Option<&'static [u8; 16]>,
    /// `None` if each block has its own.
    pub zero: Option<u8>,
    /// The type of a block's scale. Its minimum, if it has one, is an f16.
    pub scale: DType,
    pub has_minimum: bool,
    /// If there are sub-blocks, their size: 16 or 32. Each has small integers that multiply the
    /// block's scale and minimum.
    pub sub_block: Option<usize>,
}

/// The steps of IQ4, plus 128.
const UNEVEN_LEVELS: [u8; 16] =
    [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];

use BlockFormat::*;

impl BlockFormat {
    /// Those that GGUF has, each with the number that it goes by there.
    pub const GGUF: [(BlockFormat, u32); 15] = [
        (F32, 0),
        (F16, 1),
        (Q4_0, 2),
        (Q4_1, 3),
        (Q5_0, 6),
        (Q5_1, 7),
        (Q8_0, 8),
        (Q2_K, 10),
        (Q3_K, 11),
        (Q4_K, 12),
        (Q5_K, 13),
        (Q6_K, 14),
        (IQ4_NL, 20),
        (IQ4_XS, 23),
        (BF16, 30),
    ];

    pub fn all() -> impl Iterator<Item = BlockFormat> {
        let linear = (0..32).map(|choices: u16| Linear {
            bits: 4 << (choices & 1),
            size: 32 << (choices >> 1 & 3),
            has_half_scale: choices & 8 != 0,
            has_zero_point: choices & 16 != 0,
        });
        BlockFormat::GGUF.into_iter().map(|(format, _)| format).chain(linear)
    }

    pub fn from_name(name: &str) -> Option<BlockFormat> {
        BlockFormat::all().find(|format| format.to_string() == name)
    }

    /// The type of its elements, if they are plain floats.
    pub fn float(self) -> Option<DType> {
        match self {
            F32 => Some(DType::F32),
            F16 => Some(DType::F16),
            BF16 => Some(DType::BF16),
            _ => None,
        }
    }

    /// `None` for plain floats.
    pub fn coding(self) -> Option<Coding> {
        let centred = |bits: usize| Coding {
            size: 32,
            bits,
            table: None,
            zero: Some(1 << (bits - 1)),
            scale: DType::F16,
            has_minimum: false,
            sub_block: None,
        };
        let from_minimum = |bits| Coding { zero: Some(0), has_minimum: true, ..centred(bits) };
        let uneven = Coding { table: Some(&UNEVEN_LEVELS), zero: Some(128), ..centred(4) };
        let of_parts = |coding, each| Coding { size: 256, sub_block: Some(each), ..coding };
        Some(match self {
            F32 | F16 | BF16 => return None,
            Q4_0 => centred(4),
            Q5_0 => centred(5),
            Q8_0 => centred(8),
            Q4_1 => from_minimum(4),
            Q5_1 => from_minimum(5),
            IQ4_NL => uneven,
            Q2_K => of_parts(from_minimum(2), 16),
            Q3_K => of_parts(centred(3), 16),
            Q4_K => of_parts(from_minimum(4), 32),
            Q5_K => of_parts(from_minimum(5), 32),
            Q6_K => of_parts(centred(6), 16),
            IQ4_XS => of_parts(uneven, 32),
            Linear { bits, size, has_half_scale, has_zero_point } => Coding {
                size: size.into(),
                zero: centred(bits.into()).zero.filter(|_| !has_zero_point),
                scale: if has_half_scale { DType::F16 } else { DType::F32 },
                ..centred(bits.into())
            },
        })
    }

    /// The elements in a block.
    pub fn size(self) -> usize {
        self.coding().map_or(1, |coding| coding.size)
    }

    /// The bytes of a block.
    pub fn bytes(self) -> usize {
        let Some(coding) = self.coding() else { return self.float().map_or(0, DType::size) };
        let of_sub_blocks = match self {
            Q2_K | Q6_K => 16,
            Q3_K | Q4_K | Q5_K => 12,
            IQ4_XS => 6,
            _ => 0,
        };
        coding.header_bytes() + of_sub_blocks + coding.size * coding.bits / 8
    }
}

impl Coding {
    /// Of the block's own scale, minimum and zero point.
    pub fn header_bytes(&self) -> usize {
        self.scale.size() + 2 * usize::from(self.has_minimum) + usize::from(self.zero.is_none())
    }

    /// Of a level.
    pub fn level_bits(&self) -> usize {
        if self.table.is_some() { 8 } else { self.bits }
    }
}

/// The name in the text form.
impl fmt::Display for BlockFormat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Linear { bits, size, has_half_scale, has_zero_point } => {
                let scale = if has_half_scale { "f16" } else { "f32" };
                write!(f, "u{bits}x{size}_{scale}{}", if has_zero_point { "_zero" } else { "" })
            }
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}
