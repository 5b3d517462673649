//! The figures that each driver gives under names of its own.

use anyhow::{Context, Result};
use serde_json::Value;

use super::driver::Vendor;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    pub subgroup_size: u64,
    pub registers: u64,
    pub spills: u64,
    pub scratch_bytes: u64,
    /// Apple's driver does not say.
    pub workgroup_bytes: Option<u64>,
    /// Subgroups on a SIMD unit for AMD, and threads on a core for Apple. Intel's driver does not say.
    pub occupancy: Option<u64>,
}

impl Statistics {
    /// Reads a report of `pipeline-stats`. A figure that has been renamed is an error, so that it is never taken for 0.
    pub fn read(report: &Value, vendor: Vendor) -> Result<Self> {
        let figure =
            |name: &str| report["statistics"][name].as_u64().with_context(|| format!("the driver gives no `{name}`"));
        let subgroup_size = report["subgroup_size"].as_u64().context("the driver gives no subgroup size")?;
        Ok(match vendor {
            Vendor::Intel => Self {
                subgroup_size,
                registers: figure("Max live registers")?,
                spills: figure("Spills")?,
                scratch_bytes: figure("Scratch Memory Size")?,
                workgroup_bytes: Some(figure("Workgroup Memory Size")?),
                occupancy: None,
            },
            Vendor::Amd => Self {
                subgroup_size,
                registers: figure("VGPRs")?,
                spills: figure("Spilled VGPRs")? + figure("Spilled SGPRs")?,
                scratch_bytes: figure("Scratch size")?,
                workgroup_bytes: Some(figure("LDS size")?),
                occupancy: Some(figure("Subgroups per SIMD")?),
            },
            Vendor::Apple => Self {
                subgroup_size,
                registers: figure("GPRs")?,
                spills: figure("Spills")?,
                scratch_bytes: figure("Scratch")?,
                workgroup_bytes: None,
                occupancy: Some(figure("Threads")?),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn amd_spills_both_kinds_of_register() {
        let statistics = json!({"SGPRs": 108, "VGPRs": 152, "Spilled SGPRs": 2, "Spilled VGPRs": 30, "LDS size": 17408,
            "Scratch size": 8192, "Subgroups per SIMD": 6});
        let read = Statistics::read(&json!({"subgroup_size": 64, "statistics": statistics}), Vendor::Amd).unwrap();
        assert_eq!((read.registers, read.spills, read.occupancy), (152, 32, Some(6)));
    }

    #[test]
    fn a_missing_count_of_spills_is_not_zero() {
        let report = json!({"subgroup_size": 8, "statistics": {"Max live registers": 89, "Spill Count": 361}});
        assert_eq!(Statistics::read(&report, Vendor::Intel).unwrap_err().to_string(), "the driver gives no `Spills`");
    }
}
