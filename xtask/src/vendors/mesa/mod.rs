//! Compiles the kernels with Mesa's driver for one card, and holds those that the registry picks to no spills.

mod compile;
mod debian;
mod driver;
mod inner_loop;
mod intel_shim;
mod report;
mod statistics;

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Result, ensure};

pub use self::driver::{Card, Driver};

use self::compile::{Compiled, Compiler};
use super::Vendors;
use super::emit::Emitter;
use super::selection::Workload;
use super::table::first_few;

pub fn check(vendors: &Vendors, emitter: &Emitter, card: Card, workloads: &[Workload]) -> Result<String> {
    let driver = Driver::get(&vendors.store, card)?;
    let adapter = emitter.describe(&driver)?;
    let compiler = Compiler::new(driver, card, vendors.shader_tool("pipeline-stats")?)?;

    let (mut results, mut faults) = (Vec::new(), Vec::new());
    for workload in workloads {
        // One that cannot be planned is a fault, but is no reason to lose the others' figures.
        let emitted = match emitter.for_card(card, workload) {
            Ok(emitted) => emitted,
            Err(error) => {
                faults.push(format!("{error:#}"));
                continue;
            }
        };
        let compiled = compiler.compile(&emitted.shaders)?;
        fs::write(emitted.folder.join("statistics.txt"), report::by_shader(&compiled))?;
        faults.extend(emitted.passed_over.iter().map(|warning| format!("{}: {warning}", workload.name)));
        results.push((workload, compiled));
    }

    let (picked, forced) = (distinct(&results, false), distinct(&results, true));
    for (shaders, title) in
        [(&picked, "the kernels that the registry picks"), (&forced, "every variant, picked or not")]
    {
        if !shaders.is_empty() {
            println!("\n{adapter}: {title}\n{}", report::by_variant(shaders));
        }
    }
    let products = plain_products(&results);
    if !products.is_empty() {
        println!("{}", report::by_workload(&products));
    }
    println!("Each shader's figures and code are in {}", vendors.folder.join(card.to_string()).display());

    faults.extend(picked.iter().filter_map(|compiled| fault_in(compiled, false)));
    faults.extend(forced.iter().filter_map(|compiled| fault_in(compiled, true)));
    let counts = format!("{} picked shaders, {} of them spilling", picked.len(), spilling(&picked));
    let counts = format!("{counts}; {} forced, {} spilling; {adapter}", forced.len(), spilling(&forced));
    ensure!(faults.is_empty(), "{counts}{}", first_few(&faults));
    Ok(counts)
}

/// The shaders of the forced workloads or of the others, each once.
fn distinct<'a>(results: &'a [(&Workload, Vec<Compiled>)], is_forced: bool) -> Vec<&'a Compiled> {
    let mut by_name = BTreeMap::new();
    for compiled in results.iter().filter(|(workload, _)| workload.is_forced == is_forced).flat_map(|(_, all)| all) {
        by_name.entry(compiled.shader.name()).or_insert(compiled);
    }
    by_name.into_values().collect()
}

/// The products that `bench --problem matmul` gets. Nothing is fused into them, so they show a tile at its best.
fn plain_products<'a>(results: &'a [(&Workload, Vec<Compiled>)]) -> Vec<(&'a str, &'a Compiled)> {
    let mut products = Vec::new();
    for (workload, shaders) in results.iter().filter(|(workload, _)| workload.name.starts_with("matmul")) {
        let with_loops = shaders.iter().filter(|it| it.shader.is_product() && it.inner_loop.is_some());
        products.extend(with_loops.map(|compiled| (workload.name.as_str(), compiled)));
    }
    products
}

fn spilling(shaders: &[&Compiled]) -> usize {
    shaders.iter().filter(|compiled| compiled.statistics.as_ref().is_ok_and(|it| it.spills > 0)).count()
}

/// A forced variant may spill, since the registry would not pick it here. None may be refused.
fn fault_in(compiled: &Compiled, is_forced: bool) -> Option<String> {
    let file = compiled.shader.file("wgsl");
    match &compiled.statistics {
        Err(refusal) => Some(format!("refused with {refusal}: {}", file.display())),
        Ok(it) if it.spills > 0 && !is_forced => Some(format!("{} spills: {}", it.spills, file.display())),
        Ok(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::statistics::Statistics;
    use super::*;

    #[test]
    fn only_a_forced_variant_may_spill_and_none_may_be_refused() {
        let clean = Statistics {
            subgroup_size: 8,
            registers: 89,
            spills: 0,
            scratch_bytes: 0,
            workgroup_bytes: None,
            occupancy: None,
        };
        let faults = |statistics| {
            let compiled = Compiled { shader: PathBuf::from("matmul-1.wgsl").into(), statistics, inner_loop: None };
            [false, true].map(|is_forced| fault_in(&compiled, is_forced))
        };
        assert_eq!(faults(Ok(clean)), [None, None]);
        assert_eq!(faults(Ok(Statistics { spills: 361, ..clean })), [Some("361 spills: matmul-1.wgsl".into()), None]);
        assert!(faults(Err("ERROR_UNKNOWN".into())).iter().all(Option::is_some));
    }
}
