//! Jumps and padding.

use super::encode::Emitter;
use crate::native::layout::{Jump, Jumps};

const SHORT_JUMP: u8 = 0xeb;
const NEAR_JUMP: u8 = 0xe9;
const SHORT_BRANCH: u8 = 0x70;
const NEAR_BRANCH: [u8; 2] = [0x0f, 0x80];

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

impl Jumps for Emitter<'_> {
    fn size(jump: Jump) -> usize {
        if jump.is_long { 5 + usize::from(jump.condition.is_some()) } else { 2 }
    }

    fn short_jump_reaches(distance: i64) -> bool {
        i8::try_from(distance - 2).is_ok()
    }

    fn jump(bytes: &mut Vec<u8>, jump: Jump, distance: i64) {
        match (jump.condition, jump.is_long) {
            (None, false) => bytes.push(SHORT_JUMP),
            (None, true) => bytes.push(NEAR_JUMP),
            (Some(condition), false) => bytes.push(SHORT_BRANCH | condition),
            (Some(condition), true) => bytes.extend([NEAR_BRANCH[0], NEAR_BRANCH[1] | condition]),
        }
        let from_end = distance - Self::size(jump) as i64;
        bytes.extend(&from_end.to_le_bytes()[..if jump.is_long { 4 } else { 1 }]);
    }

    fn pad(bytes: &mut Vec<u8>, length: usize) {
        while bytes.len() < length {
            bytes.extend(NOPS[(length - bytes.len()).min(NOPS.len()) - 1]);
        }
    }
}
