//! The problems. Each is a row of [`PROBLEMS`] and a function that builds its workload.

use super::workload::{Setting, Workload};
use super::{Mode, networks, ops};
use crate::Result;

type Build = fn(&Setting) -> Result<Box<dyn Workload>>;

/// Something to time.
#[derive(Debug)]
pub struct Problem {
    /// Its name on the command line.
    pub name: &'static str,
    pub(super) mode: Mode,
    pub(super) batch_size: usize,
    /// A plain kernel to time beside the one that the device picks.
    pub(super) naive_kernel: Option<&'static str>,
    pub(super) build: Build,
}

/// Every problem.
pub static PROBLEMS: [Problem; 8] = [
    Problem { mode: Mode::Inference, naive_kernel: Some("matmul-naive"), ..training("matmul", 1024, ops::matmul) },
    training("gelu", 4096, ops::gelu),
    training("attention", 1, ops::attention),
    training("tiny-mlp", 1, networks::tiny_mlp),
    training("mlp", 128, networks::mlp),
    training("transformer", 8, networks::transformer),
    training("lstm", 32, networks::lstm),
    training("resnet50", 4, networks::resnet50),
];

const fn training(name: &'static str, batch_size: usize, build: Build) -> Problem {
    Problem { name, mode: Mode::Training, batch_size, naive_kernel: None, build }
}

#[cfg(test)]
mod tests {
    use singlet::Device;

    use super::*;
    use crate::bench::Layout;

    #[test]
    fn the_networks_have_the_sizes_of_the_peers_and_images_the_layout_asked_for() {
        let setting = Setting {
            replays: true,
            device: &Device::cpu(),
            mode: Mode::Training,
            batch_size: 1,
            side: None,
            layout: Layout::Nhwc,
            precision: Default::default(),
        };
        let built = PROBLEMS.iter().map(|problem| (problem.build)(&setting).unwrap());
        let (sizes, layouts): (Vec<_>, Vec<_>) = built.map(|one| (one.parameters(), one.layout())).unzip();
        assert_eq!(sizes, [0, 0, 0, 601, 1_863_690, 5_260_288, 167_264, 25_557_032]);
        assert_eq!(layouts.into_iter().flatten().collect::<Vec<_>>(), [Layout::Nhwc]);
    }
}
