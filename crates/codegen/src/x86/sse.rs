//! Code for a CPU without AVX. Instructions are selected under their AVX names, and become their
//! SSE forms as they are emitted. So each has two operands, and reads only aligned vectors.

use iced_x86::Mnemonic::{
    self, Movups, Vandnps, Vandps, Vblendvps, Vbroadcastss, Vcvtph2ps, Vcvtps2ph, Vmovd, Vmovddup,
    Vmovups, Vorps, Vpbroadcastd, Vpbroadcastq, Vpshufd,
};
use netkiln_kernel::Features;

use super::assembler::legacy_form;
use super::inst::Arg;
use super::{Selector, XMM};
use crate::native::blocks::Reg;

fn as_reg(arg: Arg) -> Reg {
    let Arg::Reg(operand, bytes) = arg else { unreachable!("only a last source may be in memory") };
    Reg { id: operand.vreg(), bytes }
}

impl Selector<'_> {
    pub(super) fn has_avx(&self) -> bool {
        !self.machine.has(Features::NO_AVX)
    }

    /// The SSE form of an instruction. One that AVX did not bring stays as it is.
    pub(super) fn in_sse(
        &mut self,
        mnemonic: Mnemonic,
        mut args: Vec<Arg>,
    ) -> (Mnemonic, Vec<Arg>) {
        let Some((legacy, overwrites)) = legacy_form(mnemonic, args.len()) else {
            return (mnemonic, args);
        };
        // Constants and spill slots are aligned, and have no size here.
        for arg in
            args.iter_mut().filter(|arg| legacy != Movups && matches!(arg, Arg::Memory(_, XMM)))
        {
            *arg = self.define(Vmovups, XMM, &[*arg]).into();
        }
        if overwrites {
            match args.remove(1) {
                Arg::Again => {}
                first => args[0] = Arg::Tied { result: as_reg(args[0]), input: as_reg(first) },
            }
        }
        (legacy, args)
    }

    /// Computes what an instruction would, if it has no SSE form.
    pub(super) fn stand_in(&mut self, mnemonic: Mnemonic, args: &[Arg]) -> Option<Reg> {
        Some(match (mnemonic, args) {
            (Vbroadcastss | Vpbroadcastd, &[lane]) => {
                let is_stored = matches!(lane, Arg::Memory(..));
                let lane = if is_stored { self.define(Vmovd, XMM, &[lane]).into() } else { lane };
                self.define(Vpshufd, XMM, &[lane, Arg::Immediate(0)])
            }
            (Vpbroadcastq, _) => self.define(Vmovddup, XMM, args),
            // SSE's own takes its mask in one fixed register.
            (Vblendvps, &[no, yes, mask]) => self.pick(mask, yes, no),
            (Vcvtph2ps, &[halves]) => self.widen_halves(halves),
            (Vcvtps2ph, &[singles, _]) => self.narrow_to_halves(singles),
            _ => return None,
        })
    }

    /// An instruction of two sources, of which the second may be in memory.
    pub(super) fn pair(&mut self, mnemonic: Mnemonic, x: impl Into<Arg>, y: impl Into<Arg>) -> Reg {
        self.define(mnemonic, XMM, &[x.into(), y.into()])
    }

    pub(super) fn pick(
        &mut self,
        mask: impl Into<Arg>,
        yes: impl Into<Arg>,
        no: impl Into<Arg>,
    ) -> Reg {
        let mask = mask.into();
        let (yes, no) = (self.pair(Vandps, mask, yes), self.pair(Vandnps, mask, no));
        self.pair(Vorps, yes, no)
    }
}
