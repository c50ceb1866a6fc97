//! The generated C interface, from C.

use crate::support::Folder;

#[test]
fn a_c_caller_finds_the_interface_as_documented() {
    let folder = Folder::new();
    folder.write("tally.kiln", include_str!("../c/tally.kiln"));
    folder.write("caller.c", include_str!("../c/caller.c"));
    folder.netkiln("build tally.kiln -o libtally.so");
    let printed = folder.shell(
        "cc -Wall -Werror caller.c libtally.so -pthread -lm -Wl,-rpath,. -o caller; ./caller",
    );
    assert_eq!(printed, "all hold\n");
}

#[test]
fn a_weights_file_is_checked_and_used() {
    let folder = Folder::new();
    folder.write("weights.c", include_str!("../c/weights.c"));
    folder.write("blank.npy", crate::support::npy("<f4", false, "1, 1, 8, 8", &[0; 256]));
    folder.netkiln("build digits.onnx --dim batch=1 -o libdigits.so --weights-file");
    let printed =
        folder.shell("cc weights.c libdigits.so -Wl,-rpath,. -o caller; ./caller < digits.weights");
    let (statuses, first) = printed.rsplit_once(' ').unwrap();
    assert_eq!(statuses, "8 8 8 0 0");
    crate::support::assert_mentions(
        &folder.netkiln("run digits.onnx --input image=blank.npy"),
        &[&format!("]  {first} ")],
    );
}
