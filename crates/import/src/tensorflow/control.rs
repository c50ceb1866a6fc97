//! Branches and loops over items, for both of TensorFlow's ways to write them. The variables go
//! through each.

use netkiln_graph::{Expr, Graph, Type, ensure};

use super::importer::Importer;
use super::item::{Item, Rows};
use crate::{Error, Result};

/// The tensor that carries an item through a branch or a loop, if it needs one.
fn carrier<'b>(item: &Item<'b>) -> Option<Expr<'b>> {
    match item {
        Item::Tensor(x) => Some(*x),
        Item::List(list) => match list.rows {
            Rows::Stacked(rows) => Some(rows),
            Rows::Unwritten { .. } => None,
        },
        _ => None,
    }
}

/// Gives a list that nothing has written the shape of elements that it has elsewhere.
fn settle<'b>(item: &mut Item<'b>, elsewhere: &Item<'b>) -> Result<()> {
    if let (Item::List(list), Item::List(_), Some(rows)) =
        (&mut *item, elsewhere, carrier(elsewhere))
    {
        *list = list.with_rows(list.stacked(rows.builder(), rows.shape().get(1..))?);
    }
    Ok(())
}

fn is_unwritten(item: &Item) -> bool {
    matches!(item, Item::List(_)) && carrier(item).is_none()
}

/// Refuses two items that cannot take each other's place.
fn check_alike<'b>(first: &Item<'b>, second: &Item<'b>) -> Result<()> {
    match (first, second) {
        (Item::Tensor(_), Item::Tensor(_)) | (Item::Strings(_), Item::Strings(_)) => Ok(()),
        (Item::List(_), Item::List(_)) if !is_unwritten(first) && !is_unwritten(second) => Ok(()),
        _ if first == second => Ok(()),
        _ => Err(Error::Unsupported(format!(
            "{} that a branch or a loop replaces",
            first.description()
        ))),
    }
}

impl<'b> Importer<'b> {
    /// The tensors that carry some items, and then the variables.
    fn pack(&self, items: &[Item<'b>]) -> Vec<Expr<'b>> {
        items.iter().filter_map(carrier).chain(self.state()).collect()
    }

    /// Undoes [`Importer::pack`] for items like the given ones.
    fn unpack(&self, like: &[Item<'b>], tensors: &[Expr<'b>]) -> Vec<Item<'b>> {
        let mut items = like.to_vec();
        let (carriers, state) = tensors.split_at(like.iter().filter_map(carrier).count());
        for (item, &tensor) in items.iter_mut().filter(|item| carrier(item).is_some()).zip(carriers)
        {
            *item = if let Item::List(list) = item {
                Item::List(list.with_rows(tensor))
            } else {
                Item::Tensor(tensor)
            };
        }
        self.set_state(state);
        items
    }

    /// Translates `arm(true)` and `arm(false)` as the two sides of a branch.
    pub fn branch(
        &self,
        condition: Expr<'b>,
        arm: &mut dyn FnMut(bool) -> Result<Vec<Item<'b>>>,
    ) -> Result<Vec<Item<'b>>> {
        if let Some(holds) = condition.as_truth() {
            return arm(holds);
        }
        // Sides that cannot be compiled together still serve a run whose inputs choose one.
        self.nested(|| self.join(condition, arm)).or_else(|error| {
            self.interface.prefer_constant(condition, "its condition")?;
            Err(error)
        })
    }

    fn join(
        &self,
        condition: Expr<'b>,
        arm: &mut dyn FnMut(bool) -> Result<Vec<Item<'b>>>,
    ) -> Result<Vec<Item<'b>>> {
        let (b, state) = (&self.interface.builder, self.state());
        let mut side = |holds: bool, other: &[Item<'b>]| -> Result<(Graph, Vec<Item<'b>>)> {
            let mut items = Vec::new();
            self.set_state(&state);
            let graph = b.region(&[], |_| {
                items = arm(holds)?;
                items.iter_mut().zip(other).try_for_each(|(item, other)| settle(item, other))?;
                Ok::<_, Error>(self.pack(&items))
            })?;
            Ok((graph, items))
        };
        let first = side(true, &[]);
        let second = side(false, first.as_ref().map_or(&[], |(_, items)| items));
        let (then, otherwise, like) = match (first, second) {
            (Ok((mut then, mut items)), Ok((otherwise, others))) => {
                ensure!(
                    items.len() == others.len(),
                    "its branches have different numbers of results"
                );
                if items.iter().any(is_unwritten) {
                    (then, items) = side(true, &others)?;
                }
                items.iter().zip(&others).try_for_each(|(item, other)| check_alike(item, other))?;
                (then, otherwise, items)
            }
            (Ok((then, items)), Err(error)) if error.is_misfit() => {
                let otherwise = b.failing_branch(&then, &error.to_string())?;
                (then, otherwise, items)
            }
            (Err(error), Ok((otherwise, items))) if error.is_misfit() => {
                (b.failing_branch(&otherwise, &error.to_string())?, otherwise, items)
            }
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };
        Ok(self.unpack(&like, &b.if_else(condition, then, otherwise)?))
    }

    /// Applies `body` to the items for as long as `test` holds of them.
    pub fn repeat(
        &self,
        mut initial: Vec<Item<'b>>,
        test: &dyn Fn(&[Item<'b>]) -> Result<Expr<'b>>,
        body: &dyn Fn(&[Item<'b>]) -> Result<Vec<Item<'b>>>,
    ) -> Result<Vec<Item<'b>>> {
        let b = &self.interface.builder;
        let go_on = test(&initial)?;
        let state = self.state();
        if initial.iter().any(is_unwritten) {
            let types: Vec<Type> = self.pack(&initial).iter().map(|x| x.ty()).collect();
            let mut written = Vec::new();
            b.probe(&types, |params| {
                written = body(&self.unpack(&initial, params))?;
                Ok::<_, Error>(Vec::new())
            })?;
            self.set_state(&state);
            for (item, written) in
                initial.iter_mut().zip(&written).filter(|(item, _)| is_unwritten(item))
            {
                let element =
                    carrier(written).into_iter().flat_map(|rows| rows.shape().into_iter().skip(1));
                let is_settled =
                    element.flat_map(|dim| dim.symbols()).all(|symbol| b.has_symbol(symbol.name()));
                ensure!(
                    is_settled,
                    "a loop fills a list with elements whose size may change between iterations"
                );
                settle(item, written)?;
            }
        }
        let results = b.while_loop(go_on, &self.pack(&initial), |carried| {
            let next = body(&self.unpack(&initial, carried))?;
            ensure!(
                next.len() == initial.len(),
                "its body takes {} values and gives {}",
                initial.len(),
                next.len()
            );
            initial.iter().zip(&next).try_for_each(|(item, next)| check_alike(item, next))?;
            let go_on = test(&next)?;
            Ok::<_, Error>([vec![go_on], self.pack(&next)].concat())
        })?;
        Ok(self.unpack(&initial, &results))
    }
}
