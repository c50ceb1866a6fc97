//! Builds a function, and as it goes folds constants, shares equal values and hoists address
//! arithmetic.

mod fold;
mod interleave;
mod val;

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::*;
use crate::target::Machine;
pub use val::{Operand, Val};

type Args = SmallVec<[Value; 3]>;

pub struct Builder {
    lanes: usize,
    fuses: bool,
    state: RefCell<State>,
}

struct State {
    values: Vec<Definition>,
    /// The regions that are being built, outermost first.
    open: Vec<Scope>,
    origin: u32,
}

struct Definition {
    ty: Type,
    depth: usize,
    pure: Option<(Op, Args)>,
}

#[derive(Default)]
struct Scope {
    region: Region,
    shared: FxHashMap<(Op, Type, Args), Value>,
    is_branch: bool,
}

impl State {
    fn new() -> State {
        State { values: Vec::new(), open: vec![Scope::default()], origin: 0 }
    }

    fn define(&mut self, ty: Type, depth: usize, pure: Option<(Op, Args)>) -> Value {
        self.values.push(Definition { ty, depth, pure });
        Value(self.values.len() as u32 - 1)
    }

    /// Integer arithmetic leaves the loops that it does not vary in. Floats stay, for registers are
    /// scarce.
    fn depth_for(&self, op: Op, ty: Type, args: &[Value]) -> usize {
        let current = self.open.len() - 1;
        match op {
            Op::Const(_) => 0,
            Op::Binary(Binary::Div | Binary::DivU | Binary::Rem | Binary::RemU) => current,
            Op::Binary(_) if ty == Type::Index => {
                let needed =
                    args.iter().map(|arg| self.values[arg.index()].depth).max().unwrap_or(0);
                needed.max(self.open.iter().rposition(|scope| scope.is_branch).unwrap_or(0))
            }
            _ => current,
        }
    }
}

impl Builder {
    pub fn new(lanes: usize) -> Builder {
        Builder { lanes, fuses: true, state: RefCell::new(State::new()) }
    }

    pub fn for_machine(machine: &Machine) -> Builder {
        Builder { fuses: machine.always_fuses(), ..Builder::new(machine.lanes) }
    }

    /// Whether an [`Op::FusedMulAdd`] costs no more than an [`Op::MulAdd`].
    pub fn fuses(&self) -> bool {
        self.fuses
    }

    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// Adds a parameter to the innermost open region: outside any other, to the function.
    pub fn param(&self, ty: Type) -> Val<'_> {
        let mut state = self.state.borrow_mut();
        let depth = state.open.len() - 1;
        let value = state.define(ty, depth, None);
        state.open[depth].region.params.push(value);
        self.val(value)
    }

    /// The function so far, without the values that nothing uses. This empties the builder.
    pub fn finish(&self, name: &str, result: Option<Val>) -> Function {
        let mut body = self.close(result.as_slice());
        let types: Vec<Type> =
            self.state.replace(State::new()).values.iter().map(|value| value.ty).collect();
        drop_unused(&mut body, &mut vec![false; types.len()]);
        Function { name: name.to_owned(), exported: false, types, body }
    }

    /// Marks the instructions from here on; see [`Inst::origin`]. Gives the mark from before.
    pub fn set_origin(&self, origin: u32) -> u32 {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    pub(crate) fn val(&self, id: Value) -> Val<'_> {
        Val { builder: self, id }
    }

    pub(crate) fn type_of(&self, value: Value) -> Type {
        self.state.borrow().values[value.index()].ty
    }

    pub(crate) fn definition(&self, value: Value) -> Option<(Op, Args)> {
        self.state.borrow().values[value.index()].pure.clone()
    }

    /// A pure operation, simplified where possible.
    pub fn pure<'b>(&'b self, op: Op, ty: Type, args: &[Val<'b>]) -> Val<'b> {
        fold::simplify(self, op, ty, args).unwrap_or_else(|| {
            self.shared(op, ty, args, |state, args| state.depth_for(op, ty, args))
        })
    }

    /// The value of an equal instruction that is in scope, or else of a new one in the region at
    /// `depth`.
    fn shared(
        &self,
        op: Op,
        ty: Type,
        args: &[Val],
        depth: impl FnOnce(&State, &[Value]) -> usize,
    ) -> Val<'_> {
        let key = (op, ty, args.iter().map(|arg| arg.id).collect::<Args>());
        let mut state = self.state.borrow_mut();
        if let Some(&known) = state.open.iter().find_map(|scope| scope.shared.get(&key)) {
            return self.val(known);
        }
        let depth = depth(&state, &key.2);
        let value = state.define(ty, depth, Some((op, key.2.clone())));
        let origin = state.origin;
        let scope = &mut state.open[depth];
        scope.region.insts.push(Inst {
            op,
            args: key.2.clone(),
            results: [value].into(),
            regions: Vec::new(),
            origin,
        });
        scope.shared.insert(key, value);
        self.val(value)
    }

    fn push(&self, op: Op, args: &[Val], types: &[Type], regions: Vec<Region>) -> Vec<Val<'_>> {
        let mut state = self.state.borrow_mut();
        let (depth, origin) = (state.open.len() - 1, state.origin);
        let results: SmallVec<[Value; 1]> =
            types.iter().map(|&ty| state.define(ty, depth, None)).collect();
        let vals = results.iter().map(|&id| self.val(id)).collect();
        let args = args.iter().map(|arg| arg.id).collect();
        state.open[depth].region.insts.push(Inst { op, args, results, regions, origin });
        vals
    }

    /// An operation that stays where it is written, and gives nothing.
    pub fn effect(&self, op: Op, args: &[Val]) {
        self.push(op, args, &[], Vec::new());
    }

    /// An operation that stays where it is written, and gives a value.
    pub fn query(&self, op: Op, ty: Type, args: &[Val]) -> Val<'_> {
        self.push(op, args, &[ty], Vec::new())[0]
    }

    pub fn bits(&self, ty: Type, bits: u64) -> Val<'_> {
        self.pure(Op::Const(bits), ty, &[])
    }

    /// A whole number, as any type.
    pub fn int(&self, ty: Type, value: i64) -> Val<'_> {
        match ty.lane() {
            Type::F32 | Type::F64 => self.float(ty, value as f64),
            Type::Bool => self.bits(ty, u64::from(value != 0)),
            _ if ty == Type::VI8 => self.bits(ty, value as i8 as u64),
            _ if ty == Type::VI16 => self.bits(ty, value as i16 as u64),
            Type::I32 => self.bits(ty, value as i32 as u64),
            _ => self.bits(ty, value as u64),
        }
    }

    pub fn float(&self, ty: Type, value: f64) -> Val<'_> {
        self.bits(
            ty,
            if ty == Type::F64 { value.to_bits() } else { u64::from((value as f32).to_bits()) },
        )
    }

    pub fn index<'b>(&'b self, value: impl Operand<'b>) -> Val<'b> {
        value.into_val(self, Type::Index)
    }

    pub fn address(&self, global: Global) -> Val<'_> {
        self.pure(Op::Address(global), Type::Index, &[])
    }

    pub fn stack(&self, bytes: usize) -> Val<'_> {
        self.query(Op::Stack(bytes as u32), Type::Index, &[])
    }

    pub fn load<'b>(&'b self, element: Element, address: Val<'b>) -> Val<'b> {
        let (base, access) = access(element, address);
        self.query(Op::Load(access), element.loaded(), &[base])
    }

    /// A load that is made once, before every loop and branch that is open. `base` is defined
    /// outside them all.
    pub fn load_at_entry<'b>(&'b self, element: Element, base: Val<'b>, offset: usize) -> Val<'b> {
        let op = Op::Load(Access { element, offset: offset as i32 });
        self.shared(op, element.loaded(), &[base], |_, _| 0)
    }

    /// A whole vector, or its first `count` lanes.
    pub fn load_vector<'b>(
        &'b self,
        element: Element,
        address: Val<'b>,
        count: Option<Val<'b>>,
    ) -> Val<'b> {
        let (base, access) = access(element, address);
        let args: Vec<Val> = [base].into_iter().chain(self.partial(count)).collect();
        self.query(Op::Load(access), vector_of(element), &args)
    }

    pub fn load_splat<'b>(&'b self, element: Element, address: Val<'b>) -> Val<'b> {
        let (base, access) = access(element, address);
        self.query(Op::LoadSplat(access), vector_of(element), &[base])
    }

    pub fn load_strided<'b>(
        &'b self,
        element: Element,
        address: Val<'b>,
        stride: Val<'b>,
    ) -> Val<'b> {
        let (base, access) = access(element, address);
        self.query(Op::LoadStrided(access), vector_of(element), &[base, stride])
    }

    /// A whole vector of any type. An element that is narrower than the lane is widened.
    pub fn load_lanes<'b>(&'b self, ty: Type, element: Element, address: Val<'b>) -> Val<'b> {
        let (base, access) = access(element, address);
        self.query(Op::Load(access), ty, &[base])
    }

    /// Four or eight bytes, repeated across an integer vector.
    pub fn load_repeated<'b>(&'b self, ty: Type, bytes: usize, address: Val<'b>) -> Val<'b> {
        assert!(matches!(bytes, 4 | 8), "{bytes} bytes cannot be repeated");
        let (base, access) = access(if bytes == 4 { Element::I32 } else { Element::I64 }, address);
        self.query(Op::LoadSplat(access), Type::VI32, &[base]).reinterpret(ty)
    }

    /// See [`Op::LoadInterleaved`].
    pub fn load_interleaved<'b>(&'b self, element: Element, addresses: &[Val<'b>]) -> Val<'b> {
        let (bases, accesses): (Vec<Val>, Vec<Access>) =
            addresses.iter().map(|&at| access(element, at)).unzip();
        let offsets = std::array::from_fn(|position| {
            accesses.get(position).map_or(0, |access| access.offset)
        });
        let ty = if matches!(element, Element::I8 | Element::U8) { Type::VI8 } else { Type::VI16 };
        self.query(Op::LoadInterleaved { element, offsets }, ty, &bases)
    }

    pub fn dot<'b>(&'b self, kind: Dot, a: Val<'b>, b: Val<'b>, sums: Val<'b>) -> Val<'b> {
        self.pure(Op::Dot(kind), kind.sums(), &[a, b, sums])
    }

    /// See [`Op::AddNeighbours`].
    pub fn add_neighbours<'b>(&'b self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        self.pure(Op::AddNeighbours, Type::VI32, &[x, y])
    }

    /// See [`Op::Interleave`]. The result has the type of `x`.
    pub fn interleave<'b>(
        &'b self,
        x: Val<'b>,
        y: Val<'b>,
        element_bytes: usize,
        high: bool,
    ) -> Val<'b> {
        self.pure(
            Op::Interleave { bytes: element_bytes as u8, high },
            x.ty(),
            &[x, y.reinterpret(x.ty())],
        )
    }

    /// A scalar or a whole vector.
    pub fn store<'b>(&'b self, element: Element, address: Val<'b>, value: Val<'b>) {
        self.store_lanes(element, address, value, None);
    }

    pub fn store_lanes<'b>(
        &'b self,
        element: Element,
        address: Val<'b>,
        value: Val<'b>,
        count: Option<Val<'b>>,
    ) {
        let (base, access) = access(element, address);
        let args: Vec<Val> = [base, value].into_iter().chain(self.partial(count)).collect();
        self.effect(Op::Store(access), &args);
    }

    fn partial<'b>(&self, count: Option<Val<'b>>) -> Option<Val<'b>> {
        count.filter(|count| count.as_int() != Some(self.lanes as i64))
    }

    pub fn prefetch(&self, address: Val) {
        let (base, access) = access(Element::U8, address);
        self.effect(Op::Prefetch { offset: access.offset }, &[base]);
    }

    pub fn call(&self, callee: Global, args: &[Val], result: Option<Type>) -> Option<Val<'_>> {
        self.push(Op::Call(callee), args, result.as_slice(), Vec::new()).pop()
    }

    fn open(&self, is_branch: bool) {
        self.state.borrow_mut().open.push(Scope { is_branch, ..Scope::default() });
    }

    fn close(&self, yields: &[Val]) -> Region {
        let scope = self.state.borrow_mut().open.pop().expect("a region is open");
        Region { yields: yields.iter().map(|val| val.id).collect(), ..scope.region }
    }

    /// A counted loop that carries values. One that is known to run at most once is no loop.
    pub fn fold<'b>(
        &'b self,
        (start, end, step): (impl Operand<'b>, impl Operand<'b>, impl Operand<'b>),
        carried: &[Val<'b>],
        body: impl FnOnce(Val<'b>, Vec<Val<'b>>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let (start, end, step) = (self.index(start), self.index(end), self.index(step));
        match ((end - start).as_int(), step.as_int()) {
            (Some(span), _) if span <= 0 => return carried.to_vec(),
            (Some(span), Some(step)) if span <= step => return body(start, carried.to_vec()),
            _ => {}
        }
        let types: Vec<Type> = carried.iter().map(|val| val.ty()).collect();
        self.open(false);
        let counter = self.param(Type::Index);
        let next = body(counter, types.iter().map(|&ty| self.param(ty)).collect());
        let region = self.close(&next);
        self.push(Op::For, &[&[start, end, step], carried].concat(), &types, vec![region])
    }

    /// A counted loop over `(start, end, step)` that carries nothing.
    pub fn each<'b>(
        &'b self,
        range: (impl Operand<'b>, impl Operand<'b>, impl Operand<'b>),
        body: impl FnOnce(Val<'b>),
    ) {
        self.fold(range, &[], |counter, _| {
            body(counter);
            Vec::new()
        });
    }

    /// `body` gives whether to go on, and the next values.
    pub fn repeat_while<'b>(
        &'b self,
        go_on: Val<'b>,
        carried: &[Val<'b>],
        body: impl FnOnce(Vec<Val<'b>>) -> (Val<'b>, Vec<Val<'b>>),
    ) -> Vec<Val<'b>> {
        let types: Vec<Type> = carried.iter().map(|val| val.ty()).collect();
        self.open(false);
        let (again, next) = body(types.iter().map(|&ty| self.param(ty)).collect());
        let region = self.close(&[&[again], &next[..]].concat());
        self.push(Op::While, &[&[go_on], carried].concat(), &types, vec![region])
    }

    pub fn branch<'b>(
        &'b self,
        condition: Val<'b>,
        then: impl FnOnce() -> Vec<Val<'b>>,
        otherwise: impl FnOnce() -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        if let Some(known) = condition.as_int() {
            return if known != 0 { then() } else { otherwise() };
        }
        self.open(true);
        let yields = then();
        let first = self.close(&yields);
        self.open(true);
        let second = self.close(&otherwise());
        let types: Vec<Type> = yields.iter().map(|val| val.ty()).collect();
        self.push(Op::If, &[condition], &types, vec![first, second])
    }

    /// A branch that gives no values.
    pub fn either<'b>(&'b self, condition: Val<'b>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        fn giving_none<'b>(arm: impl FnOnce()) -> impl FnOnce() -> Vec<Val<'b>> {
            || {
                arm();
                Vec::new()
            }
        }
        self.branch(condition, giving_none(then), giving_none(otherwise));
    }

    pub fn when<'b>(&'b self, condition: Val<'b>, then: impl FnOnce()) {
        self.either(condition, then, || {});
    }
}

fn vector_of(element: Element) -> Type {
    element.loaded().vector().expect("the element fits a lane")
}

fn access(element: Element, address: Val) -> (Val, Access) {
    let (base, offset) = fold::split_constant(address);
    match i32::try_from(offset) {
        // Half the range leaves back ends room to add to it.
        Ok(offset) if offset.unsigned_abs() < 1 << 30 => (base, Access { element, offset }),
        _ => (address, Access { element, offset: 0 }),
    }
}

fn drop_unused(region: &mut Region, used: &mut [bool]) {
    region.yields.iter().for_each(|value| used[value.index()] = true);
    region.insts.reverse();
    region.insts.retain_mut(|inst| {
        let optional = inst.op.is_pure() || inst.op.is_load();
        if optional && !used[inst.results[0].index()] {
            return false;
        }
        inst.regions.iter_mut().for_each(|inner| drop_unused(inner, used));
        inst.args.iter().for_each(|value| used[value.index()] = true);
        true
    });
    region.insts.reverse();
}
