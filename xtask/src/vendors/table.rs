//! Tables for a terminal.

/// Pads the cells into columns. The first `labels` are set to the left, and the figures after them to the right.
pub fn render(heads: &[&str], labels: usize, rows: &[Vec<String>]) -> String {
    let heads: Vec<String> = heads.iter().map(|&head| head.into()).collect();
    let lines = || [&heads].into_iter().chain(rows);
    let width = |column: usize| lines().map(|line| line[column].len()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..heads.len()).map(width).collect();
    let mut text = String::new();
    for line in lines() {
        let cells = line.iter().zip(&widths).enumerate();
        let cells: Vec<_> = cells
            .map(
                |(column, (cell, &width))| {
                    if column < labels { format!("{cell:width$}") } else { format!("{cell:>width$}") }
                },
            )
            .collect();
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// `3` or `3-8`, for the least and the greatest of `values`; `-` if there are none.
pub fn range(values: impl Iterator<Item = u64> + Clone) -> String {
    match values.clone().min().zip(values.max()) {
        None => "-".into(),
        Some((least, greatest)) if least == greatest => least.to_string(),
        Some((least, greatest)) => format!("{least}-{greatest}"),
    }
}

/// The first few of `faults`, a line each, to follow a message.
pub fn first_few(faults: &[String]) -> String {
    const SHOWN: usize = 8;
    let mut text: String = faults.iter().take(SHOWN).map(|fault| format!("\n  {fault}")).collect();
    if faults.len() > SHOWN {
        text += &format!("\n  and {} more", faults.len() - SHOWN);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up() {
        let row = |name: &str, values: &[u64]| vec![name.to_owned(), range(values.iter().copied())];
        let rows = [row("map", &[8, 3, 5]), row("matmul-thin", &[4, 4]), row("rows", &[])];
        assert_eq!(
            render(&["Variant", "N"], 1, &rows),
            "Variant        N\nmap          3-8\nmatmul-thin    4\nrows           -\n"
        );
    }
}
