//! Element types.

use std::fmt;

/// The type of a tensor's elements. The 4-bit types exist only as constants, ports and operands of
/// a cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    Bool,
    I4,
    U4,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    BF16,
    F32,
    F64,
}

use DType::*;

impl DType {
    /// Every element type.
    pub const ALL: [DType; 15] =
        [Bool, I4, U4, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64];

    /// The bits that an element takes in memory. A boolean takes a byte.
    pub fn bits(self) -> u32 {
        match self {
            I4 | U4 => 4,
            Bool | I8 | U8 => 8,
            I16 | U16 | F16 | BF16 => 16,
            I32 | U32 | F32 => 32,
            I64 | U64 | F64 => 64,
        }
    }

    /// The bytes of one element, rounded up. Use [`DType::bytes_for`] for several, since 4-bit
    /// types are packed.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// The bytes of `count` packed elements, saturating.
    pub fn bytes_for(self, count: usize) -> usize {
        if self.is_packed() { count.div_ceil(2) } else { count.saturating_mul(self.size()) }
    }

    /// Whether two elements share a byte, low half first.
    pub fn is_packed(self) -> bool {
        matches!(self, I4 | U4)
    }

    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Bool
    }

    /// Whether the type has negative values, as every float does.
    pub fn is_signed(self) -> bool {
        !matches!(self, Bool | U4 | U8 | U16 | U32 | U64)
    }

    /// The least and greatest value of an integer or boolean; for a float, the run of integers that
    /// it holds exactly.
    pub fn integer_range(self) -> (i128, i128) {
        let significand = match self {
            Bool => return (0, 1),
            BF16 => 8,
            F16 => 11,
            F32 => 24,
            F64 => 53,
            _ if self.is_signed() => {
                return (-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1);
            }
            _ => return (0, (1 << self.bits()) - 1),
        };
        (-(1 << significand), 1 << significand)
    }

    /// The name in NumPy, or in `ml_dtypes` for the types that NumPy lacks.
    pub fn numpy_name(self) -> &'static str {
        self.names().1
    }

    /// The name in the text form.
    pub fn name(self) -> &'static str {
        self.names().0
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Bool => ("bool", "bool"),
            I4 => ("i4", "int4"),
            U4 => ("u4", "uint4"),
            I8 => ("i8", "int8"),
            U8 => ("u8", "uint8"),
            I16 => ("i16", "int16"),
            U16 => ("u16", "uint16"),
            I32 => ("i32", "int32"),
            U32 => ("u32", "uint32"),
            I64 => ("i64", "int64"),
            U64 => ("u64", "uint64"),
            F16 => ("f16", "float16"),
            BF16 => ("bf16", "bfloat16"),
            F32 => ("f32", "float32"),
            F64 => ("f64", "float64"),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
