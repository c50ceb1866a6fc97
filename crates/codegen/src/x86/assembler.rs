//! Finds the shortest form of a mnemonic that takes the given operands, and encodes it.

use std::sync::LazyLock;

use iced_x86::{
    Code, Encoder, EncodingKind, Instruction, Mnemonic, OpCodeInfo, OpCodeOperandKind, OpKind,
    Register,
};
use netkiln_module::RelocationKind;
use rustc_hash::FxHashMap;

use crate::native::assemble::{Reference, Symbol};

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Register(Register),
    Memory(Memory),
    Immediate(i64),
    Callee(Symbol),
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub base: Register,
    pub index: Register,
    pub scale: u8,
    pub offset: i64,
    /// The base is then the instruction pointer.
    pub symbol: Option<Symbol>,
    /// 0 leaves the size to the instruction.
    pub bytes: u8,
}

#[derive(Clone, Copy)]
pub struct Masking {
    pub mask: Register,
    pub zeroes: bool,
}

impl Memory {
    pub fn new(base: Register, offset: i64, bytes: u8) -> Memory {
        Memory { base, index: Register::None, scale: 1, offset, symbol: None, bytes }
    }
}

/// The register with this hardware number and width.
pub fn register(number: usize, bytes: u8) -> Register {
    let first = match bytes {
        1 if number < 4 => Register::AL,
        // AH to BH come between BL and SPL.
        1 => Register::AH,
        2 => Register::AX,
        4 => Register::EAX,
        8 => Register::RAX,
        16 => Register::XMM0,
        32 => Register::YMM0,
        _ => Register::ZMM0,
    };
    first + number as u32
}

fn needs_evex(register: Register) -> bool {
    (Register::XMM16..=Register::XMM31).contains(&register)
        || (Register::YMM16..=Register::YMM31).contains(&register)
}

fn is_evex(form: &OpCodeInfo) -> bool {
    form.encoding() == EncodingKind::EVEX
}

/// AVX-512 renamed some instructions. They are asked for by their names in AVX2.
fn older_name(mnemonic: Mnemonic) -> Mnemonic {
    match mnemonic {
        Mnemonic::Vpandd => Mnemonic::Vpand,
        Mnemonic::Vpord => Mnemonic::Vpor,
        Mnemonic::Vpxord => Mnemonic::Vpxor,
        Mnemonic::Vrndscaleps => Mnemonic::Vroundps,
        Mnemonic::Vrndscaless => Mnemonic::Vroundss,
        Mnemonic::Vrndscalesd => Mnemonic::Vroundsd,
        Mnemonic::Vinserti32x4 => Mnemonic::Vinserti128,
        other => other,
    }
}

/// The forms of each mnemonic, the shorter first. Only AVX-512's operands or mnemonics lead to its
/// forms.
static FORMS: LazyLock<FxHashMap<Mnemonic, Vec<&OpCodeInfo>>> = LazyLock::new(|| {
    let usable = |form: &&OpCodeInfo| {
        form.is_instruction()
            && form.mode64()
            && matches!(
                form.encoding(),
                EncodingKind::Legacy | EncodingKind::VEX | EncodingKind::EVEX
            )
    };
    let mut all: Vec<_> = Code::values().map(Code::op_code).filter(usable).collect();
    all.sort_by_key(|form| {
        (is_evex(form), form.op_kinds().iter().filter_map(|&kind| Some(immediate(kind)?.1)).max())
    });
    let mut forms = FxHashMap::<_, Vec<_>>::default();
    for form in all {
        forms.entry(older_name(form.mnemonic())).or_default().push(form);
    }
    forms
});

/// The SSE instruction that an AVX one came from, and whether it overwrites its first source.
pub fn legacy_form(mnemonic: Mnemonic, operands: usize) -> Option<(Mnemonic, bool)> {
    static LEGACY: LazyLock<FxHashMap<Mnemonic, Mnemonic>> = LazyLock::new(|| {
        let name = |mnemonic: &Mnemonic| format!("{mnemonic:?}").to_lowercase();
        let named: FxHashMap<String, Mnemonic> =
            FORMS.keys().map(|key| (name(key), *key)).collect();
        let pair =
            |(name, &newer): (&String, _)| Some((newer, *named.get(name.strip_prefix('v')?)?));
        named.iter().filter_map(pair).collect()
    });
    let has_third = |form: &&OpCodeInfo| {
        form.encoding() == EncodingKind::VEX
            && form.op_kinds().len() == operands
            && form.op_kinds().contains(&OpCodeOperandKind::xmm_vvvv)
    };
    Some((*LEGACY.get(&mnemonic)?, FORMS[&mnemonic].iter().any(has_third)))
}

/// How an immediate is held, and the bits that it can take as a signed number.
fn immediate(kind: OpCodeOperandKind) -> Option<(OpKind, u32)> {
    Some(match kind {
        OpCodeOperandKind::imm8sex32 => (OpKind::Immediate8to32, 8),
        OpCodeOperandKind::imm8sex64 => (OpKind::Immediate8to64, 8),
        OpCodeOperandKind::imm8 => (OpKind::Immediate8, 9),
        OpCodeOperandKind::imm32 => (OpKind::Immediate32, 32),
        OpCodeOperandKind::imm32sex64 => (OpKind::Immediate32to64, 32),
        OpCodeOperandKind::imm64 => (OpKind::Immediate64, 64),
        _ => return None,
    })
}

fn accepts(form: &OpCodeInfo, kind: OpCodeOperandKind, operand: &Operand) -> bool {
    use OpCodeOperandKind::*;
    match *operand {
        Operand::Register(register) if needs_evex(register) && !is_evex(form) => false,
        Operand::Register(register) => match kind {
            cl => register == Register::CL,
            r8_reg | r8_or_mem => register.is_gpr8(),
            r16_reg | r16_or_mem => register.is_gpr16(),
            r32_reg | r32_vvvv | r32_rm | r32_opcode | r32_or_mem => register.is_gpr32(),
            r64_reg | r64_rm | r64_opcode | r64_or_mem => register.is_gpr64(),
            xmm_reg | xmm_rm | xmm_vvvv | xmm_is4 | xmm_or_mem => register.is_xmm(),
            ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 | ymm_or_mem => register.is_ymm(),
            zmm_reg | zmm_rm | zmm_vvvv | zmm_or_mem => register.is_zmm(),
            k_reg | k_rm | k_vvvv | k_or_mem => register.is_k(),
            _ => false,
        },
        Operand::Memory(Memory { bytes, .. }) => {
            (matches!(kind, mem | r8_or_mem | r16_or_mem | r32_or_mem | r64_or_mem)
                || matches!(kind, xmm_or_mem | ymm_or_mem | zmm_or_mem | k_or_mem))
                && (bytes == 0 || form.memory_size().size() == usize::from(bytes))
        }
        Operand::Immediate(value) => {
            immediate(kind).is_some_and(|(_, bits)| matches!(value >> (bits - 1), 0 | -1))
        }
        Operand::Callee(_) => kind == br64_4,
    }
}

pub struct Assembler {
    encoder: Encoder,
    pub bytes: Vec<u8>,
    pub references: Vec<Reference>,
}

impl Assembler {
    pub fn new() -> Assembler {
        Assembler { encoder: Encoder::new(64), bytes: Vec::new(), references: Vec::new() }
    }

    pub fn emit(&mut self, mnemonic: Mnemonic, operands: &[Operand]) -> Result<(), String> {
        self.emit_masked(mnemonic, operands, None)
    }

    pub fn emit_masked(
        &mut self,
        mnemonic: Mnemonic,
        operands: &[Operand],
        masking: Option<Masking>,
    ) -> Result<(), String> {
        let fits = |form: &&&OpCodeInfo| {
            (masking.is_none() || form.can_use_op_mask_register())
                && form.op_kinds().len() == operands.len()
                && form
                    .op_kinds()
                    .iter()
                    .zip(operands)
                    .all(|(&kind, operand)| accepts(form, kind, operand))
        };
        let form = FORMS[&mnemonic]
            .iter()
            .find(fits)
            .ok_or_else(|| format!("no {mnemonic:?} takes {operands:?}"))?;
        let mut instruction = Instruction::default();
        instruction.set_code(form.code());
        instruction.set_has_lock_prefix(matches!(mnemonic, Mnemonic::Xadd | Mnemonic::Cmpxchg));
        if let Some(Masking { mask, zeroes }) = masking {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(zeroes);
        }
        let mut target = None;
        for (position, (&operand, &kind)) in (0..).zip(operands.iter().zip(form.op_kinds())) {
            match operand {
                Operand::Register(register) => instruction.set_op_register(position, register),
                Operand::Memory(memory) => {
                    instruction.set_op_kind(position, OpKind::Memory);
                    set_memory(&mut instruction, &memory);
                    // A constant in the pool is narrower than such an operand.
                    let is_constant = matches!(memory.symbol, Some(Symbol::Constant(_)));
                    instruction
                        .set_is_broadcast(is_constant && kind == OpCodeOperandKind::zmm_or_mem);
                    target = memory.symbol.map(|symbol| (symbol, memory.offset));
                }
                Operand::Immediate(value) => {
                    instruction.set_op_kind(
                        position,
                        immediate(kind).expect("the form takes an immediate").0,
                    );
                    instruction.set_immediate_i64(position, value);
                }
                Operand::Callee(symbol) => {
                    instruction.set_op_kind(position, OpKind::NearBranch64);
                    target = Some((symbol, 0));
                }
            }
        }

        let start = self.bytes.len();
        self.encoder.set_buffer(std::mem::take(&mut self.bytes));
        let length = self
            .encoder
            .encode(&instruction, 0)
            .map_err(|error| format!("{mnemonic:?}: {error}"))?;
        self.bytes = self.encoder.take_buffer();
        if let Some((symbol, offset)) = target {
            let fields = self.encoder.get_constant_offsets();
            let field =
                if fields.has_displacement() { fields.displacement_offset() } else { length - 4 };
            self.bytes[start + field..][..4].fill(0);
            // The processor counts from the instruction's end, and a relocation from its field.
            let addend = offset - (length - field) as i64;
            self.references.push(Reference {
                offset: start + field,
                kind: RelocationKind::Relative32,
                symbol,
                addend,
            });
        }
        Ok(())
    }
}

fn set_memory(instruction: &mut Instruction, memory: &Memory) {
    instruction.set_memory_base(memory.base);
    instruction.set_memory_index(memory.index);
    instruction.set_memory_index_scale(memory.scale.into());
    instruction.set_memory_displacement64(memory.offset as u64);
    // A size of 1 asks for the shortest displacement that fits, and 8 for 32 bits.
    instruction.set_memory_displ_size(match memory.base {
        Register::None | Register::RIP => 8,
        _ => u32::from(memory.offset != 0),
    });
}
