//! The results, as Markdown.

use serde_json::Value;

use super::{Runs, SIDES};

const MIB: f64 = (1 << 20) as f64;

pub fn all(runs: &[Runs], adapter: &str) -> String {
    let times = table(
        &["Problem", "Singlet", "Burn", "Times as fast", "CPU backend", "PyTorch", "Times as fast"],
        runs,
        |runs| {
            let compared = |ours, theirs| [time(ours), time(theirs), ratio(ours, theirs)];
            [compared(&runs.gpu, &runs.burn), compared(&runs.cpu, &runs.torch)].concat()
        },
    );
    let heads = ["Problem", "Dispatches", "Submissions", "MiB moved", "Peak MiB", "Host time", "Bare wgpu"];
    let heads = [&heads[..], &["Cold first step", "Burn's first step"]].concat();
    let counts = table(&heads, runs, |Runs { gpu, cold, burn, .. }| {
        let median =
            |key: &str| spread(gpu.iter().map(|run| number(run, key))).map_or(f64::NAN, |[_, median, _]| median);
        vec![
            median("/dispatches_per_step").to_string(),
            median("/submissions_per_step").to_string(),
            figure(median("/bytes_per_step") / MIB),
            figure(median("/report/peak_bytes") / MIB),
            duration(median("/host_seconds_per_step")),
            duration(number(cold, "/roofline/bare_host_seconds")),
            duration(number(cold, "/first_step_s")),
            burn.first().map_or("not run".into(), |first| duration(number(first, "/first_step_s"))),
        ]
    });
    let families = ["matmul", "map", "rows", "gather", "scatter_add"];
    let shares = table(&[&["Problem"], &families[..]].concat(), runs, |runs| {
        families.map(|family| share(&runs.cold["roofline"]["families"][family])).into()
    });
    let [flops, bytes] = ["/roofline/flops_per_second", "/roofline/bytes_per_second"]
        .map(|key| figure(runs.iter().map(|runs| number(&runs.cold, key)).fold(0.0, f64::max) / 1e9));
    format!(
        "Median step on {adapter}, and on the CPU. In brackets, the lowest and highest ratio of a round.\n\n{times}\n\
         A step on the adapter.\n\n{counts}\n\
         Each family's time in a step, and its share of the adapter's {flops} GFLOP/s or {bytes} GB/s.\n\n{shares}{}",
        runs.iter().filter(|runs| !runs.sides[0].is_empty()).map(ragged_sides).collect::<String>()
    )
}

/// The rate of a product at each side, as a share of that at the first.
fn ragged_sides(Runs { sides, .. }: &Runs) -> String {
    let shares = SIDES.iter().zip(sides).skip(1).map(|(&side, runs)| {
        let work = (side as f64 / SIDES[0] as f64).powi(3);
        let shares = steps(runs).zip(steps(&sides[0])).map(|(ragged, whole)| work * whole / ragged);
        format!("| {side} | {} |\n", with_range(shares))
    });
    format!("\n| Side | Share of the rate at {} |\n|---:|---:|\n{}", SIDES[0], shares.collect::<String>())
}

fn table(heads: &[&str], runs: &[Runs], cells: impl Fn(&Runs) -> Vec<String>) -> String {
    let rows: String =
        runs.iter().map(|runs| format!("| `{}` | {} |\n", runs.problem, cells(runs).join(" | "))).collect();
    format!("| {} |\n|---|{}\n{rows}", heads.join(" | "), "---:|".repeat(heads.len() - 1))
}

fn number(run: &Value, pointer: &str) -> f64 {
    run.pointer(pointer).and_then(Value::as_f64).unwrap_or(f64::NAN)
}

fn steps(runs: &[Value]) -> impl Iterator<Item = f64> {
    runs.iter().map(|run| number(run, "/median_step_s"))
}

/// The lowest, the median and the highest.
fn spread(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)?;
    Some([sorted[0], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last]])
}

fn time(runs: &[Value]) -> String {
    spread(steps(runs)).map_or("not run".into(), |[_, median, _]| duration(median))
}

fn ratio(ours: &[Value], theirs: &[Value]) -> String {
    with_range(steps(ours).zip(steps(theirs)).map(|(ours, theirs)| theirs / ours))
}

fn with_range(ratios: impl Iterator<Item = f64>) -> String {
    spread(ratios)
        .map(|ratios| ratios.map(figure))
        .map_or(String::new(), |[low, median, high]| format!("{median} ({low} to {high})"))
}

fn share(family: &Value) -> String {
    let (seconds, at_limit) = (number(family, "/seconds"), number(family, "/seconds_at_limit"));
    if family.is_null() { String::new() } else { format!("{}, {:.0}%", duration(seconds), 100.0 * at_limit / seconds) }
}

fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{} ms", figure(1e3 * seconds)) } else { format!("{} s", figure(seconds)) }
}

/// To three digits, or to a whole number if it has more.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ratios_are_taken_round_by_round() {
        let rounds = |seconds: [f64; 3]| seconds.map(|seconds| json!({"median_step_s": seconds}));
        let (ours, theirs) = (rounds([0.01, 0.02, 0.04]), rounds([0.03, 0.04, 0.5]));
        assert_eq!([time(&ours), ratio(&ours, &theirs)], ["20.0 ms", "3.00 (2.00 to 12.5)"]);
        assert_eq!([time(&[]), ratio(&ours, &[])], ["not run", ""]);
    }
}
