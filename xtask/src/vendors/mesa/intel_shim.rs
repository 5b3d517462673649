//! Builds Mesa's drm-shim for Intel, which Debian does not package. One call of gcc does it, where meson would want all
//! of Mesa's build dependencies.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::debian::Suite;
use crate::packages::Store;
use crate::process::output_of;

const LIBRARY: &str = "libintel_noop_drm_shim.so";

/// The lists below are for Mesa 25.0, which this suite keeps for good. The shim speaks the kernel's interface, so it
/// need not be as new as the driver.
const SUITE: &str = "trixie";

const FOLDERS: [&str; 10] = [
    "*/include",
    "*/src/c11",
    "*/src/compiler/*.h",
    "*/src/drm-shim",
    "*/src/intel/common",
    "*/src/intel/dev",
    "*/src/intel/genxml",
    "*/src/intel/isl",
    "*/src/intel/tools",
    "*/src/util",
];

const SOURCES: &str = "c11/impl/threads_posix.c drm-shim/device.c drm-shim/drm_shim.c \
    intel/dev/i915/intel_device_info.c intel/dev/intel_debug.c intel/dev/intel_device_info.c intel/dev/intel_wa.c \
    intel/tools/intel_noop_drm_shim.c no_json.c util/anon_file.c util/futex.c util/hash_table.c util/log.c \
    util/os_misc.c util/ralloc.c util/set.c util/simple_mtx.c util/u_call_once.c util/u_debug.c util/u_process.c \
    util/vma.c";

/// What meson would find on Linux with glibc.
const DEFINITIONS: &str = "_GNU_SOURCE NDEBUG PACKAGE_VERSION=\"25.0\" HAVE_ENDIAN_H HAVE_FUNC_ATTRIBUTE_VISIBILITY \
    HAVE_LIBDRM HAVE_LINUX_FUTEX_H HAVE_MEMFD_CREATE HAVE_PROGRAM_INVOCATION_NAME HAVE_PTHREAD HAVE_SECURE_GETENV \
    HAVE_STRUCT_TIMESPEC HAVE_SYSCONF MAJOR_IN_SYSMACROS USE_GCC_ATOMIC_BUILTINS";

/// Cards are named by their PCI id here, so the code that reads one from JSON, and its library, are left out.
const NO_JSON: &str = "int intel_device_info_from_json(const char *path, void *info) { return 0; }\n";

/// The path of the shim, which is built if it is not there.
pub fn get(store: &Store) -> Result<PathBuf> {
    Ok(store.make("intel-shim", &["apt-get", "tar", "python3", "gcc"], build)?.join(LIBRARY))
}

fn build(scratch: &Path, tree: &Path) -> Result<()> {
    let (packages, mesa) = (scratch.join("packages"), scratch.join("mesa"));
    let suite = Suite::open(SUITE, &["deb", "deb-src"], &scratch.join("apt"))?;
    suite.unpack(&["libdrm-dev", "python3-mako", "python3-markupsafe"], &packages)?;
    fs::create_dir(&mesa)?;
    let mut tar = Command::new("tar");
    tar.args(["--extract", "--strip-components=1", "--wildcards", "--file"]).arg(suite.upstream_sources("mesa")?);
    output_of(tar.args(FOLDERS).current_dir(&mesa))?;

    let sources = mesa.join("src");
    generate_sources(&sources, &packages)?;
    fs::create_dir(tree)?;
    let mut gcc = Command::new("gcc");
    gcc.args(["-w", "-shared", "-fPIC", "-fvisibility=hidden", "-o"]).arg(tree.join(LIBRARY));
    // Functions that the shim never calls refer to the rest of Mesa, so the linker must drop them.
    gcc.args(["-O1", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]);
    gcc.args(DEFINITIONS.split_whitespace().map(|definition| format!("-D{definition}")));
    gcc.args(["-I.", "-I../include", "-Iintel", "-Iintel/dev"]);
    gcc.arg("-I").arg(packages.join("usr/include")).arg("-I").arg(packages.join("usr/include/libdrm"));
    output_of(gcc.args(SOURCES.split_whitespace()).args(["-ldl", "-lpthread", "-lm"]).current_dir(sources)).map(drop)
}

/// Writes the files that Mesa's own build generates.
fn generate_sources(sources: &Path, packages: &Path) -> Result<()> {
    let python = |arguments: &[&str]| {
        let mut command = Command::new("python3");
        command.env("PYTHONPATH", packages.join("usr/lib/python3/dist-packages"));
        output_of(command.args(arguments).current_dir(sources.join("intel/dev")))
    };
    python(&["gen_wa_helpers.py", "mesa_defs.json", "./intel_wa.h", "./intel_wa.c"])?;
    python(&["intel_device_info_gen_h.py", "./intel_device_info_gen.h"])?;
    fs::write(sources.join("git_sha1.h"), "#define MESA_GIT_SHA1 \"\"\n")?;
    Ok(fs::write(sources.join("no_json.c"), NO_JSON)?)
}
