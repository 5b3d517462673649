//! Describes an adapter to the planner and the registry.

use singlet_ir::{Card, Feature, Features, Limits, Processor, Target};

use crate::AdapterLimits;

/// What a shader with cooperative matrices needs.
pub const MATRIX_FEATURES: &[Feature] = &[Feature::Matrix, Feature::F16, Feature::Subgroups];
/// The sides of the square cooperative matrices that WGSL has types for.
const MATRIX_SIDES: [usize; 2] = [8, 16];

/// PCI vendors, and the high byte that Intel's Battlemage cards share.
const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
const NVIDIA: u32 = 0x10de;
const BATTLEMAGE: u32 = 0xe2;

/// The target of a device that was opened on `adapter` with these features and limits.
///
/// wgpu tells nothing of a card's size or registers, so those are taken from the known card that is most like it.
pub fn target_of(adapter: &wgpu::wgc::instance::Adapter, features: Features, limits: AdapterLimits) -> Target {
    use wgpu::DeviceType::{Cpu, IntegratedGpu};

    let (info, matrix_shapes) = (adapter.get_info(), usable_matrices(&adapter.cooperative_matrix_properties()));
    // wgpu reports 4 to 64 for every Metal adapter. Apple's own GPUs all run 32.
    let is_apple = info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple");
    let reported_widths = [info.subgroup_min_size as usize, info.subgroup_max_size as usize];
    let model = match info.vendor {
        _ if info.device_type == Cpu => Target { processor: Processor::Software, ..Target::cpu() },
        INTEL if info.device >> 8 == BATTLEMAGE => Card::B580.target(),
        INTEL => Card::A770.target(),
        AMD if matrix_shapes.is_empty() => Card::Rdna2.target(),
        AMD => Card::Rdna3.target(),
        NVIDIA => Card::H100.target(),
        _ => Card::M1.target(),
    };
    let limits = Limits::GPU.min(Limits {
        bindings: limits.bindings as usize,
        binding_bytes: Limits::usable(limits.binding_bytes.clamp(1 << 10, 1 << 30) as usize),
        workgroup_invocations: limits.workgroup_invocations as usize,
        workgroup_bytes: limits.workgroup_bytes as usize,
        workgroups_per_axis: limits.workgroups_per_axis as usize,
        ..Limits::NONE
    });
    Target {
        features,
        limits,
        subgroup_widths: if is_apple { Card::M1.target().subgroup_widths } else { reported_widths },
        matrix_shapes,
        workgroups: if info.device_type == IntegratedGpu { Card::M1.target().workgroups } else { model.workgroups },
        ..model
    }
}

/// The target of `card`, as far as an adapter with the target `own` can run it.
pub fn planned_for(card: Card, own: Target) -> Target {
    let card = card.target();
    // Matrices of another size still run the same template.
    let matrix_shapes = if card.features.matrix { own.matrix_shapes } else { Vec::new() };
    Target {
        features: Features::those(|feature| card.features.has(feature) && own.features.has(feature)),
        limits: card.limits.min(own.limits),
        subgroup_widths: own.subgroup_widths,
        matrix_shapes,
        ..card
    }
}

/// What `card` has and `target`, which was [`planned_for`] it, does not.
pub fn shortfalls(card: Card, target: &Target) -> Vec<String> {
    let card = card.target();
    let missing = Feature::ALL.iter().filter(|&&feature| card.features.has(feature) && !target.features.has(feature));
    let mut shortfalls: Vec<String> = missing.map(|feature| format!("the feature `{feature}`")).collect();
    if target.features.matrix {
        let missing = card.matrix_shapes.iter().filter(|shape| !target.matrix_shapes.contains(shape));
        shortfalls.extend(missing.map(|[m, n, k]| format!("{m}x{n}x{k} matrices")));
    }
    let [narrowest, widest] = card.subgroup_widths;
    if target.features.subgroups && !target.subgroup_widths.iter().all(|width| (narrowest..=widest).contains(width)) {
        shortfalls.push(format!("subgroups of {narrowest}"));
    }
    let (wanted, got) = (card.limits, target.limits);
    let limits = [
        (wanted.bindings, got.bindings, "storage buffers"),
        (wanted.binding_bytes.div_ceil(1 << 20), got.binding_bytes.div_ceil(1 << 20), "MiB in a binding"),
        (wanted.workgroup_invocations, got.workgroup_invocations, "invocations in a workgroup"),
        (wanted.workgroup_bytes >> 10, got.workgroup_bytes >> 10, "KiB of workgroup memory"),
    ];
    shortfalls.extend(
        limits.iter().filter(|(wanted, got, _)| got < wanted).map(|(wanted, _, what)| format!("{wanted} {what}")),
    );
    shortfalls
}

/// Whether WGSL has types for a cooperative product. None of Intel's is square, so it has none for those.
pub fn is_expressible(matrix: &wgpu::CooperativeMatrixProperties) -> bool {
    MATRIX_SIDES.iter().any(|&side| shape_of(matrix) == [side; 3])
}

/// The shapes of those that multiply f16 into f32.
fn usable_matrices(offered: &[wgpu::CooperativeMatrixProperties]) -> Vec<[usize; 3]> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let usable =
        offered.iter().filter(|matrix| is_expressible(matrix) && (matrix.ab_type, matrix.cr_type) == (F16, F32));
    usable.map(shape_of).collect()
}

fn shape_of(matrix: &wgpu::CooperativeMatrixProperties) -> [usize; 3] {
    [matrix.m_size, matrix.n_size, matrix.k_size].map(|side| side as usize)
}
