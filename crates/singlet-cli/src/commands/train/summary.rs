//! How a run ended, on stdout.

use anyhow::Result;
use serde_json::json;
use singlet::Report;
use singlet_models::{Evaluation, Model, Recipe, Summary};

use crate::commands::eval;
use crate::curve;
use crate::terminal::{self, print, print_field};

/// All that there is to tell of a run.
pub struct Ending {
    pub model: Model,
    pub recipe: Recipe,
    pub summary: Summary,
    pub report: Report,
    pub ranks: usize,
    pub seconds: f64,
}

impl Ending {
    pub fn print_json(&self) -> Result<()> {
        let Self { model, summary, .. } = self;
        let metric = |of: fn(Evaluation) -> Option<f64>| summary.evaluation.and_then(of);
        terminal::print_json(&json!({
            "steps": summary.steps,
            "loss": summary.losses.last(),
            "accuracy": metric(|all| all.accuracy),
            "eval_loss": metric(|all| Some(all.loss)),
            "rouge_l": metric(|all| all.rouge_l),
            "f1": metric(|all| all.f1),
            "micro_f1": metric(|all| all.micro_f1),
            "mae": metric(|all| all.mae),
            "pearson": metric(|all| all.pearson),
            "classes": summary.classes,
            "best_step": summary.best_step,
            "stopped_early": summary.stopped_early,
            "interrupted": summary.interrupted,
            "lost_devices": summary.lost_devices,
            "recipe": self.recipe,
            "precision": model.precision(),
            "parameters": model.parameter_count(),
            "parameters_without_gradient": summary.parameters_without_gradient,
            "skipped_steps": summary.skipped_steps,
            "ranks": self.ranks,
            "seconds": self.seconds,
            "report": self.report,
        }))
    }

    pub fn print(&self) -> Result<()> {
        let Self { summary, seconds, .. } = self;
        let losses = &summary.losses;
        if !losses.is_empty() {
            print(format_args!("\n{}\n", curve::draw(losses, &summary.evaluation_losses)))?;
        }
        let ending = if summary.stopped_early { ", stopped early" } else { "" };
        print_field("steps", format_args!("{} in {seconds:.1} s{ending}", summary.steps))?;
        if let (Some(first), Some(last)) = (losses.first(), losses.last()) {
            print_field("loss", format_args!("{last:.4}, from {first:.4}"))?;
        }
        if summary.skipped_steps > 0 {
            print_field("overflows", format_args!("{}, each repeated at a lower loss scale", summary.skipped_steps))?;
        }
        if summary.lost_devices > 0 {
            print_field("recoveries", format_args!("{}, from a lost device", summary.lost_devices))?;
        }
        if let Some(step) = summary.best_step {
            print_field("kept", format_args!("the model of step {step}"))?;
        }
        if let Some(evaluation) = &summary.evaluation {
            eval::print_metrics(evaluation)?;
        }
        if !summary.parameters_without_gradient.is_empty() {
            print_field("no gradient", summary.parameters_without_gradient.join(", "))?;
        }
        print(&self.report)?;
        eval::print_classes(&summary.classes)
    }
}
