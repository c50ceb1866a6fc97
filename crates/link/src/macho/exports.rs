//! The prefix tree in which the loader looks up a library's exports.

use crate::record::{c_string, record};

/// Numbers are LEB128, here padded to one length so that a node's size does not depend on them.
const NUMBER_BYTES: usize = 5;

fn number(value: u64) -> [u8; NUMBER_BYTES] {
    std::array::from_fn(|index| {
        (value >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < NUMBER_BYTES) << 7
    })
}

/// From names in order, with their addresses.
pub fn tree(exports: &[(String, u64)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    node(&mut bytes, exports, 0);
    bytes
}

/// Appends the node for names that share their first `depth` bytes, and then its children.
fn node(bytes: &mut Vec<u8>, exports: &[(String, u64)], depth: usize) {
    let longer = match exports {
        [(name, address), longer @ ..] if name.len() == depth => {
            let flags = 0u8;
            bytes.extend(record![1 + NUMBER_BYTES as u8, flags, number(*address)]);
            longer
        }
        _ => {
            bytes.push(0);
            exports
        }
    };
    let groups: Vec<_> = longer
        .chunk_by(|a, b| a.0[depth..].chars().next() == b.0[depth..].chars().next())
        .collect();
    bytes.push(groups.len() as u8);
    let mut edges = Vec::new();
    for group in groups {
        let (first, last) = (&group[0].0[depth..], &group[group.len() - 1].0[depth..]);
        let shared: String =
            first.chars().zip(last.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
        bytes.extend(c_string(&shared));
        edges.push((bytes.len(), group, depth + shared.len()));
        bytes.extend(number(0));
    }
    for (field, group, depth) in edges {
        let child = number(bytes.len() as u64);
        bytes[field..field + NUMBER_BYTES].copy_from_slice(&child);
        node(bytes, group, depth);
    }
}
