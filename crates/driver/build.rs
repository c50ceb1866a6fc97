//! Tells the crate which triple it runs on.

fn main() {
    println!(
        "cargo::rustc-env=NETKILN_HOST={}",
        std::env::var("TARGET").expect("Cargo sets TARGET")
    );
    println!("cargo::rerun-if-changed=build.rs");
}
