//! What keeps the processes of a data-parallel run in step. In a world of one, none of it does anything.

use singlet::distributed::World;

use super::Trainer;
use super::identity::Identity;
use crate::error::{Result, require};

/// This rank's share of `rows`. Shares differ by at most one row, and may be empty.
pub(super) fn share<'a, T>(rows: &'a [T], world: &World) -> &'a [T] {
    let [start, end] = [0, 1].map(|next| (rows.len() * (world.rank() + next)).div_ceil(world.size()));
    &rows[start..end]
}

/// Whether `holds` on any rank, for a decision that all must make alike.
pub(super) fn anywhere(holds: bool, world: &World) -> Result<bool> {
    Ok(world.all_gather(holds)?.contains(&true))
}

/// Refuses to go on unless every rank has the same model, data and recipe, and stands at the same step.
pub(super) fn require_agreement(trainer: &Trainer, identity: Identity) -> Result<()> {
    let all = trainer.world.all_gather((identity, trainer.summary.steps, trainer.total_steps()))?;
    let (first, first_step, first_total) = &all[0];
    for (rank, (identity, step, total)) in all.iter().enumerate() {
        let mut differences = first.differences(identity, ["on rank 0", &format!("on rank {rank}")]);
        if total != first_total {
            differences.push(format!("the number of steps: {first_total} on rank 0, {total} on rank {rank}"));
        }
        require(differences.is_empty(), format!("the ranks differ in\n  {}", differences.join("\n  ")))?;
        require(
            step == first_step,
            format!(
                "rank 0 goes on after step {first_step}, and rank {rank} after step {step}\n\
                 help: to resume, every rank must see the same checkpoint in --out"
            ),
        )?;
    }
    Ok(())
}
