use super::*;
use crate::testing::assert_close;
use crate::{DType, Device, Tensor, Variable, autocast};

fn vector(values: &[f64], dtype: DType) -> Tensor {
    Tensor::from_slice(values, &[values.len()], &Device::cpu()).unwrap().cast(dtype)
}

fn variable(values: &[f64], dtype: DType) -> Variable {
    Variable::new(vector(values, dtype))
}

fn values(variable: &Variable) -> Vec<f64> {
    variable.value().to_vec().unwrap()
}

fn squares(x: &Tensor) -> Tensor {
    x.square().unwrap().sum(.., false).unwrap()
}

/// The expected weights are PyTorch's, with `LambdaLR` and `clip_grad_norm_`.
#[test]
fn groups_clipping_a_schedule_and_an_idle_parameter_give_the_weights_of_pytorch() -> Result<()> {
    type Make = fn(Vec<Variable>, Group) -> Box<dyn Optimizer>;
    let cases: [(Make, [f64; 5]); 4] = [
        (
            |all, bias| Box::new(Sgd::new(all).momentum(0.9).weight_decay(0.05).group(bias)),
            [0.434588383, 0.554351418, 0.314825348, -0.041983957, 0.772821602],
        ),
        (
            |all, bias| Box::new(Sgd::new(all).momentum(0.9).nesterov(true).weight_decay(0.05).group(bias)),
            [0.375404251, 0.491653467, 0.259155035, -0.368482776, 0.726003565],
        ),
        (
            |all, bias| Box::new(Adam::new(all).weight_decay(0.05).group(bias)),
            [0.200876338, -0.651427801, 1.654480591, -0.399185595, 1.349978171],
        ),
        (
            |all, bias| Box::new(AdamW::new(all).weight_decay(0.05).group(bias)),
            [0.196809751, -0.636536019, 1.622251565, -0.398387672, 1.33907166],
        ),
    ];
    for (make, expected) in cases {
        let all = [&[0.5, -1.0, 2.0][..], &[0.25], &[1.5]].map(|start| variable(start, DType::F64));
        let [weight, bias, rare] = &all;
        let mut optimizer = make(all.to_vec(), Group::new([bias.clone()]).learning_rate_factor(2.0).weight_decay(0.0));
        for done in 0..6 {
            let y = weight.value().add(bias.value())?;
            let mut gradients = squares(&if done % 2 == 1 { y.mul(rare.value())? } else { y }).backward()?;
            gradients.clip_norm(5.0)?;
            optimizer.set_learning_rate(0.1 * Schedule::Linear.factor(done, 0, 6));
            optimizer.step(&gradients)?;
        }
        assert_close(&Tensor::cat(&all.map(|one| one.value()), 0)?, &vector(&expected, DType::F64), 0.0, 1e-9);
    }
    Ok(())
}

#[test]
fn unused_and_frozen_parameters_are_listed_and_left_as_they_are() -> Result<()> {
    for dtype in [DType::F32, DType::BF16, DType::F16, DType::F64] {
        let named = ["used", "unused", "frozen"].map(|name| (name.to_owned(), variable(&[0.75, -3.0], dtype)));
        let [used, unused, frozen] = named.clone().map(|(_, variable)| variable);
        let mut optimizer = AdamW::new([&used, &unused, &frozen].map(Clone::clone)).learning_rate(0.5);
        frozen.set_trainable(false);
        for _ in 0..3 {
            let gradients = squares(&used.value().mul(frozen.value())?).backward()?;
            assert_eq!(gradients.missing(&named), ["unused", "frozen"]);
            optimizer.step(&gradients)?;
        }
        assert_ne!(values(&used), [0.75, -3.0]);
        assert_eq!([values(&unused), values(&frozen)], [[0.75, -3.0]; 2], "{dtype}");
    }
    Ok(())
}

#[test]
fn accumulated_gradients_add_up_whatever_each_covers() -> Result<()> {
    let [a, b] = [[1.0, 2.0], [3.0, 4.0]].map(|start| variable(&start, DType::F32));
    let _packs_them = Sgd::new([a.clone(), b.clone()]);
    let mut sum = Gradients::default();
    for (loss, factor) in [(a.value().mul(b.value())?, 1.0), (a.value().sub(b.value())?, 2.0), (a.value(), 0.5)] {
        let mut gradients = loss.sum(.., false)?.backward()?;
        gradients.scale(factor)?;
        sum.accumulate(gradients)?;
    }
    assert_eq!([a, b].map(|one| sum.get(&one).unwrap().to_vec::<f32>().unwrap()), [[5.5, 6.5], [-1.0, 0.0]]);
    Ok(())
}

#[test]
fn a_step_that_is_not_finite_leaves_no_trace() -> Result<()> {
    let run = |factors: &[f64]| {
        let weight = variable(&[0.5, -1.0], DType::F32);
        let mut optimizer = Adam::new([weight.clone()]).learning_rate(0.1);
        for &factor in factors {
            let loss = squares(&weight.value().mul(factor)?);
            let mut gradients = loss.backward()?;
            let vitals = gradients.require_finite(&loss)?;
            optimizer.step(&gradients)?;
            assert_eq!(vitals.are_finite()?, factor.is_finite());
        }
        Result::<_>::Ok(values(&weight))
    };
    assert_eq!(run(&[f64::NAN, 1.0, f64::INFINITY, 2.0])?, run(&[1.0, 2.0])?);
    Ok(())
}

#[test]
fn the_loss_scale_grows_and_gives_up_when_no_scale_helps() -> Result<()> {
    let weight = variable(&[0.0], DType::F32);
    let attempt = |scaler: &mut LossScaler, loss: fn(&Tensor) -> Result<Tensor>| {
        let loss = autocast(DType::F16, || loss(&weight.value()))?;
        let vitals = scaler.backward(&loss)?.require_finite(&loss)?;
        scaler.update(&vitals)
    };
    let mut scaler = LossScaler::new().growth_interval(2);
    assert!(attempt(&mut scaler, Tensor::exp)? && attempt(&mut scaler, Tensor::exp)?);
    assert_eq!(scaler.scale(), 131_072.0);
    assert!(attempt(&mut scaler, Tensor::log).unwrap_err().to_string().contains("the loss itself is -inf"));

    let error = std::iter::repeat_with(|| attempt(&mut scaler, Tensor::sqrt)).take(40).find_map(Result::err);
    assert!(error.unwrap().to_string().contains("not finite even with the loss scaled by"));
    Ok(())
}

#[test]
fn a_half_weight_goes_to_one_of_its_neighbours_and_keeps_its_mean() -> Result<()> {
    let cases = [
        (DType::BF16, 1.0, 0.5_f64.powi(7)),
        (DType::BF16, 1.0, -(0.5_f64.powi(8))),
        (DType::BF16, -255.0, -1.0),
        (DType::BF16, 255.0, -1.0),
        (DType::F16, 2047.0, 1.0),
        (DType::F16, -1024.0, 0.5),
        (DType::F16, 0.0, 0.5_f64.powi(24)),
    ];
    for (dtype, from, gap) in cases {
        for share in [0.0, 0.125, 0.5, 0.875] {
            let weights = Variable::new(Tensor::full(&[20_000], from, dtype, &Device::cpu())?);
            let mut gradients = weights.value().widened().sum(.., false)?.backward()?;
            gradients.scale(-share * gap)?;
            Sgd::new([weights.clone()]).learning_rate(1.0).step(&gradients)?;
            let rounded = weights.value().to_vec::<f64>()?;
            assert!(rounded.iter().all(|&value| value == from || value == from + gap), "{dtype} {from}");
            let moved = rounded.iter().filter(|&&value| value != from).count() as f64 / 20_000.0;
            assert!((moved - share).abs() <= 0.1 * share, "{dtype} {from}: {moved} moved, not {share}");
        }
    }
    Ok(())
}
