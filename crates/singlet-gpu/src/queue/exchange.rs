//! Copies between Singlet's memory and an application's buffers, on the device.

use singlet_ir::Result;

use crate::device::context::Context;
use crate::queue::memory::{Memory, Piece};
use crate::queue::recorder::Recorder;

/// Has `copy` encode a copy for each piece of the first `bytes` of `ours`. The inner error is wgpu's refusal.
///
/// The copies are a submission of their own, so that a buffer which wgpu refuses takes no other work with it.
pub fn submit_copies(
    recorder: &mut Recorder,
    context: &Context,
    ours: &Memory,
    bytes: u64,
    copy: impl Fn(&mut wgpu::CommandEncoder, Piece<'_>),
) -> Result<Result<(), String>> {
    recorder.submit(context)?;
    let commands = context.attempt(|_| {
        let mut encoder = context.encoder();
        ours.pieces(0..bytes.next_multiple_of(4)).for_each(|piece| copy(&mut encoder, piece));
        encoder.finish()
    });
    let outcome = commands.and_then(|commands| context.attempt(|_| _ = context.queue.submit([commands])));
    context.check()?;
    // The last line is the cause, and those before it name wgpu's own calls.
    Ok(outcome.map_err(|error| error.to_string().trim().lines().last().unwrap_or_default().trim().into()))
}
