//! Attention, and the recurrence of an LSTM.

use pyo3::IntoPyObjectExt;
use singlet::{AttentionOptions, DType, LstmState, autocast, untracked};

use super::{General, Output, Table, next_seed, outputs};
use crate::call::Call;
use crate::dtype::Dtype;
use crate::error::{Result, require};
use crate::value::Value;

pub const GENERAL: Table<General> = &[
    ("_scaled_dot_product_fused_attention_overrideable", attention),
    ("_scaled_dot_product_fused_attention_overrideable_backward", attention_backward),
    // ATen has no op for the recurrence alone, so `_recurrent.py` calls these itself.
    ("lstm_recurrence", lstm),
    ("lstm_recurrence_backward", lstm_backward),
];

/// The queries, the keys and the values, and the options without a key for dropout.
fn attention_operands(call: &Call) -> Result<([Value; 3], AttentionOptions)> {
    let operands = [call.floats("query")?, call.floats("key")?, call.floats("value")?];
    require(operands.iter().all(|operand| operand.dtype == operands[0].dtype))?;
    let options = AttentionOptions::new().causal(call.flag("is_causal")?).dropout(call.float("dropout_p")?);
    let options = if call.has("scale") { options.scale(call.float("scale")?) } else { options };
    let options = match call.optional("attn_bias")? {
        Some(mask) if mask.dtype == Dtype::Bool => options.mask(&mask),
        Some(bias) => options.bias(&bias),
        None => options,
    };
    Ok((operands, options))
}

/// Under its autocast, Singlet multiplies half types as they are stored, as PyTorch's kernels for GPUs do.
fn multiplying_in<T>(dtype: DType, work: impl FnOnce() -> singlet::Result<T>) -> Result<T> {
    Ok(autocast(if dtype.is_half() { dtype } else { DType::F32 }, work)?)
}

/// Autograd hands the other results to the backward op unread, so they carry Singlet's two statistics and dropout's key.
fn attention(call: &Call) -> Result<Vec<Output>> {
    let ([queries, keys, values], options) = attention_operands(call)?;
    let mut key = 0;
    if call.float("dropout_p")? > 0.0 {
        singlet::manual_seed(next_seed());
        key = untracked::random_key() >> 1;
    }
    let attend = || untracked::attention([&queries, &keys, &values], options.dropout_key(key));
    let mut results = outputs(multiplying_in(queries.tensor.dtype(), attend)?.map(Value::from))?;
    results.extend([
        Output::Absent,
        Output::Object(key.into_py_any(call.py)?),
        Output::Object(0.into_py_any(call.py)?),
    ]);
    results.extend([Output::Absent, Output::Absent, Output::Absent]);
    Ok(results)
}

fn attention_backward(call: &Call) -> Result<Vec<Output>> {
    let ([queries, keys, values], options) = attention_operands(call)?;
    let (g, peaks, shares) = (call.floats(0)?, call.floats("logsumexp")?, call.floats("cum_seq_q")?);
    let options = options.dropout_key(call.int("max_q")? as u64);
    let result = call.floats("out")?;
    let differentiate =
        || untracked::attention_backward(&g, [&result, &peaks, &shares], [&queries, &keys, &values], options);
    let mut gradients = multiplying_in(queries.tensor.dtype(), differentiate)?.into_iter();
    let mut results = Vec::new();
    for (name, is_wanted) in ["query", "key", "value", "attn_bias"].into_iter().zip(call.ints("grad_input_mask")?) {
        // Autograd sums a gradient over the axes along which its operand was broadcast.
        let gradient = gradients.next().filter(|_| is_wanted != 0);
        results.push(gradient.map(|gradient| Value::from(gradient).to(call.describe(name)?.dtype)).transpose()?);
    }
    outputs(results)
}

fn first_state(call: &Call) -> Result<LstmState> {
    Ok(LstmState { hidden: call.floats("hidden")?.tensor, cell: call.floats("cell")?.tensor })
}

fn lstm(call: &Call) -> Result<Vec<Output>> {
    let (projected, weight) = (call.floats("projected")?, call.floats("weight")?);
    outputs(untracked::lstm(&projected, &weight, &first_state(call)?, call.flag("is_reversed")?)?.map(Value::from))
}

fn lstm_backward(call: &Call) -> Result<Vec<Output>> {
    let (g, history, weight) = (call.floats(0)?, call.floats("history")?, call.floats("weight")?);
    let gradients = untracked::lstm_backward(&g, &history, &weight, &first_state(call)?, call.flag("is_reversed")?)?;
    outputs(gradients.map(Value::from))
}
