//! The tables of one card.

use std::collections::BTreeMap;

use super::compile::Compiled;
use super::statistics::Statistics;
use crate::vendors::table::{range, render};

const FIGURES: [&str; 6] = ["Subgroup", "Registers", "Spills", "Scratch", "Shared", "Occupancy"];
const LOOP: [&str; 4] = ["Multiply-adds", "Loop", "Share", "Outer loop"];

/// A row for each variant, with the range of each figure over its shaders.
pub fn by_variant(shaders: &[&Compiled]) -> String {
    let mut variants = BTreeMap::<_, Vec<_>>::new();
    for &compiled in shaders {
        variants.entry(compiled.shader.variant()).or_default().push(compiled);
    }
    let rows = variants.into_iter().map(|(variant, shaders)| {
        let loops = shaders.iter().filter(|it| it.shader.is_product()).filter_map(|it| it.inner_loop);
        let share = if loops.clone().next().is_some() { range(loops.map(|it| it.percent())) + "%" } else { "-".into() };
        [vec![variant.into(), shaders.len().to_string()], figures(&shaders), vec![share]].concat()
    });
    render(&[&["Variant", "Shaders"], &FIGURES[..], &["Share"]].concat(), 1, &rows.collect::<Vec<_>>())
}

/// A row for each shader.
pub fn by_shader(shaders: &[Compiled]) -> String {
    let row = |it: &Compiled| [vec![it.shader.name().into()], figures(&[it]), inner_loop(it)].concat();
    render(&[&["Shader"], &FIGURES[..], &LOOP[..]].concat(), 1, &shaders.iter().map(row).collect::<Vec<_>>())
}

/// A row for each product, under the name of its workload.
pub fn by_workload(products: &[(&str, &Compiled)]) -> String {
    let row = |&(workload, it): &(&str, &Compiled)| {
        [vec![workload.into(), it.shader.variant().into()], inner_loop(it)].concat()
    };
    render(&[&["Product", "Variant"], &LOOP[..]].concat(), 2, &products.iter().map(row).collect::<Vec<_>>())
}

fn figures(shaders: &[&Compiled]) -> Vec<String> {
    let over = |figure: fn(&Statistics) -> Option<u64>| {
        range(shaders.iter().filter_map(|compiled| compiled.statistics.as_ref().ok()).filter_map(figure))
    };
    vec![
        over(|it| Some(it.subgroup_size)),
        over(|it| Some(it.registers)),
        over(|it| Some(it.spills)),
        over(|it| Some(it.scratch_bytes)),
        over(|it| it.workgroup_bytes),
        over(|it| it.occupancy),
    ]
}

fn inner_loop(compiled: &Compiled) -> Vec<String> {
    let Some(found) = compiled.inner_loop else { return vec!["-".into(); LOOP.len()] };
    let [multiply_adds, instructions, outer] =
        [found.multiply_adds, found.instructions, found.outer_instructions].map(|count| count.to_string());
    vec![multiply_adds, instructions, format!("{}%", found.percent()), outer]
}
