use singlet::{Replay, Result, Tensor, nn::Linear, optim::Optimizer};

fn train(model: &Linear, optimizer: &mut impl Optimizer, batches: &[(Tensor, Tensor)]) -> Result<()> {
    let mut replay = Replay::new();
    for (x, labels) in batches {
        let (_loss, gradients) = replay.run(&[x, labels], 0, || -> Result<_> {
            let loss = model.forward(x)?.cross_entropy(labels)?;
            Ok((loss.detach(), loss.backward()?))
        })?;
        optimizer.step(&gradients)?;
    }
    Ok(())
}
