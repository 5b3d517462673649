//! Attention on enough scores that it takes several blocks, against its definition on the CPU.

use singlet::{AttentionOptions, Device, Result, Tensor, Variable, manual_seed};
use singlet_tests::{assert_near, device, sample, skip};

const HEADS: usize = 80;
const LENGTH: usize = 150;
const DROPOUT: f64 = 0.25;

/// The output and the gradients of the queries, the keys, the values and the bias.
fn outcomes(device: &Device, attend: impl Fn([Tensor; 4]) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    let shapes = [[HEADS, LENGTH, 4], [HEADS, LENGTH, 4], [1, LENGTH, 3], [1, LENGTH, LENGTH]];
    let inputs = [0, 1, 2, 3].map(|at| Variable::new(sample(&shapes[at], at as u32 + 1, device)));
    manual_seed(7);
    let output = attend(inputs.each_ref().map(Variable::value))?;
    let gradients = output.mul(sample(output.shape(), 5, device))?.sum(.., false)?.backward()?;
    Ok([output].into_iter().chain(inputs.iter().filter_map(|input| gradients.get(input))).collect())
}

fn blocks_equal_the_definition() -> Result<()> {
    for has_bias in [false, true] {
        let expected = outcomes(&Device::cpu(), |[queries, keys, values, bias]| {
            let scores = queries.matmul(&keys.transpose(1, 2)?)?.mul(0.5)?;
            let scores = if has_bias { scores.add(bias)? } else { scores };
            let positions = Tensor::arange(LENGTH, scores.device())?;
            let is_future = positions.gt(positions.unsqueeze(1)?)?;
            scores.masked_fill(&is_future, f64::NEG_INFINITY)?.softmax(-1)?.dropout(DROPOUT)?.matmul(&values)
        })?;
        let found = outcomes(&device(), |[queries, keys, values, bias]| {
            let options = AttentionOptions::new().causal(true).dropout(DROPOUT);
            queries.attention(&keys, &values, if has_bias { options.bias(&bias) } else { options })
        })?;
        assert_eq!([found.len(), expected.len()], [4 + usize::from(has_bias); 2]);
        for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
            assert_near(found, expected, 1e-4, &format!("result {at}, with a bias: {has_bias}"));
        }
    }
    Ok(())
}

#[test]
fn blocks_equal_the_definition_on_the_cpu() -> Result<()> {
    if !device().is_cpu() {
        skip("attention in blocks, which on a GPU is under `long::`");
        return Ok(());
    }
    blocks_equal_the_definition()
}

/// Drivers that cut long loops short do so silently.
fn a_long_sequence_gives_what_the_cpu_does() -> Result<()> {
    let outcomes = |device: &Device| {
        let inputs = [1, 2, 3].map(|seed| Variable::new(sample(&[1, 4, 4096, 64], seed, device)));
        let [queries, keys, values] = inputs.each_ref().map(Variable::value);
        let output = queries.attention(&keys, &values, AttentionOptions::new().causal(true))?;
        let gradients = output.mul(sample(output.shape(), 4, device))?.sum(.., false)?.backward()?;
        let all: Vec<Tensor> = inputs.iter().map(|input| gradients.get(input).unwrap()).chain([output]).collect();
        Tensor::materialize(&Vec::from_iter(&all)).map(|()| all)
    };
    for (at, (found, expected)) in outcomes(&device())?.iter().zip(outcomes(&Device::cpu())?).enumerate() {
        assert_near(found, &expected, 1e-5, &format!("result {at}"));
    }
    Ok(())
}

mod long {
    #[test]
    #[ignore = "takes a minute"]
    fn a_long_sequence_gives_what_the_cpu_does() -> singlet::Result<()> {
        if singlet_tests::skips_cpu("attention against the CPU") {
            return Ok(());
        }
        super::a_long_sequence_gives_what_the_cpu_does()
    }

    #[test]
    #[ignore = "compiles many shaders"]
    fn blocks_equal_the_definition() -> singlet::Result<()> {
        super::blocks_equal_the_definition()
    }
}
