//! Calls to cargo, and the programs that they build.
//!
//! Every development build here covers the whole workspace and its dev-dependencies. Cargo then resolves features one way, and
//! compiles each dependency once however the tasks are combined.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::output_of;

/// What the `mpi` feature changes, and what tests it.
pub const WITH_MPI: [&str; 4] = ["--workspace", "--features=mpi", "--bin=singlet", "--test=parallel"];

/// The build that every task starts with. Asking for examples is the cheapest way to bring the dev-dependencies' features in.
const BUILD_CLI: [&str; 5] = ["build", "--workspace", "--bin", "singlet", "--examples"];

/// Where the sources and the build are.
pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
}

/// A program that cargo built.
pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    pub package_dir: PathBuf,
    pub is_test: bool,
}

/// A library that cargo built.
pub struct Library {
    pub name: String,
    pub path: PathBuf,
}

impl Workspace {
    /// The workspace around the current directory.
    pub fn find() -> Result<Self> {
        let metadata = output_of(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_str(&metadata).context("reading cargo's metadata")?;
        let path = |key: &str| metadata[key].as_str().map(PathBuf::from).context("cargo's metadata lacks a path");
        Ok(Self { root: path("workspace_root")?, target: path("target_directory")? })
    }
}

/// Cargo, without the variables that `cargo run` set to describe xtask. Some build scripts watch those, and would
/// run again, with everything that depends on them, whenever a build by hand came between two tasks.
pub fn cargo() -> Command {
    cargo_at(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// The same for the cargo of another toolchain.
pub fn cargo_at(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            command.env_remove(name);
        }
    }
    command
}

/// Builds the `singlet` binary and returns its path.
pub fn build_cli() -> Result<PathBuf> {
    cli_among(build(&BUILD_CLI)?)
}

/// The libraries that [`build_cli`] builds on its way.
pub fn build_libraries() -> Result<Vec<Library>> {
    Ok(messages_of(&BUILD_CLI)?.lines().filter_map(library_in).collect())
}

/// Builds the PyTorch device's extension module and returns its path.
pub fn build_torch_module() -> Result<PathBuf> {
    let name = format!("{}singlet_torch{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX);
    let messages = messages_of(&[&BUILD_CLI[..], &["--lib"]].concat())?;
    let built = messages.lines().filter_map(|message| serde_json::from_str::<Value>(message).ok());
    let mut files = built.filter_map(|message| message["filenames"][0].as_str().map(PathBuf::from));
    files.find(|file| file.ends_with(&name)).context("cargo built no `singlet_torch`")
}

/// Builds one program of the `shader-tools` package. With `beside_cli` it shares [`build_cli`]'s dependencies, and
/// otherwise nothing of Singlet is built.
pub fn build_shader_tool(name: &str, beside_cli: bool) -> Result<PathBuf> {
    let scope: &[&str] = if beside_cli { &BUILD_CLI } else { &["build", "--package", "shader-tools"] };
    let built = build(&[scope, &["--bin", name]].concat())?;
    let tool = built.into_iter().find(|program| program.name == name);
    tool.map(|tool| tool.path).with_context(|| format!("cargo built no `{name}`"))
}

/// The `singlet` binary as users build it.
pub fn build_release_cli() -> Result<PathBuf> {
    cli_among(build(&["build", "--release", "--package", "singlet-cli"])?)
}

/// Builds the `singlet` binary with the `mpi` feature, and the tests of that.
pub fn build_with_mpi() -> Result<(PathBuf, Executable)> {
    let (mut tests, programs): (Vec<_>, _) =
        build(&[&["build"], &WITH_MPI[..]].concat())?.into_iter().partition(|program| program.is_test);
    Ok((cli_among(programs)?, tests.pop().context("cargo built no tests of the `mpi` feature")?))
}

fn cli_among(built: Vec<Executable>) -> Result<PathBuf> {
    built.into_iter().find(|program| program.name == "singlet").map(|cli| cli.path).context("cargo built no `singlet`")
}

/// Builds the test binaries of every crate.
pub fn build_tests() -> Result<Vec<Executable>> {
    let mut tests = build(&["test", "--workspace", "--no-run"])?;
    tests.retain(|program| program.is_test);
    tests.sort_by(|a, b| (&a.package_dir, &a.name).cmp(&(&b.package_dir, &b.name)));
    Ok(tests)
}

fn build(arguments: &[&str]) -> Result<Vec<Executable>> {
    Ok(messages_of(arguments)?.lines().filter_map(executable_in).collect())
}

/// Runs a build, and returns its messages: one JSON object on each line.
fn messages_of(arguments: &[&str]) -> Result<String> {
    output_of(cargo().args(arguments).arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()))
}

fn library_in(message: &str) -> Option<Library> {
    let message: Value = serde_json::from_str(message).ok()?;
    let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
    let path = files.find(|file| file.ends_with(".rlib"))?.into();
    Some(Library { name: message["target"]["name"].as_str()?.to_owned(), path })
}

fn executable_in(message: &str) -> Option<Executable> {
    let message: Value = serde_json::from_str(message).ok()?;
    Some(Executable {
        name: message["target"]["name"].as_str()?.to_owned(),
        path: message["executable"].as_str()?.into(),
        package_dir: Path::new(message["manifest_path"].as_str()?).parent()?.to_owned(),
        is_test: message["profile"]["test"].as_bool()?,
    })
}
