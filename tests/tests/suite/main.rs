//! The end-to-end tests, in one binary so that it links once.

mod checkpoints;
mod counts;
mod cases;
mod encoders;
mod fallback;
mod known_faults;
mod long;
mod math;
mod models;
mod op_table;
mod planner;
mod pointer_generator;
mod precision;
mod random_graphs;
mod reference;
mod resnet;
mod shaders;
mod variants;

use singlet_tests::device;
