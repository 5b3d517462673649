//! A loss curve in text.

const COLUMNS: usize = 60;
const ROWS: usize = 8;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const EVALUATION: char = '●';

/// Draws one loss for each step as columns, and the loss of each of the `evaluations` as a dot at its step. Where steps
/// share a column, it shows their mean. The axis spans what is drawn.
pub fn draw(losses: &[f64], evaluations: &[(usize, f64)]) -> String {
    let column = |index: usize| {
        let start = index * losses.len() / COLUMNS;
        let steps = &losses[start..((index + 1) * losses.len() / COLUMNS).max(start + 1)];
        steps.iter().sum::<f64>() / steps.len() as f64
    };
    let columns: Vec<f64> = (0..COLUMNS).map(column).collect();
    let drawn = columns.iter().chain(evaluations.iter().map(|(_, loss)| loss)).copied();
    let (bottom, top) = (drawn.clone().fold(f64::INFINITY, f64::min), drawn.fold(f64::NEG_INFINITY, f64::max));
    // In eighths of a row. The lowest loss gets one, so that it still shows.
    let height = |loss: f64| 1 + ((loss - bottom) / (top - bottom) * (8 * ROWS - 1) as f64).round() as usize;

    let row = |row: usize| columns.iter().map(|&loss| EIGHTHS[height(loss).saturating_sub(8 * row).min(8)]).collect();
    let mut rows: Vec<Vec<char>> = (0..ROWS).map(row).collect();
    for &(step, loss) in evaluations {
        let column = (step * COLUMNS).div_ceil(losses.len()).clamp(1, COLUMNS) - 1;
        rows[(height(loss) - 1) / 8][column] = EVALUATION;
    }

    let mut lines = Vec::new();
    for (index, row) in rows.iter().enumerate().rev() {
        let level = bottom + (top - bottom) * (index + 1) as f64 / ROWS as f64;
        let axis = if index % 4 == 3 { format!("{} ┤", label(level)) } else { "│".into() };
        lines.push(format!("{axis:>9}{}", String::from_iter(row)).trim_end().to_owned());
    }
    lines.push(format!("{} └{}", label(bottom), "─".repeat(COLUMNS)));
    let legend = if evaluations.is_empty() { String::new() } else { format!("{EVALUATION} eval_loss") };
    lines.push(format!("{:>7}  step 1{legend:^44}{:>10}", "loss", losses.len()));
    lines.join("\n")
}

/// A loss in seven characters.
fn label(loss: f64) -> String {
    if loss == 0.0 || (0.01..1000.0).contains(&loss) { format!("{loss:7.3}") } else { format!("{loss:7.1e}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_spans_the_losses() {
        for losses in [vec![2.1, 2.0], [[2.1; 600], [2.0; 600]].concat()] {
            let curve = draw(&losses, &[]);
            let blocks: Vec<usize> = curve.lines().map(|line| line.matches('█').count()).collect();
            assert_eq!(blocks, [30, 30, 30, 30, 30, 30, 30, 30, 0, 0]);
            assert!(curve.starts_with("  2.100") && curve.contains("2.000 └"), "{curve}");
        }
        assert_eq!(draw(&[1.0], &[]).matches('▁').count(), COLUMNS);
    }

    #[test]
    fn evaluations_stand_at_their_steps() {
        let curve = draw(&[2.0, 1.0], &[(1, 1.0), (2, 3.0)]);
        let dots: Vec<_> = curve.lines().take(ROWS).map(|line| line.chars().position(|c| c == EVALUATION)).collect();
        assert_eq!((dots[0], dots[7]), (Some(9 + 59), Some(9 + 29)));
    }
}
