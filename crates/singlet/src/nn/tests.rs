//! What the layers add to their ops: names, initial values, modes, and the wiring of heads, layers and directions.

use super::*;
use crate::testing::{assert_close, check_gradients};
use crate::{AttentionOptions, ConvOptions, DType, Device, LstmState, PoolOptions, Tensor, autocast};

fn normal(shape: &[usize]) -> Tensor {
    Tensor::normal(shape, 0.0, 1.0, &Device::cpu()).unwrap()
}

fn tensor<T: crate::Element>(values: &[T], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape, &Device::cpu()).unwrap()
}

/// `sin(phase)`, `sin(phase + 1)` and so on: values that another library can make too.
fn waves(shape: &[usize], phase: usize) -> Tensor {
    let values: Vec<f64> = (0..shape.iter().product()).map(|index: usize| ((phase + index) as f64).sin()).collect();
    tensor(&values, shape)
}

/// Gives parameter number `i` the waves of phase `i`, in f64.
fn with_waves<M: Module>(module: M) -> M {
    module.cast_parameters(DType::F64).unwrap();
    for (phase, parameter) in module.parameters().iter().enumerate() {
        parameter.assign(&waves(parameter.value().shape(), phase)).unwrap();
    }
    module
}

/// One number that depends on every element and on its place.
fn digest(x: &Tensor) -> f64 {
    x.mul(waves(x.shape(), 7)).unwrap().sum(.., false).unwrap().item().unwrap()
}

#[track_caller]
fn assert_digests<const N: usize>(found: [&Tensor; N], from_pytorch: [f64; N]) {
    assert_close(&tensor(&found.map(digest), &[N]), &tensor(&from_pytorch, &[N]), 1e-9, 1e-9);
}

fn names(module: &impl Module) -> String {
    module.named_parameters().into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

fn deep() -> RecurrentOptions {
    RecurrentOptions::new().layers(2).bidirectional(true).batch_first(true)
}

#[test]
fn parameters_have_the_names_and_the_order_of_pytorch() -> Result<()> {
    let cpu = &Device::cpu();
    assert_eq!(
        names(&MultiheadAttention::new(4, 2, cpu)?),
        "in_proj_weight in_proj_bias out_proj.weight out_proj.bias"
    );
    assert_eq!(names(&LstmCell::new(2, 3, cpu)?), "weight_ih weight_hh bias_ih bias_hh");
    assert_eq!(
        names(&Gru::new(2, 3, deep().bias(false), cpu)?),
        "weight_ih_l0 weight_hh_l0 weight_ih_l0_reverse weight_hh_l0_reverse \
         weight_ih_l1 weight_hh_l1 weight_ih_l1_reverse weight_hh_l1_reverse"
    );
    let state: Vec<String> = BatchNorm::new(2, cpu)?.state().into_keys().collect();
    assert_eq!(state, ["bias", "num_batches_tracked", "running_mean", "running_var", "weight"]);
    Ok(())
}

#[test]
fn weights_start_within_the_bounds_of_pytorch() -> Result<()> {
    let cpu = &Device::cpu();
    let bounds = |module: &dyn Module, expected: &[f64]| {
        let largest = |parameter: &crate::Variable| parameter.value().abs()?.amax(.., false)?.item::<f64>();
        let found = module.parameters().iter().map(largest).collect::<Result<Vec<_>>>().unwrap();
        assert_close(&tensor(&found, &[found.len()]), &tensor(expected, &[expected.len()]), 0.03, 0.0);
    };
    bounds(&Conv2d::new(8, 400, [2, 8], ConvOptions::new().groups(2), cpu)?, &[0.125; 2]);
    bounds(&Conv1d::without_bias(5, 400, [5], ConvOptions::new(), cpu)?, &[0.2]);
    bounds(&Lstm::new(7, 100, RecurrentOptions::new(), cpu)?, &[0.1; 4]);
    bounds(&MultiheadAttention::new(24, 4, cpu)?, &[0.25, 0.0, 24_f64.powf(-0.5), 0.0]);
    bounds(&GroupNorm::new(2, 4, 1e-5, cpu)?, &[1.0, 0.0]);
    bounds(&Linear::new(16, 400, cpu)?, &[0.25; 2]);
    bounds(&Gru::new(7, 100, RecurrentOptions::new(), cpu)?, &[0.1; 4]);

    let table = Embedding::with_padding(100, 100, 3, cpu)?.weight.value();
    assert!((table.var(.., 1, false)?.item::<f64>()? - 1.0).abs() < 0.06);
    assert_eq!(table.narrow(0, 3, 1)?.to_vec::<f32>()?, [0.0; 100]);
    Ok(())
}

#[test]
fn layers_over_rows_give_the_values_of_pytorch() -> Result<()> {
    let (x, cpu) = (waves(&[3, 4], 20), &Device::cpu());
    let found = [
        with_waves(Linear::new(4, 2, cpu)?).forward(&x)?,
        with_waves(LayerNorm::new(4, 1e-5, cpu)?).forward(&x)?,
        with_waves(RmsNorm::new(4, 1e-6, cpu)?).forward(&x)?,
        with_waves(Embedding::new(5, 3, cpu)?).forward(&tensor(&[4, 0, 4], &[3]))?,
        with_waves(LstmCell::new(4, 2, cpu)?).forward(&x, None)?.hidden,
    ];
    assert_digests(found.each_ref(), [-0.7665414868, 3.0891490929, 3.3058650006, -0.0229947861, -0.3484384624]);
    Ok(())
}

#[test]
fn stacked_bidirectional_networks_with_lengths_give_the_values_of_pytorch() -> Result<()> {
    let (x, lengths, cpu) = (waves(&[3, 5, 2], 20), tensor(&[3, 5, 1], &[3]), &Device::cpu());
    let state = LstmState { hidden: waves(&[4, 3, 3], 21), cell: waves(&[4, 3, 3], 22) };
    let lstm = with_waves(Lstm::new(2, 3, deep(), cpu)?);
    let (outputs, last) = lstm.forward(&x, Some(&state), Some(&lengths))?;
    assert_digests([&outputs, &last.hidden, &last.cell], [2.4397998985, -2.2574121177, -5.2847299882]);
    let gru = with_waves(Gru::new(2, 3, deep(), cpu)?);
    let (outputs, last) = gru.forward(&x, Some(&state.hidden), Some(&lengths))?;
    assert_digests([&outputs, &last], [2.8869110166, -0.9442035466]);

    let inputs = [x, state.hidden, state.cell];
    check_gradients(|x| Ok(gru.forward(&x[0], Some(&x[1]), Some(&lengths))?.0), &inputs[..2])?;
    let state = |x: &[Tensor]| LstmState { hidden: x[1].clone(), cell: x[2].clone() };
    check_gradients(|x| Ok(lstm.forward(&x[0], Some(&state(x)), Some(&lengths))?.1.cell), &inputs)
}

#[test]
fn attention_and_image_layers_give_the_values_of_pytorch() -> Result<()> {
    let cpu = &Device::cpu();
    let mask = tensor(&[true, true, false, true, true, true], &[2, 1, 1, 3]);
    let (queries, keys, values) = (waves(&[2, 2, 4], 20), waves(&[2, 3, 4], 21), waves(&[2, 3, 4], 22));
    let attention = with_waves(MultiheadAttention::new(4, 2, cpu)?);
    assert_digests(
        [&attention.forward(&queries, &keys, &values, AttentionOptions::new().mask(&mask))?],
        [-1.7452796769],
    );

    let (x, windows) = (waves(&[2, 4, 5, 6], 20), PoolOptions::new([3, 2]).padding([1, 1]));
    let found = [
        with_waves(Conv1d::new(4, 2, [3], ConvOptions::new().dilation([2]), cpu)?).forward(&x.flatten(2, 3)?)?,
        with_waves(Conv2d::new(4, 6, [3, 2], ConvOptions::new().stride([2, 1]).groups(2), cpu)?).forward(&x)?,
        with_waves(GroupNorm::new(2, 4, 1e-5, cpu)?).forward(&x)?,
        with_waves(BatchNorm::new(4, cpu)?).forward(&x)?,
        MaxPool2d::new(windows).forward(&x)?,
        AvgPool2d::new(windows).forward(&x)?,
        AdaptiveAvgPool2d::new([2, 4]).forward(&x)?,
    ];
    assert_digests(
        found.each_ref(),
        [-11.1423693187, 0.0534281308, 77.1047104605, 77.3310590589, 0.5125223317, -0.2920609208, 0.7044313220],
    );
    Ok(())
}

#[test]
fn batch_norm_learns_its_statistics_in_training_and_uses_them_in_evaluation() -> Result<()> {
    let norm = BatchNorm::new(1, &Device::cpu())?.momentum(0.5).eps(0.0);
    let x = tensor(&[2.0_f32, 6.0], &[2, 1]);
    assert_close(&norm.forward(&x)?, &tensor(&[-1.0, 1.0], &[2, 1]), 1e-6, 0.0);
    norm.set_training(false);
    assert_close(&norm.forward(&x)?, &tensor(&[0.0, 4.0 / 4.5_f64.sqrt()], &[2, 1]), 1e-6, 0.0);
    let state = norm.state().into_values().map(|value| value.item::<f32>()).collect::<Result<Vec<_>>>()?;
    assert_eq!(state, [0.0, 1.0, 2.0, 4.5, 1.0]);
    Ok(())
}

#[test]
fn evaluation_switches_off_every_dropout() -> Result<()> {
    let (x, cpu) = (normal(&[2, 5, 4]), &Device::cpu());
    let check = |module: &dyn Module, forward: &dyn Fn() -> Result<Tensor>| {
        for is_training in [true, false, true] {
            module.set_training(is_training);
            let [first, second] = [forward(), forward()].map(|y| y.unwrap().to_vec::<f32>().unwrap());
            assert_eq!(first != second, is_training);
        }
    };
    let layers = vec![Dropout::new(0.5)?];
    check(&layers, &|| layers[0].forward(&x));
    let attention = MultiheadAttention::new(4, 2, cpu)?.dropout(Dropout::new(0.5)?);
    check(&attention, &|| attention.forward(&x, &x, &x, AttentionOptions::new()));
    let gru = Gru::new(4, 3, deep().dropout(0.5), cpu)?;
    check(&gru, &|| Ok(gru.forward(&x, None, None)?.0));
    Ok(())
}

#[test]
fn recurrent_networks_take_autocast_and_empty_sequences() -> Result<()> {
    let cpu = &Device::cpu();
    let (gru, lstm) = (Gru::new(4, 3, deep(), cpu)?, Lstm::new(4, 3, deep(), cpu)?);
    for steps in [0, 1, 6] {
        let x = normal(&[2, steps, 4]);
        let both = || Tensor::cat(&[gru.forward(&x, None, None)?.0, lstm.forward(&x, None, None)?.0], 2);
        assert_eq!(both()?.shape(), [2, steps, 12]);
        assert_close(&autocast(DType::BF16, both)?, &both()?, 0.0, 0.02);
    }
    Ok(())
}

#[test]
fn impossible_layers_and_inputs_are_refused_with_the_cause() -> Result<()> {
    let (x, cpu) = (normal(&[2, 5, 4]), &Device::cpu());
    let gru = Gru::new(4, 3, deep(), cpu)?;
    let refusals = [
        (Dropout::new(f64::NAN).err(), "not from 0 to 1"),
        (Conv1d::new(3, 4, [1], ConvOptions::new().groups(2), cpu).err(), "2 groups"),
        (Conv2d::new(1, 1, [usize::MAX; 2], ConvOptions::new(), cpu).err(), "too large"),
        (GroupNorm::new(0, 4, 1e-5, cpu).err(), "0 groups"),
        (MultiheadAttention::new(4, 0, cpu).err(), "0 heads"),
        (Lstm::new(4, 3, deep().layers(0), cpu).err(), "1 or more"),
        (Lstm::new(4, 3, deep().layers(1).dropout(0.1), cpu).err(), "between layers"),
        (gru.forward(&normal(&[5, 4]), None, None).err(), "[batch, steps, inputs]"),
        (gru.forward(&x, Some(&normal(&[2, 3])), None).err(), "[4, 2, 3]"),
        (gru.forward(&x, None, Some(&tensor(&[6, 1], &[2]))).and_then(|(y, _)| y.to_vec::<f32>()).err(), "from 0 to 5"),
    ];
    for (error, cause) in refusals {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
    Ok(())
}
