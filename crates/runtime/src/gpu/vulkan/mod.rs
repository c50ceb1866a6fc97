//! Carries out a manifest through Vulkan 1.1. The library finds the system's loader at init, so it
//! needs none to be linked or loaded.

mod api;
mod commands;
mod device;
mod host;
mod objects;
mod tables;

use netkiln_kernel::{Machine, Program};

use super::manifest::{FIRST_BATCH, LOAD, Manifest};
use super::state::{self, Device};
use host::{Entry, Host};

pub fn add(program: &mut Program, machine: &Machine, manifest: &Manifest, trace: bool) -> Device {
    let host = Host::new(program, machine, manifest, trace);
    let open = host.define("open", |f, [choice]| {
        state::initialize(&mut host.program.borrow_mut(), manifest, f.state, host.bytes());
        host.open_instance(f);
        host.choose(f, choice);
        f.if_ok(|| host.open_device(f));
        host.create_pipelines(f);
        host.create_commands(f);
        f.report();
        None
    });
    let copy = host.add_copy();
    let (load, submit) = (host.add_load(copy), host.add_submit(copy));
    let run = host.define("run", |f, [command, step]| {
        let b = f.b;
        f.if_ok(|| {
            let is_new = f.get(Entry::Staging).eq(0);
            b.when(command.eq(LOAD) & is_new, || _ = b.call(load, &[f.context], None));
            b.when(command.ne(LOAD), || {
                b.call(submit, &[f.context, command - FIRST_BATCH, step], None);
            });
        });
        f.report();
        None
    });
    let close = host.define("close", |f, []| {
        host.destroy(f);
        None
    });
    let name = host.define("name", |f, []| Some(f.address(Entry::Name, 0)));
    Device { open, run, close, name, bytes: host.bytes() }
}
