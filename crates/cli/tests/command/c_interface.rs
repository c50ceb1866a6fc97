//! The generated C interface, from C.

use crate::support::Folder;

#[test]
fn a_c_caller_finds_the_interface_as_documented() {
    let folder = Folder::new();
    folder.write("tally.kiln", include_str!("../c/tally.kiln"));
    folder.write("caller.c", include_str!("../c/caller.c"));
    folder.netkiln("build tally.kiln -o libtally.so");
    let printed = folder.shell("cc -Wall -Werror caller.c libtally.so -pthread -lm -Wl,-rpath,. -o caller; ./caller");
    assert_eq!(printed, "all hold\n");
}
