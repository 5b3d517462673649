use singlet::nn::{Lora, Module};
use singlet::optim::AdamW;
use singlet::Result;

fn adapt(model: &impl Module, train: impl FnOnce(AdamW) -> Result<()>) -> Result<()> {
    let lora = Lora::attach(model, 8, 16.0, |name| name.ends_with("q_proj") || name.ends_with("v_proj"))?;
    train(AdamW::new(lora.parameters()))?;
    lora.save("adapter", "owner/base-model")?;
    lora.merge()
}
