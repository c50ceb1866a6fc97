//! DWARF call frame information, by which debuggers, profilers and exceptions get past our
//! functions.

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, EhFrame, FrameDescriptionEntry,
    FrameTable,
};
use gimli::{AArch64, Encoding, Format, Register, X86_64, constants};
use netkiln_module::{Architecture, FrameChange, FrameRecord, Module, RelocationKind};

use crate::Error;
use crate::recording::Recording;
use crate::relocate::patch;

/// A description's length and its pointer to the common entry come before the function's address.
const ADDRESS_FIELD: usize = 8;

/// The contents of `.eh_frame`.
pub struct Frames {
    bytes: Vec<u8>,
    /// For each function, the offset of the field that takes its distance from that field.
    pub fields: Vec<usize>,
}

impl Frames {
    /// With distances of 32 bits.
    pub fn new(module: &Module) -> Result<Frames, Error> {
        Frames::encode(module, constants::DW_EH_PE_sdata4, |frame| frame)
    }

    /// With distances of 64 bits, since linkers of Mach-O drop or misread the narrower kind. They
    /// are filled in by [`Frames::linked_wide`].
    pub fn wide(module: &Module) -> Result<Frames, Error> {
        Frames::encode(module, constants::DW_EH_PE_absptr, without_epilogue)
    }

    fn encode(
        module: &Module,
        width: constants::DwEhPe,
        kept: fn(&[FrameRecord]) -> &[FrameRecord],
    ) -> Result<Frames, Error> {
        let mut table = FrameTable::default();
        let common = table.add_cie(at_entry(module.architecture, width));
        for (symbol, function) in module.functions.iter().enumerate() {
            let mut description =
                FrameDescriptionEntry::new(Address::Symbol { symbol, addend: 0 }, function.size);
            for record in kept(&function.frame) {
                let instruction = match record.change {
                    FrameChange::Base { register, above } => {
                        CallFrameInstruction::Cfa(Register(register), above)
                    }
                    FrameChange::Saved { register, below } => {
                        CallFrameInstruction::Offset(Register(register), -below)
                    }
                    FrameChange::Prologue(_) => continue,
                };
                description.add_instruction(record.offset, instruction);
            }
            table.add_fde(common, description);
        }
        let mut section = EhFrame(Recording::new());
        table.write_eh_frame(&mut section).map_err(|error| Error::Encoding(error.to_string()))?;
        let Recording { bytes, relocations } = section.0;
        Ok(Frames {
            bytes: bytes.into_vec(),
            fields: relocations.iter().map(|field| field.offset).collect(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes for `address`, given that of the code.
    pub fn linked(&self, module: &Module, text: u64, address: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = self.bytes().to_vec();
        for (&field, function) in self.fields.iter().zip(&module.functions) {
            let target = text + u64::from(function.offset);
            patch(&mut bytes, address, field, RelocationKind::Relative32, target as i64)?;
        }
        Ok(bytes)
    }

    pub fn linked_wide(&self, module: &Module, text: u64, address: u64) -> Vec<u8> {
        let mut bytes = self.bytes().to_vec();
        for (&field, function) in self.fields.iter().zip(&module.functions) {
            let distance = (text + u64::from(function.offset)).wrapping_sub(address + field as u64);
            bytes[field..field + 8].copy_from_slice(&distance.to_le_bytes());
        }
        bytes
    }

    /// The contents of `.eh_frame_hdr` at `address`: a table for binary search, given sorted
    /// function addresses.
    pub fn search_table(
        &self,
        address: u64,
        frames_address: u64,
        functions: impl Iterator<Item = u64>,
    ) -> Vec<u8> {
        let signed = constants::DW_EH_PE_sdata4;
        let encodings = [
            constants::DW_EH_PE_pcrel | signed,
            constants::DW_EH_PE_udata4,
            constants::DW_EH_PE_datarel | signed,
        ];
        let version = 1;
        let mut words = vec![frames_address.wrapping_sub(address + 4), self.fields.len() as u64];
        for (function, field) in functions.zip(&self.fields) {
            let description = frames_address + (field - ADDRESS_FIELD) as u64;
            words.extend([function.wrapping_sub(address), description.wrapping_sub(address)]);
        }
        let header = [version].into_iter().chain(encodings.map(|encoding| encoding.0));
        header.chain(words.into_iter().flat_map(|word| (word as u32).to_le_bytes())).collect()
    }
}

/// Apple's linker makes one compact entry for the whole of a function from the state after its last
/// record, so that must be the state of its body. As with Apple's compiler, the `ret` itself is
/// then not described.
fn without_epilogue(frame: &[FrameRecord]) -> &[FrameRecord] {
    match frame {
        [body @ .., FrameRecord { change: FrameChange::Base { .. }, .. }] => body,
        _ => frame,
    }
}

/// The state of a frame at a function's first instruction.
fn at_entry(architecture: Architecture, width: constants::DwEhPe) -> CommonInformationEntry {
    let encoding = Encoding { format: Format::Dwarf32, version: 1, address_size: 8 };
    let mut entry;
    match architecture {
        Architecture::X86_64 => {
            entry = CommonInformationEntry::new(encoding, 1, -8, X86_64::RA);
            entry.add_instruction(CallFrameInstruction::Cfa(X86_64::RSP, 8));
            entry.add_instruction(CallFrameInstruction::Offset(X86_64::RA, -8));
        }
        Architecture::Arm64 => {
            entry = CommonInformationEntry::new(encoding, 4, -8, AArch64::X30);
            entry.add_instruction(CallFrameInstruction::Cfa(AArch64::SP, 0));
        }
    }
    entry.fde_address_encoding = constants::DW_EH_PE_pcrel | width;
    entry
}
