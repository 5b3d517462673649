use singlet::{Result, Tensor, nn::Linear, recompute};

fn forward(layers: &[Linear], x: Tensor) -> Result<Tensor> {
    layers.iter().try_fold(x, |x, layer| recompute(|| layer.forward(&x)?.gelu()))
}
