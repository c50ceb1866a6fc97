//! What both ways of attending know of their task.

use netkiln_kernel::{Element, Val};
use netkiln_plan::{Attention, Formula, View};

use crate::emit::arithmetic::element;
use crate::emit::{Body, Frame, Point};
use crate::schedule::loops::{Span, Walk};

#[derive(Clone, Copy)]
pub struct Shape {
    /// In a task.
    pub heads: usize,
    /// Of a head.
    pub size: usize,
    /// In a block.
    pub queries: usize,
}

/// The running maximum starts here. It is finite, so a block whose keys are all hidden has shares
/// of zero.
pub const LOWEST: f64 = f32::MIN as f64;

pub struct Task<'a, 'b> {
    pub frame: &'a Frame<'b>,
    pub work: &'a Attention,
    pub store: &'a Formula,
    pub shape: Shape,
    /// The first.
    pub head: Val<'b>,
    pub group: Val<'b>,
    /// The position of the first of all the queries.
    pub past: Val<'b>,
    pub scratch: Val<'b>,
}

/// One vector of a head's features.
#[derive(Clone, Copy)]
pub struct Features<'b> {
    pub first: usize,
    /// Of lanes, if not all.
    pub count: Option<Val<'b>>,
}

impl<'b> Task<'_, 'b> {
    pub fn features(&self) -> Vec<Features<'b>> {
        let (size, lanes) = (self.shape.size, self.frame.lanes());
        let count = |first: usize| (size - first < lanes).then(|| self.frame.b.index(size - first));
        (0..size).step_by(lanes).map(|first| Features { first, count: count(first) }).collect()
    }

    /// The first key that a query sees.
    pub fn first_key(&self, query: Val<'b>) -> Val<'b> {
        let window = self
            .work
            .op
            .window
            .map(|keys| i64::from(keys).min(self.frame.machine.greatest_index()));
        window.map_or(self.frame.b.index(0), |keys| (self.past + query + 1 - keys).max(0))
    }

    /// The address of a key or of a value.
    pub fn row(&self, view: &View, key: Val<'b>) -> Val<'b> {
        self.frame.address(view, &[self.group, key])
    }

    pub fn load(
        &self,
        view: &View,
        row: Val<'b>,
        Features { first, count }: Features<'b>,
    ) -> Val<'b> {
        self.frame.b.load_vector(element(view.dtype), row + first * view.dtype.size(), count)
    }

    pub fn query(&self, query: Val<'b>, head: Val<'b>) -> Val<'b> {
        self.frame.address(&self.work.queries, &[query, self.head + head])
    }

    pub fn vector(&self, address: Val<'b>) -> Val<'b> {
        self.frame.b.load_vector(Element::F32, address, None)
    }

    pub fn keep(&self, address: Val<'b>, vector: Val<'b>) {
        self.frame.b.store(Element::F32, address, vector);
    }

    /// Stores the results for one query and head, given each vector by its first feature.
    pub fn finish(&self, query: Val<'b>, head: Val<'b>, result: impl Fn(Val<'b>) -> Val<'b>) {
        let (body, extent) = (Body::new(self.frame, self.store), self.shape.size.into());
        let walk = Walk { axis: 2, extent: &extent, vectors: true, unroll: 1 };
        let at = vec![query, self.head + head, self.frame.b.index(0)];
        let from = Point::scalar(at);
        let all = Span::whole(self.frame, &extent);
        walk.each(self.frame, (&from, all), &|points| {
            body.store(&points[0], Some(result(points[0].at[2])))
        });
    }
}
