//! Which column holds each part of an example.

use super::example::composed;
use super::{Column, Columns};
use crate::error::{list, quoted};

/// Something for each part of an example, in the order of a file with no header: text, target, features and pair.
pub(super) type Parts<T> = [T; 4];

/// The target's place among [`Parts`].
pub(super) const TARGET: usize = 1;

/// The column of conversations.
pub(super) const MESSAGES: &str = "messages";
/// Names that stand in for `text` and `target`.
const LABEL: &str = "label";
const PROMPT: &str = "prompt";
const COMPLETION: &str = "completion";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Purpose {
    /// Training or evaluation on targets.
    #[default]
    Targets,
    /// Training or evaluation on whole texts, unless the columns are `prompt` and `completion`.
    Causal,
    Prediction,
}

/// What the caller wants from a file.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub columns: &'a Columns,
    pub purpose: Purpose,
}

impl<'a> Request<'a> {
    /// The parts, under their default names.
    pub fn fields(self) -> Parts<Field<'a>> {
        let field = |role, chosen: &'a Option<Column>, by_default| Field {
            role,
            default_name: role,
            chosen: chosen.as_ref(),
            need: if chosen.is_some() { Need::Always } else { by_default },
        };
        let target_need = if self.purpose == Purpose::Targets { Need::Always } else { Need::Never };
        [
            field("text", &self.columns.text, Need::Always),
            field("target", &self.columns.target, target_need),
            field("features", &self.columns.features, Need::IfPresent),
            field("pair", &self.columns.pair, Need::Never),
        ]
    }

    /// The parts in a file whose columns have these `names`, of which some may stand in for the default ones.
    pub fn fields_among(self, names: &[String]) -> Parts<Field<'a>> {
        let [mut text, mut target, features, pair] = self.fields();
        let has = |name| has_name(names, name);
        // A prompt alone is enough to predict from, but training on it would leave out its answer.
        let needs_no_completion = target.chosen.is_some() || (self.purpose == Purpose::Prediction && !has(MESSAGES));
        if text.chosen.is_none() && !has(text.role) && has(PROMPT) && (has(COMPLETION) || needs_no_completion) {
            (text.default_name, target.default_name) = (PROMPT, COMPLETION);
            if self.purpose == Purpose::Causal {
                target.need = Need::Always;
            }
        } else if target.is_required() && !has(target.role) {
            if has(COMPLETION) && text.required_name().is_some_and(|name| same_name(name, PROMPT)) {
                target.default_name = COMPLETION;
            } else if has(LABEL) {
                target.default_name = LABEL;
            }
        }
        [text, target, features, pair]
    }

    /// The sets of names that mark a row as the header, in order of preference.
    pub fn header_names(self) -> Vec<Vec<&'a str>> {
        let required = |fields: Parts<Field<'a>>| fields.iter().filter_map(Field::required_name).collect::<Vec<_>>();
        let mut sets = vec![required(self.fields())];
        for stand_ins in [&[LABEL][..], &[PROMPT, COMPLETION]] {
            let mut names = required(self.fields_among(&Vec::from_iter(stand_ins.iter().map(|&name| name.into()))));
            if self.columns.target.is_none() && names.contains(&PROMPT) && !names.contains(&COMPLETION) {
                names.push(COMPLETION);
            }
            // One such name alone may be a word in the data of a file with no header.
            if names.len() > 1 {
                sets.push(names);
            }
        }
        sets
    }
}

/// One part of an example, and what the caller said of it.
pub(super) struct Field<'a> {
    /// The part's name.
    pub role: &'static str,
    /// Its column's name, unless one is chosen.
    default_name: &'static str,
    pub chosen: Option<&'a Column>,
    need: Need,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Always,
    IfPresent,
    Never,
}

impl<'a> Field<'a> {
    pub fn is_required(&self) -> bool {
        self.need == Need::Always
    }

    /// The name that a header must have for it, if any.
    pub fn required_name(&self) -> Option<&'a str> {
        match self.chosen {
            None => self.is_required().then_some(self.default_name),
            Some(Column::Name(name)) => Some(name),
            Some(Column::Number(_)) => None,
        }
    }

    /// The name of its column, if that was neither chosen nor the usual one.
    pub fn stand_in(&self) -> Option<&str> {
        self.required_name().filter(|&name| self.chosen.is_none() && name != self.role)
    }

    fn help(&self) -> String {
        format!("help: choose one with --{}-column, by name or by number", self.role)
    }

    fn at(&self, index: usize, width: usize) -> Result<usize, String> {
        let missing = || format!("there is no column {} for the {}: the row has {width}", index + 1, self.role);
        (index < width).then_some(index).ok_or_else(missing)
    }

    fn among(&self, names: &[String]) -> Result<usize, String> {
        let name = match self.chosen {
            Some(Column::Number(number)) => return self.at(number.get() - 1, names.len()),
            Some(Column::Name(name)) => name,
            None => self.default_name,
        };
        let mut matching: Vec<usize> = (0..names.len()).filter(|&at| same_name(&names[at], name)).collect();
        if matching.iter().filter(|&&at| names[at] == name).count() == 1 {
            matching.retain(|&at| names[at] == name);
        }
        match matching[..] {
            [column] => Ok(column),
            [] => Err(format!("there is no column `{name}`, only {}\n{}", list(names.iter().map(quoted)), self.help())),
            _ => Err(format!(
                "columns {} are all named `{name}`\n{}",
                list(matching.iter().map(|at| at + 1)),
                self.help()
            )),
        }
    }
}

/// The columns of `fields` among the `names` of a header or the keys of an object.
pub(super) fn by_name(fields: &Parts<Field>, names: &[String]) -> Result<Parts<Option<usize>>, String> {
    locate(fields, |_, field| field.among(names))
}

/// The column of conversations, if there is one among `names` and no column of texts.
pub(super) fn conversations(fields: &Parts<Field>, names: &[String]) -> Result<Option<usize>, String> {
    let text = &fields[0];
    if text.chosen.is_some() || has_name(names, text.default_name) || !has_name(names, MESSAGES) {
        return Ok(None);
    }
    if let Some(Field { role, .. }) = fields.iter().find(|field| field.chosen.is_some()) {
        return Err(format!("a conversation has no {role}\nhelp: drop --{role}-column, or give --text-column too"));
    }
    Field { default_name: MESSAGES, ..*text }.among(names).map(Some)
}

/// The columns of `fields` in a table that has `width` columns and no header.
pub(super) fn by_position(fields: &Parts<Field>, width: usize) -> Result<Parts<Option<usize>>, String> {
    locate(fields, |position, field| match field.chosen {
        Some(Column::Number(number)) => field.at(number.get() - 1, width),
        _ => field.at(position, width),
    })
}

fn locate(
    fields: &Parts<Field>,
    find: impl Fn(usize, &Field) -> Result<usize, String>,
) -> Result<Parts<Option<usize>>, String> {
    let mut columns = [None; 4];
    for (position, field) in fields.iter().enumerate() {
        columns[position] = match field.need {
            Need::Always => Some(find(position, field)?),
            Need::IfPresent => find(position, field).ok(),
            Need::Never => None,
        };
    }
    // A default must not take a column that was chosen for something else: the model would be shown its answer.
    for (position, field) in fields.iter().enumerate().filter(|(_, field)| field.chosen.is_none()) {
        let owner = fields.iter().zip(columns).find(|(other, at)| other.chosen.is_some() && *at == columns[position]);
        match owner {
            Some((owner, Some(at))) if field.is_required() => {
                let (owner, role) = (owner.role, field.role);
                return Err(format!("column {} is the {owner}, so the {role} has none\n{}", at + 1, field.help()));
            }
            Some(_) => columns[position] = None,
            None => {}
        }
    }
    Ok(columns)
}

fn has_name(names: &[String], name: &str) -> bool {
    names.iter().any(|other| same_name(other, name))
}

pub(super) fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.trim().eq_ignore_ascii_case(b.trim());
    }
    composed(a.trim().to_lowercase()) == composed(b.trim().to_lowercase())
}
