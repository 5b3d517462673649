//! The parts of a model that was built from a file.

use singlet::Variable;
use singlet::nn::{Linear, Module, Visitor};

/// Variables and layers, in order, under the names that the file has for them.
#[derive(Default)]
pub(crate) struct Parts(Vec<(String, Part)>);

enum Part {
    Variable(Variable),
    /// Kept as a layer, so that it can be given an adapter.
    Linear(Linear),
}

impl Parts {
    pub fn add_variable(&mut self, name: &str, variable: Variable) -> Variable {
        self.0.push((name.into(), Part::Variable(variable.clone())));
        variable
    }

    pub fn add_linear(&mut self, name: &str, layer: Linear) -> Linear {
        self.0.push((name.into(), Part::Linear(layer.clone())));
        layer
    }
}

impl Module for Parts {
    fn visit(&self, visitor: &mut Visitor) {
        for (name, part) in &self.0 {
            match part {
                Part::Variable(variable) => visitor.parameter(name, variable),
                Part::Linear(layer) => visitor.module(name, layer),
            }
        }
    }
}
