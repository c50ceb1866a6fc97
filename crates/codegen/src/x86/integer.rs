//! Scalar integers and conditions. A `Bool` is 0 or 1, and the upper half of an `I32`'s register is
//! unspecified.

use iced_x86::Mnemonic::{self, *};
use netkiln_kernel::{Binary, Compare, Inst, Type, Unary, Value};
use regalloc2::Operand;

use super::inst::{Address, Arg, Base, Condition};
use super::{RAX, RCX, RDX, Selector};
use crate::native::blocks::Reg;
use crate::native::convention::integer;

impl Selector<'_> {
    pub(super) fn integer(&mut self, value: i64, bytes: u8) -> Reg {
        match value {
            0 => self.define(Xor, 4, &[Arg::Again]).view(bytes),
            // Writing the low half clears the high one, and is shorter.
            _ if bytes == 4 || u32::try_from(value).is_ok() => {
                self.define(Mov, 4, &[Arg::Immediate((value as i32).into())]).view(bytes)
            }
            _ => self.define(Mov, 8, &[Arg::Immediate(value)]),
        }
    }

    pub(super) fn immediate(&self, value: Value) -> Option<i64> {
        self.usage.constant(value).filter(|&constant| i32::try_from(constant).is_ok())
    }

    /// An immediate, memory or a register.
    pub(super) fn integer_operand(&mut self, value: Value) -> Arg {
        self.immediate(value).map_or_else(|| self.operand(value), Arg::Immediate)
    }

    pub(super) fn integer_unary(&mut self, kind: Unary, value: Value) -> Reg {
        let x = self.reg(value);
        match kind {
            Unary::Not if self.ty(value) == Type::Bool => self.update(Xor, x, &[Arg::Immediate(1)]),
            Unary::Not => self.update(Not, x, &[]),
            Unary::Neg => self.update(Neg, x, &[]),
            Unary::Abs => {
                let negated = self.update(Neg, x, &[]);
                self.update(Cmovs, negated, &[x.into()])
            }
            _ => unreachable!("{kind:?} is for floats"),
        }
    }

    pub(super) fn integer_binary(&mut self, kind: Binary, inst: &Inst) -> Reg {
        let (x, y) = (inst.args[0], inst.args[1]);
        match kind {
            Binary::Add if self.is_foldable_load(x) || self.is_foldable_load(y) => {
                self.commutative(Add, inst)
            }
            Binary::Add
                if self.usage.dies(inst, 0)
                    && self.usage.is_invariant(y)
                    && self.immediate(y).is_none() =>
            {
                self.two_address(Add, x, y)
            }
            Binary::Add => {
                let sum = self.sum(x, y);
                self.lea(sum, self.bytes(self.ty(x)))
            }
            Binary::Sub => self.two_address(Sub, x, y),
            Binary::Mul => match (self.immediate(x), self.immediate(y)) {
                (_, Some(factor)) => self.multiply_by(x, factor),
                (Some(factor), _) => self.multiply_by(y, factor),
                _ => self.commutative(Imul, inst),
            },
            Binary::And => self.commutative(And, inst),
            Binary::Or => self.commutative(Or, inst),
            Binary::Xor => self.commutative(Xor, inst),
            Binary::Shl => self.shift(Shl, x, y),
            Binary::Shr => self.shift(Sar, x, y),
            Binary::ShrU => self.shift(Shr, x, y),
            Binary::Min => self.extreme(Cmovg, x, y),
            Binary::Max => self.extreme(Cmovl, x, y),
            Binary::MinU => self.extreme(Cmova, x, y),
            Binary::MaxU => self.extreme(Cmovb, x, y),
            Binary::Div | Binary::DivU | Binary::Rem | Binary::RemU => self.divide(kind, x, y),
        }
    }

    fn two_address(&mut self, mnemonic: Mnemonic, x: Value, y: Value) -> Reg {
        let (x, y) = (self.reg(x), self.integer_operand(y));
        self.update(mnemonic, x, &[y])
    }

    fn commutative(&mut self, mnemonic: Mnemonic, inst: &Inst) -> Reg {
        let (x, y) = (inst.args[0], inst.args[1]);
        let overwrite_second = !self.usage.dies(inst, 0) && self.usage.dies(inst, 1);
        if !self.usage.is_deferred(y) && (self.usage.is_deferred(x) || overwrite_second) {
            self.two_address(mnemonic, y, x)
        } else {
            self.two_address(mnemonic, x, y)
        }
    }

    fn multiply_by(&mut self, value: Value, factor: i64) -> Reg {
        let x = self.reg(value);
        match factor {
            2 | 3 | 5 | 9 => self.lea(Address::indexed(x, x, factor as u8 - 1), x.bytes),
            4 | 8 => self.lea(
                Address { base: Base::None, index: Some((x, factor as u8)), offset: 0 },
                x.bytes,
            ),
            _ if factor.count_ones() == 1 => {
                self.update(Shl, x, &[Arg::Immediate(factor.ilog2().into())])
            }
            _ => self.define(Imul, x.bytes, &[x.into(), Arg::Immediate(factor)]),
        }
    }

    fn shift(&mut self, mnemonic: Mnemonic, value: Value, count: Value) -> Reg {
        let x = self.reg(value);
        let count = match self.usage.constant(count) {
            Some(count) => Arg::Immediate(count & 63),
            None => {
                // A copy, since the shifted value may be the count too, and cannot be tied to both
                // registers.
                let count = self.reg(count).view(4);
                let count = self.define(Mov, 4, &[count.into()]);
                Arg::Reg(Operand::reg_fixed_use(count.id, integer(RCX)), 1)
            }
        };
        self.update(mnemonic, x, &[count])
    }

    fn extreme(&mut self, replace_first: Mnemonic, x: Value, y: Value) -> Reg {
        let (x, y) = (self.reg(x), self.reg(y));
        self.emit(Cmp, &[x.into(), y.into()]);
        self.update(replace_first, x, &[y.into()])
    }

    fn divide(&mut self, kind: Binary, x: Value, y: Value) -> Reg {
        let x = self.reg(x);
        if let (Binary::DivU | Binary::RemU, 8, Some(divisor @ 2..)) =
            (kind, x.bytes, self.immediate(y))
        {
            let quotient = self.divide_by(x, divisor as u64);
            if kind == Binary::DivU {
                return quotient;
            }
            let product = self.define(Imul, 8, &[quotient.into(), Arg::Immediate(divisor)]);
            return self.update(Sub, x, &[product.into()]);
        }
        let y = self.reg(y);
        let (mnemonic, high) = match kind {
            Binary::Div | Binary::Rem => {
                (Idiv, self.update(Sar, x, &[Arg::Immediate(i64::from(x.bytes) * 8 - 1)]))
            }
            _ => (Div, self.integer(0, x.bytes)),
        };
        let (quotient, remainder) = (self.blocks.register(x.bytes), self.blocks.register(x.bytes));
        let (inputs, outputs) = (
            [Arg::reads(x, RAX), Arg::reads(high, RDX)],
            [Arg::writes(quotient, RAX), Arg::writes(remainder, RDX)],
        );
        self.emit(mnemonic, &[&[y.into()], &inputs[..], &outputs].concat());
        if matches!(kind, Binary::Div | Binary::DivU) { quotient } else { remainder }
    }

    /// Multiplies by the reciprocal, rounded up to 65 bits (Granlund and Montgomery's method).
    fn divide_by(&mut self, x: Reg, divisor: u64) -> Reg {
        let power = divisor.next_power_of_two();
        let reciprocal = (u128::from(power - divisor) << 64) / u128::from(divisor) + 1;
        let reciprocal = self.integer(reciprocal as i64, 8);
        let (low, high) = (self.blocks.register(8), self.blocks.register(8));
        self.emit(
            Mul,
            &[x.into(), Arg::reads(reciprocal, RAX), Arg::writes(low, RAX), Arg::writes(high, RDX)],
        );
        let rest = self.update(Sub, x, &[high.into()]);
        let half = self.update(Shr, rest, &[Arg::Immediate(1)]);
        let sum = self.update(Add, half, &[high.into()]);
        self.update(Shr, sum, &[Arg::Immediate(i64::from(power.ilog2()) - 1)])
    }

    pub(super) fn is_nonzero(&mut self, x: Reg) -> Condition {
        self.emit(Test, &[x.into(), x.into()]);
        Condition::NotEqual
    }

    pub(super) fn compare(&mut self, kind: Compare, x: Value, y: Value) -> Condition {
        if self.ty(x).is_float() {
            return self.compare_floats(kind, x, y);
        }
        let (forwards, backwards) = match kind {
            Compare::Eq => (Condition::Equal, Condition::Equal),
            Compare::Ne => (Condition::NotEqual, Condition::NotEqual),
            Compare::Lt => (Condition::Less, Condition::Greater),
            Compare::Le => (Condition::LessOrEqual, Condition::GreaterOrEqual),
            Compare::LtU => (Condition::Below, Condition::Above),
            Compare::LeU => (Condition::BelowOrEqual, Condition::AboveOrEqual),
        };
        let (x, y, condition) =
            if self.usage.is_deferred(x) { (y, x, backwards) } else { (x, y, forwards) };
        let (x, y) = (self.reg(x), self.integer_operand(y));
        self.emit(Cmp, &[x.into(), y]);
        condition
    }

    fn compare_floats(&mut self, kind: Compare, x: Value, y: Value) -> Condition {
        if matches!(kind, Compare::Eq | Compare::Ne) {
            // The flags would need two conditions to tell equal from unordered.
            let mask = self.compare_lanes(kind, x, y);
            let bits =
                self.define(if self.has_avx512() { Kmovw } else { Vmovd }, 4, &[mask.into()]);
            return self.is_nonzero(bits);
        }
        let mnemonic = if self.ty(x) == Type::F32 { Vucomiss } else { Vucomisd };
        // Reversed, because "above" is false for NaN and "below" is true.
        let (y, x) = (self.reg(y), self.operand(x));
        self.emit(mnemonic, &[y.into(), x]);
        if kind == Compare::Lt { Condition::Above } else { Condition::AboveOrEqual }
    }

    pub(super) fn boolean(&mut self, condition: Condition) -> Reg {
        let byte = self.define(condition.mnemonics().0, 1, &[]);
        self.define(Movzx, 4, &[byte.into()])
    }

    pub(super) fn integer_select(&mut self, condition: Value, yes: Value, no: Value) -> Reg {
        let (yes, no) = (self.reg(yes), self.reg(no));
        let condition = self.test(condition);
        self.update(condition.mnemonics().1, no, &[yes.into()])
    }
}
