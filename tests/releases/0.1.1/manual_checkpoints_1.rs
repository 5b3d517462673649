use singlet::{Result, Tensor, checkpoint, data::DataLoader, nn::Module, optim::Optimizer};

fn save(model: &impl Module, optimizer: &impl Optimizer, loader: &DataLoader<Tensor>, steps: usize) -> Result<()> {
    let writer = checkpoint::Writer::new(model, optimizer)?;
    writer.value("data", &loader.state())?.value("steps", &steps)?.save("run.singlet")
}

/// Returns the steps that were done.
fn resume(model: &impl Module, optimizer: &mut impl Optimizer, loader: &mut DataLoader<Tensor>) -> Result<usize> {
    let saved = checkpoint::Reader::open("run.singlet")?;
    saved.restore(model, optimizer)?;
    loader.load_state(&saved.value("data")?)?;
    saved.value("steps")
}
