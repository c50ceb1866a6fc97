//! A plain interpreter, which judges the back ends in tests.
//!
//! It has one thread, 64-bit addresses and no imports, and it keeps denormals in every
//! floating-point mode.

mod across;
mod lane;

use smallvec::{SmallVec, smallvec};

use crate::ir::*;
use crate::verify::{Invalid, verify};

/// Nothing is below this address, so that a null pointer faults.
const FIRST_ADDRESS: u64 = 1 << 16;
/// The address of the first function. Functions have no bytes.
const CODE: u64 = 1 << 48;
const DEEPEST_CALL: usize = 100;

type Lanes = SmallVec<[u64; 8]>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("there are no {bytes} bytes at {address:#x}")]
    Memory { address: u64, bytes: usize },
    #[error("an operand of {0:?} is out of range")]
    Operand(Op),
    #[error("the callee is not a function of the program that takes these arguments")]
    Callee,
    #[error("calls are nested more than {DEEPEST_CALL} deep")]
    Depth,
}

pub struct Interpreter<'p> {
    program: &'p Program,
    memory: Vec<u8>,
    data: Vec<u64>,
    weights: u64,
    depth: usize,
}

struct Frame<'p> {
    function: &'p Function,
    values: Vec<Lanes>,
}

impl Frame<'_> {
    fn get(&self, values: &[Value]) -> Vec<Lanes> {
        values.iter().map(|value| self.values[value.index()].clone()).collect()
    }

    fn set(&mut self, values: &[Value], contents: Vec<Lanes>) {
        values.iter().zip(contents).for_each(|(value, lanes)| self.values[value.index()] = lanes);
    }
}

impl<'p> Interpreter<'p> {
    pub fn new(program: &'p Program, weights: &[u8]) -> Result<Self, Invalid> {
        verify(program)?;
        let mut interpreter =
            Interpreter { program, memory: Vec::new(), data: Vec::new(), weights: 0, depth: 0 };
        interpreter.data =
            program.data.iter().map(|data| interpreter.allocate(&data.bytes)).collect();
        interpreter.weights = interpreter.allocate(weights);
        Ok(interpreter)
    }

    /// Copies bytes to the end of the memory, and gives their address.
    pub fn allocate(&mut self, bytes: &[u8]) -> u64 {
        self.memory.resize(self.memory.len().next_multiple_of(64), 0);
        self.memory.extend(bytes);
        FIRST_ADDRESS + (self.memory.len() - bytes.len()) as u64
    }

    pub fn memory(&mut self, address: u64, bytes: usize) -> Result<&mut [u8], Fault> {
        let rest = usize::try_from(address.wrapping_sub(FIRST_ADDRESS))
            .ok()
            .and_then(|start| self.memory.get_mut(start..));
        rest.and_then(|rest| rest.get_mut(..bytes)).ok_or(Fault::Memory { address, bytes })
    }

    pub fn call(&mut self, callee: Global, args: &[u64]) -> Result<Option<u64>, Fault> {
        let Global::Function(index) = callee else { return Err(Fault::Callee) };
        let function = self.program.functions.get(index as usize);
        let function = function
            .filter(|function| function.body.params.len() == args.len())
            .ok_or(Fault::Callee)?;
        if self.depth == DEEPEST_CALL {
            return Err(Fault::Depth);
        }
        let params = function.body.params.iter().zip(args);
        let args = params
            .map(|(&param, &arg)| smallvec![lane::wrap(function.type_of(param), arg)])
            .collect();
        let mut frame = Frame { function, values: vec![Lanes::new(); function.types.len()] };
        let stack_top = self.memory.len();
        self.depth += 1;
        let results = self.region(&mut frame, &function.body, args);
        self.depth -= 1;
        self.memory.truncate(stack_top);
        Ok(results?.first().map(|result| result[0]))
    }

    fn region(
        &mut self,
        frame: &mut Frame,
        region: &Region,
        args: Vec<Lanes>,
    ) -> Result<Vec<Lanes>, Fault> {
        frame.set(&region.params, args);
        for inst in &region.insts {
            let results = self.instruction(frame, inst)?;
            frame.set(&inst.results, results);
        }
        Ok(frame.get(&region.yields))
    }

    fn instruction(&mut self, frame: &mut Frame, inst: &Inst) -> Result<Vec<Lanes>, Fault> {
        let mut args = frame.get(&inst.args);
        let scalars: Lanes = args.iter().map(|arg| arg[0]).collect();
        let scalar =
            |result: Option<u64>| result.into_iter().map(|result| smallvec![result]).collect();
        match inst.op {
            Op::For => {
                let step = usize::try_from(scalars[2] as i64)
                    .ok()
                    .filter(|&step| step > 0)
                    .ok_or(Fault::Operand(inst.op))?;
                (scalars[0] as i64..scalars[1] as i64).step_by(step).try_fold(
                    args.split_off(3),
                    |carried, counter| {
                        self.region(
                            frame,
                            &inst.regions[0],
                            [vec![smallvec![counter as u64]], carried].concat(),
                        )
                    },
                )
            }
            Op::While => {
                while args.remove(0)[0] != 0 {
                    args = self.region(frame, &inst.regions[0], args)?;
                }
                Ok(args)
            }
            Op::If => self.region(frame, &inst.regions[usize::from(scalars[0] == 0)], Vec::new()),
            Op::Call(callee) => self.call(callee, &scalars).map(scalar),
            Op::CallIndirect => {
                let index =
                    u32::try_from(scalars[0].wrapping_sub(CODE)).map_err(|_| Fault::Callee)?;
                let result = self.call(Global::Function(index), &scalars[1..])?;
                if result.is_none() && !inst.results.is_empty() {
                    Err(Fault::Callee)
                } else {
                    Ok(scalar(result))
                }
            }
            Op::Atomic(kind) => self.atomic(kind, &scalars).map(Some).map(scalar),
            Op::Store(access) => {
                let count = self.count(inst.op, scalars.get(2), args[1].len())?;
                for (lane, &bits) in args[1][..count].iter().enumerate() {
                    self.write(
                        access,
                        scalars[0].wrapping_add((lane * access.element.bytes(8)) as u64),
                        bits,
                    )?;
                }
                Ok(Vec::new())
            }
            Op::Prefetch { .. } | Op::Pause | Op::RestoreFloatMode => Ok(Vec::new()),
            // It is the same memory each time that a loop comes here.
            Op::Stack(bytes) => {
                let known = frame.values[inst.results[0].index()].first().copied();
                Ok(scalar(known.or_else(|| Some(self.allocate(&vec![0; bytes as usize])))))
            }
            op => {
                let ty = frame.function.type_of(inst.results[0]);
                let from = inst.args.first().map_or(ty, |&arg| frame.function.type_of(arg));
                Ok(vec![self.value(op, from, ty, &args)?])
            }
        }
    }

    /// The result of an operation whose first argument has the type `from`.
    fn value(&mut self, op: Op, from: Type, ty: Type, args: &[Lanes]) -> Result<Lanes, Fault> {
        Ok(match op {
            Op::Dot(kind) => across::dot(kind, &args[0], &args[1], &args[2]).into(),
            Op::MaskBits => smallvec![args[0].iter().rfold(0, |high, &lane| high << 1 | lane)],
            Op::Lookup => across::lookup(&args[0], &args[1]).into(),
            Op::AddNeighbours => across::add_neighbours(&args[0], &args[1]).into(),
            Op::Interleave { bytes, high } => {
                across::interleave(ty, &args[0], &args[1], bytes.into(), high).into()
            }
            Op::Convert(Convert::Bits) if from.is_narrow() || ty.is_narrow() => {
                across::from_bytes(ty, &across::to_bytes(from, &args[0])).into()
            }
            _ => {
                let lanes =
                    0..if ty.is_vector() { self.program.lanes * 4 / ty.lane_bytes() } else { 1 };
                let (from, ty) = (lane::type_of(from), lane::type_of(ty));
                lanes.map(|lane| self.lane(op, from, ty, args, lane)).collect::<Result<_, _>>()?
            }
        })
    }

    /// One lane of the result of an operation whose first argument has lanes of the type `from`.
    fn lane(
        &mut self,
        op: Op,
        from: Type,
        ty: Type,
        args: &[Lanes],
        lane: usize,
    ) -> Result<u64, Fault> {
        let arg = |position: usize| args[position][lane % args[position].len()];
        let stepped = |stride: u64| arg(0).wrapping_add(stride.wrapping_mul(lane as u64));
        Ok(match op {
            Op::Const(bits) => bits,
            Op::Unary(kind) => lane::unary(kind, ty, arg(0)),
            Op::Binary(kind) => lane::binary(kind, ty, arg(0), arg(1)).ok_or(Fault::Operand(op))?,
            Op::MulAdd | Op::FusedMulAdd => lane::mul_add(ty, [0, 1, 2].map(arg)),
            Op::Requantize => lane::requantize([0, 1, 2, 3].map(arg)),
            Op::Compare(kind) => lane::compare(kind, from, arg(0), arg(1)).into(),
            Op::Select => arg(if arg(0) != 0 { 1 } else { 2 }),
            Op::Convert(kind) => lane::convert(kind, from, ty, arg(0)),
            Op::LowestBit if arg(0) == 0 => return Err(Fault::Operand(op)),
            Op::LowestBit => arg(0).trailing_zeros().into(),
            Op::Splat | Op::FirstLane => arg(0),
            Op::SwapLanes(distance) => args[0][lane ^ usize::from(distance)],
            Op::Load(_)
                if lane >= self.count(op, args.get(1).map(|count| &count[0]), usize::MAX)? =>
            {
                0
            }
            Op::Load(access) => {
                lane::wrap(ty, self.read(access, stepped(access.element.bytes(8) as u64))?)
            }
            Op::LoadSplat(access) if access.element == Element::I64 => {
                lane::wrap(ty, self.read(access, arg(0))? >> (lane % 2 * 32))
            }
            Op::LoadInterleaved { element, offsets } => {
                let size = element.bytes(8);
                let (position, source) = (lane / (4 / size), lane % (4 / size));
                let Some(address) = args.get(source) else { return Ok(0) };
                let access = Access { element, offset: offsets[source] };
                lane::wrap(
                    ty,
                    self.read(access, address[0].wrapping_add((position * size) as u64))?,
                )
            }
            Op::LoadSplat(access) => self.read(access, arg(0))?,
            Op::LoadStrided(access) => self.read(access, stepped(arg(1)))?,
            Op::Address(Global::Function(index)) => CODE + u64::from(index),
            Op::Address(Global::Import(_)) => return Err(Fault::Callee),
            Op::Address(Global::Data(index)) => self.data[index as usize],
            Op::Address(Global::Weights) => self.weights,
            Op::CpuSupported => 1,
            Op::EnterFloatMode | Op::Clock => 0,
            _ => unreachable!("{op:?} does not work lane by lane"),
        })
    }

    fn count(&self, op: Op, count: Option<&u64>, all: usize) -> Result<usize, Fault> {
        match count {
            None => Ok(all),
            Some(&count) if (1..=self.program.lanes as u64).contains(&count) => Ok(count as usize),
            Some(_) => Err(Fault::Operand(op)),
        }
    }

    fn element(&mut self, access: Access, address: u64) -> Result<&mut [u8], Fault> {
        self.memory(address.wrapping_add_signed(access.offset.into()), access.element.bytes(8))
    }

    fn read(&mut self, access: Access, address: u64) -> Result<u64, Fault> {
        let stored = self
            .element(access, address)?
            .iter()
            .rfold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(lane::widen(access.element, stored))
    }

    fn write(&mut self, access: Access, address: u64, bits: u64) -> Result<(), Fault> {
        let target = self.element(access, address)?;
        target.copy_from_slice(&lane::narrow(access.element, bits).to_le_bytes()[..target.len()]);
        Ok(())
    }

    /// Gives the value from before.
    fn atomic(&mut self, kind: Atomic, args: &[u64]) -> Result<u64, Fault> {
        let access = Access { element: Element::I32, offset: 0 };
        let before = self.read(access, args[0])?;
        let after = match kind {
            Atomic::Store | Atomic::Publish => args[1],
            Atomic::Add => before.wrapping_add(args[1]),
            Atomic::CompareSwap if before == args[1] => args[2],
            Atomic::Load | Atomic::CompareSwap => before,
        };
        self.write(access, args[0], after).map(|()| before)
    }
}
