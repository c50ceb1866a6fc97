//! Decision trees as a table that is walked without branches.

use netkiln_graph::{DType, Split, TreeNode};

/// An i32 for each tree, which says how many bytes from the table's start its root is, and then a
/// record for each node.
///
/// A leaf's record leads to itself, so that trees of any depths can be walked in step.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct NodeTable {
    pub forest: netkiln_graph::Forest,
    /// The type of the keys and the thresholds.
    pub key: DType,
}

impl NodeTable {
    /// Where a record has an i32 that says how many bytes into a row its key is.
    pub const FEATURE: usize = 0;
    /// The bytes from the record to the next one, as an i32, for a key that is at most the
    /// threshold.
    pub const LOW: usize = 4;
    /// The same for a greater key. No key is greater than a leaf's threshold, and it has its
    /// values' offset here.
    pub const HIGH: usize = 8;
    pub const THRESHOLD: usize = 12;

    fn offset(&self, node: TreeNode) -> usize {
        let record = NodeTable::THRESHOLD + self.key.size();
        let number = match node {
            TreeNode::Split(row) => row,
            TreeNode::Leaf(row) => self.forest.split_count() + row,
        };
        (4 * self.forest.tree_count()).next_multiple_of(record) + number * record
    }

    pub(crate) fn words(&self) -> usize {
        self.offset(TreeNode::Leaf(self.forest.leaves().shape()[0])) / 4
    }

    pub(crate) fn pack(&self) -> Vec<u8> {
        let (forest, size) = (&self.forest, self.key.size());
        let mut bytes: Vec<u8> =
            forest.roots().flat_map(|root| (self.offset(root) as i32).to_le_bytes()).collect();
        bytes.resize(self.offset(TreeNode::Split(0)), 0);
        let mut record = |fields: [i32; 3], threshold: i64| {
            bytes.extend(fields.into_iter().flat_map(i32::to_le_bytes));
            bytes.extend(&threshold.to_le_bytes()[..size]);
        };
        for row in 0..forest.split_count() {
            let Split { feature, threshold, low, high } = forest.split(row);
            let step =
                |to: TreeNode| self.offset(to) as i32 - self.offset(TreeNode::Split(row)) as i32;
            record([(feature * size) as i32, step(low), step(high)], threshold);
        }
        let leaves = forest.leaves();
        for leaf in 0..leaves.shape()[0] {
            let values = leaf * leaves.shape()[1] * leaves.dtype().size();
            record([0, 0, values as i32], self.key.integer_range().1 as i64);
        }
        bytes
    }
}
