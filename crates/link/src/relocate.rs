//! Fills in the fields of code that refer to other places.

use netkiln_module::{Module, Place, Relocation, RelocationKind};

use crate::Error;

pub const SLOT_BYTES: u64 = 8;

/// Where a module's parts are once it is loaded.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    pub text: u64,
    pub constants: u64,
    pub slots: u64,
    pub weights: u64,
}

impl Addresses {
    pub fn of(&self, module: &Module, place: Place) -> u64 {
        match place {
            Place::Function(index) => {
                self.text + u64::from(module.functions[index as usize].offset)
            }
            Place::ImportSlot(index) => self.slots + u64::from(index) * SLOT_BYTES,
            Place::Constants => self.constants,
            Place::Weights => self.weights,
        }
    }

    /// The code, ready to run.
    pub fn link(&self, module: &Module) -> Result<Vec<u8>, Error> {
        let mut text = module.text.clone();
        module
            .relocations
            .iter()
            .try_for_each(|relocation| self.apply(module, relocation, &mut text))?;
        Ok(text)
    }

    fn apply(
        &self,
        module: &Module,
        relocation: &Relocation,
        text: &mut [u8],
    ) -> Result<(), Error> {
        let target = self.of(module, relocation.place) as i64 + relocation.addend;
        patch(text, self.text, relocation.offset as usize, relocation.kind, target)
    }
}

/// The code of an object, with the relocations that depend on where a linker puts it.
pub fn link_within_text(module: &Module) -> Result<(Vec<u8>, Vec<Relocation>), Error> {
    let (inner, outer): (Vec<Relocation>, _) = module.relocations.iter().partition(|relocation| {
        let is_distance =
            matches!(relocation.kind, RelocationKind::Relative32 | RelocationKind::Branch26);
        is_distance && matches!(relocation.place, Place::Function(_))
    });
    let mut text = module.text.clone();
    inner
        .iter()
        .try_for_each(|relocation| Addresses::default().apply(module, relocation, &mut text))?;
    Ok((text, outer))
}

/// Mach-O and COFF keep the addend of a 32-bit distance in its field, and count from the field's
/// end.
pub fn store_addend(text: &mut [u8], offset: u32, addend: i64) {
    text[offset as usize..][..4].copy_from_slice(&(addend as i32 + 4).to_le_bytes());
}

/// Makes the field at `offset` in the section at `address` refer to `target`.
pub fn patch(
    bytes: &mut [u8],
    address: u64,
    offset: usize,
    kind: RelocationKind,
    target: i64,
) -> Result<(), Error> {
    let here = address as i64 + offset as i64;
    let signed = |value: i64, bits: u32| match value >> (bits - 1) {
        0 | -1 => Ok(value as u32 & u32::MAX >> (32 - bits)),
        _ => Err(Error::TooLarge("the distances that instructions can hold")),
    };
    let within_page = target as u32 & 0xfff;
    let bits = match kind {
        RelocationKind::Relative32 => signed(target - here, 32)?,
        RelocationKind::Page21 => signed((target >> 12) - (here >> 12), 21)
            .map(|pages| pages << 30 >> 1 | pages >> 2 << 5)?,
        RelocationKind::PageOffset12 => within_page << 10,
        RelocationKind::PageOffset12Load64 => within_page >> 3 << 10,
        RelocationKind::Branch26 => signed((target - here) >> 2, 26)?,
    };
    let field = bytes[offset..].first_chunk_mut().expect("the field is inside its section");
    let instruction =
        if kind == RelocationKind::Relative32 { 0 } else { u32::from_le_bytes(*field) };
    *field = (instruction | bits).to_le_bytes();
    Ok(())
}
