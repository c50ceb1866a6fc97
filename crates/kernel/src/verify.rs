//! Checks what the interpreter and the back ends take for granted:
//!
//! - each value is defined once, and used only after that, in its own region or one inside it;
//! - each instruction has the operands, results and regions that its operation describes;
//! - each global exists, and each call matches its callee;
//! - constants are in range where an operation limits them.

use crate::ir::*;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid kernel `{function}`: {reason}")]
pub struct Invalid {
    pub function: String,
    pub reason: String,
}

pub fn verify(program: &Program) -> Result<(), Invalid> {
    program.functions.iter().try_for_each(|function| {
        let values = function.types.len();
        let mut verifier = Verifier {
            program,
            function,
            states: vec![State::Undefined; values],
            constants: vec![None; values],
        };
        verifier.function().map_err(|reason| Invalid { function: function.name.clone(), reason })
    })
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Undefined,
    InScope,
    OutOfScope,
}

struct Verifier<'a> {
    program: &'a Program,
    function: &'a Function,
    states: Vec<State>,
    constants: Vec<Option<i64>>,
}

type Types = smallvec::SmallVec<[Type; 4]>;

fn types_of(function: &Function, values: &[Value]) -> Types {
    values.iter().filter_map(|value| function.types.get(value.index()).copied()).collect()
}

fn fits_c(params: &[Type], results: &[Type]) -> bool {
    params.iter().chain(results).all(|ty| ty.is_integer()) && results.len() <= 1
}

impl Verifier<'_> {
    fn types(&self, values: &[Value]) -> Types {
        types_of(self.function, values)
    }

    fn function(&mut self) -> Result<(), String> {
        if !self.program.lanes.is_power_of_two() || !(2..=64).contains(&self.program.lanes) {
            return Err(format!("a vector cannot have {} lanes", self.program.lanes));
        }
        let body = &self.function.body;
        self.region(body)?;
        if !fits_c(&self.types(&body.params), &self.types(&body.yields)) {
            return Err("a function takes scalar integers, and gives at most one".into());
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value]) -> Result<(), String> {
        values.iter().try_for_each(|value| match self.states.get_mut(value.index()) {
            Some(state @ State::Undefined) => {
                *state = State::InScope;
                Ok(())
            }
            _ => Err(format!("{value:?} is defined twice, or has no type")),
        })
    }

    fn in_scope(&self, values: &[Value]) -> Result<(), String> {
        let stray =
            values.iter().find(|value| self.states.get(value.index()) != Some(&State::InScope));
        stray.map_or(Ok(()), |value| Err(format!("{value:?} is used where it is not defined")))
    }

    fn region(&mut self, region: &Region) -> Result<(), String> {
        self.define(&region.params)?;
        for inst in &region.insts {
            self.in_scope(&inst.args)?;
            inst.regions.iter().try_for_each(|inner| self.region(inner))?;
            self.define(&inst.results)?;
            let (args, results) = (self.types(&inst.args), self.types(&inst.results));
            if !self.has_right_types(inst, &args, &results) {
                return Err(format!(
                    "{:?} cannot take {args:?} and give {results:?}, as written",
                    inst.op
                ));
            }
            self.check_constants(inst).map_err(|rule| format!("in {:?}, {rule}", inst.op))?;
            if let Op::Const(bits) = inst.op {
                self.constants[inst.results[0].index()] = Some(bits as i64);
            }
        }
        self.in_scope(&region.yields)?;
        for value in region.params.iter().chain(region.insts.iter().flat_map(|inst| &inst.results))
        {
            self.states[value.index()] = State::OutOfScope;
        }
        Ok(())
    }

    fn has_right_types(&self, inst: &Inst, args: &[Type], results: &[Type]) -> bool {
        use Type::{Bool, Index};
        let has_shape = |region: &Region, params: &[Type], yields: &[Type]| {
            self.types(&region.params)[..] == *params && self.types(&region.yields)[..] == *yields
        };
        match (inst.op, args, &inst.regions[..]) {
            (Op::For, [Index, Index, Index, carried @ ..], [body]) => {
                carried == results && has_shape(body, &args[2..], carried)
            }
            (Op::While, [Bool, carried @ ..], [body]) => {
                carried == results && has_shape(body, carried, args)
            }
            (Op::If, [Bool], branches @ [_, _]) => {
                branches.iter().all(|branch| has_shape(branch, &[], results))
            }
            (_, _, [_, ..]) => false,
            (Op::Call(Global::Function(index)), ..) => {
                self.program.functions.get(index as usize).is_some_and(|callee| {
                    types_of(callee, &callee.body.params)[..] == *args
                        && types_of(callee, &callee.body.yields)[..] == *results
                })
            }
            (Op::Call(Global::Import(index)), ..) => {
                self.program.imports.get(index as usize).is_some_and(|callee| {
                    callee.params == args
                        && callee.result.as_slice() == results
                        && fits_c(args, results)
                })
            }
            (Op::CallIndirect, [Index, ..], _) => fits_c(args, results),
            (op, ..) => match *results {
                _ if args.iter().chain(results).any(|ty| ty.is_narrow()) => {
                    narrow_fits(op, args, results)
                }
                [] => effect_fits(op, args),
                [result] => value_fits(op, args, result),
                _ => false,
            },
        }
    }

    fn check_constants(&self, inst: &Inst) -> Result<(), &'static str> {
        let constant = |position: usize| self.constants[inst.args.get(position)?.index()];
        let (lanes, ty) =
            (self.program.lanes, inst.results.first().map(|&result| self.function.type_of(result)));
        let count_fits =
            |position| constant(position).is_none_or(|count| (1..=lanes as i64).contains(&count));
        let (holds, rule) = match inst.op {
            Op::Const(bits) => {
                let fits = match ty.map(Type::lane) {
                    _ if ty == Some(Type::VI8) => i8::try_from(bits as i64).is_ok(),
                    _ if ty == Some(Type::VI16) => i16::try_from(bits as i64).is_ok(),
                    Some(Type::Bool) => bits <= 1,
                    Some(Type::I32) => i32::try_from(bits as i64).is_ok(),
                    Some(Type::F32) => u32::try_from(bits).is_ok(),
                    _ => true,
                };
                (fits, "the bits must fit the type")
            }
            Op::Binary(Binary::Shl | Binary::Shr | Binary::ShrU)
                if ty.is_some_and(Type::is_vector) =>
            {
                let counts = 0..8 * ty.map_or(0, Type::lane_bytes) as i64;
                let fits = constant(1).is_some_and(|count| counts.contains(&count));
                (fits, "a vector's count must be a constant below the width of a lane")
            }
            Op::Dot(Dot::Matrices | Dot::Across) | Op::Lookup | Op::Interleave { .. }
                if lanes < 4 =>
            {
                (false, "a vector must have 128 bits")
            }
            Op::Interleave { bytes, .. } => {
                (matches!(bytes, 1 | 2 | 4 | 8), "an element must have 1, 2, 4 or 8 bytes")
            }
            Op::SwapLanes(distance) => (
                distance.is_power_of_two() && usize::from(distance) < lanes,
                "the distance must be a power of two in the vector",
            ),
            Op::Load(_) => (count_fits(1), "the count must be from one lane to all"),
            Op::Store(_) => (count_fits(2), "the count must be from one lane to all"),
            Op::For => (constant(2).is_none_or(|step| step > 0), "the step must be positive"),
            Op::Address(global) => (self.exists(global), "the global must exist"),
            _ => return Ok(()),
        };
        if holds { Ok(()) } else { Err(rule) }
    }

    fn exists(&self, global: Global) -> bool {
        match global {
            Global::Function(index) => (index as usize) < self.program.functions.len(),
            Global::Import(index) => (index as usize) < self.program.imports.len(),
            Global::Data(index) => (index as usize) < self.program.data.len(),
            Global::Weights => true,
        }
    }
}

fn effect_fits(op: Op, args: &[Type]) -> bool {
    use Type::{I32, I64, Index};
    match (op, args) {
        (Op::Store(access), &[Index, value]) => value.lane() == access.element.loaded(),
        (Op::Store(access), &[Index, value, Index]) => {
            Some(value) == access.element.loaded().vector()
        }
        (Op::Atomic(Atomic::Store | Atomic::Publish), [Index, I32]) => true,
        (Op::Prefetch { .. }, [Index]) | (Op::Pause, []) | (Op::RestoreFloatMode, [I64]) => true,
        _ => false,
    }
}

fn value_fits(op: Op, args: &[Type], ty: Type) -> bool {
    use Type::{Bool, I32, I64, Index, Mask, VI32};
    let all_alike = |count: usize| args.len() == count && args.iter().all(|&arg| arg == ty);
    match (op, args) {
        (Op::Const(_), []) => true,
        (Op::Unary(Unary::Neg | Unary::Abs), _) => all_alike(1) && ty.lane() != Bool,
        (Op::Unary(kind), _) => all_alike(1) && ty.is_float() != (kind == Unary::Not),
        (Op::Binary(kind), _) => all_alike(2) && binary_fits(kind, ty),
        (Op::MulAdd | Op::FusedMulAdd, _) => all_alike(3) && ty.is_float(),
        (Op::AddNeighbours | Op::Lookup | Op::Interleave { .. }, _) => all_alike(2) && ty == VI32,
        (Op::Requantize, &[x, scale, low, high]) => {
            [x, low, high] == [ty; 3]
                && matches!((ty, scale), (I32, Type::F32) | (VI32, Type::VF32))
        }
        (Op::Compare(kind), &[x, y]) => {
            let is_defined = match kind {
                Compare::Eq | Compare::Ne => true,
                Compare::Lt | Compare::Le => x != Mask,
                Compare::LtU | Compare::LeU => x != Mask && !x.is_float(),
            };
            is_defined && x == y && ty == if x.is_vector() { Mask } else { Bool }
        }
        (Op::Select, &[condition, yes, no]) => {
            (yes, no) == (ty, ty) && (condition == Bool || condition == Mask && ty.is_vector())
        }
        (Op::Convert(kind), &[from]) => {
            from.is_vector() == ty.is_vector() && conversion_fits(kind, from.lane(), ty.lane())
        }
        (Op::Splat, &[lane]) => ty.is_vector() && ty.lane() == lane,
        (Op::FirstLane, &[vector]) => vector.is_vector() && vector.lane() == ty,
        (Op::MaskBits, [Mask]) => ty == I32,
        (Op::LowestBit, [Index]) => ty == Index,
        (Op::SwapLanes(_), _) => all_alike(1) && ty.is_vector(),
        (Op::Load(Access { element, .. }), [Index]) if !ty.is_vector() => element.loaded() == ty,
        (Op::LoadSplat(Access { element: Element::I64, .. }), [Index]) => ty == VI32,
        (Op::Load(access) | Op::LoadSplat(access), [Index])
        | (Op::Load(access) | Op::LoadStrided(access), [Index, Index]) => {
            access.element.loaded().vector() == Some(ty)
        }
        (Op::Stack(_) | Op::Address(_) | Op::Clock, []) => ty == Index,
        (Op::Atomic(Atomic::Load), [Index])
        | (Op::Atomic(Atomic::Add), [Index, I32])
        | (Op::Atomic(Atomic::CompareSwap), [Index, I32, I32]) => ty == I32,
        (Op::CpuSupported, []) => ty == Bool,
        (Op::EnterFloatMode, []) => ty == I64,
        _ => false,
    }
}

/// For an operation that takes or gives a narrow vector.
fn narrow_fits(op: Op, args: &[Type], results: &[Type]) -> bool {
    use Type::{Index, VI8, VI16};
    let filled_by = |element: Element| match element {
        Element::I8 | Element::U8 => Some(VI8),
        Element::I16 | Element::U16 => Some(VI16),
        _ => None,
    };
    match (op, args, results) {
        (Op::Const(_), [], [_]) => true,
        (Op::Binary(kind), &[x, y], &[ty]) if (x, y) == (ty, ty) => match kind {
            Binary::Mul | Binary::Shl | Binary::Shr => ty == VI16,
            _ => binary_fits(kind, ty),
        },
        (Op::Dot(kind), &[a, b, sums], &[ty]) => {
            [a, b] == [kind.factors(); 2] && [sums, ty] == [kind.sums(); 2]
        }
        (Op::Interleave { .. }, &[x, y], &[ty]) => (x, y) == (ty, ty),
        (Op::Convert(Convert::Bits), [from], [to]) => {
            from.is_integer_vector() && to.is_integer_vector()
        }
        (Op::Load(access), [Index], &[ty]) => {
            [Some(VI8), Some(ty)].contains(&filled_by(access.element))
        }
        (Op::LoadInterleaved { element, .. }, _, &[ty]) => {
            let fits_lane = (2..=4 / ty.lane_bytes()).contains(&args.len());
            filled_by(element) == Some(ty) && fits_lane && args.iter().all(|&arg| arg == Index)
        }
        (Op::Store(access), &[Index, value], []) => filled_by(access.element) == Some(value),
        _ => false,
    }
}

fn binary_fits(kind: Binary, ty: Type) -> bool {
    match kind {
        Binary::And | Binary::Or | Binary::Xor => true,
        Binary::Add | Binary::Sub | Binary::Mul | Binary::Min | Binary::Max => {
            ty.lane() != Type::Bool
        }
        Binary::Div => ty.is_float() || ty.is_integer(),
        Binary::DivU | Binary::Rem | Binary::RemU => ty.is_integer(),
        Binary::MinU | Binary::MaxU | Binary::Shl | Binary::Shr | Binary::ShrU => {
            ty.lane().is_integer()
        }
    }
}

fn conversion_fits(kind: Convert, from: Type, to: Type) -> bool {
    use Type::{Bool, F32, F64, I32, I64};
    match kind {
        Convert::Signed => to != Bool,
        Convert::Unsigned => !from.is_float() && to.is_integer(),
        Convert::Nearest => (from, to) == (F32, I32),
        Convert::Bits => matches!((from, to), (F32, I32) | (I32, F32) | (F64, I64) | (I64, F64)),
    }
}
