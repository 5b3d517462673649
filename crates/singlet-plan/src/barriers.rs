//! Keeps a GPU busy: submits a long plan in parts, and takes needless barriers out from between its dispatches.
//!
//! wgpu puts a barrier before a dispatch that writes a buffer which its pass has used, or is the first to read one which
//! its pass has written. A barrier waits for all the work before it. So where one is due anyway, the buffers that the next
//! few dispatches read are made readable with it, and those dispatches then run side by side.

use singlet_ir::{Processor, Target};

use crate::plan::{Launch, Step};
use crate::slots::SlotId;

/// A plan first submits after this many steps, so that the device works while the host encodes. Each later part is four
/// times as long, since a submission costs as much as tens of dispatches.
const FIRST_SUBMISSION: usize = 16;
const GROWTH: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum LastUse {
    None,
    Read,
    Write,
}

/// `steps` with submissions and transitions among them, and the number of barriers that are left.
pub fn scheduled(steps: Vec<Step>, slots: usize, target: &Target) -> (Vec<Step>, u64) {
    if target.processor == Processor::Cpu {
        return (steps, 0);
    }
    let (mut uses, mut barriers) = (vec![LastUse::None; slots], 0);
    let (total, mut next_submission) = (steps.len(), FIRST_SUBMISSION);
    let (mut rest, mut done) = (steps.into_iter(), Vec::with_capacity(total));
    while let Some(step) = rest.next() {
        let position = total - rest.len() - 1;
        // A software adapter runs on the host's own cores, so nothing would overlap.
        if target.is_hardware() && position == next_submission && 2 * position <= total {
            done.push(Step::Submit);
            uses.fill(LastUse::None);
            next_submission *= GROWTH;
        }
        let Step::Launch(launch) = &step else {
            // A copy ends the pass.
            uses.fill(LastUse::None);
            done.push(step);
            continue;
        };
        let has_barrier = writes_used_buffer(launch, &uses) || launch.reads().any(|slot| uses[slot] == LastUse::Write);
        barriers += u64::from(has_barrier);
        launch.reads().for_each(|slot| uses[slot] = LastUse::Read);
        launch.writes.iter().for_each(|&slot| uses[slot] = LastUse::Write);
        if has_barrier && target.is_hardware() {
            let early = readable_early(launch, rest.as_slice(), &uses);
            early.iter().for_each(|&slot| uses[slot] = LastUse::Read);
            done.extend((!early.is_empty()).then_some(Step::Transition(early)));
        }
        done.push(step);
    }
    (done, barriers)
}

fn writes_used_buffer(launch: &Launch, uses: &[LastUse]) -> bool {
    launch.writes.iter().any(|&slot| uses[slot] != LastUse::None)
}

/// The written buffers that stand between `first` and the launches which could otherwise run beside it.
fn readable_early(first: &Launch, following: &[Step], uses: &[LastUse]) -> Vec<SlotId> {
    let (mut wave, mut early) = (vec![first], Vec::new());
    for step in following {
        let Step::Launch(launch) = step else { break };
        let conflicts = |earlier: &&Launch| {
            launch.buffers.iter().any(|slot| earlier.writes.contains(slot))
                || launch.writes.iter().any(|slot| earlier.buffers.contains(slot))
        };
        if launch.place != first.place || writes_used_buffer(launch, uses) || wave.iter().any(conflicts) {
            break;
        }
        early.extend(launch.reads().filter(|&slot| uses[slot] == LastUse::Write));
        wave.push(launch);
    }
    early.sort_unstable();
    early.dedup();
    early
}
