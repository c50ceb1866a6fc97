//! How each value is used, and so which instructions are better selected as part of their users.

use netkiln_kernel::{Binary, Convert, Dot, Function, Inst, Op, Region, Type, Unary, Value};

/// The ways to use a value, as bits of a set.
mod role {
    pub const ADDRESS: u16 = 1;
    /// An operand of an `Index` sum, which an addressing mode can scale.
    pub const TERM: u16 = 2;
    pub const CONDITION: u16 = 4;
    /// The first or second operand of a `MulAdd`, `Dot::SignedQuads` or `Dot::Bfloats`.
    pub const FACTOR: u16 = 8;
    pub const ADDEND: u16 = 16;
    pub const MUL_ADD: u16 = FACTOR | ADDEND;
    /// The first or second operand of a `Dot::Pairs`.
    pub const PAIRS: u16 = 32;
    /// Any other operand of arithmetic.
    pub const ARITHMETIC: u16 = 64;
    pub const NEXT_ITERATION: u16 = 128;
    /// An operand of an `Interleave` that reads only the low 64 of each 128 bits.
    pub const LOW_HALF: u16 = 256;
    pub const OTHER: u16 = 512;
}

#[derive(Clone, Default)]
struct Facts<'f> {
    definition: Option<&'f Inst>,
    /// The innermost loop around the definition; 0 is none.
    defining_loop: u32,
    uses: u32,
    roles: u16,
    used_in_inner_loop: bool,
    /// The stretch without writes in which the first use is selected.
    stretch: u32,
    /// The loop parameter that this value becomes.
    becomes: Option<Value>,
    /// A bit for each argument of the definition that is not needed afterwards.
    dying_args: u8,
    deferred: bool,
    live: bool,
}

pub struct Usage<'f> {
    function: &'f Function,
    has_memory_operands: bool,
    facts: Vec<Facts<'f>>,
    /// See [`Usage::source`].
    sources: Vec<Value>,
    loops: u32,
    stretch: u32,
    /// The live values, in the order in which the backward walk met them.
    live: Vec<Value>,
}

impl<'f> Usage<'f> {
    pub fn new(function: &'f Function, has_memory_operands: bool) -> Self {
        let facts = vec![Facts::default(); function.types.len()];
        let sources = (0..function.types.len() as u32).map(Value).collect();
        let mut usage = Usage {
            function,
            has_memory_operands,
            facts,
            sources,
            loops: 0,
            stretch: 0,
            live: Vec::new(),
        };
        usage.define(&function.body, 0);
        usage.walk_back(&function.body, None, 0);
        usage
    }

    /// The value itself, or the integer vector whose bits it reinterprets. The two share a register
    /// and all that is known here, so that a load folds into its user through a change of type.
    pub fn source(&self, value: Value) -> Value {
        self.sources[value.index()]
    }

    /// Whether the instruction only gives its argument another type.
    pub fn is_alias(&self, inst: &Inst) -> bool {
        inst.results.first().is_some_and(|&result| self.source(result) != result)
    }

    fn facts(&self, value: Value) -> &Facts<'f> {
        &self.facts[self.source(value).index()]
    }

    /// Whether the value has no register of its own, and each user computes it or folds it in.
    pub fn is_deferred(&self, value: Value) -> bool {
        self.facts(value).deferred
    }

    /// The instruction that gives a deferred value.
    pub fn deferred(&self, value: Value) -> Option<&'f Inst> {
        self.definition(value).filter(|_| self.is_deferred(value))
    }

    pub fn definition(&self, value: Value) -> Option<&'f Inst> {
        self.facts(value).definition
    }

    pub fn constant(&self, value: Value) -> Option<i64> {
        match self.definition(value)?.op {
            Op::Const(bits) => Some(bits as i64),
            _ => None,
        }
    }

    pub fn is_used(&self, value: Value) -> bool {
        self.facts(value).uses > 0
    }

    /// Whether all that uses the value is the factor of a `Dot::Pairs`.
    pub fn is_only_paired(&self, value: Value) -> bool {
        self.facts(value).roles == role::PAIRS
    }

    /// Whether all that uses the value multiplies by it, in a `MulAdd` or a dot product.
    pub fn is_only_multiplied(&self, value: Value) -> bool {
        matches!(self.facts(value).roles, role::FACTOR | role::PAIRS)
    }

    /// Whether nothing reads the high 64 of any 128 bits of the value.
    pub fn is_only_low_half(&self, value: Value) -> bool {
        self.facts(value).roles == role::LOW_HALF
    }

    /// The operands of a `MulAdd`, each with whether it is to be negated.
    pub fn signed_operands(&self, inst: &Inst) -> [(Value, bool); 3] {
        [0, 1, 2].map(|position| match self.deferred(inst.args[position]) {
            Some(Inst { op: Op::Unary(Unary::Neg), args, .. }) => (args[0], true),
            _ => (inst.args[position], false),
        })
    }

    /// Whether some loop uses the value without changing it.
    pub fn is_invariant(&self, value: Value) -> bool {
        self.facts(value).used_in_inner_loop
    }

    /// Whether `inst` is the last user of its argument at `position`.
    pub fn dies(&self, inst: &Inst, position: usize) -> bool {
        self.facts[inst.results[0].index()].dying_args >> position & 1 != 0
    }

    /// Whether `inst` gives the next iteration's value of its argument at `position`.
    pub fn updates(&self, inst: &Inst, position: usize) -> bool {
        self.facts[inst.results[0].index()].becomes == Some(inst.args[position])
    }

    /// `inst` as a value times 2, 4 or 8.
    pub fn scaling(&self, inst: &Inst) -> Option<(Value, u8)> {
        match (inst.op, self.constant(*inst.args.get(1)?)?) {
            (Op::Binary(Binary::Mul), scale @ (2 | 4 | 8)) => Some((inst.args[0], scale as u8)),
            (Op::Binary(Binary::Shl), count @ 1..=3) => Some((inst.args[0], 1 << count)),
            _ => None,
        }
    }

    fn define(&mut self, region: &'f Region, defining_loop: u32) {
        for param in &region.params {
            self.facts[param.index()].defining_loop = defining_loop;
        }
        for inst in &region.insts {
            for result in &inst.results {
                self.facts[result.index()].definition = Some(inst);
                self.facts[result.index()].defining_loop = defining_loop;
            }
            // The bits of a constant mean something else in another type.
            if inst.op == Op::Convert(Convert::Bits)
                && [inst.args[0], inst.results[0]]
                    .iter()
                    .all(|&value| self.function.type_of(value).is_integer_vector())
                && self.constant(inst.args[0]).is_none()
            {
                self.sources[inst.results[0].index()] = self.source(inst.args[0]);
            }
            for inner in &inst.regions {
                self.loops += 1;
                self.define(inner, if inst.op == Op::If { defining_loop } else { self.loops });
            }
        }
    }

    /// Gives whether this is the value's last use.
    fn note_use(&mut self, value: Value, role: u16, defining_loop: u32, stretch: u32) -> bool {
        let value = self.source(value);
        let facts = &mut self.facts[value.index()];
        facts.uses += 1;
        facts.roles |= role;
        facts.used_in_inner_loop |= facts.defining_loop != defining_loop;
        facts.stretch = stretch;
        let was_live = std::mem::replace(&mut facts.live, true);
        if !was_live {
            self.live.push(value);
        }
        !was_live && facts.defining_loop == defining_loop
    }

    fn walk_back(&mut self, region: &'f Region, owner: Option<Op>, defining_loop: u32) {
        self.stretch += 1;
        let is_loop = matches!(owner, Some(Op::For | Op::While));
        let mut params = region.params.iter().rev().filter(|_| is_loop);
        for &value in region.yields.iter().rev() {
            let param = params.next().copied();
            let role = match param {
                Some(_) => role::NEXT_ITERATION,
                None if is_loop => role::CONDITION,
                None => role::OTHER,
            };
            self.facts[value.index()].becomes = param;
            self.note_use(value, role, defining_loop, self.stretch);
        }
        for inst in region.insts.iter().rev() {
            if !self.is_alias(inst) {
                self.walk_regions_back(inst, defining_loop);
                self.visit(inst, defining_loop);
            }
        }
    }

    fn walk_regions_back(&mut self, inst: &'f Inst, defining_loop: u32) {
        match &inst.regions[..] {
            [body] => {
                // The loop's number marks any value that it defines.
                let mut defined =
                    body.params.iter().chain(body.insts.iter().flat_map(|inst| &inst.results));
                let inner = defined
                    .next()
                    .map_or(u32::MAX, |value| self.facts[value.index()].defining_loop);
                self.walk_back(body, Some(inst.op), inner);
            }
            [then, otherwise] => {
                // A use in one branch does not keep a value alive in the other.
                let before = self.live.len();
                self.walk_back(otherwise, Some(inst.op), defining_loop);
                let hidden = self.live.split_off(before);
                hidden.iter().for_each(|value| self.facts[value.index()].live = false);
                self.walk_back(then, Some(inst.op), defining_loop);
                for value in hidden {
                    if !std::mem::replace(&mut self.facts[value.index()].live, true) {
                        self.live.push(value);
                    }
                }
            }
            _ => {}
        }
    }

    fn visit(&mut self, inst: &'f Inst, defining_loop: u32) {
        if !inst.op.is_pure() && !inst.op.is_load() {
            self.stretch += 1;
        }
        let mut stretch = self.stretch;
        if let [result] = inst.results[..]
            && self.should_defer(inst, result)
        {
            let facts = &mut self.facts[result.index()];
            facts.deferred = true;
            // An instruction that is selected several times must not take a load with it.
            stretch = if facts.uses == 1 { facts.stretch } else { 0 };
        }
        for (position, &arg) in inst.args.iter().enumerate() {
            if self.note_use(arg, self.role(inst, position), defining_loop, stretch)
                && inst.op.is_pure()
            {
                self.facts[inst.results[0].index()].dying_args |= 1 << position;
            }
        }
    }

    fn role(&self, inst: &Inst, position: usize) -> u16 {
        match (inst.op, position) {
            (Op::Load(_) | Op::LoadSplat(_) | Op::Store(_) | Op::Prefetch { .. }, 0) => {
                role::ADDRESS
            }
            (Op::LoadInterleaved { .. }, _) => role::ADDRESS,
            (Op::Interleave { high: false, .. }, _) => role::LOW_HALF,
            (Op::If | Op::While | Op::Select, 0) => role::CONDITION,
            (Op::Binary(Binary::Add), _)
                if self.function.type_of(inst.results[0]) == Type::Index =>
            {
                role::TERM
            }
            (Op::MulAdd | Op::FusedMulAdd, 2) => role::ADDEND,
            (Op::MulAdd | Op::FusedMulAdd, _)
            | (Op::Dot(Dot::SignedQuads | Dot::Bfloats), 0 | 1) => role::FACTOR,
            (Op::Dot(Dot::Pairs), 0 | 1) => role::PAIRS,
            (
                Op::Binary(_)
                | Op::Compare(_)
                | Op::Dot(_)
                | Op::Interleave { .. }
                | Op::Convert(_)
                | Op::Splat,
                _,
            ) => role::ARITHMETIC,
            _ => role::OTHER,
        }
    }

    fn should_defer(&self, inst: &Inst, result: Value) -> bool {
        let facts = &self.facts[result.index()];
        let only = |roles: u16| facts.roles & !roles == 0 && !facts.used_in_inner_loop;
        let ty = self.function.type_of(result);
        match inst.op {
            Op::Const(_) | Op::Stack(_) => true,
            Op::Load(_) => {
                let movable =
                    inst.args.len() == 1 && facts.uses == 1 && facts.stretch == self.stretch;
                self.has_memory_operands
                    && movable
                    && only(role::ARITHMETIC | role::MUL_ADD | role::PAIRS | role::LOW_HALF)
            }
            Op::Compare(_) => ty == Type::Bool && only(role::CONDITION),
            Op::Unary(Unary::Neg) => facts.uses == 1 && only(role::MUL_ADD),
            Op::Binary(Binary::Add) if ty == Type::Index => {
                // A pointer that advances after its last use can stay in its register.
                let advances =
                    facts.uses == 1 && self.updates(inst, 0) && only(role::NEXT_ITERATION);
                let is_free = self.has_memory_operands
                    || facts.uses == 1
                    || self.constant(inst.args[1]).is_some();
                advances || is_free && only(role::ADDRESS)
            }
            _ => ty == Type::Index && self.scaling(inst).is_some() && only(role::TERM),
        }
    }
}
