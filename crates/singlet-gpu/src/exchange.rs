//! Copies between Singlet's memory and an application's buffers, on the device.

use singlet_ir::Result;
use singlet_plan::Buffer;

use crate::Gpu;
use crate::backend::memory;
use crate::memory::Piece;

impl Gpu {
    /// Fills the first `bytes` of `ours` from `theirs`, starting at `offset`. The inner error is wgpu's refusal.
    pub fn import(&self, theirs: &wgpu::Buffer, offset: u64, ours: &Buffer, bytes: u64) -> Result<Result<(), String>> {
        self.exchange(ours, bytes, |encoder, piece| {
            let from = offset.saturating_add(piece.position);
            encoder.copy_buffer_to_buffer(theirs, from, piece.buffer, piece.offset, piece.bytes);
        })
    }

    /// The same the other way.
    pub fn export(&self, ours: &Buffer, bytes: u64, theirs: &wgpu::Buffer, offset: u64) -> Result<Result<(), String>> {
        self.exchange(ours, bytes, |encoder, piece| {
            let to = offset.saturating_add(piece.position);
            encoder.copy_buffer_to_buffer(piece.buffer, piece.offset, theirs, to, piece.bytes);
        })
    }

    /// The copy is a submission of its own, so that a buffer which wgpu refuses takes no other work with it.
    fn exchange(
        &self,
        ours: &Buffer,
        bytes: u64,
        copy: impl Fn(&mut wgpu::CommandEncoder, Piece<'_>),
    ) -> Result<Result<(), String>> {
        self.record(|recorder, context| {
            recorder.submit(context)?;
            let commands = context.attempt(|_| {
                let mut encoder = context.encoder();
                memory(ours).pieces(0..bytes.next_multiple_of(4)).for_each(|piece| copy(&mut encoder, piece));
                encoder.finish()
            });
            let outcome = commands.and_then(|commands| context.attempt(|_| _ = context.queue.submit([commands])));
            context.check()?;
            // The last line is the cause, and those before it name wgpu's own calls.
            Ok(outcome.map_err(|error| error.to_string().trim().lines().last().unwrap_or_default().trim().into()))
        })
    }
}
