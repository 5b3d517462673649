use singlet::optim::Optimizer;
use singlet::{Result, checkpoint, nn::Module};

fn save(model: &impl Module, optimizer: &impl Optimizer, steps: usize) -> Result<()> {
    checkpoint::Writer::new(model, optimizer)?.value("steps", &steps)?.save("run.singlet")
}

/// Returns the steps that were done.
fn resume(model: &impl Module, optimizer: &mut impl Optimizer) -> Result<usize> {
    let saved = checkpoint::Reader::open("run.singlet")?;
    saved.restore(model, optimizer)?;
    saved.value("steps")
}
