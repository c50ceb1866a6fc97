//! Branches, loops, and the sizes and checks that a call finds as it runs.

use netkiln_graph::{DType, Dim, Fault, Graph, Node, Symbol, Value};

use super::elementwise::size_formula;
use super::in_place::Carried;
use super::{Lazy, Planner, in_place, unfused};
use crate::affine::{Affine, dim, own_symbol};
use crate::buffer::View;
use crate::error::Result;
use crate::formula::Formula;
use crate::kernel::Kernel;
use crate::step::{Action, Extern};

/// A call's records are on the stack, of which a kernel may take 64 KB.
const MAX_EXTERN_TENSORS: usize = 64;
/// The sizes that one step binds are all on the stack at once, too.
const MAX_BOUND_TOGETHER: usize = 64;

/// `view` for a tensor of `shape` at its corner.
pub(super) fn corner(view: &View, shape: &[Dim]) -> View {
    view.with(view.at.window(&vec![dim(0); shape.len()], shape))
}

/// The symbols of `growing`, set to the extents of `shape`.
pub(super) fn sizes_from(growing: &[(usize, Symbol)], shape: &[Dim]) -> Vec<(Symbol, Formula)> {
    growing.iter().map(|(axis, symbol)| (symbol.clone(), size_formula(&shape[*axis]))).collect()
}

impl Planner<'_> {
    /// Sets the symbols all at once, or none of them if one would be out of its bounds.
    pub(super) fn bind(&mut self, sizes: Vec<(Symbol, Formula)>) {
        self.bound.extend(sizes.iter().map(|(symbol, _)| symbol.clone()));
        if sizes.len() <= MAX_BOUND_TOGETHER {
            return self.bind_in_turn(&sizes);
        }
        // One size may be computed from another's present value, so each waits in a symbol of its
        // own.
        let stage = |(symbol, size): (Symbol, Formula)| {
            let waiting = own_symbol(&format!("next {}", symbol.name()), symbol.bounds());
            ((waiting.clone(), size), (symbol, size_formula(&waiting.into())))
        };
        let (computed, moved): (Vec<_>, Vec<_>) = sizes.into_iter().map(stage).unzip();
        self.bind_in_turn(&computed);
        self.bind_in_turn(&moved);
    }

    fn bind_in_turn(&mut self, sizes: &[(Symbol, Formula)]) {
        for sizes in sizes.chunks(MAX_BOUND_TOGETHER) {
            let site = self.site();
            self.push(Action::Bind { sizes: sizes.to_vec(), site });
        }
    }

    pub(super) fn size(&mut self, node: &Node, symbol: &Symbol) -> Result<()> {
        let size = self.stored_if(node.inputs[0], unfused::SIZE, |_| true)?.formula;
        self.bind(vec![(symbol.clone(), size)]);
        Ok(())
    }

    pub(super) fn assert(&mut self, node: &Node, fault: Fault) -> Result<()> {
        let holds = match self.size_conditions.get(&node.inputs[0]) {
            Some(condition) => condition.clone(),
            None => self.plain(node.inputs[0])?.formula,
        };
        self.check(holds, fault);
        Ok(())
    }

    pub(super) fn seed(&mut self) -> Result<Lazy> {
        let view = self.allocate(DType::U64, &[])?;
        self.push(Action::Seed(view.clone()));
        Ok(self.lazy(&[], Formula::load(view)))
    }

    pub(super) fn call_extern(
        &mut self,
        node: &Node,
        operator: &str,
        attributes: &str,
    ) -> Result<()> {
        if node.inputs.len() + node.outputs.len() > MAX_EXTERN_TENSORS {
            return self.refuse(&format!(
                "an external operator with more than {MAX_EXTERN_TENSORS} tensors"
            ));
        }
        let mut tensors = Vec::new();
        for &input in &node.inputs {
            let (shape, view) = (self.shape(input), self.view(input)?);
            let is_dense = view.at.strides == Affine::dense(&shape).strides;
            tensors.push((shape, if is_dense { view } else { self.copy(input, unfused::EXTERN)? }));
        }
        for &output in &node.outputs {
            let view = self.allocate(self.dtype(output), &self.shape(output))?;
            self.define(output, view.clone());
            tensors.push((self.shape(output), view));
        }
        let (operator, attributes, site) =
            (operator.to_owned(), attributes.to_owned(), self.site());
        self.push(Action::Extern(Extern {
            operator,
            attributes,
            tensors,
            inputs: node.inputs.len(),
            site,
        }));
        Ok(())
    }

    /// For each output of `node`, the axes whose extent the node defines.
    fn growing(&self, node: &Node) -> Vec<Vec<(usize, Symbol)>> {
        let mut growing = vec![Vec::new(); node.outputs.len()];
        for extent in self.model.defined_extents(node) {
            growing[extent.output].push((extent.axis, extent.symbol));
        }
        growing
    }

    pub(super) fn branch(&mut self, node: &Node, graphs: [&Graph; 2]) -> Result<()> {
        let condition = self.plain(node.inputs[0])?.formula;
        let growing = self.growing(node);
        let mut places = Vec::new();
        for (index, &output) in node.outputs.iter().enumerate() {
            let given = graphs.map(|graph| self.shape(graph.results[index]));
            let room = self.room_for(&self.shape(output), &growing[index], &given);
            places.push(if growing[index].is_empty() {
                self.destination_or_new(output)?
            } else {
                self.allocate(self.dtype(output), &room)?
            });
        }
        // Where the branches differ in size, each writes its result densely.
        let place = |index: usize, shape: &[Dim]| match growing[index].is_empty() {
            true => places[index].clone(),
            false => places[index].with(Affine::dense(shape)),
        };
        let mut arm = |graph: &Graph| {
            self.apart(|planner| {
                let shapes: Vec<Vec<Dim>> =
                    graph.results.iter().map(|&result| planner.shape(result)).collect();
                let targets: Vec<View> =
                    shapes.iter().enumerate().map(|(index, shape)| place(index, shape)).collect();
                planner.region(graph, &targets)?;
                planner.bind(
                    growing
                        .iter()
                        .zip(&shapes)
                        .flat_map(|(axes, shape)| sizes_from(axes, shape))
                        .collect(),
                );
                Ok(())
            })
        };
        let (then, otherwise) = (arm(graphs[0])?, arm(graphs[1])?);
        self.push(Action::If { condition, then, otherwise });
        for (index, &output) in node.outputs.iter().enumerate() {
            self.define(output, place(index, &self.shape(output)));
        }
        Ok(())
    }

    pub(super) fn repeat(&mut self, node: &Node, body: &Graph) -> Result<()> {
        let go_on = self.allocate(DType::Bool, &[])?;
        self.put(node.inputs[0], &go_on)?;
        let (mut carried, mut sizes) = (Vec::new(), Vec::new());
        for (index, growing) in self.growing(node).into_iter().enumerate() {
            let initial = node.inputs[index + 1];
            let shape = self.shape(initial);
            let value = self.carry(body.params[index], body.results[index + 1], growing, &shape)?;
            self.put(initial, &corner(&value.now, &shape))?;
            sizes.extend(sizes_from(&value.growing, &shape));
            carried.push(value);
        }
        self.bind(sizes);
        let steps =
            self.apart(|planner| planner.iteration(body, vec![go_on.clone()], &carried, |_| {}))?;
        let places = carried.iter().map(|value| value.now.clone()).collect();
        self.push(Action::While { go_on: Formula::load(go_on), carried: places, body: steps });
        for (&output, value) in node.outputs.iter().zip(&carried) {
            self.define(output, corner(&value.now, &self.shape(output)));
        }
        Ok(())
    }

    pub(super) fn carry(
        &mut self,
        param: Value,
        result: Value,
        growing: Vec<(usize, Symbol)>,
        initial: &[Dim],
    ) -> Result<Carried> {
        let room =
            self.room_for(&self.shape(param), &growing, &[initial.to_vec(), self.shape(result)]);
        let dtype = self.dtype(param);
        Ok(Carried {
            now: self.allocate(dtype, &room)?,
            next: self.allocate(dtype, &room)?,
            param,
            result,
            growing,
        })
    }

    /// Plans `graph`, whose results go to `targets` and then to `carried`. `finish` runs just
    /// before the carried values and their sizes change.
    pub(super) fn iteration(
        &mut self,
        graph: &Graph,
        mut targets: Vec<View>,
        carried: &[Carried],
        finish: impl FnOnce(&mut Self),
    ) -> Result<()> {
        for value in carried {
            self.define(value.param, corner(&value.now, &self.shape(value.param)));
            targets.push(corner(&value.next, &self.shape(value.result)));
        }
        self.region(graph, &targets)?;
        finish(self);
        let updated = in_place::update(&mut self.steps, carried);
        let mut sizes = Vec::new();
        for value in carried {
            let shape = self.shape(value.result);
            sizes.extend(sizes_from(&value.growing, &shape));
            if !updated.contains_key(&value.next.buffer) {
                let copy =
                    Formula::load(corner(&value.next, &shape)).stored(corner(&value.now, &shape));
                self.run(Kernel::map(shape, copy));
            }
        }
        self.bind(sizes);
        Ok(())
    }

    /// `shape`, with each growing axis as long as any of `given` can be: they are stored before
    /// their size is checked.
    fn room_for(
        &mut self,
        shape: &[Dim],
        growing: &[(usize, Symbol)],
        given: &[Vec<Dim>],
    ) -> Vec<Dim> {
        let mut room = shape.to_vec();
        for &(axis, _) in growing {
            let extents = || given.iter().map(|given| &given[axis]).chain([&shape[axis]]);
            let greatest =
                |size: &Dim| size.upper_bound().min(*self.limits.get(size).unwrap_or(&i64::MAX));
            room[axis] = dim(extents().map(greatest).max().unwrap_or(0));
            if extents().any(Dim::is_unbounded) {
                let ceilings: Vec<Dim> = extents()
                    .map(|extent| extent.ceiling(&|symbol| self.given.contains(symbol)))
                    .collect();
                let name = own_symbol(&format!("room {}", self.plan.rooms.len()), (0, 0));
                let symbol = Symbol::open(
                    name.name(),
                    0,
                    ceilings.iter().map(Dim::typical).max().unwrap_or(0),
                );
                self.bound.insert(symbol.clone());
                self.plan.rooms.push((symbol.clone(), ceilings));
                room[axis] = symbol.into();
            }
        }
        room
    }
}
