//! A loss curve in text.

const COLUMNS: usize = 60;
const ROWS: usize = 8;

/// Draws one loss for each step as columns that stand on zero. Where steps share a column, it shows their mean.
pub fn draw(losses: &[f64]) -> String {
    const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let column = |index: usize| {
        let start = index * losses.len() / COLUMNS;
        let steps = &losses[start..((index + 1) * losses.len() / COLUMNS).max(start + 1)];
        steps.iter().sum::<f64>() / steps.len() as f64
    };
    let columns: Vec<f64> = (0..COLUMNS).map(column).collect();
    let top = columns.iter().copied().fold(f64::MIN_POSITIVE, f64::max);

    let mut lines = Vec::new();
    for row in (0..ROWS).rev() {
        let block = |loss: &f64| {
            let height = (loss / top * (8 * ROWS) as f64).ceil() as usize;
            EIGHTHS[height.saturating_sub(8 * row).min(8)]
        };
        let axis =
            if row % 4 == 3 { format!("{:7.3} ┤", top * (row + 1) as f64 / ROWS as f64) } else { "│".into() };
        lines.push(format!("{axis:>9}{}", columns.iter().map(block).collect::<String>()).trim_end().to_owned());
    }
    lines.push(format!("{:>7} └{}", 0, "─".repeat(COLUMNS)));
    lines.push(format!("{:>7}  step 1{:>width$}", "loss", losses.len(), width = COLUMNS - "step 1".len()));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_as_tall_as_their_losses() {
        for losses in [vec![2.0, 1.0], [[2.0; 600], [1.0; 600]].concat()] {
            let blocks: Vec<usize> = draw(&losses).lines().map(|line| line.matches('█').count()).collect();
            assert_eq!(blocks, [30, 30, 30, 30, 60, 60, 60, 60, 0, 0]);
        }
    }
}
