//! Internal to Singlet: the planner and the executor.
