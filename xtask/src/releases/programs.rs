//! A release's examples, and the Rust code of its manual.
//!
//! They become the modules of one program, which rustc links against the libraries that cargo has built for the
//! workspace. So a release costs one small crate and one link, and no dependency is compiled again.

use std::env;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Sandbox, entries, read};
use crate::process::{output_of, run};
use crate::workspace::build_libraries;

/// What the programs may use.
const CRATES: [&str; 5] = ["singlet", "singlet_models", "bytemuck", "png", "pollster"];

/// Copies the examples and the manual's code from the workspace at `root` into `release`.
pub fn record(root: &Path, release: &Path) -> Result<()> {
    let examples = entries(&root.join("crates"))?.into_iter().map(|folder| folder.join("examples"));
    for folder in examples.filter(|folder| folder.is_dir()) {
        for example in files(&folder, "rs")? {
            fs::copy(&example, release.join(format!("example_{}.rs", module_name(&example))))?;
        }
    }
    for page in files(&root.join("docs"), "md")?.into_iter().chain([root.join("README.md")]) {
        for (number, code) in (1..).zip(rust_blocks(&read(&page)?)) {
            fs::write(release.join(format!("manual_{}_{number}.rs", module_name(&page))), code)?;
        }
    }
    Ok(())
}

/// Builds all the programs of `release`, and runs those that have a `main`.
pub fn check(release: &Path, sandbox: &Sandbox) -> Result<String> {
    sandbox.empty()?;
    let sources = files(release, "rs")?;
    let (mut root, mut runnable) = (String::new(), Vec::new());
    for source in &sources {
        let (name, mut code) = (module_name(source), read(source)?);
        if code.lines().any(|line| line.starts_with("fn main()")) {
            code.push_str("\npub fn start() -> std::process::ExitCode { std::process::Termination::report(main()) }\n");
            runnable.push(name.clone());
        }
        fs::write(sandbox.folder.join(format!("{name}.rs")), code)?;
        writeln!(root, "mod {name};")?;
    }
    ensure!(!runnable.is_empty(), "{} has no program to run", release.display());
    // A variable picks the program, since the arguments are the program's own.
    writeln!(root, "fn main() -> std::process::ExitCode {{ match &*std::env::var(\"PROGRAM\").unwrap() {{")?;
    runnable.iter().try_for_each(|name| writeln!(root, "{name:?} => {name}::start(),"))?;
    writeln!(root, "_ => unreachable!() }} }}")?;

    let executable = compile(&root, &sandbox.folder)?;
    for name in &runnable {
        output_of(sandbox.command(&executable).env("PROGRAM", name)).with_context(|| format!("running {name}.rs"))?;
    }
    Ok(format!("{} built, {} run", sources.len(), runnable.len()))
}

fn compile(root: &str, folder: &Path) -> Result<PathBuf> {
    let (source, executable) = (folder.join("main.rs"), folder.join(format!("programs{}", env::consts::EXE_SUFFIX)));
    fs::write(&source, root)?;
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    // A deprecation breaks no program.
    rustc.args(["--edition=2024", "--cap-lints=allow", "-o"]).arg(&executable).arg(&source);

    let libraries = build_libraries()?;
    for name in CRATES {
        let library = libraries.iter().find(|library| library.name == name);
        let path = &library.with_context(|| format!("cargo built no library `{name}`"))?.path;
        rustc.arg("--extern").arg(format!("{name}={}", path.display()));
    }
    let mut folders: Vec<&Path> = libraries.iter().filter_map(|library| library.path.parent()).collect();
    folders.sort();
    folders.dedup();
    rustc.args(folders.into_iter().map(|folder| format!("-Ldependency={}", folder.display())));
    run(&mut rustc).map(|()| executable)
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| path.extension().is_some_and(|own| own == extension));
    Ok(paths)
}

fn module_name(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_")
}

/// The code of each block that is fenced as Rust.
fn rust_blocks(page: &str) -> Vec<String> {
    let (mut blocks, mut lines) = (Vec::new(), page.lines());
    while lines.any(|line| line.starts_with("```rust")) {
        let code = lines.by_ref().take_while(|line| !line.starts_with("```"));
        blocks.push(code.flat_map(|line| [line, "\n"]).collect());
    }
    blocks
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_rust_is_taken_from_a_page() {
        let page = "Text\n```rust\nfn a() {}\n```\n```sh\nls\n```\n```rust\nuse b;\n\nfn c() {}\n```\n";
        assert_eq!(super::rust_blocks(page), ["fn a() {}\n", "use b;\n\nfn c() {}\n"]);
    }
}
