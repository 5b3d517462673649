//! Which column holds each part of an example.

use super::example::composed;
use super::{Column, Columns};
use crate::error::{list, quoted};

/// Something for each part of an example, in the order of a file with no header: text, target, features and pair.
pub(super) type Parts<T> = [T; 4];

/// One part of an example, and what the caller said of it.
pub(super) struct Field<'a> {
    /// The part's name, which is also its column's by default.
    pub role: &'static str,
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
    pub fn all(columns: &'a Columns, needs_target: bool) -> Parts<Self> {
        let field = |role, chosen: &'a Option<Column>, by_default| Self {
            role,
            chosen: chosen.as_ref(),
            need: if chosen.is_some() { Need::Always } else { by_default },
        };
        [
            field("text", &columns.text, Need::Always),
            field("target", &columns.target, if needs_target { Need::Always } else { Need::Never }),
            field("features", &columns.features, Need::IfPresent),
            field("pair", &columns.pair, Need::Never),
        ]
    }

    pub fn is_required(&self) -> bool {
        self.need == Need::Always
    }

    /// The name that a header must have for it, if any.
    pub fn required_name(&self) -> Option<&str> {
        match self.chosen {
            None => self.is_required().then_some(self.role),
            Some(Column::Name(name)) => Some(name),
            Some(Column::Number(_)) => None,
        }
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
            None => self.role,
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

pub(super) fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.trim().eq_ignore_ascii_case(b.trim());
    }
    composed(a.trim().to_lowercase()) == composed(b.trim().to_lowercase())
}
