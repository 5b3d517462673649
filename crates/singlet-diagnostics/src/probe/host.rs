//! The machine around the adapters, and what in it may be keeping a GPU out of reach.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// Facts about the machine.
#[derive(Clone, Debug, Serialize)]
pub struct Host {
    /// The operating system, with its release where that is known.
    pub os: String,
    /// The processor's architecture.
    pub arch: &'static str,
    /// The processor's name, where that is known.
    pub cpu: Option<String>,
    /// The threads that this process may run at once.
    pub threads: usize,
    /// Whether this is Linux under Windows.
    pub wsl2: bool,
    /// Whether this is inside a container.
    pub container: bool,
    /// The nodes in `/dev/dri` that this user may not open.
    pub unreadable_render_nodes: Vec<PathBuf>,
}

impl Host {
    /// Looks at this machine.
    pub fn detect() -> Self {
        let mut host = Self::under(Path::new("/"));
        host.container |= ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|name| std::env::var_os(name).is_some());
        host
    }

    /// Reads Linux's files below `root`. Other systems have none of them, and get the plain facts.
    fn under(root: &Path) -> Self {
        let read = |file: &str| fs::read_to_string(root.join(file)).unwrap_or_default();
        let field = |file: &str, key: &str| {
            let text = read(file);
            text.lines()
                .find_map(|line| Some(line.strip_prefix(key)?.trim_matches(['\t', ' ', ':', '=', '"']).to_owned()))
        };
        let kernel = read("proc/sys/kernel/osrelease").trim().to_owned();
        let system = field("etc/os-release", "PRETTY_NAME").unwrap_or_else(|| std::env::consts::OS.into());
        let groups = read("proc/1/cgroup");
        Self {
            os: if kernel.is_empty() { system } else { format!("{system}, kernel {kernel}") },
            arch: std::env::consts::ARCH,
            cpu: field("proc/cpuinfo", "model name").or_else(|| std::env::var("PROCESSOR_IDENTIFIER").ok()),
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            wsl2: kernel.to_lowercase().contains("microsoft") || root.join("dev/dxg").exists(),
            container: [".dockerenv", "run/.containerenv"].iter().any(|file| root.join(file).exists())
                || ["docker", "kubepods", "containerd", "lxc"].iter().any(|engine| groups.contains(engine)),
            unreadable_render_nodes: unreadable_render_nodes(&root.join("dev/dri")),
        }
    }

    /// What to try, for a machine that has or lacks a hardware adapter and any adapter at all.
    pub(super) fn remedies(&self, has_hardware: bool, has_any: bool) -> Vec<String> {
        let mut remedies = Vec::new();
        if let Some(node) = self.unreadable_render_nodes.first() {
            remedies.push(format!(
                "You may not open {}. Join the group that owns it (usually `sudo usermod -aG render $USER`) and log in \
                 again; for a container, pass that group's number to `--group-add`.",
                node.display()
            ));
        }
        if has_hardware {
            return remedies;
        }
        let situations = [(self.wsl2, WSL2), (self.container, CONTAINER), (true, DRIVER), (!has_any, SOFTWARE)];
        remedies.extend(situations.into_iter().filter(|(applies, _)| *applies).map(|(_, remedy)| remedy.into()));
        remedies
    }
}

const WSL2: &str = "This is WSL2, where Vulkan reaches the GPU only through Mesa's Dozen driver (dzn), which many \
    distributions leave out. Run Singlet on Windows itself, or install a Mesa that has dzn and set \
    WGPU_ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER=1.";

const CONTAINER: &str = "This is a container, which sees no GPU unless it is given one. For Intel or AMD, start it with \
    `--device /dev/dri`; for NVIDIA, with `--gpus all -e NVIDIA_DRIVER_CAPABILITIES=all`. The image needs the Vulkan \
    loader too.";

const DRIVER: &str = if cfg!(target_os = "linux") {
    "If this machine has a GPU, install the Vulkan loader and its driver. On Debian and Ubuntu that is `sudo apt install \
     libvulkan1 mesa-vulkan-drivers` for Intel and AMD, and NVIDIA's own driver for NVIDIA."
} else {
    "If this machine has a GPU, update the system and the GPU's driver: Singlet needs Vulkan, Metal or DirectX 12."
};

const SOFTWARE: &str = "To run shaders without a GPU, install a software driver such as lavapipe (it is in \
    mesa-vulkan-drivers) and pass `--device gpu`. The CPU backend needs no driver, and is faster than any software one.";

fn unreadable_render_nodes(folder: &Path) -> Vec<PathBuf> {
    let is_denied = |error: std::io::Error| error.kind() == ErrorKind::PermissionDenied;
    match fs::read_dir(folder) {
        Ok(entries) => entries
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("renderD"))
            .map(|entry| entry.path())
            .filter(|node| File::options().read(true).write(true).open(node).is_err_and(is_denied))
            .collect(),
        Err(error) => Vec::from_iter(is_denied(error).then(|| folder.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_with(files: &[(&str, &str)]) -> Host {
        let root = tempfile::tempdir().unwrap();
        for (file, contents) in files {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        Host::under(root.path())
    }

    #[test]
    fn each_obstacle_gets_its_remedy() {
        let plain = host_with(&[("etc/os-release", "PRETTY_NAME=\"Debian 12\"\n"), ("dev/dri/renderD128", "")]);
        assert_eq!(plain.os, "Debian 12");
        assert_eq!(plain.remedies(false, false), [DRIVER, SOFTWARE]);
        assert!(plain.remedies(true, true).is_empty());

        let wsl2 = host_with(&[("proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2\n")]);
        assert_eq!(wsl2.remedies(false, true), [WSL2, DRIVER]);
        for marker in [(".dockerenv", ""), ("proc/1/cgroup", "0::/kubepods/besteffort/pod1")] {
            assert_eq!(host_with(&[marker]).remedies(false, true), [CONTAINER, DRIVER]);
        }

        let locked = Host { unreadable_render_nodes: vec!["/dev/dri/renderD128".into()], ..plain };
        assert!(locked.remedies(true, true)[0].contains("may not open /dev/dri/renderD128"));
    }
}
