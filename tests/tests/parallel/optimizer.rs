//! `DataParallel` beside the same optimizer in one process, which sees every rank's rows.

use singlet::distributed::{DataParallel, World};
use singlet::nn::{Conv2d, Linear, Module, Visitor};
use singlet::optim::{AdamW, Group, LossScaler, Optimizer, Sgd};
use singlet::{ConvOptions, DType, Device, Gradients, Result, Tensor, Variable, autocast};
use singlet_tests::{assert_near, sample};

use crate::{mpirun, success};

/// Runs the calling test again as `ranks` processes, each of which does `work`.
fn on_ranks(ranks: usize, work: impl FnOnce(&World, &Device) -> Result<()>) {
    let test = std::thread::current().name().expect("the harness names its threads").to_owned();
    let has_worked = World::run(|world| match world.size() {
        1 => Ok(false),
        _ => work(world, &Device::best()?).map(|()| true),
    });
    if !has_worked.unwrap() {
        let arguments = ["--exact", &test, "--include-ignored", "--nocapture"];
        let [said, _] = success(mpirun(ranks, std::env::current_exe().unwrap()).args(arguments));
        assert_eq!(said.matches("1 passed").count(), ranks, "{said}");
    }
}

/// Of odd sizes, so that the cuts between ranks fall inside parameters.
struct Network {
    image: Conv2d,
    shared: Linear,
    /// Only the rows of rank 1 go through it.
    rare: Linear,
    unused: Linear,
}

impl Network {
    fn new(seed: u64, device: &Device) -> Result<Self> {
        singlet::manual_seed(seed);
        let mut image = Conv2d::new(3, 5, [2, 2], ConvOptions::new(), device)?;
        image.weight = Variable::new(image.weight.value().detach().channels_last()?);
        let [shared, rare, unused] = [(5, 131), (131, 7), (3, 1)].map(|(from, to)| Linear::new(from, to, device));
        Ok(Self { image, shared: shared?, rare: rare?, unused: unused? })
    }

    fn loss(&self, rank: usize, step: usize, device: &Device) -> Result<Tensor> {
        let images = sample(&[4, 3, 2, 2], (10 * step + rank) as u32, device).cast(self.image.weight.value().dtype());
        let x = self.shared.forward(&self.image.forward(&images)?.flatten(1, 3)?.tanh()?)?;
        // Drivers whose subgroups differ in size add up a long row in different orders.
        let x = x.layer_norm(&[131], None, None, 1e-5)?;
        if rank == 1 { self.rare.forward(&x.gelu()?)? } else { x }.sub(0.5)?.pow(2.0)?.mean(.., false)
    }

    fn adamw(&self) -> AdamW {
        AdamW::new(self.parameters()).learning_rate(0.01).group(Group::new(self.shared.bias.clone()).weight_decay(0.5))
    }
}

impl Module for Network {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.module("image", &self.image);
        visitor.module("shared", &self.shared);
        visitor.module("rare", &self.rare);
        visitor.module("unused", &self.unused);
    }
}

fn bits(model: &impl Module) -> Result<Vec<u64>> {
    let weights = model.state().into_values().map(|weights| weights.to_vec::<f64>()).collect::<Result<Vec<_>>>()?;
    Ok(weights.concat().into_iter().map(f64::to_bits).collect())
}

fn assert_identical_on_every_rank(model: &impl Module, world: &World) -> Result<()> {
    let all = world.all_gather(bits(model)?)?;
    assert!(all.iter().all(|theirs| *theirs == all[0]), "the ranks' weights differ");
    Ok(())
}

/// Takes clipped steps on all ranks, and the same alone. Gives the network that was trained alone.
fn follow_one_process(dtype: DType, tolerance: f64, world: &World, device: &Device) -> Result<Network> {
    let (model, alone) = (Network::new(world.rank() as u64, device)?, Network::new(0, device)?);
    [&model, &alone].into_iter().try_for_each(|network| network.cast_parameters(dtype))?;
    let (mut optimizer, mut lone_optimizer) = (DataParallel::new(model.adamw(), world)?, alone.adamw());
    let unused = bits(&model.unused)?;
    for step in 0..4 {
        let loss = model.loss(world.rank(), step, device)?;
        let (loss, mut gradients) = optimizer.average(&loss, loss.backward()?)?;
        assert_eq!(gradients.missing(&model.named_parameters()), ["unused.weight", "unused.bias"]);
        let norm = gradients.clip_norm(0.1)?;
        optimizer.step(&gradients)?;

        let losses = (0..world.size()).map(|rank| alone.loss(rank, step, device)).collect::<Result<Vec<_>>>()?;
        let lone_loss = Tensor::stack(&losses, 0)?.mean(.., false)?;
        let mut gradients = lone_loss.backward()?;
        assert_near(&norm, &gradients.clip_norm(0.1)?, tolerance, "the norm");
        assert_near(&loss, &lone_loss, tolerance, "the loss");
        lone_optimizer.step(&gradients)?;
    }
    let states = [optimizer.state(&model.named_parameters())?, lone_optimizer.state(&alone.named_parameters())?];
    for [found, expected] in [[model.state(), alone.state()], states] {
        assert!(found.keys().eq(expected.keys()));
        found.iter().for_each(|(name, found)| assert_near(found, &expected[name], tolerance, name));
    }
    assert_eq!(bits(&model.unused)?, unused);
    assert_identical_on_every_rank(&model, world)?;
    Ok(alone)
}

#[test]
fn three_ranks_take_the_steps_of_one_process() {
    on_ranks(3, |world, device| {
        follow_one_process(DType::F32, 1e-5, world, device)?;
        follow_one_process(DType::F64, 1e-12, world, device).map(drop)
    });
}

#[test]
fn a_step_averages_by_itself_and_follows_assignments_and_freezing() {
    on_ranks(3, |world, device| {
        // Three buckets. One has a single element, so two ranks have no part of it.
        let zeros = |len: usize, dtype| Ok(Variable::new(Tensor::zeros(&[len], dtype, device)?.contiguous()));
        let parameters = [zeros(9, DType::F32)?, zeros(11, DType::BF16)?, zeros(1, DType::F64)?];
        let mut optimizer = DataParallel::new(Sgd::new(parameters.clone()).learning_rate(1.0), world)?;
        let mut step = || -> Result<Vec<Vec<f64>>> {
            let sums = parameters.iter().map(|parameter| parameter.value().cast(DType::F32).sum(.., false));
            let loss = Tensor::stack(&sums.collect::<Result<Vec<_>>>()?, 0)?.sum(.., false)?.mul(3.0)?;
            optimizer.step(&if world.rank() == 2 { Gradients::default() } else { loss.backward()? })?;
            parameters.iter().map(|parameter| parameter.value().to_vec()).collect()
        };
        assert_eq!(step()?, [vec![-2.0; 9], vec![-2.0; 11], vec![-2.0]]);
        parameters[0].assign(&Tensor::full(&[9], 7.0, DType::F32, device)?)?;
        parameters[1].set_trainable(false);
        assert_eq!(step()?, [vec![5.0; 9], vec![-2.0; 11], vec![-4.0]]);
        Ok(())
    });
}

#[test]
fn an_overflow_on_one_rank_is_skipped_by_all() {
    on_ranks(2, |world, device| {
        let model = Linear::new(2, 2, device)?;
        let (mut optimizer, mut scaler) =
            (DataParallel::new(AdamW::new(model.parameters()), world)?, LossScaler::new());
        let (x, before) = (Tensor::ones(&[1, 2], DType::F32, device)?, bits(&model)?);
        // At the first scale, the gradient of rank 0 is 64 and that of rank 1 four times too large for f16.
        let slope = if world.rank() == 1 { 3.9 } else { 1.0 / 1024.0 };
        for is_taken in [false, false, true] {
            let loss = autocast(DType::F16, || model.forward(&x)?.sum(.., false)?.mul(slope))?;
            let (loss, mut gradients) = optimizer.average(&loss, scaler.backward(&loss)?)?;
            let vitals = gradients.require_finite(&loss)?;
            optimizer.step(&gradients)?;
            assert_eq!((scaler.update(&vitals)?, bits(&model)? != before), (is_taken, is_taken));
        }
        assert_eq!(optimizer.state(&model.named_parameters())?["weight.step"].item::<i32>()?, 1);
        assert_identical_on_every_rank(&model, world)
    });
}

#[test]
fn what_would_put_the_ranks_out_of_step_is_refused() {
    on_ranks(2, |world, device| {
        let wrap = |model: &Linear| DataParallel::new(Sgd::new(model.parameters()), world);
        let error = wrap(&Linear::new(2, 2 + world.rank(), device)?).unwrap_err().to_string();
        assert!(error.contains("parameter 0 is f32[2, 2]") && error.contains("f32[3, 2]"), "{error}");

        let model = Linear::new(2, 2, device)?;
        let loss = model.weight.value().sum(.., false)?;
        let mut gradients = loss.backward()?;
        gradients.require_finite(&loss)?;
        assert!(wrap(&model)?.step(&gradients).unwrap_err().to_string().contains("must come after `average`"));
        Ok(())
    });
}

#[test]
#[ignore = "needs two drivers, which `cargo xtask mpi` gives it"]
fn two_drivers_end_with_identical_weights() {
    on_ranks(2, |world, device| {
        let names = world.all_gather(device.name().to_owned())?;
        assert!(!device.is_cpu() && names[0] != names[1], "{names:?}");
        let apart = world.all_gather(bits(&follow_one_process(DType::F32, 1e-5, world, device)?)?)?;
        assert!(apart[0] != apart[1], "{names:?} agree even when left to themselves, so this shows nothing");
        Ok(())
    });
}
