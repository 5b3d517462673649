mod kernels;
mod numbers;
mod reference;
