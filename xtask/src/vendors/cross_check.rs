//! `cargo check` of the whole workspace for another operating system.

use anyhow::{Context, Result};

use super::{Unavailable, Vendors};
use crate::packages::PackageSource;
use crate::process::run;
use crate::workspace::cargo_at;

pub const WINDOWS: &str = "x86_64-pc-windows-msvc";
pub const MACOS: &str = "aarch64-apple-darwin";

/// A standard library works only with the very compiler that built it, so the compiler is fetched too.
const TOOLCHAIN: PackageSource = PackageSource::CondaForge(&[
    "rust=1.96.0",
    "rust-std-x86_64-pc-windows-msvc=1.96.0",
    "rust-std-aarch64-apple-darwin=1.96.0",
]);

pub fn check(vendors: &Vendors, target: &str) -> Result<String> {
    let toolchain = vendors.store.get("rust-1.96.0", TOOLCHAIN).context(Unavailable("Rust for other systems"))?;
    let stub = vendors.workspace.root.join("xtask/src/vendors/stub_cc.sh");

    let mut cargo = cargo_at(toolchain.join("bin/cargo"));
    cargo.args(["check", "--workspace", "--all-targets", "--keep-going", "--target", target]);
    cargo.arg("--target-dir").arg(vendors.folder.join("check")).current_dir(&vendors.workspace.root);
    // Only build scripts and macros are run, and optimising them takes longer than that.
    cargo.args(["--config", "profile.dev.opt-level=0", "--config", "profile.dev.package.\"*\".opt-level=0"]);
    cargo.env("RUSTC", toolchain.join("bin/rustc")).env("CARGO_INCREMENTAL", "0");
    for tool in ["CC", "AR"] {
        cargo.env(format!("{tool}_{}", target.replace('-', "_")), &stub);
    }
    // Or else the build scripts of aws-lc-sys and PyO3 look for NASM and for the other system's Python.
    run(cargo.env("AWS_LC_SYS_PREBUILT_NASM", "1").env("PYO3_NO_PYTHON", "1"))?;
    Ok(format!("the workspace and its tests type-check for {target}; its dependencies' C is not compiled"))
}
