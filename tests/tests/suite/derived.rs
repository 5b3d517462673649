//! `#[derive(Module)]`, as a user's crate sees it.

use singlet::nn::{Dropout, Linear, Module};
use singlet::{DType, Device, Result, Tensor, Variable};

#[derive(Module)]
struct Pair<A>(A, #[module(skip)] usize, Option<A>);

#[derive(Module)]
struct Network {
    r#in: Pair<Linear>,
    gains: [Variable; 2],
    #[module(name = "norm.scale")]
    scale: Variable,
    #[module(buffer)]
    count: Variable,
    absent: Option<Variable>,
    dropout: Box<Dropout>,
}

#[test]
fn every_field_is_visited_under_its_name() -> Result<()> {
    let cpu = Device::cpu();
    let one = || Tensor::ones(&[1], DType::F32, &cpu).map(Variable::new);
    let network = Network {
        r#in: Pair(Linear::new(1, 1, &cpu)?, 7, Some(Linear::without_bias(1, 1, &cpu)?)),
        gains: [one()?, one()?],
        scale: one()?,
        count: one()?,
        absent: None,
        dropout: Box::new(Dropout::new(0.5)?),
    };
    let names: Vec<String> = network.named_parameters().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["in.0.weight", "in.0.bias", "in.2.weight", "gains.0", "gains.1", "norm.scale"]);
    assert_eq!((network.state().len(), network.state().contains_key("count"), network.r#in.1), (7, true, 7));
    assert!(!network.count.is_trainable() && network.scale.is_trainable());
    network.set_training(false);
    assert_eq!(network.dropout.probability(), 0.0);
    Ok(())
}
