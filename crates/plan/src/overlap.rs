//! Places buffers where a layer may write its result over the part of its input that it has read.

use std::cmp::Reverse;

use crate::buffer::BufferId;
use crate::stacking::Life;

/// The pairs of buffers that a search may look at, over all of its rounds.
const MAX_PAIRS: usize = 1 << 22;
const MAX_ROUNDS: usize = 200;

/// Two buffers of one step, which may share memory if it is the first to use `written` and the last
/// to use `read`. The first must then begin at least so many bytes below or above the second.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    pub written: BufferId,
    pub read: BufferId,
    pub below: usize,
    pub above: usize,
}

/// Another request that lives beside one. That must begin `below` bytes before the other does, or
/// `above` bytes after.
struct Neighbour {
    other: usize,
    below: usize,
    above: usize,
}

/// Offsets for the `(bytes, life)` requests of the buffers `ids`, and the memory that they take.
///
/// Each goes in turn to the lowest place that is free. Whichever ends highest then takes an earlier
/// turn in the next round.
pub(crate) fn search(
    ids: &[BufferId],
    requests: &[(usize, Life)],
    overlaps: &[Overlap],
) -> (Vec<usize>, usize) {
    let neighbour = |own: usize, other: usize| {
        let ((bytes, life), (other_bytes, other_life)) = (requests[own], requests[other]);
        let between = |written: usize, read: usize| {
            let meet = requests[written].1.0 == requests[read].1.1;
            let is_pair = |pair: &&Overlap| (pair.written, pair.read) == (ids[written], ids[read]);
            meet.then(|| overlaps.iter().find(is_pair)).flatten()
        };
        let (below, above) = match (between(own, other), between(other, own)) {
            (Some(pair), _) => (pair.below.min(bytes), pair.above.min(other_bytes)),
            (_, Some(pair)) => (pair.above.min(bytes), pair.below.min(other_bytes)),
            _ => (bytes, other_bytes),
        };
        let coexist = own != other && life.0 <= other_life.1 && other_life.0 <= life.1;
        coexist.then_some(Neighbour { other, below, above })
    };
    let all = 0..requests.len();
    let neighbours: Vec<Vec<Neighbour>> = all
        .clone()
        .map(|own| all.clone().filter_map(|other| neighbour(own, other)).collect())
        .collect();
    let pairs: usize = neighbours.iter().map(Vec::len).sum();

    let mut order = Vec::from_iter(all.clone());
    order.sort_by_key(|&index| Reverse(requests[index].0));
    let mut best: Option<(Vec<usize>, usize)> = None;
    for round in 0..(MAX_PAIRS / pairs.max(1)).clamp(1, MAX_ROUNDS) {
        let offsets = place(&order, &neighbours);
        let end = |turn: &usize| offsets[order[*turn]] + requests[order[*turn]].0;
        let Some(highest) = all.clone().max_by_key(end) else { break };
        let size = end(&highest);
        if best.as_ref().is_none_or(|best| size < best.1) {
            best = Some((offsets, size));
        }
        // Going to the very front each time would soon repeat an order.
        order[round % 3 * highest / 3..=highest].rotate_right(1);
    }
    best.unwrap_or_default()
}

fn place(order: &[usize], neighbours: &[Vec<Neighbour>]) -> Vec<usize> {
    let mut offsets: Vec<Option<usize>> = vec![None; order.len()];
    for &own in order {
        let barred = |&Neighbour { other, below, above }: &Neighbour| {
            offsets[other].map(|start| ((start + 1).saturating_sub(below), start + above))
        };
        let mut barred: Vec<(usize, usize)> = neighbours[own].iter().filter_map(barred).collect();
        barred.sort_unstable();
        let past =
            |at: usize, &(from, end): &(usize, usize)| if from <= at { at.max(end) } else { at };
        offsets[own] = Some(barred.iter().fold(0, past));
    }
    offsets.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_layers_in_place_needs_room_for_one_and_its_lead() {
        let ids = Vec::from_iter((0..9).map(BufferId));
        let requests = Vec::from_iter((0..9).map(|layer| (1024, (layer, layer + 1))));
        let overlap =
            |pair: &[BufferId]| Overlap { written: pair[1], read: pair[0], below: 128, above: 64 };
        let (offsets, size) = search(&ids, &requests, &Vec::from_iter(ids.windows(2).map(overlap)));
        assert!(size <= 1024 + 256, "{offsets:?}");
        assert!(offsets.windows(2).all(|pair| pair[1] + 128 <= pair[0] || pair[0] + 64 <= pair[1]));
        assert_eq!(search(&ids, &requests, &[]).1, 2048);
    }
}
