//! A call that runs out of memory changes nothing, and repeating it gives the bits of one that never failed.

use std::cell::Cell;

use singlet::nn::{BatchNorm, Linear, Module};
use singlet::optim::{Adam, AdamW, CustomOptimizer, LossScaler, Optimizer, Sgd};
use singlet::{ByteSize, DType, Device, DeviceOptions, Error, Gradients, Result, Selection, Tensor, Variable};
use singlet_tests::{options, sample};

use crate::custom_optimizers::{Formula, OwnAdam};

/// Repeats the calls that run out of memory, and counts them.
#[derive(Default)]
struct Retries(Cell<usize>);

impl Retries {
    fn call<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        match call() {
            Err(Error::OutOfMemory { .. }) => self.0.set(self.0.get() + 1),
            outcome => return outcome,
        }
        call()
    }
}

/// Makes each allocation of `run` on `device` fail in turn. It is given a function to call once it is set up, and returns
/// the tensors that must not differ.
fn fail_each_allocation(device: &Device, run: impl Fn(&Retries, &dyn Fn()) -> Result<Vec<Tensor>>) -> Result<()> {
    let bits_when_refusing = |allocation: Option<usize>| -> Result<(Vec<u64>, usize)> {
        let retries = Retries::default();
        singlet::manual_seed(0);
        let results = run(&retries, &|| device.refuse_allocation_after(allocation))?;
        device.refuse_allocation_after(None);
        let values = results.iter().map(Tensor::to_vec::<f64>).collect::<Result<Vec<_>>>()?;
        Ok((values.concat().into_iter().map(f64::to_bits).collect(), retries.0.get()))
    };
    let (expected, _) = bits_when_refusing(None)?;
    for allocation in 0.. {
        let (bits, retries) = bits_when_refusing(Some(allocation))?;
        assert!(bits == expected, "the results differ after allocation {allocation} was refused");
        if retries == 0 {
            assert!(allocation > 4, "only {allocation} allocations were tried");
            break;
        }
    }
    Ok(())
}

#[derive(Module)]
struct Network {
    linear: Linear,
    norm: BatchNorm,
    /// It gets no gradient, so the first step packs the parameters anew.
    unused: Linear,
}

impl Network {
    fn new(device: &Device) -> Result<Self> {
        Ok(Self {
            linear: Linear::new(4, 4, device)?,
            norm: BatchNorm::new(4, device)?,
            unused: Linear::new(4, 4, device)?,
        })
    }

    fn loss(&self, batch: usize, retries: &Retries) -> Result<Tensor> {
        let device = self.linear.weight.value().device().clone();
        let values: Vec<f32> = (0..16).map(|at| ((at * at + batch) % 7) as f32).collect();
        let x = retries.call(|| Tensor::from_slice(&values, &[4, 4], &device))?;
        self.norm.forward(&self.linear.forward(&x)?)?.tanh()?.mul(&x)?.mean(.., false)
    }

    /// The weights, the running statistics and the optimizer's state.
    fn everything(&self, optimizer: &dyn Optimizer) -> Result<Vec<Tensor>> {
        Ok(self.state().into_values().chain(optimizer.state(&self.named_parameters())?.into_values()).collect())
    }
}

#[test]
fn a_step_of_any_optimizer_can_be_repeated_after_each_allocation_fails() -> Result<()> {
    type NewOptimizer = fn(Vec<Variable>) -> Box<dyn Optimizer>;
    let optimizers: [NewOptimizer; 6] = [
        |parameters| Box::new(Sgd::new(parameters)),
        |parameters| Box::new(Sgd::new(parameters).momentum(0.9)),
        |parameters| Box::new(Adam::new(parameters)),
        |parameters| Box::new(AdamW::new(parameters)),
        |parameters| Box::new(CustomOptimizer::new(parameters, OwnAdam)),
        // It reads a value in the middle of the step, and has no use for its old state.
        |parameters| {
            let rule = Formula::<true>(|weights, gradient, memory| {
                *memory = gradient.clone();
                weights.sub(gradient.mul(weights.abs()?.amax(.., false)?.item::<f64>()?)?)
            });
            Box::new(CustomOptimizer::new(parameters, rule))
        },
    ];
    let device = options().open()?;
    for new_optimizer in optimizers {
        fail_each_allocation(&device, |retries, start| {
            let model = Network::new(&device)?;
            let mut optimizer = new_optimizer(model.parameters());
            start();
            for batch in 0..2 {
                let gradients = model.loss(batch, retries)?.backward()?;
                retries.call(|| optimizer.step(&gradients))?;
            }
            model.everything(&*optimizer)
        })?;
    }
    Ok(())
}

#[test]
fn so_can_each_call_of_a_step_that_accumulates_scales_and_clips() -> Result<()> {
    let device = options().open()?;
    fail_each_allocation(&device, |retries, start| {
        let model = Network::new(&device)?;
        let (mut optimizer, mut scaler) = (AdamW::new(model.parameters()), LossScaler::new().growth_interval(1));
        let mut results = Vec::new();
        start();
        // The first step overflows, and is skipped.
        for (factor, is_taken) in [(1e37, false), (1.0, true)] {
            let (mut gradients, mut last_loss) = (Gradients::default(), None);
            for batch in 0..2 {
                let part = scaler.backward(last_loss.insert(model.loss(batch, retries)?.mul(factor)?))?;
                retries.call(|| gradients.accumulate(part.clone()))?;
            }
            let vitals = gradients.require_finite(&last_loss.unwrap())?;
            results = vec![gradients.clip_norm(0.1)?];
            retries.call(|| optimizer.step(&gradients))?;
            assert_eq!(retries.call(|| scaler.update(&vitals))?, is_taken);
        }
        results.push(Tensor::full(&[], scaler.scale(), DType::F32, &device)?);
        Ok([results, model.everything(&optimizer)?].concat())
    })
}

#[test]
fn so_can_a_backward_pass_and_a_step_across_two_devices() -> Result<()> {
    let devices = [options().open()?, DeviceOptions::new().device(Selection::Cpu).open()?];
    for failing in &devices {
        fail_each_allocation(failing, |retries, start| {
            let weights = devices.each_ref().map(|device| Variable::new(sample(&[8], 1, device)));
            let mut optimizer = Sgd::new(weights.clone()).momentum(0.9);
            start();
            for _ in 0..2 {
                let square = weights[0].value().square()?;
                let loss = retries.call(|| square.to_device(&devices[1]))?.mul(weights[1].value())?.sum(.., false)?;
                let gradients = retries.call(|| loss.backward())?;
                assert!(loss.backward().unwrap_err().to_string().contains("released its tape"));
                retries.call(|| optimizer.step(&gradients))?;
            }
            Ok(weights.iter().map(Variable::value).collect())
        })?;
    }
    Ok(())
}

#[test]
fn a_step_that_meets_the_memory_limit_is_taken_once_and_in_place() -> Result<()> {
    const LEN: usize = 1 << 16;
    // Room for the weights, the momentum and one more array of their size.
    let device = options().memory_limit(ByteSize(13 * LEN as u64)).open()?;
    let ones = || Tensor::from_slice(&[1.0_f32; LEN], &[LEN], &device);
    let weights = Variable::new(ones()?);
    let mut optimizer = Sgd::new([weights.clone()]).learning_rate(0.25).momentum(0.5);
    for expected in [0.5, 0.0] {
        let gradients = weights.value().square()?.sum(.., false)?.backward()?;
        let ballast: Vec<Tensor> = std::iter::from_fn(|| ones().ok()).collect();
        assert!(matches!(optimizer.step(&gradients), Err(Error::OutOfMemory { .. })));
        drop(ballast);
        optimizer.step(&gradients)?;
        assert!(weights.value().to_vec::<f32>()? == [expected; LEN]);
    }
    Ok(())
}

#[test]
fn an_assignment_that_never_fits_does_not_block_other_work() -> Result<()> {
    let device = options().memory_limit(ByteSize(1 << 16)).open()?;
    let (x, large) = (sample(&[4], 1, &device), Variable::new(Tensor::zeros(&[1 << 20], DType::I32, &device)?));
    large.assign(&Tensor::arange(1 << 20, &device)?.add(1)?)?;
    for _ in 0..2 {
        assert!(matches!(device.synchronize(), Err(Error::OutOfMemory { .. })));
    }
    assert_eq!(x.neg()?.to_vec::<f32>()?.len(), 4);
    Ok(())
}
