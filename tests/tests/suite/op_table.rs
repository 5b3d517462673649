//! The manual's table of ops and dtypes is what the registry says. `SINGLET_UPDATE_DOCS=1` rewrites it.

use std::path::Path;

use singlet::{DType, KernelChoice};
use singlet_tests::{device, skip};

const START: &str = "<!-- generated: start -->\n";
const END: &str = "<!-- generated: end -->";

fn cell(choices: &[KernelChoice], dtype: DType) -> &'static str {
    match choices.iter().find(|choice| choice.dtype == dtype).map(|choice| choice.kernel.as_deref()) {
        None => "–",
        Some(None) => "CPU",
        Some(Some("none")) => "free",
        Some(Some(_)) if dtype == DType::F64 => "FP64",
        Some(Some(_)) => "GPU",
    }
}

/// Ops that run alike share a row.
fn table(choices: &[KernelChoice]) -> String {
    let mut rows: Vec<(Vec<String>, Vec<&str>)> = Vec::new();
    for choices in choices.chunk_by(|a, b| a.op == b.op) {
        let name = format!("`{}`", choices[0].op);
        let cells: Vec<&str> = DType::ALL.iter().map(|&dtype| cell(choices, dtype)).collect();
        match rows.iter_mut().find(|(_, known)| *known == cells) {
            Some((names, _)) => names.push(name),
            None => rows.push((vec![name], cells)),
        }
    }
    let dtypes: Vec<&str> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
    let heading = format!("| Ops | {} |\n|---|{}\n", dtypes.join(" | "), "---|".repeat(dtypes.len()));
    rows.iter()
        .fold(heading, |table, (names, cells)| table + &format!("| {} | {} |\n", names.join(" "), cells.join(" | ")))
}

#[test]
fn the_manual_lists_each_op_as_the_registry_runs_it() {
    if !device().adapter().is_some_and(|adapter| adapter.features.f64) {
        return skip("the table of ops, which is made on an adapter with FP64");
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/ops.md");
    let page = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let (before, rest) = page.split_once(START).unwrap();
    let (written, after) = rest.split_once(END).unwrap();
    let current = table(&device().kernels().unwrap());
    if std::env::var_os("SINGLET_UPDATE_DOCS").is_some() {
        return std::fs::write(&path, [before, START, &current, END, after].concat()).unwrap();
    }
    assert!(written == current, "docs/ops.md is out of date; set SINGLET_UPDATE_DOCS=1 to write this:\n{current}");
}
