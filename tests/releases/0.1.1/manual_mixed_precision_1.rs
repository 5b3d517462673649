use singlet::{DType, Result, Tensor, autocast, nn::Linear, optim::Optimizer};

fn step(model: &Linear, optimizer: &mut impl Optimizer, images: &Tensor, labels: &Tensor) -> Result<()> {
    let loss = autocast(DType::BF16, || model.forward(images)?.cross_entropy(labels))?;
    optimizer.step(&loss.backward()?)
}
