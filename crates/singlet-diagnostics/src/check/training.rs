//! The cases whose op takes gradients: the optimizers and clipping.

use singlet::optim::{Adam, AdamW, Optimizer, Sgd};
use singlet::{Gradients, Tensor, Variable};

use super::Stop;
use super::attributes::Attributes;
use super::inputs::Inputs;

/// A parameter after each step, for one gradient in each row of the second input.
pub fn trajectory(op: &str, a: &Attributes, inputs: Inputs<'_>) -> Result<Tensor, Stop> {
    let parameter = Variable::new(inputs.get(0)?.clone());
    let mut optimizer = optimizer(op, a, [parameter.clone()])?;
    optimizer.set_learning_rate(a.get("lr")?);
    let mut values = Vec::new();
    for row in inputs.get(1)?.split(1, 0)? {
        optimizer.step(&gradients(std::slice::from_ref(&parameter), &[&row.squeeze(0)?])?)?;
        values.push(parameter.value().detach());
    }
    Ok(Tensor::stack(&values, 0)?)
}

fn optimizer(op: &str, a: &Attributes, parameters: [Variable; 1]) -> Result<Box<dyn Optimizer>, Stop> {
    let decay = a.get("weight_decay")?;
    if op == "sgd" {
        let sgd = Sgd::new(parameters).momentum(a.get("momentum")?).nesterov(a.get("nesterov")?);
        return Ok(Box::new(sgd.weight_decay(decay)));
    }
    let (beta1, beta2, eps) = (a.get("beta1")?, a.get("beta2")?, a.get("eps")?);
    Ok(match op {
        "adam" => Box::new(Adam::new(parameters).betas(beta1, beta2).eps(eps).weight_decay(decay)),
        _ => Box::new(AdamW::new(parameters).betas(beta1, beta2).eps(eps).weight_decay(decay)),
    })
}

/// Each input after clipping, and then their norm before it.
pub fn clipped(a: &Attributes, inputs: Inputs<'_>) -> Result<Vec<Tensor>, Stop> {
    let given = inputs.all()?;
    let variables: Vec<Variable> = given.iter().map(|&gradient| Variable::new(gradient.clone())).collect();
    let mut gradients = gradients(&variables, &given)?;
    // The norm of half-precision gradients is f32, since it can outgrow f16.
    let norm = gradients.clip_norm(a.get("max_norm")?)?.cast(inputs.get(0)?.dtype());
    Ok(variables.iter().filter_map(|variable| gradients.get(variable)).chain([norm]).collect())
}

/// Gradients come only from a backward pass, so this makes one through a loss whose slopes are `wanted`.
fn gradients(variables: &[Variable], wanted: &[&Tensor]) -> Result<Gradients, Stop> {
    let terms = variables.iter().map(Variable::value).zip(wanted).map(|(value, &slope)| {
        if value.shape() != slope.shape() {
            return Err(Stop::Refused("the API cannot express a gradient that lacks its parameter's shape".into()));
        }
        Ok(value.mul(slope)?.sum(.., false)?)
    });
    Ok(Tensor::stack(&terms.collect::<Result<Vec<_>, _>>()?, 0)?.sum(.., false)?.backward()?)
}
