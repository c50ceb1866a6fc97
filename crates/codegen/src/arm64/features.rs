//! The check of the CPU. ARM hides its features from programs, so each system has its own way of
//! telling them.

use netkiln_kernel::{Features, System};
use regalloc2::Operand;

use super::Selector;
use super::inst::{Address, Base, Condition, Instruction, Word};
use super::opcode::Transfer;
use super::opcode::control::{MRS_ISAR0, MRS_ISAR1, MRS_PFR0, SVC};
use super::opcode::integer::{AND, ORR, UBFM};
use crate::native::assemble::Symbol;
use crate::native::blocks::{Action, Reg};
use crate::native::call::Call;
use crate::native::convention::integer;

const AT_HWCAP: i64 = 16;
const AT_HWCAP2: i64 = 26;

/// Each feature's entry in Linux's auxiliary vector, and its bit there.
const CAPABILITIES: [(Features, i64, u32); 4] = [
    (Features::DOTPROD, AT_HWCAP, 20),
    (Features::FP16, AT_HWCAP, 10),
    (Features::I8MM, AT_HWCAP2, 13),
    (Features::BF16, AT_HWCAP2, 14),
];
/// The instruction that reads each feature's identification register, and its bit there.
const REGISTERS: [(Features, u32, u32); 4] = [
    (Features::DOTPROD, MRS_ISAR0, 44),
    (Features::FP16, MRS_PFR0, 20),
    (Features::I8MM, MRS_ISAR1, 52),
    (Features::BF16, MRS_ISAR1, 44),
];

const APPLE_I8MM: &[u8] = b"hw.optional.arm.FEAT_I8MM\0";

/// Linux's call that fills six texts of this size. The third is the kernel's release.
const UNAME: i64 = 160;
const UNAME_TEXT_BYTES: u8 = 65;

impl Selector<'_> {
    pub(super) fn cpu_supported(&mut self) -> Reg {
        match self.machine.system {
            _ if self.machine.features.is_empty() => self.integer(1, 4),
            // Every Mac has the dot product and half precision.
            System::Apple if !self.machine.has(Features::I8MM) => self.integer(1, 4),
            System::Apple if self.has_libc => self.sysctl_flag(APPLE_I8MM),
            // Apple documents no other way to ask.
            System::Apple => self.integer(0, 4),
            System::Linux if self.has_libc => self.has_all(CAPABILITIES, |s, entry| {
                let entry = s.integer(entry, 8);
                s.call_libc("getauxval", &[entry])
            }),
            System::Linux => {
                let is_recent = self.kernel_emulates_registers();
                self.compare_with_small(is_recent, 0);
                let read = |s: &mut Self| vec![s.read_registers()];
                self.either(Condition::NotEqual, read, |s| vec![s.integer(0, 4)])[0]
            }
            System::Bare | System::Windows => self.read_registers(),
        }
    }

    /// Whether each of the machine's features has its bit in the word that `read` gives for its
    /// row.
    fn has_all<K>(
        &mut self,
        rows: [(Features, K, u32); 4],
        read: impl Fn(&mut Self, K) -> Reg,
    ) -> Reg {
        let (mut all, wanted) = (self.integer(1, 4), self.machine.features);
        for (_, key, bit) in rows.into_iter().filter(|row| wanted.contains(row.0)) {
            let word = read(self, key);
            let flag = self.bitfield(UBFM, word, bit, bit).view(4);
            all = self.define(AND, 4, &[all, flag]);
        }
        all
    }

    fn read_registers(&mut self) -> Reg {
        self.has_all(REGISTERS, |s, read| s.define(read, 8, &[]))
    }

    /// Whether Linux is 4.11 or later. Before that, reading an identification register raises
    /// `SIGILL`.
    fn kernel_emulates_registers(&mut self) -> Reg {
        let texts = self.scratch(6 * usize::from(UNAME_TEXT_BYTES));
        let release = texts.plus(2 * UNAME_TEXT_BYTES);
        // A call that fails leaves this, which counts as old.
        let zero = self.integer(0, 4);
        self.transfer(Transfer::store_integer(4), release, Some(zero));
        let (pointer, number) = (self.pointer(texts), self.integer(UNAME, 8));
        let Call { mut operands, clobbers, .. } = self.place_arguments(&[pointer], None);
        operands.push(Operand::reg_fixed_use(number.id, integer(8)));
        let trap = Instruction::Word(Word { bits: SVC, fields: [0; 4] });
        self.blocks.push(Action::Inst(trap), &operands, clobbers);

        let mut exceeds = |position: u8, character: u8| {
            let byte = self.load(Transfer::load_integer(1), release.plus(position), 4);
            self.compare_with_small(byte, character);
            self.boolean(Condition::Greater)
        };
        let [major_is_long, major_over_4, major_over_3] =
            [exceeds(1, b'.'), exceeds(0, b'4'), exceeds(0, b'3')];
        let [minor_is_long, tens_over_1, units_over_0] =
            [exceeds(3, b'0' - 1), exceeds(2, b'1'), exceeds(3, b'0')];
        let steps = [
            (ORR, units_over_0),
            (AND, minor_is_long),
            (AND, major_over_3),
            (ORR, major_over_4),
            (ORR, major_is_long),
        ];
        steps
            .into_iter()
            .fold(tens_over_1, |so_far, (opcode, flag)| self.define(opcode, 4, &[so_far, flag]))
    }

    /// Whether the system has a setting of this name, and it is not zero.
    fn sysctl_flag(&mut self, name: &[u8]) -> Reg {
        let [name, flag, size] =
            [name, &[0; 4], &4_u64.to_le_bytes()].map(|bytes| self.scratch_holding(bytes));
        let none = self.integer(0, 8);
        let arguments = [self.pointer(name), self.pointer(flag), self.pointer(size), none, none];
        // A call that fails leaves the zero.
        self.call_libc("sysctlbyname", &arguments);
        let flag = self.load(Transfer::load_integer(4), flag, 4);
        self.compare_with_small(flag, 0);
        self.boolean(Condition::NotEqual)
    }

    fn scratch(&mut self, bytes: usize) -> Address {
        Address::at(Base::Locals).plus(self.needs.local(bytes) as i64)
    }

    fn scratch_holding(&mut self, bytes: &[u8]) -> Address {
        let address = self.scratch(bytes.len().next_multiple_of(8));
        for (offset, chunk) in (0..).step_by(8).zip(bytes.chunks(8)) {
            let word =
                self.integer(chunk.iter().rfold(0, |high, &byte| high << 8 | i64::from(byte)), 8);
            self.transfer(Transfer::store_integer(8), address.plus(offset), Some(word));
        }
        address
    }

    fn call_libc(&mut self, name: &'static str, arguments: &[Reg]) -> Reg {
        let callee = self.produce(Instruction::Symbol(Symbol::Libc(name)), 8, &[]);
        let call = self.place_arguments(arguments, Some(8));
        self.emit_call(None, Some(callee), call).expect("a result was asked for")
    }
}
