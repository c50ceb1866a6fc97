//! The cheapest way to cut a graph in two, by Edmonds and Karp's greatest flow.

use std::collections::VecDeque;

pub const SOURCE: usize = 0;
pub const SINK: usize = 1;

/// The cost of an edge that may not be cut. No sum of other costs reaches it.
pub const UNCUT: u128 = 1 << 100;

pub struct Network {
    /// Each edge's end and the room that it has left. An edge is next to its reverse.
    edges: Vec<(usize, u128)>,
    leaving: Vec<Vec<usize>>,
}

impl Network {
    pub fn new() -> Network {
        Network { edges: Vec::new(), leaving: vec![Vec::new(); 2] }
    }

    pub fn node(&mut self) -> usize {
        self.leaving.push(Vec::new());
        self.leaving.len() - 1
    }

    /// `cost` is paid if `from` ends on the source's side and `to` on the sink's.
    pub fn edge(&mut self, from: usize, to: usize, cost: u128) {
        for (from, to, room) in [(from, to, cost), (to, from, 0)] {
            self.leaving[from].push(self.edges.len());
            self.edges.push((to, room));
        }
    }

    /// For each node that can reach the sink, the first edge of a shortest way.
    fn ways_to_sink(&self) -> Vec<Option<usize>> {
        let (mut ways, mut queue) = (vec![None; self.leaving.len()], VecDeque::from([SINK]));
        while let Some(node) = queue.pop_front().filter(|_| ways[SOURCE].is_none()) {
            for &edge in &self.leaving[node] {
                let (from, reverse) = (self.edges[edge].0, edge ^ 1);
                if self.edges[reverse].1 > 0 && from != SINK && ways[from].is_none() {
                    ways[from] = Some(reverse);
                    queue.push_back(from);
                }
            }
        }
        ways
    }

    /// Whether each node is on the source's side. It is, where either side costs the same.
    pub fn cut(mut self) -> Vec<bool> {
        loop {
            let ways = self.ways_to_sink();
            let path = Vec::from_iter(std::iter::successors(ways[SOURCE], |&edge| {
                ways[self.edges[edge].0]
            }));
            let Some(flow) = path.iter().map(|&edge| self.edges[edge].1).min() else {
                return ways
                    .iter()
                    .enumerate()
                    .map(|(node, way)| way.is_none() && node != SINK)
                    .collect();
            };
            for edge in path {
                self.edges[edge].1 -= flow;
                self.edges[edge ^ 1].1 += flow;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_where_that_costs_least() {
        let mut network = Network::new();
        let nodes = [SOURCE, network.node(), network.node(), network.node(), SINK];
        nodes
            .windows(2)
            .zip([9, 3, 3, 7])
            .for_each(|(ends, cost)| network.edge(ends[0], ends[1], cost));
        assert_eq!(network.cut(), [true, false, true, true, false]);
    }
}
