//! Puts a function's blocks together: skips the empty ones, aligns loops, and picks the shortest
//! jumps.

use std::ops::Range;

use super::assemble::Encoded;

const LOOP_ALIGNMENT: usize = 32;

#[derive(Clone, Copy)]
pub enum Exit {
    None,
    Jump(usize),
    /// To the first block if the condition holds, and else to the second.
    Branch(u8, usize, usize),
}

/// A block's code, less the jumps at its end.
pub struct Piece {
    pub code: Range<usize>,
    pub exit: Exit,
    pub aligned: bool,
}

#[derive(Clone, Copy)]
pub struct Jump {
    /// The condition's encoding, in which the lowest bit negates.
    pub condition: Option<u8>,
    pub is_long: bool,
}

/// How an instruction set jumps. Distances count from the jump's first byte.
pub trait Jumps {
    fn size(jump: Jump) -> usize;

    fn short_jump_reaches(distance: i64) -> bool;

    fn jump(bytes: &mut Vec<u8>, jump: Jump, distance: i64);

    /// Adds instructions that do nothing, up to this length.
    fn pad(bytes: &mut Vec<u8>, length: usize);
}

/// A block's index, and its jumps with their destinations.
type Placed = (usize, Vec<(Jump, usize)>);

/// The blocks that remain.
fn plan(pieces: &[Piece]) -> Vec<Placed> {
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
            Exit::Branch(condition, yes, no) if follows(yes) => vec![(Some(condition ^ 1), no)],
            Exit::Branch(condition, yes, no) => vec![(Some(condition), yes), (None, no)],
        };
        let needed = exits.into_iter().filter(|&(_, to)| !follows(to));
        needed
            .map(|(condition, to)| (Jump { condition, is_long: false }, destination(to)))
            .collect()
    };
    kept.iter().enumerate().map(|(position, &block)| (block, jumps(position, block))).collect()
}

/// Lengthens jumps until all reach, and gives the offset of each block.
fn relax<J: Jumps>(pieces: &[Piece], plan: &mut [Placed]) -> Vec<usize> {
    let mut starts = vec![0; pieces.len()];
    loop {
        let mut end = 0usize;
        for (block, jumps) in plan.iter() {
            starts[*block] =
                end.next_multiple_of(if pieces[*block].aligned { LOOP_ALIGNMENT } else { 1 });
            end = starts[*block]
                + pieces[*block].code.len()
                + jumps.iter().map(|&(jump, _)| J::size(jump)).sum::<usize>();
        }
        let mut settled = true;
        for (block, jumps) in plan.iter_mut() {
            let mut end = starts[*block] + pieces[*block].code.len();
            for (jump, to) in jumps {
                let distance = starts[*to] as i64 - end as i64;
                end += J::size(*jump);
                if !jump.is_long && !J::short_jump_reaches(distance) {
                    (jump.is_long, settled) = (true, false);
                }
            }
        }
        if settled {
            return starts;
        }
    }
}

/// `encoded` holds the pieces' code end to end. The result has their jumps too.
pub fn join<J: Jumps>(mut encoded: Encoded, pieces: &[Piece]) -> Encoded {
    let mut plan = plan(pieces);
    let starts = relax::<J>(pieces, &mut plan);
    let mut bytes = Vec::new();
    for (block, jumps) in &plan {
        J::pad(&mut bytes, starts[*block]);
        bytes.extend(&encoded.bytes[pieces[*block].code.clone()]);
        for &(jump, to) in jumps {
            let distance = starts[to] as i64 - bytes.len() as i64;
            J::jump(&mut bytes, jump, distance);
        }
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
