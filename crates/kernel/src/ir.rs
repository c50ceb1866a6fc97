//! The data of the loop IR, and what each operation means.

use smallvec::SmallVec;

/// The type of a value. Vectors fill one register: they have [`Program::lanes`] lanes of 32 bits,
/// or as many narrower ones as fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I32,
    I64,
    /// A signed integer as wide as an address.
    Index,
    F32,
    F64,
    /// A `Bool` for each lane.
    Mask,
    VI32,
    VF32,
    /// With `VI8`, it is [narrow](Type::is_narrow).
    VI16,
    VI8,
}

impl Type {
    pub fn is_vector(self) -> bool {
        matches!(self, Type::Mask | Type::VI32 | Type::VF32 | Type::VI16 | Type::VI8)
    }

    /// Whether this is a vector with lanes of 8 or 16 bits. Such vectors have constants, whole
    /// loads and stores, some of [`Binary`], and the operations that name them.
    pub fn is_narrow(self) -> bool {
        matches!(self, Type::VI16 | Type::VI8)
    }

    pub fn is_integer_vector(self) -> bool {
        matches!(self, Type::VI32 | Type::VI16 | Type::VI8)
    }

    /// The size of a vector's lane.
    pub fn lane_bytes(self) -> usize {
        match self {
            Type::VI8 => 1,
            Type::VI16 => 2,
            _ => 4,
        }
    }

    /// Each 32 bits of a vector whose lanes all hold `bits`, as [`Op::Const`] has them.
    pub fn repeated(self, bits: u64) -> u32 {
        match self {
            Type::Mask => (bits as u32).wrapping_neg(),
            Type::VI8 => u32::from(bits as u8) * 0x0101_0101,
            Type::VI16 => u32::from(bits as u16) * 0x0001_0001,
            _ => bits as u32,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64 | Type::VF32)
    }

    /// Whether this is a scalar integer other than `Bool`.
    pub fn is_integer(self) -> bool {
        matches!(self, Type::I32 | Type::I64 | Type::Index)
    }

    /// The type of one lane; a scalar type is its own. No scalar is narrower than `I32`.
    pub fn lane(self) -> Type {
        match self {
            Type::Mask => Type::Bool,
            Type::VI32 | Type::VI16 | Type::VI8 => Type::I32,
            Type::VF32 => Type::F32,
            scalar => scalar,
        }
    }

    /// The vector with lanes of this type, where there is one.
    pub fn vector(self) -> Option<Type> {
        match self.lane() {
            Type::Bool => Some(Type::Mask),
            Type::I32 => Some(Type::VI32),
            Type::F32 => Some(Type::VF32),
            _ => None,
        }
    }
}

/// How one scalar or lane is kept in memory. Loads widen it, and stores narrow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    I8,
    U8,
    I16,
    U16,
    I32,
    I64,
    Index,
    /// IEEE half precision; a store rounds to nearest, ties to even.
    F16,
    F32,
    F64,
}

impl Element {
    /// The scalar type that a load gives.
    pub fn loaded(self) -> Type {
        match self {
            Element::I8 | Element::U8 | Element::I16 | Element::U16 | Element::I32 => Type::I32,
            Element::I64 => Type::I64,
            Element::Index => Type::Index,
            Element::F16 | Element::F32 => Type::F32,
            Element::F64 => Type::F64,
        }
    }

    pub fn bytes(self, address_bytes: usize) -> usize {
        match self {
            Element::I8 | Element::U8 => 1,
            Element::I16 | Element::U16 | Element::F16 => 2,
            Element::I32 | Element::F32 => 4,
            Element::I64 | Element::F64 => 8,
            Element::Index => address_bytes,
        }
    }
}

/// A memory operand: the instruction's first argument plus `offset` bytes. No alignment is assumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub element: Element,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    /// Logical on `Bool` and `Mask`, bitwise on integers.
    Not,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest whole number, ties to even.
    Round,
    Trunc,
}

/// Both operands have the result's type. Integers wrap, and are signed unless the name ends in `U`.
/// Of the multiplication and the shifts, `VI8` has only `ShrU`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// On integers: scalars only, truncating, and the caller rules out zero and overflow. So for
    /// the next three.
    Div,
    DivU,
    Rem,
    RemU,
    /// A NaN second operand gives NaN. A NaN first operand gives NaN or the second, by target.
    /// Between zeros of opposite signs, either may be the result.
    Min,
    /// As `Min`.
    Max,
    MinU,
    MaxU,
    /// With `Or` and `Xor`, also on `Bool`, `Mask` and the bits of floats.
    And,
    Or,
    Xor,
    /// The count of each shift is below the width. A vector's count is a constant.
    Shl,
    Shr,
    ShrU,
}

/// On floats, only `Ne` holds for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Eq,
    Ne,
    Lt,
    Le,
    LtU,
    LeU,
}

/// A change to the result's type. Vectors stay vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Convert {
    /// By value, between any signed integers and floats. Integers wrap when narrowed. Floats
    /// truncate to integers, and give an unspecified one (but never trap) when out of range.
    Signed,
    /// Between scalar integers, extending with zeros. Under this and `Signed`, a `Bool` becomes 0
    /// or 1.
    Unsigned,
    /// From `F32` lanes to the nearest `I32`, ties to even; unspecified when out of range.
    Nearest,
    /// The same bits, between an integer and a float of one width, or between integer vectors. The
    /// latter is free.
    Bits,
}

/// Products of narrow lanes, which are added to sums. Nothing saturates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dot {
    /// Each sum gains the products of the two signed 16-bit lanes in its place.
    Pairs,
    /// Each sum gains the products of the four signed bytes in its place.
    SignedQuads,
    /// As `SignedQuads`, but the first factor's bytes are unsigned.
    MixedQuads,
    /// In each 128 bits, the first factor is two rows of eight signed bytes, and the second is two
    /// such columns. The sums are those of the first row with each column, and then those of the
    /// second row.
    Matrices,
    /// Each sum has 16 bits, and gains the products of the two bytes in its place. The first
    /// factor's bytes are unsigned, and the second's signed. The two products together must fit 16
    /// bits, and in WebAssembly the first factor's bytes must be below 128.
    BytePairs,
    /// In each 128 bits, the first sum gains the products of all sixteen signed bytes.
    Across,
    /// As `Pairs`, but the lanes are bfloat16 and the sums floats. How they round is the CPU's own.
    Bfloats,
    /// Each lane is a half-precision float, and each sum gains the one product in its place.
    Halves,
}

impl Dot {
    pub const ALL: [Dot; 8] = {
        use Dot::*;
        [Pairs, SignedQuads, MixedQuads, Matrices, BytePairs, Across, Bfloats, Halves]
    };

    pub fn sums(self) -> Type {
        match self {
            Dot::BytePairs | Dot::Halves => Type::VI16,
            Dot::Bfloats => Type::VF32,
            _ => Type::VI32,
        }
    }

    /// The type of both factors.
    pub fn factors(self) -> Type {
        if matches!(self, Dot::Pairs | Dot::Bfloats | Dot::Halves) { Type::VI16 } else { Type::VI8 }
    }
}

/// Sequentially consistent operations on the aligned `I32` at the first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atomic {
    Load,
    Store,
    /// A cheaper store that is only ordered after what precedes it.
    Publish,
    /// Gives the value from before.
    Add,
    /// `(address, expected, new)`; gives the value from before.
    CompareSwap,
}

/// Something with an address, by its position in a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Global {
    Function(u32),
    Import(u32),
    Data(u32),
    /// The first byte of the packed weights, which are kept apart from the program.
    Weights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// These bits, in each lane of a vector. Integers are sign-extended to 64 bits; `Bool` is 0 or
    /// 1. Back ends materialize a constant where it is used, so it holds no register in between.
    Const(u64),
    Unary(Unary),
    Binary(Binary),
    /// `a * b + c` on floats, which rounds once or twice, whichever is faster. It updates `c` in
    /// place when that is `c`'s last use.
    MulAdd,
    /// As `MulAdd`, but it keeps the whole product, whatever that costs. It finds remainders and
    /// rounding errors, where the terms cancel.
    FusedMulAdd,
    /// `(a, b, sums)`, in place as `MulAdd`. See [`Machine::has_dot`](crate::Machine::has_dot).
    Dot(Dot),
    /// `(x, scale, low, high)`: the `I32` nearest to the `F32` product of the integer `x` and
    /// `scale`, or 0 for NaN, between limits on either side of zero and within 2¹⁶ of it. Only C
    /// has it, where it takes no floating-point instruction.
    Requantize,
    /// `(x, y)` on `VI32`: the sums of the neighbouring pairs of lanes of `x`, and then those of
    /// `y`.
    AddNeighbours,
    /// `(table, indices)` on `VI32`: each byte of `indices`, which is below 16, picks a byte from
    /// the same 128 bits of `table`.
    Lookup,
    /// `(x, y)` on integer vectors: in each 128 bits, the elements of 1, 2, 4 or 8 `bytes` from the
    /// low or the `high` halves of `x` and `y` in turn.
    Interleave {
        bytes: u8,
        high: bool,
    },
    Compare(Compare),
    /// `(condition, a, b)`: a `Bool` picks among scalars, and a `Mask` among lanes.
    Select,
    Convert(Convert),
    /// A scalar in every lane.
    Splat,
    FirstLane,
    /// Lane `i` takes lane `i ^ distance`, a power of two.
    SwapLanes(u8),
    /// A `Mask` as an `I32`, with a bit for each lane. Only a machine that
    /// [scans masks](crate::Machine::scans_masks) has this and the next.
    MaskBits,
    /// The position of the lowest bit that is set in an `Index`, which is not zero.
    LowestBit,
    /// `(address)`, or `(address, count)` to read only a vector's first `count` lanes (1 to all)
    /// and zero the rest. A narrow vector takes no count.
    Load(Access),
    /// One element in every lane. An `I64` fills each pair of lanes of a `VI32`.
    LoadSplat(Access),
    /// `(address, stride)`: lane `i` comes from `stride * i` bytes further on.
    LoadStrided(Access),
    /// Takes an address for each offset in use. The 32 bits at lane `i` hold element `i` of each
    /// address in turn: bytes of two to four addresses in a `VI8`, or 16-bit elements of two in a
    /// `VI16`. Other bytes are unspecified.
    LoadInterleaved {
        element: Element,
        offsets: [i32; 4],
    },
    /// `(address, value)`, or with a `count` as for `Load`. A narrow integer element can hold the
    /// value.
    Store(Access),
    /// Asks for a line to be brought near. Never faults.
    Prefetch {
        offset: i32,
    },
    /// The address of this many bytes in the function's frame, aligned to 16.
    Stack(u32),
    Address(Global),
    /// A function or an import, with the platform's C convention. Arguments and the result are
    /// scalar integers.
    Call(Global),
    /// As `Call`, to the address in the first argument.
    CallIndirect,
    Atomic(Atomic),
    /// A hint that this thread is spinning.
    Pause,
    /// An `Index` that counts one to a few ticks in each nanosecond. Only machine code has it.
    Clock,
    /// Whether this CPU can run the program. A function that has only this and integer
    /// operations uses nothing but its instruction set's baseline.
    CpuSupported,
    /// Flushes denormals to zero from here on, and gives the mode from before as an `I64`.
    EnterFloatMode,
    RestoreFloatMode,
    /// `(start, end, step, carried..)` on `Index`, with a positive step. The region takes the
    /// counter and the carried values, and yields the next ones, which in the end are the results.
    For,
    /// `(go_on, carried..)`. The region takes the carried values, and yields `go_on` and the next
    /// ones.
    While,
    /// `(condition)`, with two regions that yield the results.
    If,
}

impl Op {
    /// Whether it reads memory, and nothing else happens.
    pub fn is_load(self) -> bool {
        matches!(
            self,
            Op::Load(_) | Op::LoadSplat(_) | Op::LoadStrided(_) | Op::LoadInterleaved { .. }
        )
    }

    /// Whether the result depends on the arguments alone, and nothing else happens.
    pub fn is_pure(self) -> bool {
        matches!(
            self,
            Op::Const(_)
                | Op::Unary(_)
                | Op::Binary(_)
                | Op::MulAdd
                | Op::FusedMulAdd
                | Op::Dot(_)
                | Op::Requantize
                | Op::AddNeighbours
                | Op::Lookup
                | Op::Interleave { .. }
                | Op::Compare(_)
                | Op::Select
                | Op::Convert(_)
                | Op::Splat
                | Op::FirstLane
                | Op::SwapLanes(_)
                | Op::MaskBits
                | Op::LowestBit
                | Op::Address(_)
        )
    }
}

/// An index into [`Function::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inst {
    pub op: Op,
    pub args: SmallVec<[Value; 3]>,
    pub results: SmallVec<[Value; 1]>,
    pub regions: Vec<Region>,
    /// Which of its function's source nodes this came from; 0 is the function itself.
    pub origin: u32,
}

/// Instructions in order. They may use the values of enclosing regions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub yields: Vec<Value>,
}

/// The body's parameters are scalar integers, and it yields at most one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub exported: bool,
    pub types: Vec<Type>,
    pub body: Region,
}

impl Function {
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.index()]
    }
}

/// A C function of the platform.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    pub name: String,
    pub params: Vec<Type>,
    pub result: Option<Type>,
}

/// Read-only bytes, aligned to 16.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    pub name: String,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub lanes: usize,
    pub functions: Vec<Function>,
    pub imports: Vec<Import>,
    pub data: Vec<Data>,
}

impl Program {
    pub fn new(lanes: usize) -> Program {
        Program { lanes, functions: Vec::new(), imports: Vec::new(), data: Vec::new() }
    }

    pub fn add_function(&mut self, function: Function) -> Global {
        self.functions.push(function);
        Global::Function(self.functions.len() as u32 - 1)
    }

    /// The last function with this name.
    pub fn function_named(&self, name: &str) -> Option<Global> {
        self.functions
            .iter()
            .rposition(|function| function.name == name)
            .map(|index| Global::Function(index as u32))
    }

    pub fn add_data(&mut self, name: &str, bytes: Vec<u8>) -> Global {
        self.data.push(Data { name: name.to_owned(), bytes });
        Global::Data(self.data.len() as u32 - 1)
    }
}
