//! Ensembles of decision trees.

use std::hash::{Hash, Hasher};

use super::widened;
use crate::{DType, Reduction, Result, Tensor, Type, ensure};

/// The most trees, splits, features, or elements of leaves. Offsets into tables of them then fit 32
/// bits.
const MAX_ENTRIES: usize = 1 << 25;

/// Trees that each take a row of integer keys to a leaf, and the reduction of those leaves' values.
///
/// Integers order every value that a feature can have, so a missing one needs no rule of its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Forest {
    kind: Reduction,
    roots: Tensor,
    splits: Tensor,
    leaves: Tensor,
    features: usize,
    has_wide_thresholds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TreeNode {
    Split(usize),
    Leaf(usize),
}

/// A row goes to `low` if its key for `feature` is at most `threshold`, and otherwise to `high`.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub feature: usize,
    pub threshold: i64,
    pub low: TreeNode,
    pub high: TreeNode,
}

impl TreeNode {
    /// How tensors hold it: a split's row, or one less than minus a leaf's row.
    pub fn code(self) -> i64 {
        match self {
            TreeNode::Split(row) => row as i64,
            TreeNode::Leaf(row) => !(row as i64),
        }
    }

    fn from_code(code: i64) -> TreeNode {
        if code >= 0 { TreeNode::Split(code as usize) } else { TreeNode::Leaf(!code as usize) }
    }
}

impl Forest {
    /// `roots` is i64 `[trees]`. `splits` is i64 `[count, 4]`, with a [`Split`]'s fields in each
    /// row, and leads only to earlier rows, so every walk ends. `leaves` is f32 or f64
    /// `[count, width]`.
    pub fn new(kind: Reduction, roots: Tensor, splits: Tensor, leaves: Tensor) -> Result<Forest> {
        let fits =
            matches!((roots.shape(), splits.shape(), leaves.shape()), ([_], [_, 4], [_, (1..)]))
                && matches!((roots.dtype(), splits.dtype()), (DType::I64, DType::I64))
                && matches!(leaves.dtype(), DType::F32 | DType::F64);
        ensure!(
            fits,
            "{}, {} and {} are no roots, splits and leaves",
            roots.ty(),
            splits.ty(),
            leaves.ty()
        );
        let is_moderate =
            [roots.len(), splits.len() / 4, leaves.len()].iter().all(|&count| count <= MAX_ENTRIES)
                && ![&roots, &splits, &leaves].iter().any(|table| table.is_inflated(0));
        ensure!(
            is_moderate,
            "a forest passes the limit of {MAX_ENTRIES} entries, or repeats most of them"
        );

        let mut forest =
            Forest { kind, roots, splits, leaves, features: 1, has_wide_thresholds: false };
        let leaf_count = forest.leaves.shape()[0];
        let is_before = |node: TreeNode, end: usize| match node {
            TreeNode::Split(row) => row < end,
            TreeNode::Leaf(row) => row < leaf_count,
        };
        for row in 0..forest.split_count() {
            let Split { feature, threshold, low, high } = forest.split(row);
            ensure!(
                is_before(low, row) && is_before(high, row),
                "split {row} leads to no leaf or earlier split"
            );
            ensure!(feature < MAX_ENTRIES, "split {row} reads a feature outside 0..{MAX_ENTRIES}");
            forest.features = forest.features.max(feature + 1);
            forest.has_wide_thresholds |= i32::try_from(threshold).is_err();
        }
        ensure!(
            forest.roots().all(|root| is_before(root, forest.split_count())),
            "a root is no split or leaf"
        );
        Ok(forest)
    }

    pub fn kind(&self) -> Reduction {
        self.kind
    }

    pub fn tree_count(&self) -> usize {
        self.roots.len()
    }

    pub fn roots(&self) -> impl Iterator<Item = TreeNode> {
        self.roots.scalars().map(|code| TreeNode::from_code(code.as_i64()))
    }

    pub fn split_count(&self) -> usize {
        self.splits.shape()[0]
    }

    pub fn split(&self, row: usize) -> Split {
        let [feature, threshold, low, high] =
            [0, 1, 2, 3].map(|field| self.splits.get(&[row, field]).as_i64());
        let feature = usize::try_from(feature).unwrap_or(usize::MAX);
        Split { feature, threshold, low: TreeNode::from_code(low), high: TreeNode::from_code(high) }
    }

    pub fn leaves(&self) -> &Tensor {
        &self.leaves
    }

    /// The most splits between a root and a leaf.
    pub fn depth(&self) -> usize {
        let below =
            |depths: &[usize], node| if let TreeNode::Split(row) = node { depths[row] } else { 0 };
        let mut depths = Vec::with_capacity(self.split_count());
        for Split { low, high, .. } in (0..self.split_count()).map(|row| self.split(row)) {
            depths.push(1 + below(&depths, low).max(below(&depths, high)));
        }
        self.roots().map(|root| below(&depths, root)).max().unwrap_or(0)
    }

    /// The arguments of [`Forest::new`] after the first.
    pub(crate) fn tables(&self) -> [&Tensor; 3] {
        [&self.roots, &self.splits, &self.leaves]
    }

    pub(super) fn infer(&self, keys: &Type) -> Result<Type> {
        let holds_thresholds =
            keys.dtype == DType::I64 || (keys.dtype == DType::I32 && !self.has_wide_thresholds);
        ensure!(
            holds_thresholds,
            "a forest's keys must be i32 or i64 and hold its thresholds, unlike {keys}"
        );
        let has_features = keys.rank() == 2 && keys.shape[1].lower_bound() >= self.features as i64;
        ensure!(has_features, "a forest needs rows of at least {} keys, not {keys}", self.features);
        Ok(Type::new(self.leaves.dtype(), [keys.shape[0].clone(), self.leaves.shape()[1].into()]))
    }

    pub(super) fn evaluate(&self, keys: &Tensor, shape: &[usize]) -> Tensor {
        let leaf_for = |row: usize, mut node: TreeNode| loop {
            let split = match node {
                TreeNode::Leaf(leaf) => return leaf,
                TreeNode::Split(split) => self.split(split),
            };
            node = if keys.get(&[row, split.feature]).as_i64() <= split.threshold {
                split.low
            } else {
                split.high
            };
        };
        let dtype = self.leaves.dtype();
        Tensor::from_fn(dtype, shape, |at| {
            let values =
                self.roots().map(|root| widened(self.leaves.get(&[leaf_for(at[0], root), at[1]])));
            values
                .fold(self.kind.identity(DType::F64), |total, x| self.kind.binary().apply(total, x))
                .cast(dtype)
        })
    }
}

/// Large forests hash alike only where they are the same views, so that none is read to be hashed.
impl Hash for Forest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.tables().into_iter().for_each(|table| table.fingerprint(state));
    }
}

#[cfg(test)]
mod tests {
    use crate::{Tensor, evaluate, read_kiln};

    fn text(roots: &str, splits: &str) -> String {
        let tables = format!(
            "roots=i64[2] {roots} splits=i64[2,4] {splits} leaves=f32[3,1] [1.0, 10.0, 100.0]"
        );
        format!(
            "kiln 2\ninput %0 \"k\": i32[3,2]\n%1 = forest %0 kind=sum {tables} : f32[3,1]\n\
             output \"y\" = %1\n"
        )
    }

    #[test]
    fn a_forest_sums_the_leaves_that_each_row_reaches() {
        let text = text("[1, -3]", "[1, 5, -1, -2, 0, -4, 0, -3]");
        let model = read_kiln(text.clone()).unwrap();
        assert_eq!(model.to_string(), text);
        let keys = Tensor::from_slice(&[3, 2], &[-4, 5, -4, 6, -3, 0]);
        assert_eq!(evaluate(&model, &[keys]).unwrap()[0].to_f64s(), [101.0, 110.0, 200.0]);
    }

    #[test]
    fn a_forest_that_could_loop_or_read_outside_is_refused() {
        for (roots, splits, why) in [
            ("[1, 0]", "[0, 0, 1, -1, 0, 0, 0, -1]", "earlier split"),
            ("[1, 0]", "[0, 0, -4, -1, 0, 0, 0, -1]", "no leaf"),
            ("[2, 0]", "[0, 0, -1, -1, 0, 0, 0, -1]", "a root"),
            ("[1, 0]", "[2, 0, -1, -1, 0, 0, 0, -1]", "at least 3 keys"),
            ("[1, 0]", "[0, 4000000000, -1, -1, 0, 0, 0, -1]", "thresholds"),
        ] {
            let message = read_kiln(text(roots, splits)).unwrap_err().to_string();
            assert!(message.contains(why), "{message}");
        }
    }
}
