//! Targets as labels and as numbers.

use serde_json::Value;

use crate::error::{Error, Result, quoted};
use crate::task::Task;

/// The labels that a target names. For a multi-label task it is a JSON list, a list as Python prints one, or labels
/// with `,`, `;` or `|` between them. Otherwise it is one label.
pub(crate) fn labels_in(task: Task, target: &str) -> Vec<String> {
    if task != Task::MultiLabel {
        return vec![target.into()];
    }
    if let Ok(items) = serde_json::from_str::<Vec<Value>>(target) {
        return items
            .iter()
            .map(|item| item.as_str().map_or_else(|| item.to_string(), |label| label.trim().into()))
            .collect();
    }
    let labels: Vec<&str> = match target.strip_prefix('[').and_then(|list| list.strip_suffix(']')) {
        Some(list) => list.split(',').map(|label| label.trim().trim_matches(['\'', '"'])).collect(),
        None => target.split([',', ';', '|']).map(str::trim).collect(),
    };
    labels.into_iter().filter(|label| !label.is_empty()).map(Into::into).collect()
}

/// Whether the `targets` of a multi-label task are all rows of zeros and ones, one for each label, and so name none.
pub(crate) fn are_flags<'a>(targets: impl Iterator<Item = &'a str>) -> bool {
    let mut width = None;
    let is_row = |labels: Vec<String>| {
        let is_flag = |label: &String| matches!(number(label), Some(0.0 | 1.0)) || label == "true" || label == "false";
        labels.len() > 1 && *width.get_or_insert(labels.len()) == labels.len() && labels.iter().all(is_flag)
    };
    targets.map(|target| labels_in(Task::MultiLabel, target)).all(is_row)
}

/// The value of `text`, if it is a number that is finite in f32.
pub(crate) fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|&value: &f64| (value as f32).is_finite())
}

/// The `count` numbers of a regression's target, which has commas between them.
pub(crate) fn numbers_in(target: &str, count: usize) -> Result<Vec<f32>> {
    let parts = target.trim_matches(['[', ']']).split(',');
    let values: Option<Vec<f32>> = parts.map(|part| number(part).map(|value| value as f32)).collect();
    values.filter(|values| values.len() == count).ok_or_else(|| {
        let wanted = if count == 1 { "a number".into() } else { format!("{count} numbers") };
        let help = "help: write numbers like 1234.5, with a decimal point and no unit";
        Error::Request(format!("{} is not {wanted}\n{help}", quoted(target)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        for list in ["a b,c", "a b, c,", "a b;c", "a b | c", r#"["a b","c"]"#, "['a b', 'c']"] {
            assert_eq!(labels_in(Task::MultiLabel, list), ["a b", "c"], "{list}");
        }
        assert_eq!(labels_in(Task::MultiLabel, r#"["a,b", 3]"#), ["a,b", "3"]);
        assert!(["", "[]"].iter().all(|list| labels_in(Task::MultiLabel, list).is_empty()));
    }

    #[test]
    fn a_decimal_comma_is_no_number() {
        assert_eq!(numbers_in("-1.5e1", 1).unwrap(), [-15.0]);
        assert!(["1,5", "nan", "1e39", "5%"].iter().all(|text| numbers_in(text, 1).is_err()));
    }
}
