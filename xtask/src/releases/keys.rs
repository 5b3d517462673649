//! The keys in the JSON that a release's commands print and log, each with the type of its value.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Sandbox, read};
use crate::process::quote;

/// In a release's folder: for each command line, its keys.
pub const FILE: &str = "keys.json";

/// What the commands can read, as `rows.csv`.
const ROWS: &str = "text,target\nred apple,fruit\ngreen pear,fruit\ngrey wolf,animal\nbrown bear,animal\n";
/// The cases of `failing.safetensors`, for the keys of a failure.
const FAILING_CASES: &str = r#"[{"id": "a", "op": "unknown", "attrs": {}, "inputs": [], "error": true,
    "tolerance": {"f32": {"rtol": 0, "atol": 0}}}]"#;
/// The type of a key that has no value, which can depend on the machine. It goes with any other.
const NULL: &str = "null";

/// By a path such as `stdout.report.fallbacks[].op`.
type Keys = BTreeMap<String, &'static str>;

/// The text of [`FILE`] for the command lines in the file `commands`.
pub fn record(commands: &Path, cli: &Path, sandbox: &Sandbox) -> Result<String> {
    prepare(sandbox)?;
    let mut recorded = Vec::new();
    for line in read(commands)?.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        recorded.push((line.to_owned(), keys_of(line, cli, sandbox)?));
    }
    Ok(serde_json::to_string_pretty(&recorded)? + "\n")
}

/// Repeats the commands of `release`, and fails if a key is gone or has another type.
pub fn check(release: &Path, cli: &Path, sandbox: &Sandbox) -> Result<String> {
    prepare(sandbox)?;
    let recorded: Vec<(String, BTreeMap<String, String>)> = serde_json::from_str(&read(&release.join(FILE))?)?;
    let mut broken = Vec::new();
    for (line, promised) in &recorded {
        let changes = changes(promised, &keys_of(line, cli, sandbox)?);
        broken.extend(changes.into_iter().map(|change| format!("`singlet {line}`: {change}")));
    }
    ensure!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(format!("{} keys of {} commands", recorded.iter().map(|(_, keys)| keys.len()).sum::<usize>(), recorded.len()))
}

fn prepare(sandbox: &Sandbox) -> Result<()> {
    sandbox.empty()?;
    fs::write(sandbox.folder.join("rows.csv"), ROWS)?;
    let header = json!({"__metadata__": {"format": "singlet-cases-1", "cases": FAILING_CASES}}).to_string();
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    Ok(fs::write(sandbox.folder.join("failing.safetensors"), file)?)
}

/// Runs a command, and returns the keys of its output and of the lines of its `--log`.
fn keys_of(line: &str, cli: &Path, sandbox: &Sandbox) -> Result<Keys> {
    let output = sandbox.command(cli).args(line.split_whitespace()).output().context("starting `singlet`")?;
    // The status is not judged: `check` prints its JSON and then fails.
    let context = || format!("`singlet {line}` gave no JSON ({}){}", output.status, quote(&output.stderr));
    let mut keys = Keys::new();
    collect("stdout", &serde_json::from_slice(&output.stdout).with_context(context)?, &mut keys);
    if let Some(log) = line.split_whitespace().skip_while(|&word| word != "--log").nth(1) {
        for entry in read(&sandbox.folder.join(log))?.lines() {
            collect("log", &serde_json::from_str(entry).with_context(context)?, &mut keys);
        }
    }
    Ok(keys)
}

fn collect(path: &str, value: &Value, keys: &mut Keys) {
    let kind = match value {
        Value::Null => NULL,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            items.iter().for_each(|item| collect(&format!("{path}[]"), item, keys));
            "array"
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| collect(&format!("{path}.{key}"), member, keys));
            "object"
        }
    };
    let known = keys.entry(path.into()).or_insert(NULL);
    if *known == NULL {
        *known = kind;
    }
}

fn changes(promised: &BTreeMap<String, String>, found: &Keys) -> Vec<String> {
    let change = |(path, old): (&String, &String)| match found.get(path) {
        None => Some(format!("{path} is gone")),
        Some(new) if old != new && old != NULL && *new != NULL => Some(format!("{path} was {old}, and is now {new}")),
        Some(_) => None,
    };
    promised.iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_be_added_or_get_a_value_but_not_go_or_change_its_type() {
        let keys = |value: Value| {
            let mut keys = Keys::new();
            collect("out", &value, &mut keys);
            keys
        };
        let old = keys(json!({"loss": 1.5, "best": null, "rows": [{"op": null}, {"op": "tanh"}]}));
        let promised = old.into_iter().map(|(path, kind)| (path, kind.to_owned())).collect();
        assert!(changes(&promised, &keys(json!({"loss": 2, "best": 3, "new": 4, "rows": [{"op": ""}]}))).is_empty());
        assert_eq!(
            changes(&promised, &keys(json!({"loss": "2", "best": null, "rows": [{"name": ""}]}))),
            ["out.loss was number, and is now string", "out.rows[].op is gone"]
        );
    }
}
