//! Orders of axes.

/// Reorders items as a transpose reorders axes: item `i` of the result is `items[order[i]]`.
pub fn permute<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

/// The order that undoes a permutation.
pub fn inverse_order(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (position, &axis) in order.iter().enumerate() {
        inverse[axis] = position;
    }
    inverse
}

pub fn is_identity_order(order: &[usize]) -> bool {
    order.iter().copied().eq(0..order.len())
}
