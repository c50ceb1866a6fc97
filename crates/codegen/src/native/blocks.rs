//! A function as basic blocks over virtual registers, in the form that the register allocator
//! reads.

use std::ops::Range;

use regalloc2::{
    Algorithm, Block, Inst, InstRange, Operand, Output, PRegSet, RegClass, RegallocOptions, VReg,
};
use smallvec::SmallVec;

use super::Target;
use super::convention::{Convention, MASK_CLASS, WORD};

/// The width of a mask register. No integer register is made so narrow.
pub const MASK: u8 = 2;
/// The low `bytes` of a virtual register. Up to 8 is an integer register, and more is a vector
/// register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reg {
    pub id: VReg,
    pub bytes: u8,
}

impl Reg {
    /// The same register at another width.
    pub fn view(self, bytes: u8) -> Reg {
        Reg { bytes, ..self }
    }
}

pub enum Action<T: Target> {
    Inst(T::Inst),
    /// Defines the parameters that arrive in registers. It takes no code.
    Enter,
    Jump,
    /// To the first successor if the condition holds, and else to the second.
    Branch(T::Condition),
    Return,
}

pub struct Step<T: Target> {
    pub action: Action<T>,
    pub origin: u32,
    operands: Range<usize>,
    clobbers: PRegSet,
}

#[derive(Default)]
pub struct BasicBlock {
    steps: Range<usize>,
    params: Vec<VReg>,
    /// What its jump passes to its one successor.
    passed: Vec<VReg>,
    predecessors: SmallVec<[Block; 2]>,
    pub successors: SmallVec<[Block; 2]>,
    pub heads_innermost_loop: bool,
}

/// Blocks are numbered in the order of their code, from which the allocator infers the nesting of
/// loops.
pub struct Blocks<T: Target> {
    pub steps: Vec<Step<T>>,
    pub blocks: Vec<BasicBlock>,
    operands: Vec<Operand>,
    registers: usize,
    vector_bytes: usize,
    pub origin: u32,
}

/// A way out of a finished block that has no destination yet.
#[must_use]
pub struct Edge {
    from: Block,
    position: usize,
}

impl<T: Target> Blocks<T> {
    pub fn new(vector_bytes: usize) -> Self {
        let blocks = vec![BasicBlock::default()];
        Blocks {
            steps: Vec::new(),
            blocks,
            operands: Vec::new(),
            registers: 0,
            vector_bytes,
            origin: 0,
        }
    }

    pub fn register(&mut self, bytes: u8) -> Reg {
        let class = match bytes {
            MASK => MASK_CLASS,
            ..=8 => RegClass::Int,
            _ => RegClass::Float,
        };
        self.registers += 1;
        // `allocate` refuses a function that reaches the limit.
        Reg { id: VReg::new((self.registers - 1).min(VReg::MAX - 1), class), bytes }
    }

    pub fn current(&self) -> Block {
        Block::new(self.blocks.len() - 1)
    }

    pub fn push(&mut self, action: Action<T>, operands: &[Operand], clobbers: PRegSet) {
        let first = self.operands.len();
        self.operands.extend(operands);
        self.steps.push(Step {
            action,
            origin: self.origin,
            operands: first..self.operands.len(),
            clobbers,
        });
        let current = self.current().index();
        self.blocks[current].steps.end = self.steps.len();
    }

    /// Ends the current block.
    pub fn jump(&mut self, passed: &[Reg]) -> Edge {
        self.push(Action::Jump, &[], PRegSet::empty());
        let from = self.current();
        self.blocks[from.index()].passed = passed.iter().map(|reg| reg.id).collect();
        self.edge(from)
    }

    /// Ends the current block. Each edge needs a block of its own, where the allocator can put
    /// moves.
    pub fn branch(&mut self, condition: T::Condition) -> (Edge, Edge) {
        self.push(Action::Branch(condition), &[], PRegSet::empty());
        (self.edge(self.current()), self.edge(self.current()))
    }

    fn edge(&mut self, from: Block) -> Edge {
        let successors = &mut self.blocks[from.index()].successors;
        successors.push(Block::invalid());
        Edge { from, position: successors.len() - 1 }
    }

    pub fn connect(&mut self, edge: Edge, to: Block) {
        self.blocks[edge.from.index()].successors[edge.position] = to;
        self.blocks[to.index()].predecessors.push(edge.from);
    }

    /// Starts a block that `edges` lead to, and gives its parameters, which are as wide as `like`.
    pub fn start(&mut self, edges: impl IntoIterator<Item = Edge>, like: &[Reg]) -> Vec<Reg> {
        let params: Vec<Reg> = like.iter().map(|reg| self.register(reg.bytes)).collect();
        let steps = self.steps.len()..self.steps.len();
        self.blocks.push(BasicBlock {
            steps,
            params: params.iter().map(|reg| reg.id).collect(),
            ..Default::default()
        });
        for edge in edges {
            self.connect(edge, self.current());
        }
        params
    }

    pub fn allocate(&self, convention: &Convention) -> Result<Output, String> {
        if self.registers >= VReg::MAX {
            return Err(format!("it has more than {} values", VReg::MAX));
        }
        let options = RegallocOptions { algorithm: Algorithm::Ion, ..RegallocOptions::default() };
        regalloc2::run(self, &convention.environment(), &options).map_err(|error| error.to_string())
    }
}

impl<T: Target> regalloc2::Function for Blocks<T> {
    fn num_insts(&self) -> usize {
        self.steps.len()
    }

    fn num_blocks(&self) -> usize {
        self.blocks.len()
    }

    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    fn block_insns(&self, block: Block) -> InstRange {
        let steps = &self.blocks[block.index()].steps;
        InstRange::new(Inst::new(steps.start), Inst::new(steps.end))
    }

    fn block_succs(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].successors
    }

    fn block_preds(&self, block: Block) -> &[Block] {
        &self.blocks[block.index()].predecessors
    }

    fn block_params(&self, block: Block) -> &[VReg] {
        &self.blocks[block.index()].params
    }

    fn is_ret(&self, inst: Inst) -> bool {
        matches!(self.steps[inst.index()].action, Action::Return)
    }

    fn is_branch(&self, inst: Inst) -> bool {
        matches!(self.steps[inst.index()].action, Action::Jump | Action::Branch(_))
    }

    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.blocks[block.index()].passed
    }

    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.steps[inst.index()].operands.clone()]
    }

    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        self.steps[inst.index()].clobbers
    }

    fn num_vregs(&self) -> usize {
        self.registers
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Float { self.vector_bytes / WORD } else { 1 }
    }
}
