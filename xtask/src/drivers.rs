//! The table of drivers: where each comes from, and the environment that selects it.

use std::env;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::process;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use serde_json::json;

use crate::packages::{PackageSource, entries, library_folders};
use crate::process::Environment;

/// Something that Singlet can compute on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Cpu,
    SwiftShader,
    Lavapipe,
    Lavapipe26,
    LlvmpipeGl,
    /// The machine's own GPU.
    System,
}

/// A driver that runs shaders on the CPU.
pub struct Software {
    pub source: PackageSource,
    api: Api,
    /// Part of the name of its adapter.
    pub adapter: &'static str,
    /// How to get it where it cannot be fetched.
    pub remedy: &'static str,
}

enum Api {
    /// `installed` are the folders where a system may have its manifest, whose name starts with `manifest`.
    Vulkan {
        library: &'static str,
        manifest: &'static str,
        installed: &'static [&'static str],
    },
    Gl,
}

const SWIFTSHADER: Software = Software {
    // The rest of this package is a browser's, and SwiftShader needs none of its dependencies.
    source: PackageSource::Debian { packages: &["libvulkan1"], bare: &["chromium-common"] },
    api: Api::Vulkan {
        library: "libvk_swiftshader.so",
        manifest: "vk_swiftshader_icd",
        installed: &["/usr/lib/chromium", "/usr/lib64/chromium-browser", "/opt/google/chrome"],
    },
    adapter: "SwiftShader",
    remedy: "on Linux, install the Vulkan loader and Chromium or Chrome, which include SwiftShader",
};

const LAVAPIPE: Software = Software {
    source: PackageSource::Debian { packages: &["libvulkan1", "mesa-vulkan-drivers"], bare: &[] },
    api: Api::Vulkan { library: "libvulkan_lvp.so", manifest: "lvp_icd", installed: &["/usr/share/vulkan/icd.d"] },
    adapter: "llvmpipe",
    remedy: "on Linux, install Mesa's Vulkan drivers (`mesa-vulkan-drivers`, or `vulkan-swrast` on Arch)",
};

const LAVAPIPE_26: Software = Software {
    source: PackageSource::CondaForge(&["libvulkan-loader", "mesa-lavapipe=26.2"]),
    api: Api::Vulkan { library: "libvulkan_lvp.so", manifest: "lvp_icd", installed: &[] },
    adapter: "llvmpipe",
    remedy: "on Linux, put `micromamba` on the PATH, so that it can be fetched from conda-forge",
};

const LLVMPIPE_GL: Software = Software {
    source: PackageSource::Debian { packages: &["libegl1", "libegl-mesa0", "libgl1-mesa-dri"], bare: &[] },
    api: Api::Gl,
    adapter: "llvmpipe",
    remedy: "on Linux, install Mesa's EGL library and DRI drivers",
};

impl Driver {
    pub const ALL: [Self; 6] =
        [Self::Cpu, Self::SwiftShader, Self::Lavapipe, Self::Lavapipe26, Self::LlvmpipeGl, Self::System];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::SwiftShader => "swiftshader",
            Self::Lavapipe => "lavapipe",
            Self::Lavapipe26 => "lavapipe-26",
            Self::LlvmpipeGl => "llvmpipe-gl",
            Self::System => "system",
        }
    }

    pub fn software(self) -> Option<&'static Software> {
        match self {
            Self::SwiftShader => Some(&SWIFTSHADER),
            Self::Lavapipe => Some(&LAVAPIPE),
            Self::Lavapipe26 => Some(&LAVAPIPE_26),
            Self::LlvmpipeGl => Some(&LLVMPIPE_GL),
            Self::Cpu | Self::System => None,
        }
    }

    /// The value of `SINGLET_DEVICE`.
    pub fn device(self) -> &'static str {
        if self == Self::Cpu { "cpu" } else { "gpu" }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Driver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = || Self::ALL.map(Self::name).join(", ");
        let driver = Self::ALL.into_iter().find(|driver| driver.name() == name);
        driver.with_context(|| format!("there is no driver `{name}`; the drivers are {}", known()))
    }
}

impl Software {
    /// The environment in which wgpu sees only the copy of this driver that is unpacked in `tree`.
    pub fn unpacked(&self, tree: &Path) -> Result<Environment> {
        let libraries = library_folders(tree);
        let mut environment = match self.api {
            Api::Vulkan { library, .. } => {
                let folders = libraries.iter().cloned().chain([tree.join("usr/lib/chromium")]);
                let path = folders.map(|folder| folder.join(library)).find(|path| path.is_file());
                let path = path.with_context(|| format!("{} has no {library}", tree.display()))?;
                vulkan(&write_manifest(tree, &path)?)
            }
            Api::Gl => {
                let mut environment = gl();
                environment.set("__EGL_VENDOR_LIBRARY_DIRS", tree.join("usr/share/glvnd/egl_vendor.d"));
                let dri: Vec<_> = libraries.iter().map(|folder| folder.join("dri")).collect();
                environment.prepend("LIBGL_DRIVERS_PATH", &dri)?;
                environment
            }
        };
        environment.prepend("LD_LIBRARY_PATH", &libraries)?;
        Ok(environment)
    }

    /// The environment in which wgpu sees only the system's copy of this driver, if there may be one.
    pub fn installed(&self) -> Option<Environment> {
        let Api::Vulkan { manifest, installed, .. } = self.api else { return Some(gl()) };
        // Systems with 32-bit libraries have a manifest for each architecture.
        let names = [format!("{manifest}.json"), format!("{manifest}.{}.json", env::consts::ARCH)];
        let in_folder = |folder| entries(Path::new(folder), |name| names.iter().any(|wanted| wanted == name));
        installed.iter().flat_map(in_folder).next().map(|path| vulkan(&path))
    }
}

/// Writes a manifest for the Vulkan loader: a package's own may name the library where it would have been installed.
fn write_manifest(tree: &Path, library: &Path) -> Result<PathBuf> {
    let manifest = tree.join("icd.json");
    if !manifest.is_file() {
        let relative = Path::new(".").join(library.strip_prefix(tree)?);
        let driver = json!({"library_path": relative.to_string_lossy(), "api_version": "1.3.0"});
        let partial = tree.join(format!("icd.{}.partial", process::id()));
        fs::write(&partial, json!({"file_format_version": "1.0.0", "ICD": driver}).to_string())?;
        fs::rename(partial, &manifest)?;
    }
    Ok(manifest)
}

fn vulkan(manifest: &Path) -> Environment {
    let mut environment = backend("vulkan");
    environment.set("VK_DRIVER_FILES", manifest);
    // The same, for loaders before 1.3.207.
    environment.set("VK_ICD_FILENAMES", manifest);
    environment
}

fn gl() -> Environment {
    let mut environment = backend("gl");
    environment.set("EGL_PLATFORM", "surfaceless");
    environment.set("LIBGL_ALWAYS_SOFTWARE", "1");
    environment.set("GALLIUM_DRIVER", "llvmpipe");
    environment
}

fn backend(name: &str) -> Environment {
    let mut environment = Environment::default();
    environment.set("WGPU_BACKEND", name);
    // Mesa complains on stderr without it.
    if env::var_os("XDG_RUNTIME_DIR").is_none() {
        environment.set("XDG_RUNTIME_DIR", env::temp_dir());
    }
    environment
}
