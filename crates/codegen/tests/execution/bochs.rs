//! An emulated PC with no system but `firmware.s`, for x86-64 code that this machine may be unable
//! to run.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use object::{Object, ObjectSymbol};

pub const PAGE: usize = 4096;
/// A model of CPU that has all of `x86-64-v4`.
pub const WITH_AVX512: &str = "tigerlake";

/// Where `firmware.s` has room for a library, and for a call's memory.
const LIBRARY_ADDRESS: usize = 0x100_0000;
const MEMORY_ADDRESS: usize = 0x1000_1000;
/// A disk has whole cylinders.
const DISK_BYTES: u64 = 1000 * 16 * 63 * 512;

const CONFIGURATION: &str = "
megs: 320
cpu: model=MODEL, ips=1000000, reset_on_triple_fault=0
romimage: file=firmware
ata0-master: type=disk, path=disk, mode=flat
display_library: term
speaker: enabled=0
sound: driver=dummy
magic_break: enabled=1
port_e9_hack: enabled=1
panic: action=fatal
log: log
";

/// Between runs it waits in its debugger, so that one boot serves any number of them.
pub struct Bochs {
    process: Child,
    printed: BufReader<ChildStdout>,
    disk: File,
    /// Where the next record goes.
    end: u64,
    folder: tempfile::TempDir,
}

impl Bochs {
    pub fn boot(cpu_model: &str) -> Bochs {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::write(path("firmware.s"), include_str!("firmware.s")).unwrap();
        fs::write(path("configuration"), CONFIGURATION.replace("MODEL", cpu_model)).unwrap();
        let disk = File::create_new(path("disk")).unwrap();
        disk.set_len(DISK_BYTES).unwrap();
        let script = "exec 2> messages; as firmware.s -o firmware.o; \
            objcopy -O binary -j .text firmware.o firmware
                      TERM=vt100 exec bochs -q -f configuration";
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        Bochs {
            printed: BufReader::new(process.stdout.take().unwrap()),
            process,
            disk,
            end: 0,
            folder,
        }
    }

    /// Has the next run load a shared library that imports nothing. Gives the address of each
    /// export.
    pub fn load(&mut self, library: &[u8]) -> HashMap<String, usize> {
        // In our libraries, an address is also an offset in the file.
        self.record(library, LIBRARY_ADDRESS, 0);
        let file = object::File::parse(library).unwrap();
        let exports = file.dynamic_symbols().filter(|symbol| symbol.is_definition());
        exports
            .map(|symbol| {
                (symbol.name().unwrap().to_owned(), LIBRARY_ADDRESS + symbol.address() as usize)
            })
            .collect()
    }

    /// Has the next run load `contents`, and call `function` on them unless it is 0. Gives their
    /// place on the disk.
    pub fn record(&mut self, contents: &[u8], address: usize, function: usize) -> u64 {
        let (pages, start) = (contents.len().div_ceil(PAGE), self.end + PAGE as u64);
        let header = [pages, address, function].map(|word| (word as u32).to_le_bytes());
        self.disk.write_all_at(header.as_flattened(), self.end).unwrap();
        self.disk.write_all_at(contents, start).unwrap();
        self.end = start + (pages * PAGE) as u64;
        start
    }

    /// Calls each function on its memory. A fault ends the machine, and gives the end of its log.
    pub fn run(&mut self, calls: Vec<(usize, &mut [u8])>) -> Result<(), String> {
        let starts: Vec<u64> = calls
            .iter()
            .map(|(function, memory)| self.record(memory, MEMORY_ADDRESS, *function))
            .collect();
        self.record(&[], 0, 0);
        self.end = 0;
        let is_running = self.process.stdin.as_ref().unwrap().write_all(b"continue\n").is_ok();
        if !is_running
            || !(&mut self.printed).split(b'\n').any(|line| line.unwrap().ends_with(b"finished"))
        {
            let tail = Command::new("tail")
                .args(["-n", "40", "messages", "log"])
                .current_dir(&self.folder)
                .output();
            return Err(format!(
                "Bochs stopped:\n{}",
                String::from_utf8_lossy(&tail.unwrap().stdout)
            ));
        }
        calls
            .into_iter()
            .zip(starts)
            .for_each(|((_, memory), start)| self.disk.read_exact_at(memory, start).unwrap());
        Ok(())
    }
}

impl Drop for Bochs {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
