//! Walks allocated blocks, and has a target encode each step.

use netkiln_module::Line;
use regalloc2::{Allocation, Block, Edit, InstOrEdit, Output, RegClass};

use super::Target;
use super::assemble::Encoded;
use super::blocks::{Action, Blocks};
use super::layout::{self, Exit, Jumps, Piece};

pub trait Emit<T: Target>: Jumps {
    /// The offset at which the next instruction will start.
    fn boundary(&mut self) -> usize;

    fn prologue(&mut self) -> Result<(), String>;

    fn copy(&mut self, class: RegClass, from: Allocation, to: Allocation) -> Result<(), String>;

    fn instruction(
        &mut self,
        instruction: &T::Inst,
        allocations: &[Allocation],
    ) -> Result<(), String>;

    fn epilogue(&mut self) -> Result<(), String>;

    /// The code, with no lines and no jumps between blocks.
    fn finish(self) -> Encoded;
}

pub fn function<T: Target, E: Emit<T>>(
    mut emitter: E,
    blocks: &Blocks<T>,
    allocation: &Output,
) -> Result<Encoded, String> {
    let mut lines = vec![Line { offset: 0, origin: 0 }];
    let mut mark = |emitter: &mut E, origin: u32| {
        if lines.last().is_some_and(|line| line.origin != origin) {
            lines.push(Line { offset: emitter.boundary() as u32, origin });
        }
    };
    let mut pieces = Vec::new();
    for (index, block) in blocks.blocks.iter().enumerate() {
        let start = emitter.boundary();
        if index == 0 {
            emitter.prologue()?;
        }
        let successor = |position: usize| block.successors[position].index();
        let mut exit = Exit::None;
        for item in allocation.block_insts_and_edits(blocks, Block::new(index)) {
            let inst = match item {
                InstOrEdit::Inst(inst) => inst,
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    let register =
                        from.as_reg().or(to.as_reg()).expect("a move has a register on one side");
                    emitter.copy(register.class(), from, to)?;
                    continue;
                }
            };
            let step = &blocks.steps[inst.index()];
            match &step.action {
                Action::Inst(instruction) => {
                    mark(&mut emitter, step.origin);
                    emitter.instruction(instruction, allocation.inst_allocs(inst))?;
                }
                Action::Enter => {}
                Action::Jump => exit = Exit::Jump(successor(0)),
                Action::Branch(condition) => {
                    exit = Exit::Branch((*condition).into(), successor(0), successor(1))
                }
                Action::Return => {
                    mark(&mut emitter, 0);
                    emitter.epilogue()?;
                }
            }
        }
        pieces.push(Piece {
            code: start..emitter.boundary(),
            exit,
            aligned: block.heads_innermost_loop,
        });
    }
    Ok(layout::join::<E>(Encoded { lines, ..emitter.finish() }, &pieces))
}
