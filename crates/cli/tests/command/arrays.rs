//! Arrays as NumPy writes them.

use std::io::Write;

use crate::support::{Folder, assert_mentions, npy};

const IDENTITY: &str = "kiln 1\ninput %x \"a/b:0\": i16[2,3]\noutput \"y\" = %x\n";

#[test]
fn every_layout_of_an_array_reads_alike() {
    let folder = Folder::new();
    folder.write("model.kiln", IDENTITY);
    let plain = npy("<i2", false, "2, 3", &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 0, 1]);
    folder.write("plain.npy", &plain);
    folder.write("big.npy", npy(">i2", false, "2, 3", &[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 1, 0]));
    folder.write("fortran.npy", npy("<i2", true, "2, 3", &[1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 0, 1]));
    let mut archive =
        zip::ZipWriter::new(std::fs::File::create(folder.path("packed.npz")).unwrap());
    let deflated = zip::write::SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("a/b:0.npy", deflated).unwrap();
    archive.write_all(&plain).unwrap();
    archive.finish().unwrap();
    for given in [
        "--input a/b:0=plain.npy",
        "--input a/b:0=big.npy",
        "--input a/b:0=fortran.npy",
        "--inputs packed.npz",
    ] {
        assert_mentions(
            &folder.netkiln(&format!("run model.kiln {given}")),
            &["int16[2, 3]  1 2 3 4 5 256"],
        );
    }
}

#[test]
fn a_name_that_an_archive_cannot_hold_is_refused() {
    let folder = Folder::new();
    folder.write("model.kiln", IDENTITY.replace("\"y\"", "\"y\\0z\""));
    folder.write("x.npy", npy("<i2", false, "2, 3", &[0; 12]));
    assert_mentions(
        &folder.refusal("run model.kiln --input a/b:0=x.npy --outputs out.npz"),
        &["cannot hold", "y\\0z"],
    );
}
