//! Puts a function's blocks together: skips the empty ones, aligns loops, and picks the shortest jumps.

use std::ops::Range;

use super::inst::Condition;
use crate::native::assemble::Encoded;

pub const RETURN: u8 = 0xc3;
const SHORT_JUMP: u8 = 0xeb;
const NEAR_JUMP: u8 = 0xe9;
const SHORT_BRANCH: u8 = 0x70;
const NEAR_BRANCH: [u8; 2] = [0x0f, 0x80];
const LOOP_ALIGNMENT: usize = 32;

/// The instructions that do nothing, by length.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

#[derive(Clone, Copy)]
pub enum Exit {
    None,
    Jump(usize),
    /// To the first block if the condition holds, and else to the second.
    Branch(Condition, usize, usize),
}

/// A block's code, less the jumps at its end.
pub struct Piece {
    pub code: Range<usize>,
    pub exit: Exit,
    pub aligned: bool,
}

struct Jump {
    /// The condition's encoding.
    condition: Option<u8>,
    to: usize,
    is_near: bool,
}

impl Jump {
    fn size(&self) -> usize {
        if self.is_near { 5 + usize::from(self.condition.is_some()) } else { 2 }
    }

    fn encode(&self, bytes: &mut Vec<u8>, target: usize) {
        let distance = (target as i32 - (bytes.len() + self.size()) as i32).to_le_bytes();
        match (self.condition, self.is_near) {
            (None, false) => bytes.push(SHORT_JUMP),
            (None, true) => bytes.push(NEAR_JUMP),
            (Some(condition), false) => bytes.push(SHORT_BRANCH | condition),
            (Some(condition), true) => bytes.extend([NEAR_BRANCH[0], NEAR_BRANCH[1] | condition]),
        }
        bytes.extend(&distance[..if self.is_near { 4 } else { 1 }]);
    }
}

/// Closes a loop of a few instructions that starts at `top`.
pub fn jump_back_unless_zero(bytes: &mut Vec<u8>, top: usize) {
    Jump { condition: Some(Condition::NotEqual as u8), to: top, is_near: false }.encode(bytes, top);
}

/// The blocks that remain, each with its index and its jumps.
fn plan(pieces: &[Piece]) -> Vec<(usize, Vec<Jump>)> {
    // Every loop has a branch, so a chain of empty blocks ends.
    let destination = |mut block: usize| {
        while let (true, Exit::Jump(next)) = (pieces[block].code.is_empty(), pieces[block].exit) {
            block = next;
        }
        block
    };
    let kept: Vec<usize> = (0..pieces.len()).filter(|&block| destination(block) == block).collect();
    let jumps = |position: usize, block: usize| {
        let follows = |to| kept.get(position + 1) == Some(&destination(to));
        let exits = match pieces[block].exit {
            Exit::None => vec![],
            Exit::Jump(to) => vec![(None, to)],
            Exit::Branch(condition, yes, no) if follows(yes) => vec![(Some(condition as u8 ^ 1), no)],
            Exit::Branch(condition, yes, no) => vec![(Some(condition as u8), yes), (None, no)],
        };
        let needed = exits.into_iter().filter(|&(_, to)| !follows(to));
        needed.map(|(condition, to)| Jump { condition, to: destination(to), is_near: false }).collect()
    };
    kept.iter().enumerate().map(|(position, &block)| (block, jumps(position, block))).collect()
}

/// Lengthens jumps until all reach, and gives the offset of each block.
fn relax(pieces: &[Piece], plan: &mut [(usize, Vec<Jump>)]) -> Vec<usize> {
    let mut starts = vec![0; pieces.len()];
    loop {
        let mut end = 0usize;
        for (block, jumps) in plan.iter() {
            starts[*block] = end.next_multiple_of(if pieces[*block].aligned { LOOP_ALIGNMENT } else { 1 });
            end = starts[*block] + pieces[*block].code.len() + jumps.iter().map(Jump::size).sum::<usize>();
        }
        let mut settled = true;
        for (block, jumps) in plan.iter_mut() {
            let mut end = starts[*block] + pieces[*block].code.len();
            for jump in jumps {
                end += jump.size();
                if !jump.is_near && i8::try_from(starts[jump.to] as i64 - end as i64).is_err() {
                    (jump.is_near, settled) = (true, false);
                }
            }
        }
        if settled {
            return starts;
        }
    }
}

/// `encoded` holds the pieces' code end to end. The result has their jumps too.
pub fn join(mut encoded: Encoded, pieces: &[Piece]) -> Encoded {
    let mut plan = plan(pieces);
    let starts = relax(pieces, &mut plan);
    let mut bytes = Vec::new();
    for (block, jumps) in &plan {
        while bytes.len() < starts[*block] {
            bytes.extend(NOPS[(starts[*block] - bytes.len()).min(NOPS.len()) - 1]);
        }
        bytes.extend(&encoded.bytes[pieces[*block].code.clone()]);
        jumps.iter().for_each(|jump| jump.encode(&mut bytes, starts[jump.to]));
    }

    let moved = |offset: usize, owner: usize| {
        let block = pieces.partition_point(|piece| piece.code.end <= owner);
        starts[block] + offset - pieces[block].code.start
    };
    for reference in &mut encoded.references {
        reference.offset = moved(reference.offset, reference.offset);
    }
    for line in &mut encoded.lines {
        line.offset = moved(line.offset as usize, line.offset as usize) as u32;
    }
    // A frame record follows the instruction that it describes.
    for record in &mut encoded.frame {
        record.offset = moved(record.offset as usize, record.offset as usize - 1) as u32;
    }
    Encoded { bytes, ..encoded }
}
