//! `grad` and `vjp`, users' own gradients, and choosing and editing what `backward` gives.

use singlet::nn::{Linear, Module};
use singlet::optim::{Optimizer, Sgd};
use singlet::{
    CustomFunction, CustomKernel, DType, Device, Gradients, Replay, Result, Tensor, Variable, no_grad, recompute,
};
use singlet_tests::{assert_near, device, options, sample, skips_gpus};

fn vector(values: &[f32]) -> Tensor {
    Tensor::from_slice(values, &[values.len()], &device()).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_gradient_is_part_of_a_loss() -> Result<()> {
    let (a, x) = (Variable::new(vector(&[1.0])), vector(&[2.0]).requires_grad()?);
    let u = a.value().mul(x.pow(3.0)?)?;
    let loss = u.grad(&x)?.add(&u)?;
    assert_eq!(loss.grad(&a.value())?.item::<f32>()?, 20.0);
    // The gradient of `x` is not among these.
    assert_eq!(loss.backward()?.norm()?.item::<f32>()?, 20.0);
    assert_refused(u.grad(&x), "released its tape");
    Ok(())
}

#[test]
fn any_tracked_tensor_is_an_input_and_the_vector_is_differentiated_too() -> Result<()> {
    let (x, v) = (vector(&[1.0, 2.0]).requires_grad()?, vector(&[1.0, 10.0]).requires_grad()?);
    let square = x.square()?;
    let products = square.mul(&x)?.vjp(&v, &[&x, &square])?;
    assert_eq!(products[0].to_vec::<f32>()?, [3.0, 120.0]);
    assert_eq!(products[1].to_vec::<f32>()?, [1.0, 20.0]);
    assert_eq!(products[0].sum(.., false)?.grad(&v)?.to_vec::<f32>()?, [3.0, 12.0]);
    assert!(!no_grad(|| square.vjp(&v, &[&x]))?[0].is_tracked());
    Ok(())
}

#[test]
fn a_derivative_that_has_become_constant_has_zeros_as_its_own() -> Result<()> {
    let (x, t) = (vector(&[2.0]).requires_grad()?, vector(&[5.0]).requires_grad()?);
    let slope = x.mul(3.0)?.add(&t)?.grad(&x)?;
    for bend in slope.grads(&[&x, &t])? {
        assert_eq!([bend.item::<f32>()?, bend.grad(&x)?.item()?], [0.0; 2]);
    }
    Ok(())
}

#[test]
fn gradients_of_gradients_cross_devices_casts_and_the_inside_of_a_recomputed_block() -> Result<()> {
    let (other, x) = (options().open()?, vector(&[2.0]).requires_grad()?);
    let slope = recompute(|| x.to_device(&other)?.cast(DType::BF16).pow(3.0)?.grad(&x))?;
    assert_eq!([slope.item::<f32>()?, slope.grad(&x)?.item()?], [12.0, 12.0]);
    Ok(())
}

#[test]
fn what_cannot_be_differentiated_is_refused() -> Result<()> {
    let (plain, w) = (vector(&[1.0, 2.0]), Variable::new(vector(&[3.0])));
    let x = plain.requires_grad()?;
    let (y, sum) = (x.square()?, x.sum(.., false)?);
    assert_refused(y.grad(&x), "one element");
    assert_refused(sum.grad(&plain), "input 0 is not tracked");
    assert_refused(sum.grads(&[&x, &y]), "input 1 is not among");
    assert_refused(sum.detach().grad(&x), "the result is not tracked");
    assert_refused(sum.backward(), "no trainable variable");
    assert_refused(y.vjp(&sum, &[&x]), "for the vector it needs [2]");
    assert_refused(y.vjp(&plain.cast(DType::I32), &[&x]), "floating-point");
    assert_refused(y.vjp(&plain.to_device(&options().open()?)?, &[&x]), "two devices");
    assert_refused(plain.cast(DType::I32).requires_grad(), "floating-point");

    let (loss, gradients) = Replay::new().run(&[&plain], 0, || {
        let loss = w.value().mul(&plain)?.sum(.., false)?;
        loss.backward().map(|gradients| (loss, gradients))
    })?;
    assert_refused(loss.grad(&w.value()), "`Replay`");
    assert_refused(gradients.get(&w).unwrap().grad(&w.value()), "`backward`");
    Ok(())
}

#[test]
fn a_long_tape_is_differentiated_twice_and_dropped_without_recursion() -> Result<()> {
    if skips_gpus("a long tape") {
        return Ok(());
    }
    let x = vector(&[1.0]).requires_grad()?;
    let power = (1..3000).try_fold(x.clone(), |power, _| power.mul(&x))?;
    assert_eq!(power.grad(&x)?.grad(&x)?.item::<f32>()?, 3000.0 * 2999.0);
    Ok(())
}

#[test]
fn a_custom_function_has_its_own_gradient_and_that_is_differentiated_again() -> Result<()> {
    // The gradient of `a` is made from the result, and is ten times too large. `b` gets none.
    let function = CustomFunction::new(
        "scaled_exp",
        |x| x[0].exp()?.mul(&x[1])?.mul(&x[2]),
        |g, x, y| Ok(vec![Some(g.mul(y)?.mul(10.0)?), None, Some(g.mul(x[0].exp()?)?.mul(&x[1])?)]),
    );
    let [a, b, c] = [0.0, 2.0, 3.0].map(|value| Variable::new(vector(&[value])));
    let inputs = [a.value(), b.value(), c.value()];
    let y = function.apply(&inputs.each_ref())?;
    let slopes = y.grads(&inputs)?;
    assert_eq!(Tensor::cat(&slopes, 0)?.to_vec::<f32>()?, [60.0, 0.0, 2.0]);
    assert_eq!(Tensor::cat(&slopes[0].grads(&inputs)?, 0)?.to_vec::<f32>()?, [600.0, 0.0, 20.0]);
    assert_eq!(y.grad(&inputs[2])?.grad(&inputs[1])?.item::<f32>()?, 1.0);
    assert_eq!(y.backward()?.get(&a).unwrap().item::<f32>()?, 60.0);
    Ok(())
}

#[test]
fn a_custom_gradient_may_come_from_a_backward_pass_of_its_own() -> Result<()> {
    let cube = CustomFunction::new(
        "cube",
        |x| x[0].pow(3.0),
        |g, x, _| {
            let x = x[0].requires_grad()?;
            Ok(vec![x.pow(3.0)?.vjp(g, &[&x])?.pop()])
        },
    );
    let w = Variable::new(vector(&[3.0]));
    let y = cube.apply(&[&w.value()])?;
    assert_eq!(y.grad(&w.value())?.grad(&w.value())?.item::<f32>()?, 18.0);
    let slope = y.backward()?.get(&w).unwrap();
    assert_eq!((slope.item::<f32>()?, slope.is_tracked()), (27.0, false));
    Ok(())
}

#[test]
fn a_custom_function_that_would_lose_or_bend_a_gradient_is_refused() -> Result<()> {
    type Rule = fn(&Tensor) -> Result<Vec<Option<Tensor>>>;
    let w = Variable::new(vector(&[2.0]));
    let applied =
        |rule: Rule| CustomFunction::new("own", |x| x[0].square(), move |g, _, _| rule(g)).apply(&[&w.value()]);
    let wrong: [(Rule, &str); 4] = [
        (|_| Ok(vec![None, None]), "gave 2 gradients, not 1"),
        (|g| Ok(vec![Some(g.repeat(&[3])?)]), "gave Tensor(f32[3]"),
        (|g| Ok(vec![Some(g.cast(DType::F16))]), "gave Tensor(f16[1]"),
        (|g| Ok(vec![Some(g.to_device(&options().open()?)?)]), "as the gradient of"),
    ];
    for (rule, words) in wrong {
        assert_refused(applied(rule)?.backward(), words);
        assert_refused(applied(rule)?.grad(&w.value()), words);
    }

    let on_host = applied(|g| Ok(vec![Some(vector(&[g.item::<f32>()? * 4.0]))]))?.grad(&w.value())?;
    assert_eq!(on_host.item::<f32>()?, 4.0);
    assert_refused(on_host.backward(), "no second derivative");

    let hidden = w.clone();
    let captures = CustomFunction::new("own", move |x| x[0].mul(hidden.value()), |_, _, _| Ok(vec![None]));
    assert_refused(captures.apply(&[&vector(&[1.0])]), "make it an input");
    Ok(())
}

#[test]
fn a_kernel_has_a_second_derivative_if_its_gradient_has_a_first() -> Result<()> {
    let source = "@group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1) fn main() { y[0] = x[0] * x[0]; }";
    let bare = CustomKernel::new("squared", source, &[])?.on_cpu(|x| x[0].square());
    let apply = |kernel: &CustomKernel, x: &Tensor| kernel.apply(&[x], &[1], DType::F32, None);
    let x = vector(&[3.0]).requires_grad()?;

    let in_ops = bare.clone().backward(|g, x, _| Ok(vec![Some(g.mul(&x[0])?.mul(2.0)?)]));
    assert_eq!(apply(&in_ops, &x)?.grad(&x)?.grad(&x)?.item::<f32>()?, 2.0);

    // Only the way to the input counts, so a kernel with no gradient may come before it.
    let square = apply(&bare, &x)?;
    assert_eq!(square.square()?.grad(&square)?.item::<f32>()?, 18.0);

    let in_wgsl = bare.clone().backward(move |g, x, _| Ok(vec![Some(g.mul(apply(&bare, &x[0])?)?)]));
    let slope = apply(&in_wgsl, &x)?.grad(&x)?;
    assert_eq!(slope.item::<f32>()?, 9.0);
    assert_refused(slope.grad(&x), "it has no `backward`");
    Ok(())
}

/// Two models, the first of which feeds the second.
fn pair(device: &Device) -> Result<[Linear; 2]> {
    Ok([Linear::new(3, 3, device)?, Linear::new(3, 2, device)?])
}

fn loss_of([first, second]: &[Linear; 2]) -> Result<Tensor> {
    let x = sample(&[4, 3], 1, first.weight.value().device());
    second.forward(&first.forward(&x)?)?.square()?.sum(.., false)
}

fn joined(gradients: &Gradients, parameters: &[Variable]) -> Result<Tensor> {
    let flat = parameters.iter().map(|parameter| gradients.get(parameter).unwrap().reshape([-1]));
    Tensor::cat(&flat.collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn one_model_is_clipped_alone_however_the_two_are_packed() -> Result<()> {
    for is_packed_together in [false, true] {
        let models = pair(&device())?;
        let [generator, critic] = models.each_ref().map(Module::parameters);
        let _packs = Sgd::new(if is_packed_together { [&generator[..], &critic].concat() } else { critic.clone() });
        let mut all = loss_of(&models)?.backward()?;
        all.scale(2.0)?;
        let expected = joined(&all, &critic)?;
        let norm = expected.square()?.sum(.., false)?.sqrt()?;

        let mut own = all.only(critic.clone())?;
        assert!(generator.iter().all(|parameter| own.get(parameter).is_none()));
        assert_near(&own.clip_norm(0.01)?, &norm, 1e-6, "the critic's norm");
        assert_near(&joined(&own, &critic)?.mul(100.0)?, &expected.div(&norm)?, 1e-4, "its clipped gradients");
    }
    Ok(())
}

#[test]
fn an_edited_gradient_reaches_the_norm_and_the_step() -> Result<()> {
    let models = pair(&device())?;
    let (critic, bias) = (&models[1], models[1].bias.clone().unwrap());
    let mut optimizer = Sgd::new(critic.parameters()).learning_rate(1.0);
    let mut gradients = loss_of(&models)?.backward()?.only(critic.parameters())?;
    gradients.clip_norm(1e-3)?;
    let (to_weight, to_bias) = (gradients.get(&critic.weight).unwrap(), vector(&[3.0, -4.0]));
    let expected = [critic.weight.value().sub(to_weight)?, bias.value().sub(&to_bias)?];

    assert_refused(gradients.set(&bias, &vector(&[1.0])), "the variable's shape, dtype and device");
    assert_refused(gradients.set(&bias, &to_bias.cast(DType::F16)), "the variable's shape, dtype and device");
    gradients.set(&bias, &to_bias)?;
    assert!((gradients.norm()?.item::<f32>()? - 5.0).abs() < 1e-5);
    optimizer.step(&gradients)?;
    assert_near(&critic.weight.value(), &expected[0], 1e-6, "the weight");
    assert_near(&bias.value(), &expected[1], 1e-6, "the bias");

    // An edit is guarded as any other gradient is, and so is a choice among them.
    let mut gradients = Gradients::default();
    gradients.set(&bias, &vector(&[1.0, f32::NAN]))?;
    gradients.require_finite(&vector(&[0.0]))?;
    assert_refused(gradients.set(&bias, &to_bias), "`require_finite` must come after it");
    optimizer.step(&gradients.only([bias.clone()])?)?;
    assert_near(&bias.value(), &expected[1], 1e-6, "the bias after a step that is skipped");
    Ok(())
}
