//! The end-to-end tests, in one binary so that it links once.

mod arguments;
mod attention;
mod cases;
mod checkpoints;
mod counts;
mod custom_kernels;
mod derived;
mod distrust;
mod edge_values;
mod encoders;
mod fallback;
mod faults;
mod known_faults;
mod llama;
mod long;
mod math;
mod models;
mod non_finite;
mod op_table;
mod out_of_memory;
mod pending_memory;
mod planner;
mod pointer_generator;
mod precision;
mod random;
mod random_graphs;
mod reference;
mod resnet;
mod shaders;
mod shared_device;
mod size;
mod steps;
mod tensors;
mod variants;

use singlet_tests::device;
