//! One element of any type.

use std::fmt;

use half::{bf16, f16};

use crate::DType;

/// An element type and a value's bits, zero-extended. Equality is of the bits, so a NaN equals
/// itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// Keeps the low bits that the type has. Any boolean other than zero is true.
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        let bits = if dtype == DType::Bool {
            u64::from(bits != 0)
        } else {
            bits & (u64::MAX >> (64 - dtype.bits()))
        };
        Scalar { dtype, bits }
    }

    /// Converts as a cast does: to an integer it truncates and saturates, and NaN gives zero.
    pub fn from_f64(dtype: DType, x: f64) -> Scalar {
        let bits = match dtype {
            DType::Bool => u64::from(x != 0.0),
            DType::F16 => f16::from_f64(x).to_bits().into(),
            DType::BF16 => bf16::from_f64(x).to_bits().into(),
            DType::F32 => (x as f32).to_bits().into(),
            DType::F64 => x.to_bits(),
            _ => {
                let (least, greatest) = dtype.integer_range();
                (x as i128).clamp(least, greatest) as u64
            }
        };
        Scalar::from_bits(dtype, bits)
    }

    /// Converts as a cast does: to a narrower integer it wraps.
    pub fn from_i64(dtype: DType, x: i64) -> Scalar {
        Scalar::from_i128(dtype, x.into())
    }

    pub(crate) fn from_i128(dtype: DType, x: i128) -> Scalar {
        match dtype {
            // Going through f64 would round twice.
            DType::F32 => Scalar::from_bits(dtype, (x as f32).to_bits().into()),
            _ if dtype.is_float() => Scalar::from_f64(dtype, x as f64),
            _ => Scalar::from_bits(dtype, x as u64),
        }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    pub fn as_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64(),
            DType::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            DType::U64 => self.bits as f64,
            _ => self.as_i64() as f64,
        }
    }

    /// The value as a cast to `i64` gives it.
    pub fn as_i64(self) -> i64 {
        let unused = 64 - self.dtype.bits();
        match self.dtype {
            dtype if dtype.is_float() => self.as_f64() as i64,
            dtype if dtype.is_signed() => (self.bits << unused) as i64 >> unused,
            _ => self.bits as i64,
        }
    }

    /// The exact value of any integer.
    pub(crate) fn as_i128(self) -> i128 {
        if self.dtype == DType::U64 { self.bits.into() } else { self.as_i64().into() }
    }

    /// Converts to another type, by the rules of [`Op::Cast`](crate::Op::Cast).
    pub fn cast(self, dtype: DType) -> Scalar {
        if self.dtype.is_float() {
            Scalar::from_f64(dtype, self.as_f64())
        } else {
            Scalar::from_i128(dtype, self.as_i128())
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.dtype {
            DType::F64 => write!(f, "{:?}", self.as_f64()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.as_f64() as f32),
            _ => write!(f, "{}", self.as_i128()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self}{}", self.dtype)
    }
}

/// A Rust type that is an element type.
pub trait Element: Copy {
    const DTYPE: DType;
    fn to_scalar(self) -> Scalar;
    /// Casts the scalar if it has another type.
    fn from_scalar(scalar: Scalar) -> Self;
}

macro_rules! elements {
    ($($rust:ty: $dtype:ident, $to_bits:expr, $from_bits:expr;)+) => {$(
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn to_scalar(self) -> Scalar {
                Scalar::from_bits(Self::DTYPE, $to_bits(self))
            }

            fn from_scalar(scalar: Scalar) -> Self {
                let is_own = scalar.dtype == Self::DTYPE;
                $from_bits(if is_own { scalar.bits } else { scalar.cast(Self::DTYPE).bits })
            }
        }
    )+};
}

elements! {
    bool: Bool, u64::from, |bits| bits != 0;
    i8: I8, |x| x as u64, |bits| bits as i8;
    u8: U8, u64::from, |bits| bits as u8;
    i16: I16, |x| x as u64, |bits| bits as i16;
    u16: U16, u64::from, |bits| bits as u16;
    i32: I32, |x| x as u64, |bits| bits as i32;
    u32: U32, u64::from, |bits| bits as u32;
    i64: I64, i64::cast_unsigned, u64::cast_signed;
    u64: U64, u64::from, u64::from;
    f16: F16, |x: f16| x.to_bits().into(), |bits| f16::from_bits(bits as u16);
    bf16: BF16, |x: bf16| x.to_bits().into(), |bits| bf16::from_bits(bits as u16);
    f32: F32, |x: f32| x.to_bits().into(), |bits| f32::from_bits(bits as u32);
    f64: F64, f64::to_bits, f64::from_bits;
}
