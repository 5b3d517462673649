//! Which head an encoder gets: the checkpoint's, perhaps with more labels, or a new one.

use serde_json::{Map, Value};
use singlet::Device;

use super::config::Config;
use super::head::{Layer, Layers};
use super::{PAIRS, SCALE};
use crate::error::{Result, list, quoted};
use crate::files::{CONFIG, Pretrained, Weights};
use crate::outputs::Outputs;
use crate::purpose::{Head, Purpose};
use crate::task::Task;

/// Whether the config is that of a model whose `classifier` is for whole texts, and not for tokens or for choices.
fn is_for_sequences(config: &Value) -> bool {
    let mut classes = config["architectures"].as_array().into_iter().flatten().filter_map(Value::as_str);
    !classes.any(|class| class.ends_with("ForTokenClassification") || class.ends_with("ForMultipleChoice"))
}

/// The task of a head with `count` outputs.
fn task_with(files: &Pretrained, count: usize) -> Task {
    // The first release knew only classes, and saved whatever `problem_type` its base model had.
    let config = &files.config;
    let is_first_release = !config[PAIRS].is_null() && config[SCALE].is_null();
    if is_first_release && count > 1 { Task::Classify } else { Outputs::task_of(&config["problem_type"], count) }
}

/// The task of the checkpoint's head, as far as its config tells.
pub(crate) fn task_of(files: &Pretrained) -> Task {
    let labels = files.config["id2label"].as_object().filter(|_| is_for_sequences(&files.config));
    task_with(files, labels.map_or(2, |labels| labels.len()))
}

/// The head that the checkpoint has, if any.
pub(super) fn read(
    files: &Pretrained,
    config: &Config,
    weights: &Weights,
    purpose: Option<&Purpose>,
) -> Result<Option<(Layers, Outputs)>> {
    let own = format!("{}.weight", config.model_type.head_names()[1]);
    let is_adapted = weights.replacement(&own).is_some();
    let is_usable =
        is_adapted || (is_for_sequences(&files.config) && !purpose.is_some_and(|purpose| purpose.is_first_release));
    let layers = match if is_adapted { None } else { Layers::read_linear(weights, config)? } {
        None if is_usable => Layers::read_standard(weights, config)?,
        None if weights.contains(&own) && purpose.is_some() => {
            tracing::warn!("only the checkpoint's encoder is used: its own classifier gives way to a new head");
            None
        }
        linear => linear,
    };
    let Some(layers) = layers else { return Ok(None) };

    let count = layers.output.outputs();
    let task = task_with(files, count);
    let refuse = |cause: &str| files.source.error(format!("in `id2label` of {CONFIG}, {cause}"));
    let unnamed = || Outputs::new(task, Outputs::default_names(count)).map_err(refuse);
    let mut outputs = match files.config["id2label"].as_object().map(|labels| named(task, count, labels)) {
        Some(Ok(outputs)) => outputs,
        Some(Err(cause)) if layers.kind() == Head::Linear && !is_adapted => return Err(refuse(cause)),
        Some(Err(cause)) if !is_adapted => {
            tracing::warn!("the labels go by their numbers, since in `id2label` of {CONFIG}, {cause}");
            unnamed()?
        }
        _ => unnamed()?,
    };
    outputs.takes_indices = layers.kind() == Head::Standard && task != Task::Regression;
    outputs.scale =
        files.config[SCALE].as_f64().filter(|&scale| scale > 0.0 && outputs.task() == Task::Regression).unwrap_or(1.0);
    Ok(Some((Layers { output: layers.output.times(outputs.scale.recip())?, ..layers }, outputs)))
}

/// The `count` outputs that `id2label` names.
fn named(task: Task, count: usize, labels: &Map<String, Value>) -> Result<Outputs, &'static str> {
    let name =
        |class: usize| labels.get(&class.to_string()).map(|name| name.as_str().map_or(name.to_string(), Into::into));
    let names = (0..count).map(name).collect::<Option<_>>().filter(|_| labels.len() == count);
    Outputs::new(task, names.ok_or("each of the head's classes must have a label, numbered from 0")?)
}

/// The head to train: the `stored` one if it can serve the `purpose`.
pub(super) fn fit(
    stored: Option<(Layers, Outputs)>,
    purpose: &Purpose,
    pooler: Option<Layer>,
    config: &Config,
    device: &Device,
) -> Result<(Layers, Outputs)> {
    let task = purpose.task(stored.as_ref().map(|(_, outputs)| outputs));
    let kind = purpose.options.head.or(stored.as_ref().map(|(layers, _)| layers.kind())).unwrap_or(Head::Linear);
    if let Some((layers, outputs)) = stored {
        let can_convert = kind == Head::Standard || layers.kind() == Head::Linear;
        match purpose.extend(&outputs, task).filter(|_| can_convert) {
            Some(extended) => {
                note_indices(&extended, purpose);
                let layers = Layers { output: layers.output.extended(extended.len())?, ..layers };
                return Ok((if kind == Head::Standard { layers.into_standard()? } else { layers }, extended));
            }
            None => tracing::warn!(
                "the checkpoint's {} head does not suit this run, and gives way to a new one",
                outputs.task()
            ),
        }
    }
    let outputs = purpose.learn(task)?;
    let bias = outputs.initial_bias(purpose.examples);
    Ok((Layers::new(kind, outputs.len(), bias, pooler, config, device)?, outputs))
}

fn note_indices(outputs: &Outputs, purpose: &Purpose) {
    let is_index = |target: &str| outputs.class_of(target).is_some_and(|class| outputs.names()[class] != target);
    if purpose.examples.iter().filter_map(|example| example.target.as_deref()).any(is_index) {
        tracing::info!(
            "labels that are numbers stand for the model's classes: {}",
            list(outputs.names().iter().map(quoted))
        );
    }
}
