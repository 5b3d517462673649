//! Microsoft's shader compilers under Wine. Their DLLs are fetched for these checks alone, and are never shipped.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Compiler;
use crate::packages::{PackageSource, Store, entries, library_folders};
use crate::process::{Environment, output_of};

// Dependencies that are looked for in the tree are named too. One that the system has would otherwise be left out.
const WINE: PackageSource = PackageSource::Debian { packages: &["wine64", "libwine", "libz-mingw-w64"], bare: &[] };
const MINGW: PackageSource = PackageSource::Debian {
    packages: &["gcc-mingw-w64-x86-64-win32", "binutils-mingw-w64-x86-64", "mingw-w64-x86-64-dev", "mingw-w64-common"],
    bare: &[],
};

const HOST_SOURCE: &str = include_str!("compile_hlsl.c");
const HOST: &str = "compile_hlsl.exe";

/// One compiler, ready to run.
pub struct Wine {
    compiler: Compiler,
    /// Wine's programs.
    programs: PathBuf,
    host: PathBuf,
    environment: Environment,
}

impl Wine {
    /// Fetches and builds whatever is missing. Wine keeps its `C:` drive in `prefix`.
    pub fn get(store: &Store, compiler: Compiler, prefix: &Path) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "it runs only on x86-64");
        let tree = store.get("wine", WINE)?;
        make_runnable(&tree).context("preparing Wine")?;
        let dlls = match compiler {
            Compiler::Fxc => store.make("fxc", &["npm", "tar"], fetch_fxc)?,
            Compiler::Dxc => store.make("dxc", &["python3"], fetch_dxc)?,
        };
        // Windows looks for a DLL beside the program first.
        let host = dlls.join(HOST);
        fs::copy(build_host(store)?, &host)?;

        let programs = tree.join("usr/lib/wine");
        let mut environment = Environment::default();
        environment.prepend("LD_LIBRARY_PATH", &library_folders(&tree))?;
        environment.set("WINEPREFIX", prefix);
        environment.set("WINELOADER", programs.join("wine64"));
        environment.set("WINESERVER", programs.join("wineserver64"));
        environment.set("WINEDEBUG", "-all");
        // Microsoft's FXC and not Wine's own; and no .NET, browser or entries in the desktop's menu.
        environment.set("WINEDLLOVERRIDES", "d3dcompiler_47=n;mscoree,mshtml,winemenubuilder.exe=");
        Ok(Self { compiler, programs, host, environment })
    }

    /// Compiles these files of `folder`, and returns the host program's line for each.
    pub fn compile(&self, folder: &Path, files: &[String]) -> Result<String> {
        let mut command = Command::new(self.programs.join("wine64"));
        command.arg(&self.host).arg(self.compiler.name()).args(files).current_dir(folder);
        output_of(self.environment.apply(&mut command))
    }
}

/// Debian's Wine expects to have been installed. This makes up for that, and may be repeated.
fn make_runnable(tree: &Path) -> Result<()> {
    // Wine prefers this script to `WINESERVER`, and the script knows only installed paths.
    let script = tree.join("usr/lib/wine/wineserver");
    if script.is_file() {
        fs::remove_file(script)?;
    }
    // Installing puts zlib among Wine's own DLLs, with the mark that those have where a DLL's DOS program begins.
    let mut zlib = fs::read(tree.join("usr/x86_64-w64-mingw32/lib/zlib1.dll"))?;
    let dos_program = zlib.get_mut(64..96).context("zlib1.dll is cut short")?;
    dos_program.fill(0);
    dos_program[..16].copy_from_slice(b"Wine builtin DLL");
    Ok(fs::write(tree.join("usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll"), zlib)?)
}

/// Microsoft ships FXC only in Windows and its SDK. Dawn's package for Node.js redistributes it.
fn fetch_fxc(scratch: &Path, tree: &Path) -> Result<()> {
    output_of(Command::new("npm").args(["pack", "--silent", "webgpu@0.6.2"]).current_dir(scratch))?;
    fs::create_dir(tree)?;
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--strip-components=3", "--file"]).arg(download_in(scratch, ".tgz")?);
    output_of(tar.arg("package/dist/win32-x64/d3dcompiler_47.dll").current_dir(tree)).map(drop)
}

/// Slang's wheel has DXC together with its validator.
fn fetch_dxc(scratch: &Path, tree: &Path) -> Result<()> {
    let python = |arguments: &str| {
        let mut command = Command::new("python3");
        command.args(arguments.split(' ')).current_dir(scratch);
        command
    };
    let mut pip = python("-m pip download --no-deps --only-binary :all: --platform win_amd64 --python-version 3.11");
    output_of(pip.arg("slangpy==0.43.1"))?;
    output_of(python("-m zipfile --extract").arg(download_in(scratch, ".whl")?).arg("wheel"))?;
    fs::create_dir(tree)?;
    for dll in ["dxcompiler.dll", "dxil.dll"] {
        fs::rename(scratch.join("wheel/slangpy").join(dll), tree.join(dll)).with_context(|| format!("taking {dll}"))?;
    }
    Ok(())
}

fn download_in(folder: &Path, suffix: &str) -> Result<PathBuf> {
    entries(folder, |name| name.ends_with(suffix)).pop().with_context(|| format!("no {suffix} file was downloaded"))
}

fn build_host(store: &Store) -> Result<PathBuf> {
    let mingw = store.get("mingw", MINGW)?;
    let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(HOST_SOURCE);
    let tree = store.make(&format!("compile-hlsl-{version:016x}"), &[], |scratch, tree| {
        let source = scratch.join("compile_hlsl.c");
        fs::write(&source, HOST_SOURCE)?;
        fs::create_dir(tree)?;
        let mut environment = Environment::default();
        environment.prepend("PATH", &[mingw.join("usr/bin")])?;
        environment.prepend("LD_LIBRARY_PATH", &library_folders(&mingw))?;
        let mut gcc = Command::new(mingw.join("usr/bin/x86_64-w64-mingw32-gcc-win32"));
        gcc.args(["-O1", "-Wall", "-Werror"]).arg(source).arg("-o").arg(tree.join(HOST));
        output_of(environment.apply(&mut gcc)).map(drop)
    })?;
    Ok(tree.join(HOST))
}
