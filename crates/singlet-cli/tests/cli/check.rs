//! `singlet check`, on its catalogue and on case files.

use serde_json::{Value, json};

use super::{Sandbox, stdout};

/// A case file in which `op` of `[1, -2]` has this output, and this gradient under ones.
fn case_file(op: &str, output: [f64; 2], gradient: [f64; 2]) -> Vec<u8> {
    let tolerance = json!({"rtol": 1e-6, "atol": 0});
    let cases = json!([{
        "id": "the-case", "op": op, "attrs": {}, "inputs": ["x"], "outputs": ["y"], "grad_outputs": ["dy"],
        "grad_inputs": ["dx"], "tolerance": {"f32": tolerance, "bf16": tolerance},
    }]);
    let mut header = json!({"__metadata__": {"format": "singlet-cases-1", "cases": cases.to_string()}});
    let mut data = Vec::new();
    for (name, values) in [("x", [1.0, -2.0]), ("y", output), ("dy", [1.0; 2]), ("dx", gradient)] {
        header[name] = json!({"dtype": "F64", "shape": [2], "data_offsets": [data.len(), data.len() + 16]});
        data.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    }
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

#[test]
fn the_catalogue_passes_on_the_cpu() {
    let outcome = Sandbox::new().json("check");
    assert!(outcome["passed"].as_u64() > Some(300) && outcome["failed"] == 0, "{outcome}");
}

#[test]
fn a_changed_value_or_an_unknown_op_fails_and_names_its_case() {
    let sandbox = Sandbox::new();
    sandbox.write("cases/abs.safetensors", case_file("abs", [1.0, 2.0], [1.0, -1.0]));
    assert_eq!(sandbox.json("check cases")["passed"], 2);
    assert_eq!(sandbox.json("check cases --dtype bf16 --op abs")["passed"], 1);

    for (file, message) in [
        (case_file("abs", [1.0, 2.0001], [1.0, -1.0]), "output 0"),
        (case_file("abs", [1.0, 2.0], [1.0, 1.0]), "the gradient of input 0"),
        (case_file("hypot", [1.0, 2.0], [1.0, -1.0]), "not implemented"),
    ] {
        sandbox.write("cases/abs.safetensors", file);
        let outcome: Value = serde_json::from_str(&stdout(&sandbox.run("check cases --json").code(1))).unwrap();
        let failure = &outcome["failures"][0];
        assert_eq!((&outcome["failed"], &failure["id"]), (&json!(2), &json!("the-case")));
        assert!(failure["message"].as_str().unwrap().contains(message), "{failure}");
    }
}

#[test]
fn a_check_of_nothing_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.fails(2, "check .", "no .safetensors files");
    sandbox.fails(2, "check animals.csv", "animals.csv");
    sandbox.fails(2, "check --op tahn", "no case is of `tahn`");
}
