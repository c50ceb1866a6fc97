//! Instruction words with every register field zero, named as the architecture names them.

/// The lowest bit of each register field.
pub const RD: u32 = 1;
pub const RN: u32 = 1 << 5;
pub const RA: u32 = 1 << 10;
pub const RM: u32 = 1 << 16;

/// Reads as zero, except as a base or beside an immediate to add, where it is the stack pointer.
pub const ZR: u32 = 31;
pub const SP: u32 = 31;
pub const FP: u32 = 29;
/// The prologue saves it, so it is free between calls.
pub const LR: u32 = 30;
/// Holds the address of the function's constants.
pub const TABLE: u32 = 17;
/// For what one instruction cannot encode.
pub const SCRATCH: u32 = 16;

/// On 32 bits, unless `WIDE` is added.
pub mod integer {
    use super::{RA, RD, RM, RN, ZR};

    pub const WIDE: u32 = 1 << 31;
    pub const ADD: u32 = 0x0b00_0000;
    pub const SUB: u32 = 0x4b00_0000;
    pub const SUBS: u32 = 0x6b00_0000;
    /// The form whose first operand can be the stack pointer.
    pub const ADD_EXTENDED: u32 = 0x8b20_6000;
    pub const ADD_IMMEDIATE: u32 = 0x1100_0000;
    /// Turns an addition into a subtraction, and back.
    pub const OPPOSITE: u32 = 1 << 30;
    pub const AND: u32 = 0x0a00_0000;
    pub const ORR: u32 = 0x2a00_0000;
    pub const EOR: u32 = 0x4a00_0000;
    pub const EOR_ONE: u32 = 0x5200_0000;
    pub const MOV: u32 = ORR | (ZR * RN);
    pub const MVN: u32 = 0x2a20_0000 | (ZR * RN);
    pub const NEG: u32 = SUB | (ZR * RN);
    pub const CMP: u32 = SUBS | (ZR * RD);
    pub const MUL: u32 = 0x1b00_0000 | (ZR * RA);
    pub const MSUB: u32 = 0x1b00_8000;
    pub const UDIV: u32 = 0x1ac0_0800;
    pub const SDIV: u32 = 0x1ac0_0c00;
    pub const LSL: u32 = 0x1ac0_2000;
    pub const LSR: u32 = 0x1ac0_2400;
    pub const ASR: u32 = 0x1ac0_2800;
    pub const SBFM: u32 = 0x1300_0000;
    pub const UBFM: u32 = 0x5300_0000;
    pub const SXTW: u32 = 0x9340_7c00;
    pub const CSEL: u32 = 0x1a80_0000;
    pub const CSNEG: u32 = 0x5a80_0400;
    /// Gives 1 if the condition fails.
    pub const CSINC_ZEROS: u32 = 0x1a80_0400 | (ZR * RN) | (ZR * RM);
    pub const MOVN: u32 = 0x1280_0000;
    pub const MOVZ: u32 = 0x5280_0000;
    pub const MOVK: u32 = 0x7280_0000;
    pub const ADRP: u32 = 0x9000_0000;

    /// `ADD`, `SUB` or `SUBS` of a constant, if that has a form.
    pub fn with_immediate(opcode: u32, value: i64) -> Option<u32> {
        let field = match value.unsigned_abs() {
            small @ 0..0x1000 => small,
            pages @ 0..0x100_0000 if pages % 0x1000 == 0 => pages >> 12 | 1 << 12,
            _ => return None,
        };
        Some(
            opcode ^ ADD ^ ADD_IMMEDIATE ^ if value < 0 { OPPOSITE } else { 0 }
                | (field as u32) << 10,
        )
    }
}

/// On single precision, unless `DOUBLE` is added.
pub mod scalar {
    pub const DOUBLE: u32 = 1 << 22;
    pub const FMUL: u32 = 0x1e20_0800;
    pub const FDIV: u32 = 0x1e20_1800;
    pub const FADD: u32 = 0x1e20_2800;
    pub const FSUB: u32 = 0x1e20_3800;
    pub const FMAX: u32 = 0x1e20_4800;
    pub const FMIN: u32 = 0x1e20_5800;
    pub const FABS: u32 = 0x1e20_c000;
    pub const FNEG: u32 = 0x1e21_4000;
    pub const FSQRT: u32 = 0x1e21_c000;
    pub const FRINTN: u32 = 0x1e24_4000;
    pub const FRINTP: u32 = 0x1e24_c000;
    pub const FRINTM: u32 = 0x1e25_4000;
    pub const FRINTZ: u32 = 0x1e25_c000;
    pub const FCMP: u32 = 0x1e20_2000;
    pub const FCSEL: u32 = 0x1e20_0c00;
    pub const FMADD: u32 = 0x1f00_0000;
    pub const FMSUB: u32 = 0x1f00_8000;
    pub const FNMADD: u32 = 0x1f20_0000;
    pub const FNMSUB: u32 = 0x1f20_8000;
    pub const FCVT_TO_DOUBLE: u32 = 0x1e22_c000;
    pub const FCVT_FROM_DOUBLE: u32 = 0x1e62_4000;
    pub const FCVT_TO_HALF: u32 = 0x1e23_c000;
    pub const FCVT_FROM_HALF: u32 = 0x1ee2_4000;
    pub const SCVTF: u32 = 0x1e22_0000;
    pub const FCVTZS: u32 = 0x1e38_0000;
    pub const FCVTNS: u32 = 0x1e20_0000;
    pub const FMOV_TO_INTEGER: u32 = 0x1e26_0000;
    pub const FMOV_FROM_INTEGER: u32 = 0x1e27_0000;
}

/// On four lanes of 32 bits, unless the name says otherwise.
pub mod lanes {
    pub const ADD: u32 = 0x4ea0_8400;
    pub const SUB: u32 = 0x6ea0_8400;
    pub const MUL: u32 = 0x4ea0_9c00;
    pub const SMIN: u32 = 0x4ea0_6c00;
    pub const SMAX: u32 = 0x4ea0_6400;
    pub const UMIN: u32 = 0x6ea0_6c00;
    pub const UMAX: u32 = 0x6ea0_6400;
    pub const AND: u32 = 0x4e20_1c00;
    pub const BIC: u32 = 0x4e60_1c00;
    pub const ORR: u32 = 0x4ea0_1c00;
    pub const EOR: u32 = 0x6e20_1c00;
    pub const BSL: u32 = 0x6e60_1c00;
    pub const BIT: u32 = 0x6ea0_1c00;
    pub const BIF: u32 = 0x6ee0_1c00;
    pub const NOT: u32 = 0x6e20_5800;
    pub const NEG: u32 = 0x6ea0_b800;
    pub const ABS: u32 = 0x4ea0_b800;
    pub const CMEQ: u32 = 0x6ea0_8c00;
    pub const CMGT: u32 = 0x4ea0_3400;
    pub const CMGE: u32 = 0x4ea0_3c00;
    pub const CMHI: u32 = 0x6ea0_3400;
    pub const CMHS: u32 = 0x6ea0_3c00;
    pub const SHL: u32 = 0x4f00_5400;
    pub const SSHR: u32 = 0x4f00_0400;
    pub const USHR: u32 = 0x6f00_0400;
    pub const FADD: u32 = 0x4e20_d400;
    pub const FSUB: u32 = 0x4ea0_d400;
    pub const FMUL: u32 = 0x6e20_dc00;
    pub const FDIV: u32 = 0x6e20_fc00;
    pub const FMIN: u32 = 0x4ea0_f400;
    pub const FMAX: u32 = 0x4e20_f400;
    pub const FMLA: u32 = 0x4e20_cc00;
    pub const FMLS: u32 = 0x4ea0_cc00;
    pub const FMLA_BY_FIRST: u32 = 0x4f80_1000;
    pub const FMLS_BY_FIRST: u32 = 0x4f80_5000;
    pub const FCMEQ: u32 = 0x4e20_e400;
    pub const FCMGE: u32 = 0x6e20_e400;
    pub const FCMGT: u32 = 0x6ea0_e400;
    pub const FNEG: u32 = 0x6ea0_f800;
    pub const FABS: u32 = 0x4ea0_f800;
    pub const FSQRT: u32 = 0x6ea1_f800;
    pub const FRINTN: u32 = 0x4e21_8800;
    pub const FRINTM: u32 = 0x4e21_9800;
    pub const FRINTP: u32 = 0x4ea1_8800;
    pub const FRINTZ: u32 = 0x4ea1_9800;
    pub const SCVTF: u32 = 0x4e21_d800;
    pub const FCVTZS: u32 = 0x4ea1_b800;
    pub const FCVTNS: u32 = 0x4e21_a800;
    pub const SDOT: u32 = 0x4e80_9400;
    pub const SDOT_BY_FIRST: u32 = 0x4f80_e000;
    pub const FMLA_HALVES: u32 = 0x4e40_0c00;
    pub const BFDOT: u32 = 0x6e40_fc00;
    pub const BFDOT_BY_FIRST: u32 = 0x4f40_f000;
    pub const SMMLA: u32 = 0x4e80_a400;
    pub const TBL: u32 = 0x4e00_0000;
    pub const ADDP: u32 = 0x4ea0_bc00;
    pub const ZIP1: u32 = 0x4e80_3800;
    pub const ZIP2: u32 = 0x4e80_7800;
    pub const SMLAL: u32 = 0x0e60_8000;
    pub const SMLAL2: u32 = 0x4e60_8000;
    pub const SMLAL_BY_FIRST: u32 = 0x0f40_2000;
    pub const SMLAL2_BY_SECOND: u32 = 0x4f50_2000;
    pub const MOVI_ZEROS: u32 = 0x6f00_e400;
    pub const DUP_FIRST: u32 = 0x4e04_0400;
    pub const DUP_INTEGER: u32 = 0x4e04_0c00;
    pub const REV64: u32 = 0x4ea0_0800;
    pub const REV32_HALVES: u32 = 0x6e60_0800;
    pub const EXT_8: u32 = 0x6e00_4000;
    pub const UZP1: u32 = 0x4e80_1800;
    pub const UZP1_HALVES: u32 = 0x4e40_1800;
    pub const SXTL_BYTES: u32 = 0x0f08_a400;
    pub const UXTL_BYTES: u32 = 0x2f08_a400;
    pub const SXTL_HALVES: u32 = 0x0f10_a400;
    pub const UXTL_HALVES: u32 = 0x2f10_a400;
    pub const XTN_TO_HALVES: u32 = 0x0e61_2800;
    pub const XTN_TO_BYTES: u32 = 0x0e21_2800;
    pub const FCVTL: u32 = 0x0e21_7800;
    pub const FCVTN: u32 = 0x0e21_6800;

    /// The same arithmetic on integers or the same permutation, on lanes of this size.
    pub fn sized(opcode: u32, lane_bytes: usize) -> u32 {
        opcode & !(3 << 22) | lane_bytes.ilog2() << 22
    }
}

pub mod memory {
    /// Added to a [`Transfer`](super::Transfer): an offset in units of the size, or an index
    /// register.
    pub const SCALED_OFFSET: u32 = 1 << 24;
    pub const INDEXED: u32 = 0x0020_6800;
    pub const SCALED_INDEX: u32 = 1 << 12;
    /// Added to a store, for the load of the same form.
    pub const LOAD: u32 = 1 << 22;
    pub const STP_INTEGERS: u32 = 0xa900_0000;
    pub const STP_DOUBLES: u32 = 0x6d00_0000;
    pub const STP_VECTORS: u32 = 0xad00_0000;
    /// `stp x29, x30, [sp, #-16]!` and `ldp x29, x30, [sp], #16`.
    pub const PUSH_LINKAGE: u32 = 0xa9bf_7bfd;
    pub const POP_LINKAGE: u32 = 0xa8c1_7bfd;
    pub const ST1_LANE: u32 = 0x0d00_0000;
    pub const LD1R: u32 = 0x4d40_c000;
    pub const LDAR: u32 = 0x88df_fc00;
    pub const STLR: u32 = 0x889f_fc00;
    pub const LDAXR: u32 = 0x885f_fc00;
    pub const STLXR: u32 = 0x8800_fc00;
}

pub mod control {
    pub const B: u32 = 0x1400_0000;
    pub const BL: u32 = 0x9400_0000;
    pub const B_IF: u32 = 0x5400_0000;
    pub const CBNZ: u32 = 0x3500_0000;
    pub const BLR: u32 = 0xd63f_0000;
    pub const RET: u32 = 0xd65f_03c0;
    pub const NOP: u32 = 0xd503_201f;
    pub const ISB: u32 = 0xd503_3fdf;
    pub const SVC: u32 = 0xd400_0001;
    pub const MRS_PFR0: u32 = 0xd538_0400;
    pub const MRS_ISAR0: u32 = 0xd538_0600;
    pub const MRS_ISAR1: u32 = 0xd538_0620;
    pub const MRS_CNTFRQ: u32 = 0xd53b_e000;
    pub const MRS_CNTVCT: u32 = 0xd53b_e040;
    pub const MRS_FPCR: u32 = 0xd53b_4400;
    pub const MSR_FPCR: u32 = 0xd51b_4400;

    /// The field of a conditional branch that goes this many instructions on.
    pub const fn ahead(instructions: i64) -> u32 {
        (instructions as u32 & 0x7_ffff) << 5
    }
}

/// A load or store of one register, in the form with a 9-bit offset in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Transfer {
    pub bits: u32,
    pub bytes: u8,
}

impl Transfer {
    pub const PREFETCH: Transfer = Transfer { bits: 0xf880_0000, bytes: 8 };

    pub fn store_integer(bytes: u8) -> Transfer {
        Transfer { bits: 0x3800_0000 | bytes.ilog2() << 30, bytes }
    }

    pub fn store_vector(bytes: u8) -> Transfer {
        Transfer {
            bits: if bytes == 16 { 0x3c80_0000 } else { 0x3c00_0000 | bytes.ilog2() << 30 },
            bytes,
        }
    }

    /// Extends with zeros.
    pub fn load_integer(bytes: u8) -> Transfer {
        Transfer::store_integer(bytes).with(memory::LOAD)
    }

    /// Extends to 32 bits.
    pub fn load_signed(bytes: u8) -> Transfer {
        Transfer::load_integer(bytes).with(1 << 23)
    }

    /// Clears the rest of the register.
    pub fn load_vector(bytes: u8) -> Transfer {
        Transfer::store_vector(bytes).with(memory::LOAD)
    }

    fn with(self, bits: u32) -> Transfer {
        Transfer { bits: self.bits | bits, ..self }
    }
}
