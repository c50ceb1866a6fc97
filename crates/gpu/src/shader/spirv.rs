//! Mends two ways in which naga's SPIR-V falls short of what Vulkan asks.

use rustc_hash::FxHashSet;

const HEADER_WORDS: usize = 5;

// Opcodes.
const MEMORY_MODEL: u32 = 14;
const TYPE_ARRAY: u32 = 28;
const TYPE_STRUCT: u32 = 30;
const TYPE_POINTER: u32 = 32;
const VARIABLE: u32 = 59;
const LOAD: u32 = 61;
const STORE: u32 = 62;
const ACCESS_CHAIN: u32 = 65;
const DECORATE: u32 = 71;
const MEMBER_DECORATE: u32 = 72;
const CONTROL_BARRIER: u32 = 224;
const MATRIX_LOAD: u32 = 4457;
const MATRIX_STORE: u32 = 4458;

// Operands.
const VULKAN_MODEL: u32 = 3;
const WORKGROUP_CLASS: u32 = 4;
const BLOCK: u32 = 2;
const ARRAY_STRIDE: u32 = 6;
const OFFSET: u32 = 35;
const MAKE_AVAILABLE: u32 = 0x8;
const MAKE_VISIBLE: u32 = 0x10;
const NON_PRIVATE: u32 = 0x20;

/// Types lose their strides and offsets, unless they are a buffer's. And under Vulkan's own memory
/// model, which cooperative matrices bring with them, each access to shared memory is marked as one
/// that a barrier orders.
pub fn mended(module: &[u32]) -> Vec<u32> {
    let (header, mut rest) = module.split_at(HEADER_WORDS);
    let mut instructions = Vec::new();
    while let Some(first) = rest.first() {
        let (own, after) = rest.split_at(*first as usize >> 16);
        instructions.push((first & 0xffff, &own[1..]));
        rest = after;
    }
    // No buffer here has an array of a fixed size. `shared` has both pointers and their types.
    let (mut arrays, mut shared) = (FxHashSet::default(), FxHashSet::default());
    let (mut blocks, mut is_explicit, mut scope) = (FxHashSet::default(), false, None);
    for instruction in &instructions {
        match *instruction {
            (MEMORY_MODEL, &[_, model]) => is_explicit = model == VULKAN_MODEL,
            (TYPE_ARRAY, &[id, ..]) => _ = arrays.insert(id),
            (DECORATE, &[id, BLOCK]) => _ = blocks.insert(id),
            (TYPE_STRUCT, &[id, member]) if blocks.contains(&id) => _ = blocks.insert(member),
            (TYPE_POINTER, &[id, WORKGROUP_CLASS, _]) => _ = shared.insert(id),
            (VARIABLE | ACCESS_CHAIN, &[ty, id, ..]) if shared.contains(&ty) => {
                _ = shared.insert(id)
            }
            (CONTROL_BARRIER, &[workgroup, ..]) if is_explicit => scope = Some(workgroup),
            _ => {}
        }
    }
    let mut mended = header.to_vec();
    for (opcode, operands) in instructions {
        let access = match (opcode, operands) {
            (DECORATE, [id, ARRAY_STRIDE, _]) if arrays.contains(id) => continue,
            (MEMBER_DECORATE, [id, _, OFFSET, _]) if !blocks.contains(id) => continue,
            (LOAD, [_, _, pointer]) | (MATRIX_LOAD, [_, _, pointer, _, _]) => {
                Some((pointer, MAKE_VISIBLE))
            }
            (STORE, [pointer, _]) | (MATRIX_STORE, [pointer, _, _, _]) => {
                Some((pointer, MAKE_AVAILABLE))
            }
            _ => None,
        };
        let marked = access.filter(|access| shared.contains(access.0)).zip(scope);
        let added = marked.map_or(Vec::new(), |((_, flag), scope)| vec![flag | NON_PRIVATE, scope]);
        mended.push(((1 + operands.len() + added.len()) as u32) << 16 | opcode);
        mended.extend(operands.iter().chain(&added));
    }
    mended
}
