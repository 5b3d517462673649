//! The counts that decide a step's speed on any hardware, on the problems of `singlet bench`.
//!
//! Each limit is within a tenth of what is measured.

use singlet::{
    Card, ConvOptions, DType, Device, DeviceOptions, Fallback, Precision, Result, Selection, Tensor, Variable,
};
use singlet_diagnostics::bench::{self, Layout, Measurement, PROBLEMS, Request};
use singlet_tests::{device, options, skip, skips_gpus};

const MIB: u64 = 1 << 20;

/// A few steps of a problem, whose results `bench` checks. `None` on a device that binds too few buffers to fuse freely.
fn measure(name: &str, batch_size: Option<usize>) -> Option<Measurement> {
    if device().adapter().is_none_or(|adapter| adapter.limits.bindings < 16) {
        skip(&format!("the counts of {name}, which are stated for 16 storage buffers"));
        return None;
    }
    Some(measure_with(options(), name, batch_size))
}

fn measure_with(options: DeviceOptions, name: &str, batch_size: Option<usize>) -> Measurement {
    let request = Request {
        problem: PROBLEMS.iter().find(|problem| problem.name == name).unwrap(),
        mode: None,
        batch_size,
        side: None,
        problem_size: None,
        layout: Layout::Nchw,
        precision: Precision::F32,
        replays: false,
        seconds: 0.0,
        roofline: false,
    };
    let options = options.fallback(Fallback::Deny);
    let measured = bench::run(&request, &options.clone().open().unwrap(), options).unwrap();
    assert_eq!(measured.pipelines_after_warmup, 0, "{measured:?}");
    measured
}

/// The counts of a step that is planned, and not run. They do not depend on the device under test.
fn planned(name: &str, card: Option<Card>) -> Option<Measurement> {
    if skips_gpus(&format!("the plan of {name}")) {
        return None;
    }
    let options = DeviceOptions::new().device(Selection::Cpu).dry_run(true);
    Some(measure_with(card.into_iter().fold(options, DeviceOptions::plan_for), name, None))
}

#[test]
fn a_repeated_step_records_few_graph_entries() {
    for (name, most) in [("lstm", 36), ("transformer", 224), ("resnet50", 847)] {
        let Some(step) = planned(name, None) else { return };
        assert!(step.graph_entries_per_step <= most, "{step:?}");
    }
}

#[test]
fn a_large_card_gets_flash_attention_masked_loads_and_overlapping_kernels() {
    let Some(attention) = planned("attention", Some(Card::H100)) else { return };
    assert!(attention.dispatches_per_step <= 7 && attention.bytes_per_step <= 88 * MIB, "{attention:?}");
    let Some(resnet) = planned("resnet50", Some(Card::H100)) else { return };
    assert!(resnet.dispatches_per_step <= 489, "{resnet:?}");
    let Some(transformer) = planned("transformer", Some(Card::H100)) else { return };
    assert!(transformer.barriers_per_step <= 111, "{transformer:?}");
}

/// The dispatches that an H100 needs for the results of `work`, which is given a maker of arrays that are in memory.
fn dispatches_on_h100(work: impl Fn(&dyn Fn(&[usize]) -> Tensor) -> Result<Vec<Tensor>>) -> u64 {
    let device: Device = DeviceOptions::new().device(Selection::Cpu).dry_run(true).plan_for(Card::H100).open().unwrap();
    let array = |shape: &[usize]| Tensor::from_slice(&vec![0.0_f32; shape.iter().product()], shape, &device).unwrap();
    let results = work(&array).unwrap();
    Tensor::materialize(&Vec::from_iter(&results)).unwrap();
    device.report().dispatches
}

#[test]
fn sorts_running_sums_and_scatters_take_few_dispatches() {
    if skips_gpus("the plans of sorts") {
        return;
    }
    let top =
        |shape: [usize; 2], k| dispatches_on_h100(|array| Ok(<[_; 2]>::from(array(&shape).topk(k, -1, true)?).into()));
    let selections = [top([1000, 1024], 16), top([10, 50_257], 50), top([1, 4_000_000], 1000)];
    assert_eq!((selections, top([1, 1_000_000], 1_000_000)), ([2, 3, 4], 11));
    assert_eq!(dispatches_on_h100(|array| Ok(vec![array(&[1_000_000]).cumsum(0)?])), 3);
    let edges = dispatches_on_h100(|array| {
        let targets = array(&[1_000_000]).cast(DType::I32);
        Ok(vec![array(&[100_000, 4]).index_add(0, &targets, &array(&[1_000_000, 4]), 1.0)?])
    });
    assert!(edges <= 18, "{edges}");
}

#[test]
fn a_convolution_and_its_gradients_take_few_dispatches_whatever_the_stride() {
    if skips_gpus("the plans of convolutions") {
        return;
    }
    let sizes = [(3, 1, 1), (3, 2, 1), (4, 2, 1), (7, 2, 3), (7, 3, 3), (7, 4, 2), (16, 16, 0), (17, 16, 8), (2, 5, 0)];
    for ((side, stride, padding), groups) in sizes.into_iter().flat_map(|sizes| [(sizes, 1), (sizes, 16)]) {
        let count = dispatches_on_h100(|array| {
            let inputs = [array(&[10, 16, 64, 64]), array(&[16, 16 / groups, side, side])].map(Variable::new);
            let options = ConvOptions::new().stride([stride; 2]).padding([padding; 2]).groups(groups);
            let y = inputs[0].value().conv2d(&inputs[1].value(), None, options)?;
            let gradients = y.square()?.sum(.., false)?.backward()?;
            Ok(inputs.iter().map(|input| gradients.get(input).unwrap()).collect())
        });
        assert!(count <= 12, "{count} for a side of {side}, a stride of {stride} and {groups} groups");
    }
}

#[test]
fn a_tiny_network_is_one_submission() {
    let Some(step) = measure("tiny-mlp", None) else { return };
    assert!(step.dispatches_per_step <= 7 && step.submissions_per_step == 1, "{step:?}");
}

#[test]
#[ignore = "takes seconds"]
fn gelu_written_out_fuses_with_its_gradient() {
    let Some(step) = measure("gelu", None) else { return };
    assert!(step.dispatches_per_step <= 2 && step.bytes_per_step <= 52 * MIB, "{step:?}");
}

#[test]
#[ignore = "takes seconds"]
fn networks_take_few_dispatches() {
    for (name, most) in [("mlp", 19), ("lstm", 97), ("transformer", 159)] {
        let Some(step) = measure(name, None) else { continue };
        assert!(step.dispatches_per_step <= most, "{step:?}");
    }
}

#[test]
#[ignore = "takes most of a minute"]
fn resnet50_takes_few_dispatches() {
    // One image, since a step on the benchmark's four takes a software adapter several seconds.
    let Some(step) = measure("resnet50", Some(1)) else { return };
    assert!(step.dispatches_per_step <= 556, "{step:?}");
}

#[test]
#[ignore = "takes seconds"]
fn attention_never_holds_its_scores() {
    let Some(step) = measure("attention", None) else { return };
    assert!(step.report.peak_bytes <= 53 * MIB, "{step:?}");
}
