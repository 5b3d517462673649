//! A user's update rule gets what the built-in optimizers have.

use singlet::nn::{Linear, Module};
use singlet::optim::{Adam, CustomOptimizer, Elementwise, Group, Optimizer, Step, UpdateRule};
use singlet::{DType, Device, Gradients, Result, Tensor, Variable, checkpoint, manual_seed};
use singlet_tests::{assert_near, device, options, sample};

pub struct OwnAdam;

impl UpdateRule for OwnAdam {
    const STATE: &[&str] = &["exp_avg", "exp_avg_sq"];
    const IS_ELEMENTWISE: bool = true;

    fn update(&self, weights: &Tensor, gradient: &Tensor, state: &mut [Tensor], step: Step) -> Result<Tensor> {
        let gradient = gradient.add(weights.mul(step.weight_decay)?)?;
        state[0] = state[0].mul(0.9)?.add(gradient.mul(0.1)?)?;
        state[1] = state[1].mul(0.999)?.add(gradient.square()?.mul(0.001)?)?;
        let unbiased = |mean: &Tensor, beta: f64| mean.div(1.0 - beta.powf(step.number as f64));
        let direction = unbiased(&state[0], 0.9)?.div(unbiased(&state[1], 0.999)?.sqrt()?.add(1e-8)?)?;
        weights.sub(direction.mul(step.learning_rate)?)
    }
}

/// A rule with one state, whose formula a test gives.
pub struct Formula<const IS_ELEMENTWISE: bool>(pub fn(&Tensor, &Tensor, &mut Tensor) -> Result<Tensor>);

impl<const IS_ELEMENTWISE: bool> UpdateRule for Formula<IS_ELEMENTWISE> {
    const STATE: &[&str] = &["memory"];
    const IS_ELEMENTWISE: bool = IS_ELEMENTWISE;

    fn update(&self, weights: &Tensor, gradient: &Tensor, state: &mut [Tensor], _: Step) -> Result<Tensor> {
        self.0(weights, gradient, &mut state[0])
    }
}

fn model(device: &Device) -> Result<Vec<Linear>> {
    manual_seed(3);
    (0..4).map(|_| Linear::new(4, 4, device)).collect()
}

fn loss(model: &[Linear], batch: u32) -> Result<Tensor> {
    let x = sample(&[4, 4], batch, model[0].weight.value().device());
    model.iter().try_fold(x, |x, layer| layer.forward(&x)?.tanh())?.square()?.sum(.., false)
}

/// The weights and the optimizer's state.
fn everything(model: &impl Module, optimizer: &dyn Optimizer) -> Result<Vec<Vec<f64>>> {
    model.state().values().chain(optimizer.state(&model.named_parameters())?.values()).map(Tensor::to_vec).collect()
}

#[test]
fn adam_as_a_rule_takes_the_steps_of_the_built_in_one_in_as_few_dispatches_and_plans() -> Result<()> {
    type NewOptimizer = fn(Vec<Variable>, Group) -> Box<dyn Elementwise>;
    let device = options().open()?;
    let run = |new: NewOptimizer| -> Result<_> {
        let model = model(&device)?;
        let mut optimizer = new(model.parameters(), Group::new(model[0].parameters()).learning_rate_factor(2.0));
        let mut before = device.report();
        for batch in 0..4 {
            before = device.report();
            let mut gradients = loss(&model, batch)?.backward()?;
            gradients.clip_norm(0.1)?;
            optimizer.step(&gradients)?;
        }
        let after = device.report();
        assert_eq!((after.plans, after.pipelines), (before.plans, before.pipelines));
        let values = everything(&model, &*optimizer)?.concat();
        Ok((Tensor::from_slice(&values, &[values.len()], &Device::cpu())?, after.dispatches - before.dispatches))
    };
    let (expected, built_in) = run(|all, group| Box::new(Adam::new(all).weight_decay(0.1).group(group)))?;
    let (found, own) = run(|all, group| Box::new(CustomOptimizer::new(all, OwnAdam).weight_decay(0.1).group(group)))?;
    assert_near(&found, &expected, 1e-6, "the weights and the state");
    // Where a device binds few buffers, a chain with more operands is cut in more places.
    if device.adapter().is_none_or(|adapter| adapter.limits.bindings >= 16) {
        assert!(own <= built_in, "{own} dispatches, against {built_in}");
    }
    Ok(())
}

#[test]
fn a_step_that_is_not_finite_or_rests_on_a_bad_index_changes_nothing() -> Result<()> {
    let model = model(&device())?;
    let mut optimizer = CustomOptimizer::new(model.parameters(), OwnAdam);
    optimizer.step(&loss(&model, 0)?.backward()?)?;
    let before = everything(&model, &optimizer)?;

    let index = Tensor::arange(1, &device())?.add(5)?;
    for loss in [loss(&model, 1)?.mul(f64::NAN)?, loss(&model, 2)?.index_select(0, &index)?] {
        let mut gradients = loss.backward()?;
        gradients.require_finite(&loss)?;
        optimizer.step(&gradients)?;
        assert_eq!(everything(&model, &optimizer)?, before);
    }
    Ok(())
}

#[test]
fn a_run_resumes_from_a_checkpoint_to_the_same_bits() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, [first, second]) = (folder.path().join("run.singlet"), [model(&device())?, model(&device())?]);
    let [mut optimizer, mut resumed] = [&first, &second].map(|model| CustomOptimizer::new(model.parameters(), OwnAdam));
    optimizer.step(&loss(&first, 0)?.backward()?)?;
    checkpoint::Writer::new(&first, &optimizer)?.save(&path)?;
    checkpoint::Reader::open(&path)?.restore(&second, &mut resumed)?;
    optimizer.step(&loss(&first, 1)?.backward()?)?;
    resumed.step(&loss(&second, 1)?.backward()?)?;
    assert_eq!(everything(&second, &resumed)?, everything(&first, &optimizer)?);
    Ok(())
}

fn ones_for(variables: &[Variable]) -> Result<Gradients> {
    let mut gradients = Gradients::default();
    for variable in variables {
        let value = variable.value();
        gradients.set(variable, &Tensor::ones(value.shape(), value.dtype(), value.device())?)?;
    }
    Ok(gradients)
}

#[test]
fn a_rule_that_is_not_elementwise_gets_each_parameter_in_its_own_shape() -> Result<()> {
    let variables = [[2, 3], [1, 4]].map(|shape| Variable::new(sample(&shape, 1, &device())));
    let expected = [variables[0].value().sub(3.0)?, variables[1].value().sub(4.0)?];
    let rule = Formula::<false>(|weights, gradient, _| weights.sub(gradient.sum(1, true)?));
    CustomOptimizer::new(variables.clone(), rule).step(&ones_for(&variables)?)?;
    for (variable, expected) in variables.iter().zip(expected) {
        assert_near(&variable.value(), &expected, 1e-6, "a parameter");
    }
    Ok(())
}

#[test]
fn a_step_too_small_for_bf16_is_taken_on_average() -> Result<()> {
    let weights = [Variable::new(Tensor::from_slice(&[1.0_f32; 4096], &[4096], &device())?.cast(DType::BF16))];
    let rule = Formula::<true>(|weights, gradient, _| weights.add(gradient.mul(0.001)?));
    CustomOptimizer::new(weights.clone(), rule).step(&ones_for(&weights)?)?;
    let mean = weights[0].value().to_vec::<f64>()?.iter().sum::<f64>() / 4096.0;
    // Five standard deviations.
    assert!((mean - 1.001).abs() < 2e-4, "{mean}");
    Ok(())
}

#[test]
fn a_rule_that_is_wrong_is_refused_and_changes_nothing() -> Result<()> {
    struct Clashing;

    impl UpdateRule for Clashing {
        const STATE: &[&str] = &["step"];
        const IS_ELEMENTWISE: bool = true;

        fn update(&self, weights: &Tensor, _: &Tensor, _: &mut [Tensor], _: Step) -> Result<Tensor> {
            weights.neg()
        }
    }

    let model = model(&device())?;
    let new = |formula| Box::new(CustomOptimizer::new(model.parameters(), Formula::<true>(formula)));
    let wrong: [(Box<dyn Optimizer>, &str); 3] = [
        (new(|weights, _, _| weights.sum(.., false)), "as the new `weights`"),
        (
            new(|weights, _, memory| {
                *memory = memory.cast(DType::F16);
                weights.neg()
            }),
            "as the new `memory`",
        ),
        (Box::new(CustomOptimizer::new(model.parameters(), Clashing)), "is not `step`"),
    ];
    for (mut optimizer, words) in wrong {
        let before = everything(&model, &*optimizer)?;
        let message = optimizer.step(&loss(&model, 0)?.backward()?).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
        assert_eq!(everything(&model, &*optimizer)?, before);
    }
    Ok(())
}
