//! The passes of flash attention, which `attention/tile.wgsl` explains.

use singlet_ir::Arithmetic;
use singlet_plan::attention::{Flash, FlashPass, Role, Side};
use singlet_plan::{Family, Kernel};
use singlet_shaders as wgsl;

use super::hooks::{Coordinate, Point};
use super::template::fill;
use super::uniforms::Uniform;
use super::{Needs, Shader, Writer};

/// The invocations along each side of a workgroup.
const SIDE: usize = 16;
/// The other lines in a tile, and the columns in a strip.
const TILE: usize = 64;

/// The parameter of the templates.
#[derive(Clone, Copy)]
pub struct Attention {
    /// The own lines of one invocation: up to 4.
    pub rows: usize,
}

/// A kernel as the templates see it.
struct Problem<'a> {
    kernel: &'a Kernel,
    flash: Flash,
}

impl<'a> Problem<'a> {
    fn of(kernel: &'a Kernel) -> Self {
        let Family::Attention(flash) = kernel.family else { unreachable!("the registry matches variants to families") };
        Self { kernel, flash }
    }

    fn axis(&self, side: Side) -> usize {
        self.flash.axis(side, self.kernel.shape.len())
    }

    fn size(&self, side: Side) -> usize {
        self.kernel.shape[self.axis(side)]
    }

    fn owns_keys(&self) -> bool {
        self.flash.pass == FlashPass::KeysAndValues
    }

    /// The number of own lines, of summed heads, and of other lines.
    fn lines(&self) -> [usize; 3] {
        let [own, ref summed @ .., others, _, _] = self.kernel.shape[self.kernel.outer_axes() - 1..] else {
            unreachable!("the space has these axes")
        };
        [own, summed.iter().product(), others]
    }

    fn strips(&self) -> usize {
        self.size(Side::KeyWidth).max(self.size(Side::ValueWidth)).div_ceil(TILE)
    }
}

impl Attention {
    pub fn needs(self, kernel: &Kernel) -> Needs {
        let problem = Problem::of(kernel);
        let [_, summed, others] = problem.lines();
        // Each of up to four products has 20 iterations for each strip.
        let iterations = summed * others.div_ceil(TILE) * (4 * 20 * problem.strips() + SIDE);
        Needs { invocations: SIDE * SIDE, workgroup_bytes: 16 * (2 * TILE * 5 + SIDE * self.rows * 17), iterations }
    }

    /// A guess at the registers of one invocation: two tiles of scores, the sums, and what is in flight.
    pub fn registers(self, kernel: &Kernel) -> usize {
        let problem = Problem::of(kernel);
        let arrays_of_sums = if problem.owns_keys() { 2 } else { 1 };
        2 * 4 * self.rows * (2 + arrays_of_sums * problem.strips()) + 40
    }

    pub fn workgroups(self, kernel: &Kernel) -> usize {
        let problem = Problem::of(kernel);
        let [own, _, others] = problem.lines();
        let other_tiles = if problem.flash.pass == FlashPass::Bias { others.div_ceil(TILE) } else { 1 };
        kernel.outer_len() / own * own.div_ceil(SIDE * self.rows) * other_tiles
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let (kernel, problem) = (writer.kernel, Problem::of(writer.kernel));
        let (flash, [own, summed, others]) = (problem.flash, problem.lines());
        let (batches, own_tiles) = (kernel.outer_len() / own, own.div_ceil(SIDE * self.rows));
        let counts = [("batches", batches), ("own_tiles", own_tiles), ("summed", summed), ("others", others)];
        let sizes = [Side::Queries, Side::Keys, Side::KeyWidth, Side::ValueWidth]
            .map(|side| (size_name(side), problem.size(side)));
        for (name, value) in counts.into_iter().chain(sizes) {
            writer.fixed(name, value);
        }
        writer.fixed("other_tiles", self.workgroups(kernel) / batches / own_tiles);
        // As a uniform, so that no compiler unrolls that loop and loads all its chunks at once.
        writer.fixed("chunks", TILE / SIDE);
        writer.constants.extend([("ROWS", self.rows), ("STRIPS", problem.strips())]);
        writer.flag("OWNS_KEYS", problem.owns_keys());
        writer.flag("IS_CAUSAL", flash.is_causal);

        declare_arrays(&mut writer, &problem);
        declare_options(&mut writer, flash);
        let lead = format!("offset_{}", flash.operand(Role::Lead));
        writer.finish(&fill(&template(&problem), &[("LEAD", &lead)]), self.workgroups(kernel))
    }
}

/// The pass, after the building blocks that it uses.
fn template(problem: &Problem<'_>) -> String {
    let products = |name: &str, by_query: Role, by_key: Role| {
        let [own, other] = if problem.owns_keys() { [by_key, by_query] } else { [by_query, by_key] };
        let pieces = [("NAME", name), ("OWN", array_name(own)), ("OTHER", array_name(other))];
        for_array(&fill(wgsl::ATTENTION_PRODUCTS, &pieces), own)
    };
    let (summed, main): (&[Role], _) = match problem.flash.pass {
        FlashPass::Forward => (&[Role::Values], wgsl::ATTENTION_FORWARD),
        FlashPass::Queries => (&[Role::Keys], wgsl::ATTENTION_TO_QUERIES),
        FlashPass::KeysAndValues => (&[Role::Queries, Role::Gradient], wgsl::ATTENTION_TO_KEYS),
        FlashPass::Bias => (&[], wgsl::ATTENTION_TO_BIAS),
    };
    let mut parts = vec![wgsl::ATTENTION_TILE.into(), products("query_key_products", Role::Queries, Role::Keys)];
    if problem.flash.pass != FlashPass::Forward {
        parts.push(products("gradient_value_products", Role::Gradient, Role::Values));
    }
    parts.extend(summed.iter().map(|&role| for_array(wgsl::ATTENTION_WEIGHTED_SUM, role)));
    let outputs = problem.flash.pass.outputs().iter().filter(|&&role| width_of(role).is_some());
    parts.extend(outputs.map(|&role| for_array(wgsl::ATTENTION_STORE, role)));
    parts.push(main.into());
    parts.join("\n")
}

/// Declares the bindings, and the hooks through which the templates reach each array.
fn declare_arrays(writer: &mut Writer<'_>, problem: &Problem<'_>) {
    let (kernel, flash) = (problem.kernel, problem.flash);
    let lines_up =
        |role: Role| width_of(role).is_some_and(|width| kernel.lines_up(flash.operand(role), problem.axis(width), 4));
    let vectorized: Vec<usize> =
        flash.inputs().filter(|&role| lines_up(role)).map(|role| flash.operand(role)).collect();
    // Only the result can be of a half type.
    writer.declare_bindings(Some(problem.axis(Side::ValueWidth)), &vectorized);
    let own = kernel.outer_axes() - 1;
    writer.declare_locate(0..own);
    writer.declare_locator("locate_line", "line", own + 1..own + 1 + flash.summed_axes, |_, n| format!("base_{n}"));

    for (operand, role) in flash.roles().enumerate() {
        let (name, (rows, columns)) = (array_name(role), role.sides());
        let is_output = flash.pass.outputs().contains(&role);
        let mut address = |column: &str| {
            let sides = [Some((rows, "row")), columns.map(|side| (side, column))].into_iter().flatten();
            let coordinates: Vec<_> = sides.map(|(side, index)| Coordinate::of(problem.axis(side), index)).collect();
            writer
                .address(operand, Point { origin: if is_output { "base" } else { "line" }, coordinates: &coordinates })
        };
        let (at, first) = (address("column"), address("at.x"));
        let (number, load) = (Arithmetic::of(kernel.dtype_of(operand)), writer.hook("load", operand));
        if is_output {
            let store = format!("{}({at}, value);", writer.hook("store", operand));
            writer.function(format!("set_{name}(row: u32, column: u32, value: f32)"), &[store]);
            continue;
        }
        writer.function(format!("{name}_at(row: u32, column: u32) -> {number}"), &[format!("return {load}({at});")]);
        if width_of(role).is_some() {
            let elements = match vectorized.contains(&operand) {
                true => format!("load_vec4_{operand}({first})"),
                false => {
                    format!("vec4({})", ["x", "y", "z", "w"].map(|c| format!("{name}_at(row, at.{c})")).join(", "))
                }
            };
            writer.hooks.push(for_array(&fill(wgsl::ATTENTION_ROW, &[("ELEMENTS", &elements)]), role));
        }
    }
}

/// Declares the scale, dropout, and stand-ins for a bias and a mask that are not there.
fn declare_options(writer: &mut Writer<'_>, flash: Flash) {
    let mut scalars = 0..;
    let mut scalar = |arithmetic: Arithmetic| {
        let index = scalars.next().unwrap_or_default();
        writer.uniforms.add(format!("scalar_{index}"), Uniform::Scalar(index, arithmetic))
    };
    let scale = if flash.has_scale { scalar(Arithmetic::F32) } else { "1.0".into() };
    if flash.has_dropout {
        let [low, high, chance, gain] =
            [Arithmetic::I32, Arithmetic::I32, Arithmetic::F32, Arithmetic::F32].map(scalar);
        let pieces = [("LOW", &*low), ("HIGH", &high), ("CHANCE", &chance), ("GAIN", &gain)];
        writer.hooks.push(fill(wgsl::ATTENTION_DROPOUT, &pieces));
    } else {
        writer.function("dropped(pair: vec2u, value: f32) -> f32", &["return value;".into()]);
    }
    writer.function("scale() -> f32", &[format!("return {scale};")]);
    if !flash.has_bias {
        writer.function("bias_at(row: u32, column: u32) -> f32", &["return 0.0;".into()]);
    }
    if !flash.has_mask {
        writer.function("mask_at(row: u32, column: u32) -> i32", &["return 1;".into()]);
    }
}

/// A template for one array of rows.
fn for_array(template: &str, role: Role) -> String {
    let width = width_of(role).expect("the array has rows");
    fill(template, &[("ARRAY", array_name(role)), ("LINES", size_name(role.sides().0)), ("WIDTH", size_name(width))])
}

/// Which width an array's rows have. `None` for the scores and the statistics.
fn width_of(role: Role) -> Option<Side> {
    role.sides().1.filter(|&side| side != Side::Keys)
}

fn size_name(side: Side) -> &'static str {
    match side {
        Side::Queries => "queries",
        Side::Keys => "keys",
        Side::KeyWidth => "key_width",
        Side::ValueWidth => "value_width",
    }
}

fn array_name(role: Role) -> &'static str {
    match role {
        Role::Queries => "queries",
        Role::Keys => "keys",
        Role::Values => "values",
        Role::Bias => "bias",
        Role::Mask => "mask",
        Role::Gradient => "gradient",
        Role::Deltas => "deltas",
        Role::Peaks => "peaks",
        Role::Shares => "shares",
        Role::Result => "result",
        Role::ToQueries => "to_queries",
        Role::ToKeys => "to_keys",
        Role::ToValues => "to_values",
        Role::ToBias => "to_bias",
        Role::Lead => "lead",
        Role::Position => "position",
    }
}
