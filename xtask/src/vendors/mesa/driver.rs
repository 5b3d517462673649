//! Mesa's Vulkan drivers over drm-shim, a library that answers for the kernel and does nothing.

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::debian::Suite;
use super::intel_shim;
use crate::packages::Store;
use crate::process::Environment;
use crate::vendors::Unavailable;

/// Only Debian's unstable suite packages the shims.
const SUITE: &str = "sid";
const PACKAGES: [&str; 3] = ["mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1"];
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

/// The names are those that `singlet --plan-for` takes.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Card {
    A770,
    B580,
    Rdna2,
    Rdna3,
    M1,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Intel,
    Amd,
    Apple,
}

impl Card {
    pub fn vendor(self) -> Vendor {
        match self {
            Self::A770 | Self::B580 => Vendor::Intel,
            Self::Rdna2 | Self::Rdna3 => Vendor::Amd,
            Self::M1 => Vendor::Apple,
        }
    }

    /// The variable that tells the shim which card to be, and its value.
    fn shim_setting(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::A770 => Some(("INTEL_STUB_GPU_DEVICE_ID", "56a0")),
            Self::B580 => Some(("INTEL_STUB_GPU_DEVICE_ID", "e20b")),
            Self::Rdna2 => Some(("AMDGPU_GPU_ID", "navi21")),
            Self::Rdna3 => Some(("AMDGPU_GPU_ID", "navi31")),
            Self::M1 => None,
        }
    }
}

impl fmt::Display for Card {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The driver of one card.
pub struct Driver {
    /// All of Mesa, unpacked. What is cached from it is kept inside, so that deleting it leaves nothing stale.
    pub tree: PathBuf,
    shim: PathBuf,
    environment: Environment,
}

impl Driver {
    /// Fetches it if need be.
    pub fn get(store: &Store, card: Card) -> Result<Self> {
        let tree = fetch(store).context(Unavailable("Mesa"))?;
        let libraries = tree.join(LIBRARIES);
        let (name, shim) = match card.vendor() {
            Vendor::Intel => ("intel", intel_shim::get(store).context(Unavailable("Intel's drm-shim"))?),
            Vendor::Amd => ("radeon", libraries.join("libamdgpu_noop_drm_shim.so")),
            Vendor::Apple => ("asahi", libraries.join("libasahi_noop_drm_shim.so")),
        };
        // The loader would only warn, and the driver would then look for a real card.
        ensure!(shim.is_file(), "there is no {}", shim.display());

        let mut environment = Environment::default();
        environment.set("WGPU_BACKEND", "vulkan");
        environment.set("VK_DRIVER_FILES", tree.join(format!("usr/share/vulkan/icd.d/{name}_icd.json")));
        environment.set("VK_LOADER_LAYERS_DISABLE", "~implicit~");
        environment.set("MESA_SHADER_CACHE_DIR", tree.join("shader-cache"));
        environment.set("XDG_RUNTIME_DIR", env::temp_dir());
        if let Some((variable, value)) = card.shim_setting() {
            environment.set(variable, value);
        }
        Ok(Self { tree, shim, environment })
    }

    /// Runs `program` so that this card is the only one that it sees. The drivers need a newer C library than the
    /// system's, and a C library works only with its own loader, so that is what is started.
    pub fn command(&self, program: &Path) -> Command {
        let libraries = self.tree.join(LIBRARIES);
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(libraries).arg("--preload").arg(&self.shim).arg(program);
        self.environment.apply(&mut command);
        command
    }
}

fn fetch(store: &Store) -> Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "it is set up only on x86-64");
    store.make("mesa", &["apt-get"], |scratch, tree| {
        Suite::open(SUITE, &["deb"], &scratch.join("apt"))?.unpack_with_dependencies(&PACKAGES, tree)
    })
}
