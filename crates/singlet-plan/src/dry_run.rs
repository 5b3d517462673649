//! A backend that compiles what another one would, and does nothing else.

use std::ops::Range;
use std::sync::Arc;

use singlet_ir::composite::Operands;
use singlet_ir::{Composite, DType, Result, Target, host_vec};

use crate::{Arguments, Backend, Buffer, Counters, Kernel, Prepared, Unsupported};

/// Its buffers take no memory, and read as zeros.
pub struct DryRun(pub Box<dyn Backend>);

impl Backend for DryRun {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn target(&self) -> &Target {
        self.0.target()
    }

    fn holds(&self, dtype: DType) -> bool {
        self.0.holds(dtype)
    }

    fn claim(&self, composite: &Composite, inputs: Operands<'_>) -> Option<Prepared> {
        self.0.claim(composite, inputs)
    }

    fn prepare(&self, kernel: &Kernel) -> Result<Result<Prepared, Unsupported>> {
        self.0.prepare(kernel)
    }

    fn prepare_all(&self, kernels: &[&Kernel]) -> Result<Vec<Result<Prepared, Unsupported>>> {
        self.0.prepare_all(kernels)
    }

    fn variant(&self, kernel: &Prepared) -> &'static str {
        self.0.variant(kernel)
    }

    fn allocate(&self, _: usize) -> Result<Option<Buffer>> {
        Ok(Some(Arc::new(())))
    }

    fn write(&self, _: &Buffer, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Buffer, bytes: Range<usize>) -> Result<Vec<u8>> {
        let mut zeros = host_vec(bytes.len())?;
        zeros.resize(bytes.len(), 0);
        Ok(zeros)
    }

    fn copy(&self, _: &Buffer, _: &Buffer, _: usize) -> Result<()> {
        Ok(())
    }

    fn launch(&self, _: &Prepared, _: &Arguments<'_>) -> Result<()> {
        Ok(())
    }

    fn counters(&self) -> Counters {
        self.0.counters()
    }
}
