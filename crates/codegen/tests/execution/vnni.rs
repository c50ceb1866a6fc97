//! Lets code for AVX-VNNI run under Bochs 2.7, in which no model of CPU has it but one has AVX-512
//! VNNI.
//!
//! Each of its instructions becomes a jump to the twin that AVX-512 has for 256 bits, with the
//! operands that the disassembler read from it. Every other instruction runs as it was built,
//! except that `cpuid` reports the feature.

use iced_x86::{Code, Decoder, DecoderOptions, Encoder, EncodingKind, Instruction, Mnemonic};
use object::{Object, ObjectSection};

const JUMP_BYTES: usize = 5;

const CPUID_WITH_AVX_VNNI: [&[u8]; 8] = [
    &[0x83, 0xf8, 7],    // cmp eax, 7
    &[0x75, 12],         // jne to the last
    &[0x83, 0xf9, 1],    // cmp ecx, 1
    &[0x75, 7],          // jne to the last
    &[0x0f, 0xa2],       // cpuid
    &[0x83, 0xc8, 0x10], // or eax, AVX-VNNI
    &[0xeb, 2],          // jmp past the last
    &[0x0f, 0xa2],       // cpuid
];

fn encode(instruction: &Instruction, address: usize) -> Vec<u8> {
    let mut encoder = Encoder::new(64);
    encoder.encode(instruction, address as u64).unwrap();
    encoder.take_buffer()
}

fn jump(from: usize, to: usize) -> Vec<u8> {
    encode(&Instruction::with_branch(Code::Jmp_rel32_64, to as u64).unwrap(), from)
}

/// A library, in which an address is also an offset, with the twins appended.
pub fn as_evex(library: &[u8]) -> Vec<u8> {
    let file = object::File::parse(library).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let mut decoder =
        Decoder::with_ip(64, text.data().unwrap(), text.address(), DecoderOptions::NONE);
    let mut image = library.to_vec();
    while decoder.can_decode() {
        let mut instruction = decoder.decode();
        assert!(!instruction.is_invalid(), "there is no instruction at {:#x}", instruction.ip());
        assert!(
            instruction.op_code().encoding() != EncodingKind::EVEX,
            "this level has no {instruction:?}"
        );
        let (start, detour) = (instruction.ip() as usize, image.len());
        match instruction.mnemonic() {
            Mnemonic::Vpdpbusd | Mnemonic::Vpdpwssd => {
                instruction.set_code(match instruction.code() {
                    Code::VEX_Vpdpbusd_ymm_ymm_ymmm256 => {
                        Code::EVEX_Vpdpbusd_ymm_k1z_ymm_ymmm256b32
                    }
                    Code::VEX_Vpdpwssd_ymm_ymm_ymmm256 => {
                        Code::EVEX_Vpdpwssd_ymm_k1z_ymm_ymmm256b32
                    }
                    other => panic!("{other:?} does not fill a vector"),
                });
                image.extend(encode(&instruction, detour));
            }
            // It is shorter than a jump, so the test of its result moves with it.
            Mnemonic::Cpuid => {
                image.extend(CPUID_WITH_AVX_VNNI.concat());
                while (decoder.ip() as usize) < start + JUMP_BYTES {
                    image.extend(encode(&decoder.decode(), image.len()));
                }
            }
            _ => continue,
        }
        image.extend(jump(image.len(), decoder.ip() as usize));
        image[start..][..JUMP_BYTES].copy_from_slice(&jump(start, detour));
    }
    image
}
