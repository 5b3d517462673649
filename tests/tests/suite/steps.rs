//! What a training step asks of the device: nothing new when it is repeated, and nothing that Vulkan forbids.

use std::process::Command;

use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{Device, Report, Result, Tensor, Variable};
use singlet_tests::{device, options, sample, skip, skips_cpu};

/// A small classifier, whose step has a kernel of every family.
pub struct Training {
    table: Variable,
    head: Linear,
    optimizer: AdamW,
}

impl Training {
    pub fn new(device: &Device) -> Result<Self> {
        singlet::manual_seed(0);
        let (table, head) = (Variable::new(sample(&[20, 8], 1, device)), Linear::new(8, 4, device)?);
        let optimizer = AdamW::new(head.parameters().into_iter().chain([table.clone()])).learning_rate(0.05);
        Ok(Self { table, head, optimizer })
    }

    /// Takes a step on the batch with this number, and returns its loss.
    pub fn step(&mut self, batch: usize) -> Result<f32> {
        let table = self.table.value();
        let [tokens, labels] = [20, 4].map(|count| (0..6).map(|row| (batch + 3 * row) % count).collect::<Vec<_>>());
        let rows = table.embedding(&Tensor::from_slice(&tokens, &[6], table.device())?, None)?;
        let labels = Tensor::from_slice(&labels, &[6], table.device())?;
        let loss = self.head.forward(&rows)?.cross_entropy(&labels)?;
        drop((table, rows));
        self.optimizer.step(&loss.backward()?)?;
        loss.item()
    }
}

#[test]
fn a_repeated_step_is_one_submission_and_one_wait_and_makes_nothing() -> Result<()> {
    if skips_cpu("the counts of a repeated step") {
        return Ok(());
    }
    let device = options().open()?;
    let mut training = Training::new(&device)?;
    let mut after = |steps: usize| (0..steps).try_for_each(|at| training.step(at).map(drop)).map(|()| device.report());
    let (warm, later) = (after(12)?, after(50)?);
    let made = |report: &Report| [report.plans, report.pipelines, report.buffers, report.bind_groups];
    assert_eq!(made(&later), made(&warm));
    assert_eq!(later.submissions - warm.submissions, 50);
    assert!(later.waits - warm.waits <= 50, "{} waits", later.waits - warm.waits);
    Ok(())
}

#[test]
fn eight_threads_get_the_single_threaded_bits_on_one_device_and_on_one_each() -> Result<()> {
    let train = |device: &Device, first_batch: usize| -> Result<Vec<f32>> {
        let mut training = Training::new(device)?;
        let losses = (first_batch..first_batch + 10).map(|batch| training.step(batch)).collect::<Result<_>>()?;
        Ok([losses, training.table.value().to_vec()?].concat())
    };
    let alone = (0..8).map(|thread| train(&device(), thread)).collect::<Result<Vec<_>>>()?;
    assert_ne!(alone[0], alone[1]);
    for shared in [Some(options().open()?), None] {
        let own = |thread| train(&shared.clone().map_or_else(|| options().open(), Ok)?, thread);
        let together = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || own(thread))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Result<Vec<_>>>()
        });
        assert_eq!(together?, alone, "on {shared:?}");
    }
    Ok(())
}

/// Layers are chosen when Vulkan is loaded, so this runs another test in a process of its own.
#[test]
fn the_validation_layers_have_nothing_to_say_about_training() {
    const LAYER: &str = "VK_LAYER_KHRONOS_validation";
    if device().adapter().is_none_or(|adapter| adapter.backend != "vulkan") {
        return skip("the validation layers, which are Vulkan's");
    }
    let cache = tempfile::tempdir().unwrap();
    let run = Command::new(std::env::current_exe().unwrap())
        .args(["steps::a_repeated_step", "--nocapture"])
        .env("VK_INSTANCE_LAYERS", LAYER)
        .env("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT")
        .env("VK_LAYER_VALIDATE_SYNC", "1")
        .env("VK_LOADER_DEBUG", "layer")
        .env("SINGLET_CACHE", cache.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    if !said.lines().any(|line| line.contains("Insert") && line.contains(LAYER)) {
        return skip("the validation layers, which are not installed");
    }
    let is_message =
        |line: &&str| ["Validation Error", "Validation Warning", "SYNC-"].iter().any(|sign| line.contains(sign));
    // Layers that are older than the driver object to extensions that they do not know. Newer ones object to the layout
    // that naga gives every struct and array, wherever it is kept; wgpu silences that rule too.
    let is_excused =
        |line: &str| line.contains("unknown VkStructureType") || line.contains("StandaloneSpirv-None-10684");
    assert_eq!(said.lines().filter(is_message).find(|line| !is_excused(line)), None);
    assert!(run.status.success() && said.contains("1 passed"), "{said}");
}
