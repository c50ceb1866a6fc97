//! Runs libraries for other CPUs: under `qemu-user` from a host in C, and under Bochs with no system at all.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::{Call, PAGE};

pub const ARM64_COMPILER: &str = "aarch64-linux-gnu-gcc";
pub const ARM64_EMULATOR: &str = "qemu-aarch64 -L /usr/aarch64-linux-gnu";

/// Runs a command that has to succeed without a warning.
pub fn shell(folder: &Path, command: &str) -> Vec<u8> {
    let output = Command::new("sh").args(["-c", command]).current_dir(folder).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{command}: {}\n{errors}", output.status);
    output.stdout
}

pub fn run_arm64(library: &[u8], calls: &mut [Call]) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut input = Vec::new();
    for Call { name, memory } in calls.iter() {
        input.extend(format!("{name}\n{}\n", memory.len()).bytes());
        input.extend(memory);
    }
    for (name, bytes) in [("host.c", &include_bytes!("host.c")[..]), ("library.so", library), ("input", &input)] {
        fs::write(folder.join(name), bytes).unwrap();
    }
    let output = shell(folder, &format!("{ARM64_COMPILER} host.c -o host && {ARM64_EMULATOR} ./host < input"));
    let mut rest = &output[..];
    for call in calls {
        call.memory = rest.split_off(..call.memory.len()).unwrap().to_vec();
    }
}

const BOCHS: &str = "
megs: 128
cpu: model=tigerlake, ips=1000000, reset_on_triple_fault=0
romimage: file=firmware
ata0-master: type=disk, path=disk, mode=flat
display_library: term
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: log
";

/// Where `firmware.s` has room for the code, and for a call's memory.
const LIBRARY_ADDRESS: usize = 0x100_0000;
const MEMORY_ADDRESS: usize = 0x400_1000;
/// A disk has whole cylinders.
const CYLINDER: usize = 16 * 63 * 512;

/// Runs x86-64 code that imports nothing under Bochs, which has AVX-512.
pub fn run_avx512(library: &[u8], calls: &mut [Call]) {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let files =
        [("firmware.s", &include_bytes!("firmware.s")[..]), ("library.so", library), ("config", BOCHS.as_bytes())];
    files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    let symbols = String::from_utf8(shell(folder, "nm --dynamic --defined-only library.so")).unwrap();
    let symbols: HashMap<_, _> =
        symbols.lines().filter_map(|line| line.split_once(" T ")).map(|(at, name)| (name, at)).collect();

    let mut disk = Vec::new();
    let mut record = |contents: &[u8], address: usize, function: usize| {
        disk.extend(
            [contents.len().div_ceil(PAGE), address, function].map(|word| (word as u32).to_le_bytes()).concat(),
        );
        let start = disk.len().next_multiple_of(PAGE);
        disk.resize(start, 0);
        disk.extend(contents);
        disk.resize(disk.len().next_multiple_of(PAGE), 0);
        start
    };
    // In our libraries, an address is also an offset in the file.
    record(library, LIBRARY_ADDRESS, 0);
    let function = |call: &Call| LIBRARY_ADDRESS + usize::from_str_radix(symbols[call.name.as_str()], 16).unwrap();
    let starts: Vec<usize> = calls.iter().map(|call| record(&call.memory, MEMORY_ADDRESS, function(call))).collect();
    record(&[], 0, 0);
    disk.resize(disk.len().next_multiple_of(CYLINDER), 0);
    fs::write(folder.join("disk"), disk).unwrap();

    shell(folder, "as firmware.s -o firmware.o && objcopy -O binary -j .text firmware.o firmware");
    // Bochs starts in its debugger, and counts a shutdown as a failure.
    let log = shell(folder, "echo c | TERM=vt100 bochs -q -f config > screen 2>&1; tail -q -n 50 screen log");
    let log = String::from_utf8_lossy(&log);
    assert!(log.contains("shutdown requested"), "{log}");
    let disk = fs::read(folder.join("disk")).unwrap();
    for (call, start) in calls.iter_mut().zip(starts) {
        call.memory = disk[start..][..call.memory.len()].to_vec();
    }
}
