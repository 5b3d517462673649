use singlet::distributed::{DataParallel, World};
use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{Device, Result, Tensor};

/// `load` reads the batch with a number.
fn train(steps: usize, load: impl Fn(usize, &Device) -> Result<(Tensor, Tensor)>) -> Result<()> {
    World::run(|world| {
        let device = Device::best()?;
        let model = Linear::new(784, 10, &device)?;
        let mut optimizer = DataParallel::new(AdamW::new(model.parameters()), world)?;
        for step in 0..steps {
            let (images, labels) = load(step * world.size() + world.rank(), &device)?;
            optimizer.step(&model.forward(&images)?.cross_entropy(&labels)?.backward()?)?;
        }
        Ok(())
    })
}
